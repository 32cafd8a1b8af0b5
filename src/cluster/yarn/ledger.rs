//! What has been asked of the ResourceManager and what it has granted, with no IO.
//!
//! Each container is asked for once, under its worker's id. A count that is resent can cross a
//! grant on the way and be served twice; an id cannot. A grant that nobody wants is given back.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Instant;

use super::penalties::Penalties;
use crate::cluster::provider::Request;
use crate::hadoop::proto::yarn::{AllocateRequest, AllocateResponse, Container, ContainerId, ContainerStatus};
use crate::hadoop::proto::yarn::{
    NodeId, NodeReport, NodeToken, Preemption, Priority, RegisterResponse, Resource, ResourceRequest,
};
use crate::hadoop::resource_manager::Node;
use crate::model::{Host, WorkerId};
use crate::model::{Inherited, ProviderEvent as Event};
use crate::settings::Profile;

/// Before 3.5, a node's heartbeat is good for one container unless the ask names that node. On a
/// cluster up to this size, that wait is worth naming every node.
const SMALL_CLUSTER: usize = 16;
/// One call asks for at most so many containers, so that neither it nor its reply holds the master up.
const ASKS_AT_ONCE: usize = 500;

#[derive(Default)]
pub(super) struct Ledger {
    entries: BTreeMap<WorkerId, Entry>,
    /// What earlier attempts have left running, until the master says which of it to keep.
    pub(super) survivors: Vec<Container>,
    /// The size of the largest container that the cluster grants.
    pub(super) largest: Resource,
    surplus: Vec<ContainerId>,
    nodes: BTreeMap<Host, Vec<Node>>,
    drained: Vec<Host>,
    pub(super) penalties: Penalties,
    /// The NodeManagers' tokens, by `host:port`. Each comes once, and again only when its key has rolled.
    pub(super) node_tokens: BTreeMap<String, NodeToken>,
    /// The id of the last reply that has been settled.
    pub(super) response_id: i32,
}

struct Entry {
    state: State,
    released: bool,
}

enum State {
    New(Request),
    /// The container has been asked for. The asks are kept as they were sent, since cancelling must repeat them.
    Asked(Request, Vec<ResourceRequest>),
    Granted(ContainerId, NodeId),
    /// An earlier master had the container, but it is not among the survivors.
    Missing,
}

/// One `allocate` call. The ledger changes only once the call has been answered.
#[derive(Default)]
pub(super) struct Batch {
    pub(super) request: AllocateRequest,
    pub(super) asking: Vec<WorkerId>,
    ending: Vec<WorkerId>,
}

#[derive(Default)]
pub(super) struct News {
    pub(super) granted: Vec<(WorkerId, Container)>,
    /// The events other than grants.
    pub(super) events: Vec<Event>,
}

impl Ledger {
    pub(super) fn note_registration(&mut self, RegisterResponse { largest, survivors, node_tokens }: RegisterResponse) {
        (self.survivors, self.largest) = (survivors, largest);
        self.keep_tokens(&node_tokens);
    }

    /// Describes the ledger as the answer to a registration, in which every container that the application holds is a
    /// survivor.
    pub(super) fn as_registration(&self) -> RegisterResponse {
        let granted = self.granted().map(|(_, id, node)| (id.clone(), node.clone()));
        let held = granted.chain(self.surplus.iter().map(|id| (id.clone(), NodeId::default())));
        RegisterResponse {
            largest: self.largest.clone(),
            survivors: held.map(|(id, node)| Container { id, node, ..Container::default() }).collect(),
            node_tokens: self.node_tokens.values().cloned().collect(),
        }
    }

    fn keep_tokens(&mut self, tokens: &[NodeToken]) {
        self.node_tokens.extend(tokens.iter().map(|entry| (entry.node.to_string(), entry.clone())));
    }

    pub(super) fn request(&mut self, request: Request) {
        self.entries.insert(request.worker, Entry { state: State::New(request), released: false });
    }

    pub(super) fn adopt(&mut self, workers: Vec<Inherited>) {
        let mut survivors = BTreeMap::from_iter(self.survivors.drain(..).map(|it| (it.id.to_string(), it)));
        for Inherited { worker, container, .. } in workers {
            let state = survivors.remove(&container).map_or(State::Missing, |it| State::Granted(it.id, it.node));
            self.entries.insert(worker, Entry { released: matches!(state, State::Missing), state });
        }
        self.surplus.extend(survivors.into_values().map(|container| container.id));
    }

    /// Returns whether the ledger knew the worker.
    pub(super) fn release(&mut self, worker: WorkerId) -> bool {
        self.entries.get_mut(&worker).map(|entry| entry.released = true).is_some()
    }

