//! The cluster's nodes as hosts, and their zones as racks.

use std::collections::BTreeMap;
use std::pin::pin;

use futures_util::StreamExt;
use kube::runtime::watcher::Event;
use serde_json::Value;
use tokio::sync::Mutex;

use super::api::{self, Api};
use super::standing::name_of;
use crate::cluster::provider::Wiring;
use crate::model::{Host, ProviderEvent, Rack};

/// Newer clusters copy this label from a node to its Pods.
const ZONE_LABEL: &str = "topology.kubernetes.io/zone";

pub(super) struct Nodes {
    wiring: Wiring,
    /// What the master has been told.
    known: Mutex<BTreeMap<Host, Rack>>,
}

impl Nodes {
    pub(super) fn new(wiring: Wiring) -> Self {
        Self { wiring, known: Mutex::default() }
    }

    /// Keeps the master told of the nodes, and never returns.
    pub(super) async fn keep(&self, api: &Api) {
        let (mut events, mut listed) = (pin!(api.watch(api::NODE, "")), BTreeMap::new());
        let site = |node: &Value| (Host::new(name_of(node)), zone_of(node).unwrap_or_default());
        while let Some(event) = events.next().await {
            match event {
                Event::Init => listed.clear(),
                Event::InitApply(node) => listed.extend([site(&node)]),
                Event::InitDone => self.change(|known| *known = std::mem::take(&mut listed)).await,
                Event::Apply(node) => self.note(site(&node)).await,
                Event::Delete(node) => self.change(|known| drop(known.remove(&site(&node).0))).await,
            }
        }
    }

    /// A master that may not list nodes learns of them only through its Pods.
    pub(super) async fn note_pod(&self, node: &Host, pod: &Value) {
        if let Some(zone) = zone_of(pod) {
            self.note((node.clone(), zone)).await;
        }
    }

    async fn note(&self, (host, rack): (Host, Rack)) {
        if self.known.lock().await.get(&host) != Some(&rack) {
            self.change(|known| drop(known.insert(host, rack))).await;
        }
    }

    async fn change(&self, change: impl FnOnce(&mut BTreeMap<Host, Rack>)) {
        let mut known = self.known.lock().await;
        change(&mut known);
        self.wiring.report(ProviderEvent::Nodes(known.clone().into_iter().collect())).await;
    }
}

fn zone_of(object: &Value) -> Option<Rack> {
    object["metadata"]["labels"][ZONE_LABEL].as_str().map(Rack::new)
}
