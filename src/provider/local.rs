//! Workers as child processes of the master, on pretend hosts if the settings name some.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio_util::sync::CancellationToken;

use super::minders::Minders;
use super::{Event, Provider, Request, Wiring};
use crate::model::{Host, Rack, WorkerId};
use crate::process;

/// What a worker inherits. The rest of the starting shell's variables may be secrets, and would
/// reach every later job.
const INHERITED: [&str; 8] = ["PATH", "LANG", "TZ", "USER", "LOGNAME", "JAVA_HOME", "HADOOP_CONF_DIR", "HADOOP_HOME"];
/// How long a worker has to end by itself, once the master has hung up on it.
const GRACE: Duration = Duration::from_secs(1);

pub(crate) struct Local {
    wiring: Wiring,
    folder: PathBuf,
    hosts: Vec<Host>,
    placed: HashMap<WorkerId, Host>,
    minders: Minders,
}

impl Local {
    pub(crate) async fn start(wiring: Wiring, folder: PathBuf, mut nodes: Vec<(Host, Rack)>) -> io::Result<Self> {
        if nodes.is_empty() {
            nodes.push((Host::new(&nix::unistd::gethostname()?.to_string_lossy()), Rack::default()));
        }
        let hosts = nodes.iter().map(|(host, _)| host.clone()).collect();
        wiring.report(Event::Nodes(nodes)).await;
        Ok(Self { wiring, folder, hosts, placed: HashMap::new(), minders: Minders::default() })
    }
}

impl Provider for Local {
    fn request(&mut self, Request { worker, place, .. }: Request) {
        let load = |host: &Host| self.placed.values().filter(|other| *other == host).count();
        let Some(host) = self.hosts.iter().min_by_key(|host| (!place.hosts.contains(host), load(host))).cloned() else {
            return;
        };
        self.placed.insert(worker, host.clone());
        let container = format!("local_{}_{:06}", std::process::id(), worker.0);
        let (wiring, folder) = (self.wiring.clone(), self.folder.join(&container));
        self.minders.spawn(worker, |released| async move {
            wiring.report(Event::Granted { worker, container, host }).await;
            let cause = run_worker(worker, &wiring, &folder, released)
                .await
                .unwrap_or_else(|error| format!("it could not be run: {error}"));
            let _ = std::fs::remove_dir_all(folder);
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

/// Returns how it ended.
async fn run_worker(id: WorkerId, wiring: &Wiring, folder: &Path, released: CancellationToken) -> io::Result<String> {
    std::fs::create_dir_all(folder)?;
    let inherited = std::env::vars_os()
        .filter(|(name, _)| name.to_str().is_some_and(|name| INHERITED.contains(&name) || name.starts_with("LC_")));
    let mut command = Command::from(process::this_program("local-worker"));
    command.args([&wiring.master, &id.0.to_string()]).env_clear().envs(inherited).current_dir(folder).process_group(0);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::null()).kill_on_drop(true).spawn()?;
    if let Some(mut stdin) = child.stdin.take() {
        stdin.write_all(wiring.worker_key.expose().as_bytes()).await?;
    }
    let overdue = async {
        released.cancelled().await;
        tokio::time::sleep(GRACE).await;
    };
    tokio::select! {
        status = child.wait() => Ok(format!("its process ended ({})", status?)),
        () = overdue => child.kill().await.map(|()| "it was released".into()),
    }
}
