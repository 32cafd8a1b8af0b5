//! The few calls of MIT's GSSAPI library that log a client in and protect its messages. It is loaded when it is first needed, so
//! the binary starts where it is missing.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::{null, null_mut};
use std::sync::LazyLock;

use libloading::Library;

const HOST_BASED_SERVICE: &[u8] = b"\x2a\x86\x48\x86\xf7\x12\x01\x02\x01\x04";
const PRINCIPAL: &[u8] = b"\x2a\x86\x48\x86\xf7\x12\x01\x02\x02\x01";
/// The OID of plain Kerberos. Hadoop takes it as well as SPNEGO's own wrapping, under which every failure reads alike.
const KERBEROS: &[u8] = b"\x2a\x86\x48\x86\xf7\x12\x01\x02\x02";
const TO_INITIATE: c_int = 1;
/// Mutual authentication, no replay, order, secrecy and integrity.
const MUTUAL_AND_PROTECTED: u32 = 2 | 4 | 8 | 16 | 32;
const ERROR_BITS: u32 = 0xffff_0000;

// SAFETY: the library's initializers have no conditions, and it is never unloaded.
static LIBRARY: LazyLock<Result<Library, libloading::Error>> =
    LazyLock::new(|| unsafe { Library::new("libgssapi_krb5.so.2") });

pub(super) enum Failure {
    Library(String),
    /// `minor` is Kerberos's own code.
    Call {
        major: u32,
        minor: i32,
        text: String,
    },
}

type Handle = *mut c_void;
type Release = unsafe extern "C" fn(*mut u32, *mut Handle, Handle) -> u32;

#[repr(C)]
struct Buffer(usize, *const u8);

#[repr(C)]
struct Oid(u32, *const u8);

/// A count and an array: of OIDs, or of pairs of strings.
#[repr(C)]
struct List<Count, T>(Count, *const T);

/// A name, a credential or a context.
struct Owned(Handle, Release);

/// Calls a function whose first argument is the minor status, declaring its type on the way.
macro_rules! call {
    ($name:literal $(, $argument:expr => $kind:ty)*) => {{
        let mut minor = 0;
        // SAFETY: the types are those of <gssapi/gssapi.h>, and every pointer outlives the call.
        let major = unsafe { symbol::<unsafe extern "C" fn(*mut u32 $(, $kind)*) -> u32>($name)?(&mut minor $(, $argument)*) };
        (major, minor)
    }};
}

/// What has been agreed with one server so far.
pub(super) struct Context {
    context: Owned,
    credential: Owned,
    target: Owned,
    flags: u32,
    pub(super) is_established: bool,
}

// SAFETY: the library lets any thread use a handle, and only one at a time does.
unsafe impl Send for Owned {}

impl Context {
    /// `server` is `SERVICE@HOST`, or a whole principal with a slash and a realm. With `login`, a principal and the path
    /// of its keytab, the ticket cache is left alone. With `is_mutual`, the server must prove itself too.
    pub(super) fn new(server: &str, login: Option<(&str, &CStr)>, is_mutual: bool) -> Result<Self, Failure> {
        let target = import_name(server, if server.contains('/') { PRINCIPAL } else { HOST_BASED_SERVICE })?;
        let (mut credential, mechanism) = (Owned::new(c"gss_release_cred")?, Oid::of(KERBEROS));
        if let Some((principal, keytab)) = login {
            let name = import_name(principal, PRINCIPAL)?;
            let store = [[c"client_keytab", keytab], [c"ccache", c"MEMORY:mitten"]].map(|pair| pair.map(CStr::as_ptr));
            check(
                call!(c"gss_acquire_cred_from", name.0 => Handle, 0 => u32, &List(1, &mechanism) => *const List<usize, Oid>,
                TO_INITIATE => c_int, &List(2, store.as_ptr()) => *const List<u32, [*const c_char; 2]>,
                &mut credential.0 => *mut Handle, null_mut() => Handle, null_mut() => Handle),
            )?;
        }
        let (context, flags) =
            (Owned::new(c"gss_delete_sec_context")?, if is_mutual { MUTUAL_AND_PROTECTED } else { 0 });
        Ok(Self { context, credential, target, flags, is_established: false })
    }

