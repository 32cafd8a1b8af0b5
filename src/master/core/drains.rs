//! Which workers are to retire: those that an admin has drained, by name or by host, and those that are outdated.

use super::context::Context;
use super::{Effect, Rejection};
use crate::history::{Entry, Worker};
use crate::model::{Drain, Host, Refusal, WorkerId};

const MAX_DRAINED_HOSTS: usize = 1000;
const MAX_NAME_BYTES: usize = 256;

/// Takes the drains up in a new master. After an upgrade, all the workers that it has inherited are outdated.
pub(super) fn resume(cx: &mut Context, is_upgrade: bool) {
    if !cx.history().drained_hosts.is_empty() {
        announce_hosts(cx);
    }
    let workers = Vec::from_iter(cx.history().workers.keys().copied());
    for worker in &workers {
        tell_scheduler(cx, *worker);
    }
    if is_upgrade {
        outdate(cx, workers);
    }
}

pub(super) fn outdate(cx: &mut Context, workers: Vec<WorkerId>) {
    for worker in workers {
        if cx.history().workers.get(&worker).is_some_and(|held| !held.is_outdated) {
            cx.commit(Entry::Outdated(worker));
            tell_scheduler(cx, worker);
        }
    }
}

/// Returns the names of the workers that the drain concerns.
pub(super) fn drain(cx: &mut Context, Drain { name, undo }: &Drain) -> Result<Vec<String>, Rejection> {
    let (history, host) = (cx.history(), Host::new(name));
    let matching = |is_meant: &dyn Fn(&Worker) -> bool| {
        Vec::from_iter(
            history.workers.iter().filter(|(_, it)| is_meant(it)).map(|(id, it)| (*id, it.container.clone())),
        )
    };
    let (mut workers, is_drained) = (matching(&|it| it.container.id == *name), history.drained_hosts.contains(&host));
    if let [(worker, container)] = &workers[..] {
        if *undo && history.drained_hosts.contains(&container.host) {
            Err(Refusal::Conflict(format!(
                "the worker's whole host is drained: run `mitten drain --undo {}`",
                container.host
            )))?;
        }
        cx.commit(Entry::Drained(*worker, !undo));
    } else {
        workers = matching(&|it| it.container.host == host);
        if name.len() > MAX_NAME_BYTES || !(is_drained || cx.scheduler.knows_host(&host)) {
            return Err(Rejection::NotFound(format!("the pool has no worker or host {name:?}: see `mitten workers`")));
        }
        if !undo && !is_drained && history.drained_hosts.len() >= MAX_DRAINED_HOSTS {
            Err(Refusal::Conflict(format!("the pool has its limit of {MAX_DRAINED_HOSTS} drained hosts: undo some")))?;
        }
        cx.commit(Entry::HostDrained(host, !undo));
        announce_hosts(cx);
    }
    for (worker, _) in &workers {
        tell_scheduler(cx, *worker);
    }
    Ok(workers.into_iter().map(|(_, container)| container.id.clone()).collect())
}

fn announce_hosts(cx: &mut Context) {
    let hosts = Vec::from_iter(cx.history().drained_hosts.iter().cloned());
    cx.scheduler.set_drained_hosts(hosts.clone());
    cx.emit(Effect::Shun(hosts));
}

fn tell_scheduler(cx: &mut Context, id: WorkerId) {
    let (history, scheduler) = cx.history_and_scheduler();
    if let Some(Worker { is_drained, is_outdated, container, .. }) = history.workers.get(&id) {
        scheduler.retire(id, *is_drained || *is_outdated || history.drained_hosts.contains(&container.host));
    }
}
