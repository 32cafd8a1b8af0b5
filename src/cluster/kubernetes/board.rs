//! One watch of a pool's workers, which tells each worker's task of its own Pod.

use std::collections::{HashMap, HashSet};
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures_util::StreamExt;
use kube::runtime::watcher::Event;
use serde_json::Value;
use tokio::sync::watch;

use super::api::{self, Api};
use super::names::{EPOCH_LABEL, Names, WORKER};
use super::standing::{is_deleted, name_of};
use crate::retry::patiently;

#[derive(Clone)]
pub(super) enum Seen {
    Nothing,
    Pod(Arc<Value>),
    /// The Pod was deleted, or a list lacks it. That list may be older than the Pod.
    Missing,
}

#[derive(Default)]
pub(super) struct Board(Mutex<HashMap<String, watch::Sender<Seen>>>);

impl Board {
    /// A Pod that nobody follows is deleted.
    pub(super) fn follow(&self, name: &str) -> watch::Receiver<Seen> {
        self.followed().entry(name.into()).or_insert_with(|| watch::Sender::new(Seen::Nothing)).subscribe()
    }

    pub(super) fn forget(&self, name: &str) {
        self.followed().remove(name);
    }

    /// Keeps the board up to date, and never returns. The Pods of a later master than that of `epoch` are left alone.
    pub(super) async fn keep(&self, api: &Api, names: &Names, epoch: u32) {
        let (mut events, mut unlisted) = (pin!(api.watch(api::POD, &names.selector(Some(WORKER)))), HashSet::new());
        while let Some(event) = events.next().await {
            match event {
                Event::Init => unlisted = self.followed().keys().cloned().collect(),
                Event::InitApply(pod) | Event::Apply(pod) => {
                    let (name, pod) = (name_of(&pod).to_owned(), Arc::new(without_bulk(pod)));
                    unlisted.remove(&name);
                    let maker = pod["metadata"]["labels"][EPOCH_LABEL].as_str().and_then(|it| it.parse::<u32>().ok());
                    if !self.tell(&name, Seen::Pod(pod.clone()))
                        && maker.is_some_and(|it| it <= epoch)
                        && !is_deleted(&pod)
                    {
                        let api = api.clone();
                        tokio::spawn(async move {
                            patiently(api::CALL_TIMEOUT, || api.delete(api::POD, &name, false)).await
                        });
                    }
                }
                Event::Delete(pod) => _ = self.tell(name_of(&pod), Seen::Missing),
                Event::InitDone => {
                    for name in unlisted.drain() {
                        self.tell(&name, Seen::Missing);
                    }
                }
            }
        }
    }

    /// Returns whether anyone follows that Pod.
    fn tell(&self, name: &str, seen: Seen) -> bool {
        self.followed().get(name).map(|sender| sender.send_replace(seen)).is_some()
    }

    fn followed(&self) -> MutexGuard<'_, HashMap<String, watch::Sender<Seen>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Strips the parts that nobody reads, since a master may have thousands of Pods in memory.
fn without_bulk(mut pod: Value) -> Value {
    let container = ["command", "env", "volumeMounts"].map(|field| format!("/spec/containers/0/{field}"));
    let others = ["/metadata/managedFields", "/spec/volumes", "/spec/affinity", "/spec/tolerations"];
    for pointer in container.iter().map(String::as_str).chain(others) {
        if let Some(part) = pod.pointer_mut(pointer) {
            *part = Value::Null;
        }
    }
    pod
}
