//! A task's environment: the slot's own, under the task's variables.

use std::collections::BTreeMap;
use std::ffi::{CString, OsStr, OsString, c_char};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::process::{Child, Command};

use crate::process::OPEN_FILES_VARIABLE;

pub(super) struct Environment {
    /// The slot's variables, each as a program gets it. `Command::env` would copy them all, three times for each task.
    entries: Vec<(OsString, CString)>,
    pub(super) path: OsString,
}

impl Environment {
    pub(super) fn inherited_and(more: (OsString, OsString)) -> io::Result<Self> {
        let variables = std::env::vars_os().filter(|(name, _)| name != OPEN_FILES_VARIABLE).chain([more]);
        let entries = variables.map(|(name, value)| entry(&name, &value).map(|entry| (name, entry)));
        let path = std::env::var_os("PATH").unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into());
        Ok(Self { entries: entries.collect::<io::Result<_>>()?, path })
    }

    /// # Safety
    ///
    /// The process must have no other thread, since this replaces `environ` for the time of the call.
    #[allow(unsafe_code)]
    pub(super) unsafe fn spawn(&self, command: &mut Command, own: &BTreeMap<&OsStr, &OsStr>) -> io::Result<Child> {
        unsafe extern "C" {
            static mut environ: *const *const c_char;
        }
        let added: Vec<_> = own.iter().map(|(name, value)| entry(name, value)).collect::<io::Result<_>>()?;
        let kept = self.entries.iter().filter(|(name, _)| !own.contains_key(&**name)).map(|(_, entry)| entry);
        let entries = Vec::from_iter(kept.chain(&added).map(|entry| entry.as_ptr()).chain([std::ptr::null()]));
        // SAFETY: the caller has no other thread, and `environ` is put back before `entries` and its strings are dropped.
        unsafe {
            let before = std::ptr::replace(&raw mut environ, entries.as_ptr());
            let child = command.spawn();
            environ = before;
            child
        }
    }
}

fn entry(name: &OsStr, value: &OsStr) -> io::Result<CString> {
    CString::from_vec_with_nul([name.as_bytes(), b"=", value.as_bytes(), b"\0"].concat()).map_err(io::Error::other)
}