    /// From the server's last token, or none at first, to the next one for it. The first step may wait for a KDC.
    pub(super) fn step(&mut self, received: &[u8]) -> Result<Vec<u8>, Failure> {
        let mut token = Buffer(0, null());
        let status = call!(c"gss_init_sec_context", self.credential.0 => Handle, &mut self.context.0 => *mut Handle,
            self.target.0 => Handle, &Oid::of(KERBEROS) => *const Oid, self.flags => u32, 0 => u32, null_mut() => Handle,
            &Buffer::of(received) => *const Buffer, null_mut() => Handle, &mut token => *mut Buffer, null_mut() => Handle,
            null_mut() => Handle);
        self.is_established = status.0 == 0;
        check(status).and(take(token))
    }

    pub(super) fn wrap(&mut self, message: &[u8], seals: bool) -> Result<Vec<u8>, Failure> {
        let mut wrapped = Buffer(0, null());
        let status = call!(c"gss_wrap", self.context.0 => Handle, seals.into() => c_int, 0 => u32,
            &Buffer::of(message) => *const Buffer, null_mut() => Handle, &mut wrapped => *mut Buffer);
        check(status).and(take(wrapped))
    }

    /// Also returns whether it was sealed. A message that is repeated or out of turn is refused.
    pub(super) fn unwrap(&mut self, wrapped: &[u8]) -> Result<(Vec<u8>, bool), Failure> {
        let (mut message, mut was_sealed) = (Buffer(0, null()), 0);
        let (major, minor) = call!(c"gss_unwrap", self.context.0 => Handle, &Buffer::of(wrapped) => *const Buffer,
            &mut message => *mut Buffer, &mut was_sealed => *mut c_int, null_mut() => Handle);
        let message = take(message)?;
        check((if major == 0 { 0 } else { major | ERROR_BITS }, minor)).map(|()| (message, was_sealed != 0))
    }
}

impl Buffer {
    fn of(bytes: &[u8]) -> Self {
        Self(bytes.len(), bytes.as_ptr())
    }
}

fn import_name(name: &str, kind: &'static [u8]) -> Result<Owned, Failure> {
    let mut imported = Owned::new(c"gss_release_name")?;
    check(call!(c"gss_import_name", &Buffer::of(name.as_bytes()) => *const Buffer, &Oid::of(kind) => *const Oid,
        &mut imported.0 => *mut Handle))?;
    Ok(imported)
}

fn check((major, minor): (u32, u32)) -> Result<(), Failure> {
    if major & ERROR_BITS == 0 {
        return Ok(());
    }
    let ((status, kind), mut text) = (if minor == 0 { (major, 1) } else { (minor, 2) }, Buffer(0, null()));
    let _ = call!(c"gss_display_status", status => u32, kind => c_int, null() => *const Oid, &mut 0 => *mut u32,
        &mut text => *mut Buffer);
    let text = String::from_utf8_lossy(&take(text)?).trim_end_matches('\0').to_owned();
    Err(Failure::Call { major, minor: minor.cast_signed(), text })
}

/// Copies and frees a buffer that the library has filled, or left empty.
fn take(mut buffer: Buffer) -> Result<Vec<u8>, Failure> {
    // SAFETY: the library has set both the pointer and the length.
    let bytes =
        if buffer.1.is_null() { &[] } else { unsafe { std::slice::from_raw_parts(buffer.1, buffer.0) } }.to_vec();
    let _ = call!(c"gss_release_buffer", &mut buffer => *mut Buffer);
    Ok(bytes)
}

/// # Safety
/// `T` must be the function's type.
unsafe fn symbol<T: Copy>(name: &CStr) -> Result<T, Failure> {
    let missing = |error: &libloading::Error| {
        Failure::Library(std::error::Error::source(error).map_or_else(|| error.to_string(), ToString::to_string))
    };
    // SAFETY: as the caller promises.
    unsafe { LIBRARY.as_ref().map_err(missing)?.get::<T>(name) }.map(|found| *found).map_err(|error| missing(&error))
}

impl Oid {
    fn of(bytes: &'static [u8]) -> Self {
        Self(bytes.len() as u32, bytes.as_ptr())
    }
}

impl Owned {
    fn new(release: &CStr) -> Result<Self, Failure> {
        // SAFETY: only a context's function has the third argument. C's calling convention lets the others ignore it.
        Ok(Self(null_mut(), unsafe { symbol(release)? }))
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        if !self.0.is_null() {
            // SAFETY: the library made the handle, and nothing else frees it.
            unsafe { self.1(&mut 0, &mut self.0, null_mut()) };
        }
    }
}