    pub(super) fn release_all(&mut self) {
        for entry in self.entries.values_mut() {
            entry.released = true;
        }
    }

    pub(super) fn set_nodes(&mut self, nodes: Vec<Node>) {
        self.nodes.clear();
        for node in nodes {
            self.nodes.entry(Host::new(&node.node_host_name)).or_default().push(node);
        }
        self.shun(self.drained.clone());
    }

    pub(super) fn shun(&mut self, hosts: Vec<Host>) {
        self.penalties.drained = self.nodes_on(&hosts).map(|node| node.node_host_name.clone()).collect();
        self.drained = hosts;
    }

    pub(super) fn penalize(&mut self, host: &Host, now: Instant) {
        if let Some(node) = self.nodes.get(host).and_then(|nodes| nodes.first()) {
            self.penalties.add(&node.node_host_name, self.nodes.len(), now);
        }
    }

    pub(super) fn has_something_to_say(&self) -> bool {
        !self.surplus.is_empty()
            || self.entries.values().any(|entry| entry.released || matches!(entry.state, State::New(_)))
    }

    pub(super) fn awaits_a_grant(&self) -> bool {
        self.entries.values().any(|entry| matches!(entry.state, State::Asked(..)))
    }

    /// A ResourceManager that has restarted has forgotten every ask, and the blacklist.
    pub(super) fn forget_asks(&mut self) {
        self.penalties.set_listing(Vec::new());
        self.response_id = 0;
        for entry in self.entries.values_mut() {
            if let State::Asked(request, _) = &entry.state {
                entry.state = State::New(request.clone());
            }
        }
    }

    pub(super) fn next_batch(&self, now: Instant) -> Batch {
        let mut batch = Batch::default();
        batch.request.releases.clone_from(&self.surplus);
        batch.request.blacklist = self.penalties.change(now);
        // One bad ask fails the whole call, so a call asks for one profile's containers only.
        let mut kind = None;
        // YARN's own locality delay counts offers, and on a quiet cluster is over in
        // milliseconds. So a preference is asked for as strict at first, and again as relaxed.
        let is_strict =
            |Request { place, relax_at, .. }: &Request| place.strict || (!place.hosts.is_empty() && now < *relax_at);
        for (worker, Entry { state, released }) in &self.entries {
            match state {
                State::Asked(_, asks) if *released => {
                    batch.request.asks.extend(asks.iter().map(|ask| ResourceRequest { count: 0, ..ask.clone() }))
                }
                State::Granted(container, _) if *released => batch.request.releases.push(container.clone()),
                State::Asked(request, asks) if is_strict(request) || asks.iter().all(|ask| ask.relax_locality) => {}
                State::New(request) | State::Asked(request, _)
                    if !released
                        && batch.asking.len() < ASKS_AT_ONCE
                        && *kind.get_or_insert(&request.profile.name) == &request.profile.name =>
                {
                    batch.request.asks.extend(self.asks(request, is_strict(request)));
                    batch.asking.push(*worker);
                }
                _ => {}
            }
            batch.ending.extend(released.then_some(*worker));
        }
        batch
    }

    /// The ResourceManager will never grant what the batch asked for.
    pub(super) fn refuse(&mut self, batch: &Batch, cause: &str) -> News {
        let gone = batch.asking.iter().filter(|worker| self.entries.remove(worker).is_some());
        News {
            granted: Vec::new(),
            events: gone.map(|worker| Event::Gone { worker: *worker, cause: cause.to_owned() }).collect(),
        }
    }

