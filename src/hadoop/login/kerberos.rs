//! Logging in to a daemon with Kerberos, from the ticket cache or from a keytab.

use std::ffi::CString;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::sync::OnceLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use nix::errno::Errno;
use serde::{Deserialize, Serialize};

use super::gssapi::{self, Failure};

const NO_CREDENTIALS: u32 = 7 << 16;
const CREDENTIALS_EXPIRED: u32 = 11 << 16;
const CLIENT_UNKNOWN: i32 = -1_765_328_378;
const SERVER_UNKNOWN: i32 = -1_765_328_377;
const TICKET_EXPIRED: i32 = -1_765_328_352;
const KDC_UNREACHABLE: i32 = -1_765_328_228;

/// The principal, and its keys in a file that is only in memory.
static KEYTAB: OnceLock<(String, File)> = OnceLock::new();

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Keytab {
    pub(crate) principal: String,
    pub(crate) contents: Vec<u8>,
}

/// Each variant carries the library's own message.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum KerberosError {
    #[error("MIT Kerberos cannot be loaded ({0}): install krb5-libs or libgssapi-krb5-2")]
    Library(String),
    #[error("you have no Kerberos ticket ({0}): run `kinit`, or set mitten.security.keytab and .principal")]
    NoTicket(String),
    #[error("your Kerberos ticket has expired ({0}): run `kinit` again")]
    Expired(String),
    #[error("the KDC does not know the principal ({0}): check mitten.security.principal")]
    UnknownClient(String),
    #[error("the keytab does not log its principal in ({0}): compare `klist -k` with mitten.security.principal")]
    Keytab(String),
    #[error("the KDC does not know that service's principal ({0}): name the host as in its principal")]
    UnknownServer(String),
    #[error("no KDC answers ({0}): check krb5.conf and the network")]
    Unreachable(String),
    #[error("Kerberos failed: {0}")]
    Other(String),
}

impl Keytab {
    /// From now on this process logs in with this keytab. Only the first keytab that is installed counts.
    pub(crate) fn install(&self) -> io::Result<()> {
        let mut file = file_in_memory()?;
        file.write_all(&self.contents)?;
        drop(KEYTAB.set((self.principal.clone(), file)));
        Ok(())
    }
}

/// This uses the system call, since glibc has `memfd_create` only from 2.27.
#[allow(unsafe_code)]
fn file_in_memory() -> io::Result<File> {
    // SAFETY: the name is a C string, and a descriptor that the call returns is nobody else's.
    unsafe {
        let descriptor = Errno::result(libc::syscall(libc::SYS_memfd_create, c"keytab".as_ptr(), libc::MFD_CLOEXEC))?;
        Ok(File::from_raw_fd(descriptor as RawFd))
    }
}

/// The value of an `Authorization` header. It is good for one request, since a second would be a replay.
pub(in crate::hadoop) async fn negotiate(host: &str) -> Result<String, KerberosError> {
    let (_, token) = Context::begin(format!("HTTP@{host}"), false).await?;
    Ok(format!("Negotiate {}", BASE64_STANDARD.encode(token)))
}

/// A login to one server, and the keys that it leads to.
pub(in crate::hadoop) struct Context(gssapi::Context);

impl Context {
    /// `server` is a principal, with or without its realm. Also returns the first token.
    pub(in crate::hadoop) async fn begin_mutual(server: String) -> Result<(Self, Vec<u8>), KerberosError> {
        Self::begin(if server.contains('@') { server } else { server.replacen('/', "@", 1) }, true).await
    }

    async fn begin(server: String, is_mutual: bool) -> Result<(Self, Vec<u8>), KerberosError> {
        let making = tokio::task::spawn_blocking(move || {
            let path =
                |file: &File| CString::new(format!("FILE:/proc/self/fd/{}", file.as_raw_fd())).unwrap_or_default();
            let login = KEYTAB.get().map(|(principal, file)| (principal, path(file)));
            let login = login.as_ref().map(|(principal, path)| (principal.as_str(), path.as_c_str()));
            let mut context = gssapi::Context::new(&server, login, is_mutual)?;
            context.step(&[]).map(|token| (Self(context), token))
        });
        making.await.map_err(|error| KerberosError::Other(error.to_string()))?.map_err(explain)
    }

    pub(in crate::hadoop) fn is_established(&self) -> bool {
        self.0.is_established
    }

    pub(in crate::hadoop) fn step(&mut self, received: &[u8]) -> Result<Vec<u8>, KerberosError> {
        self.0.step(received).map_err(explain)
    }

    pub(in crate::hadoop) fn wrap(&mut self, message: &[u8], seals: bool) -> Result<Vec<u8>, KerberosError> {
        self.0.wrap(message, seals).map_err(explain)
    }

    pub(in crate::hadoop) fn unwrap(&mut self, wrapped: &[u8]) -> Result<(Vec<u8>, bool), KerberosError> {
        self.0.unwrap(wrapped).map_err(explain)
    }
}

fn explain(failure: Failure) -> KerberosError {
    let (major, minor, text) = match failure {
        Failure::Library(cause) => return KerberosError::Library(cause),
        Failure::Call { major, minor, text } => (major, minor, text),
    };
    match (major, minor) {
        (_, CLIENT_UNKNOWN) => KerberosError::UnknownClient(text),
        (_, SERVER_UNKNOWN) => KerberosError::UnknownServer(text),
        (_, KDC_UNREACHABLE) => KerberosError::Unreachable(text),
        _ if KEYTAB.get().is_some() => KerberosError::Keytab(text),
        (CREDENTIALS_EXPIRED, _) | (_, TICKET_EXPIRED) => KerberosError::Expired(text),
        (NO_CREDENTIALS, _) => KerberosError::NoTicket(text),
        _ => KerberosError::Other(text),
    }
}
