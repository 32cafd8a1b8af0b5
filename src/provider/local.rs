//! Workers as child processes of the master, on pretend hosts if the settings name some.
//!
//! Each has a folder, with a file that holds its process id and is locked for as long as it lives.
//! That is how a later master, which is not its parent, knows of its end and can end it.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use futures_util::future::BoxFuture;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;

use super::minders::Minders;
use super::{Event, Inherited, Provider, Request, Wiring};
use crate::model::{Host, Rack, WorkerId};
use crate::{process, task};

/// What a worker inherits. The rest of the starting shell's variables may be secrets, and would
/// reach every later job.
const INHERITED: [&str; 8] = ["PATH", "LANG", "TZ", "USER", "LOGNAME", "JAVA_HOME", "HADOOP_CONF_DIR", "HADOOP_HOME"];
/// How long a worker has to end by itself, once it is dismissed.
const GRACE: Duration = Duration::from_secs(1);
const PID_FILE: &str = "pid";

pub(crate) struct Local {
    wiring: Wiring,
    folder: PathBuf,
    hosts: Vec<Host>,
    placed: HashMap<WorkerId, Host>,
    started: u64,
    minders: Minders,
}

impl Local {
    pub(crate) async fn start(wiring: Wiring, folder: PathBuf, mut nodes: Vec<(Host, Rack)>) -> io::Result<Self> {
        if nodes.is_empty() {
            nodes.push((Host::new(&nix::unistd::gethostname()?.to_string_lossy()), Rack::default()));
        }
        let hosts = nodes.iter().map(|(host, _)| host.clone()).collect();
        wiring.report(Event::Nodes(nodes)).await;
        Ok(Self { wiring, folder, hosts, placed: HashMap::new(), started: 0, minders: Minders::default() })
    }
}

impl Provider for Local {
    fn adopt(&mut self, workers: Vec<Inherited>) {
        let is_stray = |folder: &PathBuf| !workers.iter().any(|worker| folder.ends_with(&worker.container));
        worker_folders(&self.folder).filter(is_stray).for_each(|folder| self.minders.tidy(end_orphan(folder)));
        for Inherited { worker, container, host } in workers {
            self.placed.insert(worker, host);
            let (wiring, folder) = (self.wiring.clone(), self.folder.join(container));
            self.minders.spawn(worker, |news| async move {
                mind_orphan(&folder, &news.released).await;
                wiring.report(Event::Gone { worker, cause: "its process ended".into() }).await;
            });
        }
    }

    fn request(&mut self, Request { worker, place, .. }: Request) {
        let load = |host: &Host| self.placed.values().filter(|other| *other == host).count();
        let Some(host) = self.hosts.iter().min_by_key(|host| (!place.hosts.contains(host), load(host))).cloned() else {
            return;
        };
        self.placed.insert(worker, host.clone());
        self.started += 1;
        let container = format!("local_{}_{:06}", std::process::id(), self.started);
        let (wiring, folder) = (self.wiring.clone(), self.folder.join(&container));
        self.minders.spawn(worker, |news| async move {
            wiring.report(Event::Granted { worker, container, host }).await;
            let cause = run_worker(worker, &wiring, &folder, &news.released)
                .await
                .unwrap_or_else(|error| format!("it could not be run: {error}"));
            task::remove(&folder);
            wiring.report(Event::Gone { worker, cause }).await;
        });
    }

    fn release(&mut self, worker: WorkerId) {
        self.placed.remove(&worker);
        self.minders.release(worker);
    }

    fn shut_down(&mut self) -> BoxFuture<'static, ()> {
        self.minders.shut_down()
    }
}

/// Ends the workers that a dead master has left in a pool's folder, and removes it.
pub(crate) async fn clear_away(folder: &Path) {
    futures_util::future::join_all(worker_folders(folder).map(end_orphan)).await;
    drop(fs::remove_dir(folder));
}

fn worker_folders(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Returns how it ended.
async fn run_worker(id: WorkerId, wiring: &Wiring, folder: &Path, released: &CancellationToken) -> io::Result<String> {
    fs::create_dir_all(folder)?;
    let mut pid_file = File::create(folder.join(PID_FILE))?;
    pid_file.lock()?;
    let inherited = std::env::vars_os()
        .filter(|(name, _)| name.to_str().is_some_and(|name| INHERITED.contains(&name) || name.starts_with("LC_")));
    let mut command = Command::from(process::this_program("local-worker"));
    command.arg(id.0.to_string()).env_clear().envs(inherited).current_dir(folder).process_group(0);
    // The lock goes with the descriptor, which the worker never writes to or hands down.
    let mut child = command.stdin(Stdio::piped()).stdout(pid_file.try_clone()?).spawn()?;
    write!(pid_file, "{}", child.id().unwrap_or_default())?;
    drop((command, pid_file));
    if let Some(mut stdin) = child.stdin.take() {
        stdin.write_all(wiring.briefing.expose().as_bytes()).await?;
    }
    tokio::select! {
        status = child.wait() => Ok(format!("its process ended ({})", status?)),
        () = overdue(released) => child.kill().await.map(|()| "it was released".into()),
    }
}

async fn end_orphan(folder: PathBuf) {
    let released = CancellationToken::new();
    released.cancel();
    mind_orphan(&folder, &released).await;
}

/// Returns once a worker that an earlier master started has ended, and its folder is gone.
async fn mind_orphan(folder: &Path, released: &CancellationToken) {
    let path = folder.join(PID_FILE);
    let pid = fs::read_to_string(&path).ok().and_then(|pid| pid.parse().ok()).filter(|pid| *pid > 0);
    let mut ended = spawn_blocking(move || File::open(path)?.lock());
    tokio::select! {
        biased;
        _ = &mut ended => {}
        () = overdue(released) => {
            pid.into_iter().for_each(|pid| _ = kill(Pid::from_raw(pid), Signal::SIGKILL));
            drop(ended.await);
        }
    }
    task::remove(folder);
}

async fn overdue(released: &CancellationToken) {
    released.cancelled().await;
    tokio::time::sleep(GRACE).await;
}