    pub(super) fn settle(&mut self, batch: &Batch, response: &AllocateResponse) -> News {
        let mut news = News::default();
        self.response_id = response.response_id;
        self.keep_tokens(&response.node_tokens);
        self.penalties.confirm(&batch.request.blacklist);
        let released = HashSet::<_>::from_iter(&batch.request.releases);
        self.surplus.retain(|container| !released.contains(container));
        // The asks for one worker come together, and a count of 0 withdraws them.
        for asks in batch.request.asks.chunk_by(|one, other| one.request_id == other.request_id) {
            if let Some(Entry { state, .. }) = self.entries.get_mut(&WorkerId(asks[0].request_id.cast_unsigned()))
                && let State::New(request) | State::Asked(request, _) = state
                && asks[0].count > 0
            {
                *state = State::Asked(request.clone(), asks.to_vec());
            }
        }
        for worker in &batch.ending {
            let cause = |entry: Entry| match entry.state {
                State::Missing => "its container ended while the pool had no master".into(),
                _ => "it was released".into(),
            };
            news.events.extend(self.entries.remove(worker).map(|it| Event::Gone { worker: *worker, cause: cause(it) }));
        }
        // A ResourceManager that has restarted names the adopted ones again. The others have been reported gone by now.
        let late = response.late_survivors.iter().map(|container| &container.id);
        let held = self.holders_of(late.clone());
        self.surplus.extend(late.filter(|id| !held.contains_key(id)).cloned());
        for container in &response.granted {
            let worker = WorkerId(container.request_id.cast_unsigned());
            match self.entries.get_mut(&worker).filter(|entry| !matches!(entry.state, State::Granted(..))) {
                Some(entry) => {
                    entry.state = State::Granted(container.id.clone(), container.node.clone());
                    news.granted.extend((!entry.released).then(|| (worker, container.clone())));
                }
                None => self.surplus.push(container.id.clone()),
            }
        }
        let mut holders = self.holders_of(response.completed.iter().map(|status| &status.id));
        for status in &response.completed {
            if let Some(worker) = holders.remove(&status.id) {
                self.entries.remove(&worker);
                news.events.push(Event::Gone { worker, cause: describe(status) });
            }
        }
        let Preemption { strict, negotiable } = &response.preemption;
        let [strict, negotiable] = [&strict.containers, &negotiable.containers]
            .map(|named| HashSet::<_>::from_iter(named.iter().map(|container| &container.id)));
        let closing = response.updated_nodes.iter().filter(|report| report.state == NodeReport::DECOMMISSIONING);
        let closing = HashSet::<_>::from_iter(closing.map(|report| &report.node));
        if strict.is_empty() && negotiable.is_empty() && closing.is_empty() {
            return news;
        }
        for (worker, id, node) in self.granted() {
            let is_strict = strict.contains(id) || closing.contains(node);
            if is_strict || negotiable.contains(id) {
                news.events.push(Event::WantedBack { worker, substitute: !is_strict });
            }
        }
        news
    }

    fn granted(&self) -> impl Iterator<Item = (WorkerId, &ContainerId, &NodeId)> {
        self.entries.iter().filter_map(|(worker, entry)| match &entry.state {
            State::Granted(id, node) => Some((*worker, id, node)),
            _ => None,
        })
    }

    /// The worker of each of these containers that has one. It takes one pass, however many they are.
    fn holders_of<'a>(&self, containers: impl Iterator<Item = &'a ContainerId>) -> HashMap<&'a ContainerId, WorkerId> {
        let wanted = HashSet::<_>::from_iter(containers);
        let holders = self.granted().filter_map(|(worker, id, _)| Some((*wanted.get(id)?, worker)));
        if wanted.is_empty() { HashMap::new() } else { holders.collect() }
    }

    fn nodes_on(&self, hosts: &[Host]) -> impl Iterator<Item = &Node> {
        hosts.iter().filter_map(|host| self.nodes.get(host)).flatten()
    }

    /// A host is granted only if its rack and `*` are asked for too. On those two, not relaxing
    /// means "only by way of a host".
    fn asks(&self, request: &Request, strict: bool) -> Vec<ResourceRequest> {
        let Request { worker, profile, place, .. } = request;
        let Profile { size, node_label, .. } = &**profile;
        let name_all = place.hosts.is_empty() && node_label.is_none() && self.nodes.len() <= SMALL_CLUSTER;
        let nodes =
            self.nodes_on(&place.hosts).chain(name_all.then(|| self.nodes.values().flatten()).into_iter().flatten());
        let mut places: BTreeMap<&str, bool> =
            nodes.flat_map(|node| [(&*node.node_host_name, true), (&*node.rack, !strict)]).collect();
        places.insert("*", !strict);
        let ask = |(name, relax_locality): (&str, bool)| ResourceRequest {
            priority: Priority { priority: 1 },
            place: name.into(),
            size: Resource::of(*size, &self.largest),
            count: 1,
            relax_locality,
            node_label: node_label.clone().filter(|_| name == "*"),
            request_id: worker.0.cast_signed(),
        };
        places.into_iter().map(ask).collect()
    }
}

