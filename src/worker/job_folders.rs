//! The folders that jobs with a leader have on a worker, until they end.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use tokio::sync::watch;

use super::hadoop_shuffle::{self, Keys};
use crate::model::{Host, JobId};
use crate::task;
use crate::wire::Launch;

pub(super) struct JobFolders {
    worker_folder: PathBuf,
    /// Each job that has a folder, with the key to it once a task has been given one.
    keys: watch::Sender<Keys>,
    /// The shuffle server listens only from the first such job on.
    port: Cell<Option<u16>>,
}

impl JobFolders {
    pub(super) fn new(worker_folder: PathBuf) -> Self {
        Self { worker_folder, keys: watch::Sender::new(BTreeMap::new()), port: Cell::default() }
    }

    /// Makes the job's folder, and tells the task of it. Returns the shuffle server's port.
    pub(super) fn provide(&self, launch: &mut Launch, address: &Host, key: Option<Vec<u8>>) -> io::Result<u16> {
        let (job, port) = (launch.started.job, self.listen(address)?);
        let folder = task::kept_folder(&self.worker_folder, job);
        DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        self.keys.send_modify(|keys| {
            let known = keys.entry(job).or_default();
            *known = key.or(known.take());
        });
        let of_worker = [
            ("MITTEN_WORKER_DIR", folder.parent().unwrap_or(&folder).display().to_string()),
            ("MITTEN_ADDRESS", address.to_string()),
            ("MITTEN_SHUFFLE_PORT", port.to_string()),
        ];
        let of_job = launch.warm.is_none().then(|| ("MITTEN_JOB_DIR", folder.display().to_string()));
        launch.env.extend(of_worker.into_iter().chain(of_job).map(|(name, value)| (name.into(), value)));
        Ok(port)
    }

    pub(super) fn jobs(&self) -> Vec<JobId> {
        self.keys.borrow().keys().copied().collect()
    }

    /// The folder itself goes with the output of maps, which has the same place.
    pub(super) fn forget(&self, job: JobId) {
        self.keys.send_modify(|keys| drop(keys.remove(&job)));
    }

    fn listen(&self, address: &Host) -> io::Result<u16> {
        if let Some(port) = self.port.get() {
            return Ok(port);
        }
        let listener = std::net::TcpListener::bind((address.as_str(), 0))?;
        let port = listener.local_addr()?.port();
        listener.set_nonblocking(true)?;
        let listener = tokio::net::TcpListener::from_std(listener)?;
        tokio::spawn(hadoop_shuffle::serve(listener, self.worker_folder.clone(), self.keys.subscribe()));
        self.port.set(Some(port));
        Ok(port)
    }
}
