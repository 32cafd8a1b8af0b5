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
use nix::sys::wait::waitpid;
use nix::unistd::Pid;
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;

use crate::cluster::provider::{Provider, Request, Wiring};
use crate::cluster::watchers::Watchers;
use crate::model::{DEVICES_VARIABLE, Host, Inherited, ProviderEvent as Event, Rack, WorkerId};
use crate::process;
use crate::storage::remove_tree;

/// What a worker inherits. The rest of the starting shell's variables may be secrets, and would
/// reach every later job.
const INHERITED: [&str; 9] =
    [DEVICES_VARIABLE, "PATH", "LANG", "TZ", "USER", "LOGNAME", "JAVA_HOME", "HADOOP_CONF_DIR", "HADOOP_HOME"];
/// How long a worker has to end by itself, once it is dismissed.
const GRACE: Duration = Duration::from_secs(1);
const PID_FILE: &str = "pid";

pub(super) struct Processes {
    wiring: Wiring,
    folder: PathBuf,
    hosts: Vec<Host>,
    drained: Vec<Host>,
    placed: HashMap<WorkerId, Host>,
    started: u64,
    watchers: Watchers,
}

impl Processes {
    pub(super) async fn start(wiring: Wiring, folder: PathBuf, mut nodes: Vec<(Host, Rack)>) -> io::Result<Self> {
        if nodes.is_empty() {
            nodes.push((Host::new(&nix::unistd::gethostname()?.to_string_lossy()), Rack::default()));
        }
        let hosts = nodes.iter().map(|(host, _)| host.clone()).collect();
        wiring.report(Event::Nodes(nodes)).await;
        let started = wiring.handed_over.as_ref().and_then(serde_json::Value::as_u64).unwrap_or(0);
        Ok(Self {
            wiring,
            folder,
            hosts,
            drained: Vec::new(),
            placed: HashMap::new(),
            started,
            watchers: Watchers::default(),
        })
    }
}

impl Provider for Processes {
    fn adopt(&mut self, workers: Vec<Inherited>) {
        let is_stray = |folder: &PathBuf| !workers.iter().any(|worker| folder.ends_with(&worker.container));
        for folder in worker_folders(&self.folder).filter(is_stray) {
            self.watchers.tidy(end_orphan(folder));
        }
        for Inherited { worker, container, host } in workers {
            self.placed.insert(worker, host);
            let (wiring, folder) = (self.wiring.clone(), self.folder.join(container));
            self.watchers.spawn(worker, |news| async move {
                watch_orphan(&folder, &news.released).await;
                wiring.report(Event::Gone { worker, cause: "its process ended".into() }).await;
            });
        }
    }

    fn request(&mut self, Request { worker, place, .. }: Request) {
        let load = |host: &Host| self.placed.values().filter(|other| *other == host).count();
        let Some(host) = self
            .hosts
            .iter()
            .min_by_key(|it| (self.drained.contains(it), !place.hosts.contains(it), load(it)))
            .cloned()
        else {
            return;
        };
        if self.drained.contains(&host) {
            let wiring = self.wiring.clone();
            return self.watchers.tidy(async move {
                wiring.report(Event::Gone { worker, cause: "every host is drained".into() }).await
            });
        }
        self.placed.insert(worker, host.clone());
        self.started += 1;
        let container = format!("local_{}_{:06}", std::process::id(), self.started);
        let (wiring, folder) = (self.wiring.clone(), self.folder.join(&container));
        self.watchers.spawn(worker, |news| async move {
            wiring.report(Event::Granted { worker, container, host, address: None }).await;
            let cause = run_worker(worker, &wiring, folder.clone(), &news.released)
                .await
                .unwrap_or_else(|error| format!("it could not be run: {error}"));
            clear_up(folder).await;
            wiring.report(Event::Gone { worker, cause }).await;
        });
    }

    fn release(&mut self, worker: WorkerId) {
        self.placed.remove(&worker);
        self.watchers.release(worker);
    }

    fn shun(&mut self, hosts: Vec<Host>) {
        self.drained = hosts;
    }

    /// The next build has the same process id, which is in the workers' names.
    fn hand_over(&self) -> serde_json::Result<serde_json::Value> {
        Ok(self.started.into())
    }

    fn shut_down(&mut self) -> BoxFuture<'static, ()> {
        let (ending, folder) = (self.watchers.shut_down(), self.folder.clone());
        Box::pin(async move {
            ending.await;
            drop(tokio::fs::remove_dir(folder).await);
        })
    }
}

/// Ends the workers that a dead master has left in a pool's folder, and removes it.
pub(super) async fn clear_away(folder: &Path) {
    futures_util::future::join_all(worker_folders(folder).map(end_orphan)).await;
    drop(fs::remove_dir(folder));
}

fn worker_folders(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// This call blocks.
fn spawn_worker(id: WorkerId, folder: &Path) -> io::Result<Child> {
    fs::create_dir_all(folder)?;
    let mut pid_file = File::create(folder.join(PID_FILE))?;
    pid_file.lock()?;
    let inherited = std::env::vars_os()
        .filter(|(name, _)| name.to_str().is_some_and(|name| INHERITED.contains(&name) || name.starts_with("LC_")));
    let mut command = Command::from(process::this_program("local-worker"));
    command.arg(id.0.to_string()).env_clear().envs(inherited).envs(process::open_files_variable());
    // The lock goes with the descriptor, which the worker never writes to or hands down.
    let child =
        command.current_dir(folder).process_group(0).stdin(Stdio::piped()).stdout(pid_file.try_clone()?).spawn()?;
    write!(pid_file, "{}", child.id().unwrap_or_default()).map(|()| child)
}

/// Runs a worker, and returns how it ended.
async fn run_worker(
    id: WorkerId,
    wiring: &Wiring,
    folder: PathBuf,
    released: &CancellationToken,
) -> io::Result<String> {
    let mut child = spawn_blocking(move || spawn_worker(id, &folder)).await??;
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
    watch_orphan(&folder, &released).await;
}

/// Returns once a worker that an earlier master started has ended, and its folder is gone.
async fn watch_orphan(folder: &Path, released: &CancellationToken) {
    let path = folder.join(PID_FILE);
    let pid = fs::read_to_string(&path).ok().and_then(|pid| pid.parse().ok()).filter(|pid| *pid > 0);
    let mut ended = spawn_blocking(move || {
        let file = File::open(path)?;
        if file.try_lock().is_err() {
            file.lock()?;
            // After an upgrade the worker is still a child of this process. Otherwise this call fails at once.
            _ = pid.map(|pid| waitpid(Pid::from_raw(pid), None));
        }
        io::Result::Ok(())
    });
    tokio::select! {
        biased;
        _ = &mut ended => {}
        () = overdue(released) => {
            if let Some(pid) = pid {
                _ = kill(Pid::from_raw(pid), Signal::SIGKILL);
            }
            drop(ended.await);
        }
    }
    clear_up(folder.to_owned()).await;
}

/// Kills what an ended worker's tasks have left running, and removes its folder.
async fn clear_up(folder: PathBuf) {
    let clearing = spawn_blocking(move || {
        process::kill_orphans_of(&folder);
        remove_tree(&folder).map_err(|error| format!("{}: {error}", folder.display()))
    });
    if let Ok(Err(cause)) = clearing.await {
        tracing::warn!(cause, "cannot remove a worker's folder");
    }
}

async fn overdue(released: &CancellationToken) {
    released.cancelled().await;
    tokio::time::sleep(GRACE).await;
}