fn describe(status: &ContainerStatus) -> String {
    let how = match status.exit_status.unwrap_or(-1000) {
        -100 => "was taken back, or its node was lost".into(),
        -101 => "lost its node's disks".into(),
        -102 => "was preempted by YARN".into(),
        -103 => "exceeded its virtual memory".into(),
        -104 => "exceeded its memory".into(),
        -1000 => "could not be launched".into(),
        code => format!("exited with {code}"),
    };
    let diagnostics: String =
        status.diagnostics.split_whitespace().collect::<Vec<_>>().join(" ").chars().take(1000).collect();
    format!("{} {how}: {diagnostics}", status.id)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::time::Duration;

    use super::*;
    use crate::model::Place;

    fn ledger_asking(place: Place) -> Ledger {
        let (mut ledger, relax_at) = (Ledger::default(), Instant::now() + Duration::from_secs(3600));
        let node = |host: &str, rack: &str| Node { node_host_name: host.into(), rack: rack.into() };
        ledger.set_nodes(vec![node("N1", "/r1"), node("n2", "/r2")]);
        ledger.request(Request { worker: WorkerId(1), profile: Arc::default(), place, relax_at });
        ledger
    }

    fn grant(container: i64) -> Container {
        Container { id: ContainerId { id: container, ..ContainerId::default() }, request_id: 1, ..Container::default() }
    }

    fn beat(ledger: &mut Ledger, granted: Vec<Container>) -> (AllocateRequest, News) {
        let batch = ledger.next_batch(Instant::now());
        let news = ledger.settle(&batch, &AllocateResponse { granted, ..AllocateResponse::default() });
        (batch.request, news)
    }

    #[test]
    fn a_strict_ask_uses_yarns_spelling_and_closes_the_rack() {
        let (request, _) = beat(&mut ledger_asking(Place { hosts: vec![Host::new("n1")], strict: true }), vec![]);
        let asks: Vec<_> = request.asks.iter().map(|ask| (&*ask.place, ask.relax_locality)).collect();
        assert_eq!(asks, [("*", false), ("/r1", false), ("N1", true)]);
    }

    #[test]
    fn a_preference_is_strict_until_its_wait_is_over() {
        let mut ledger = ledger_asking(Place { hosts: vec![Host::new("n2")], strict: false });
        let relaxed = |request: AllocateRequest| Vec::from_iter(request.asks.iter().map(|ask| ask.relax_locality));
        assert_eq!(relaxed(beat(&mut ledger, vec![]).0), [false, false, true]);
        assert!(beat(&mut ledger, vec![]).0.asks.is_empty());
        assert_eq!(relaxed(ledger.next_batch(Instant::now() + Duration::from_secs(3600)).request), [true; 3]);
    }

    #[test]
    fn an_ask_is_sent_once_and_a_second_grant_goes_back() {
        let mut ledger = ledger_asking(Place::default());
        assert_eq!(beat(&mut ledger, vec![]).0.asks.len(), 5);
        let (request, news) = beat(&mut ledger, vec![grant(2), grant(3)]);
        assert_eq!((request.asks.len(), news.granted), (0, vec![(WorkerId(1), grant(2))]));
        assert_eq!(beat(&mut ledger, vec![]).0.releases, [grant(3).id]);
        assert!(!ledger.has_something_to_say());
    }

    #[test]
    fn a_grant_that_crosses_its_cancellation_goes_back() {
        let mut ledger = ledger_asking(Place::default());
        beat(&mut ledger, vec![]);
        ledger.release(WorkerId(1));
        let (request, news) = beat(&mut ledger, vec![grant(2)]);
        assert_eq!(request.asks.iter().map(|ask| ask.count).collect::<Vec<_>>(), [0; 5]);
        assert_eq!((news.granted.len(), news.events.len()), (0, 1));
        assert_eq!(beat(&mut ledger, vec![]).0.releases, [grant(2).id]);
    }

    #[test]
    fn a_successor_keeps_the_survivors_that_it_knows_and_gives_back_the_rest() {
        let mut ledger = Ledger { survivors: vec![grant(2), grant(3)], ..Ledger::default() };
        let inherited =
            |id| Inherited { worker: WorkerId(id), container: grant(id as i64).id.to_string(), host: Host::new("n") };
        ledger.adopt(vec![inherited(2), inherited(4)]);
        let (request, news) = beat(&mut ledger, vec![]);
        assert_eq!(request.releases, [grant(3).id]);
        assert!(matches!(news.events[..], [Event::Gone { worker: WorkerId(4), .. }]));
        ledger.release(WorkerId(2));
        assert_eq!(beat(&mut ledger, vec![]).0.releases, [grant(2).id]);
    }

    #[test]
    fn an_adopted_container_that_is_reported_again_is_kept() {
        let mut ledger = Ledger { survivors: vec![grant(2)], ..Ledger::default() };
        ledger.adopt(vec![Inherited { worker: WorkerId(2), container: grant(2).id.to_string(), host: Host::new("n") }]);
        ledger.settle(
            &Batch::default(),
            &AllocateResponse { late_survivors: vec![grant(2), grant(3)], ..Default::default() },
        );
        assert_eq!(beat(&mut ledger, vec![]).0.releases, [grant(3).id]);
    }

    #[test]
    fn asks_are_sent_again_after_a_restart() {
        let mut ledger = ledger_asking(Place::default());
        let (first, _) = beat(&mut ledger, vec![]);
        ledger.forget_asks();
        assert_eq!(beat(&mut ledger, vec![]).0, first);
    }
}
