//! Which of its GPUs a worker gives to which task.
//!
//! A device is taken by locking a file, so that the workers of a local pool can share one machine's.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use crate::model::DEVICES_VARIABLE;

pub(super) struct Devices {
    /// Each device's lock is this path with its number added.
    locks: PathBuf,
    /// Whether other workers take from the same devices.
    pub(super) are_shared: bool,
    /// The devices that the worker itself was confined to, if it was.
    inherited: Option<Vec<String>>,
}

/// A task's devices, which are free again when this is dropped.
#[derive(Default)]
pub(super) struct Share(Vec<(String, File)>);

impl Devices {
    pub(super) fn new(worker_folder: &Path, shared_locks: Option<&Path>) -> Self {
        let names =
            |list: String| list.split(',').map(str::trim).filter(|it| !it.is_empty()).map(String::from).collect();
        Self {
            locks: shared_locks.map_or_else(|| worker_folder.join("gpu"), Path::to_owned),
            are_shared: shared_locks.is_some(),
            inherited: std::env::var(DEVICES_VARIABLE).ok().map(names),
        }
    }

    /// Takes `count` of the first `among` devices. A container sees only its own, numbered from 0.
    pub(super) fn take(&self, count: u32, among: u32) -> io::Result<Share> {
        let names = self.inherited.clone().unwrap_or_else(|| (0..among).map(|number| number.to_string()).collect());
        let mut share = Share::default();
        for (number, name) in names.iter().take(among as usize).enumerate() {
            if share.0.len() < count as usize {
                let lock = File::create(format!("{}-{number}", self.locks.display()))?;
                share.0.extend(lock.try_lock().ok().map(|()| (name.clone(), lock)));
            }
        }
        match share.0.len() {
            free if free == count as usize => Ok(share),
            _ if names.len() < among as usize => Err(io::Error::other(format!(
                "the pool counts on {among} GPUs, but the worker's {DEVICES_VARIABLE} names {}",
                names.len()
            ))),
            free => Err(io::Error::other(format!("it needs {count} GPUs, and {free} are free"))),
        }
    }
}

impl Share {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The devices as a list that CUDA can read.
    pub(super) fn list(&self) -> String {
        Vec::from_iter(self.0.iter().map(|(name, _)| &**name)).join(",")
    }
}
