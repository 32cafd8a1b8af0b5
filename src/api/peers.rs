//! What each connection costs the master, and which one is closed when descriptors or memory run short.
//!
//! A peer is *awaited* while the next move is its own: it has yet to send a request, or the rest of one, or to take a
//! reply. Only such a peer is closed for room, the one that has been awaited longest first.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use axum::http::StatusCode;
use rustc_hash::FxHashMap;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::problem::ApiError;
use crate::model::Time;

/// A peer has at least this long for its next move, before it is closed for its descriptor or for its memory.
const DESCRIPTOR_GRACE: Duration = Duration::from_millis(500);
const MEMORY_GRACE: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(super) struct Peers(Arc<Mutex<Table>>);

/// One connection. It is counted until [`Peer::leave`].
#[derive(Clone)]
pub(super) struct Peer {
    peers: Peers,
    id: u64,
}

/// A part of a connection's cost, which lasts until this is dropped.
pub(super) struct Charge {
    peer: Peer,
    cost: Cost,
}

#[derive(Clone, Copy, Default)]
struct Cost {
    /// How many reasons there are to await the peer.
    waits: isize,
    descriptors: isize,
    bytes: isize,
}

struct Entry {
    cost: Cost,
    awaited_since: Option<Instant>,
    closing: CancellationToken,
    /// The id and the end of the user's token that its latest request came with.
    token: Option<(String, Option<Time>)>,
}

#[derive(Default)]
struct Table {
    /// The most connections that may have a request under way.
    limit: usize,
    /// The most bytes that all requests and replies on their way may take together.
    max_bytes: isize,
    last_id: u64,
    entries: FxHashMap<u64, Entry>,
    awaited: BTreeSet<(Instant, u64)>,
    total: Cost,
}

impl Peers {
    pub(super) fn new(limit: usize, max_bytes: usize) -> Self {
        Self(Arc::new(Mutex::new(Table { limit, max_bytes: max_bytes as isize, ..Table::default() })))
    }

    /// Counts a new connection. The token is cancelled if that connection must be closed.
    pub(super) fn add(&self) -> (Peer, CancellationToken) {
        let (mut table, closing) = (self.table(), CancellationToken::new());
        table.last_id += 1;
        let id = table.last_id;
        table
            .entries
            .insert(id, Entry { cost: Cost::default(), awaited_since: None, closing: closing.clone(), token: None });
        table.charge(id, Cost { waits: 1, descriptors: 1, bytes: 0 });
        (Peer { peers: self.clone(), id }, closing)
    }

    /// Waits until one more descriptor may be opened. An eighth more than the limit may be, so that a worker can still
    /// dial in, and a client be told that the master is full.
    pub(super) async fn make_room(&self) {
        let has_room = |table: &Table| table.total.descriptors < (table.limit + table.limit / 8) as isize;
        while !has_room(&self.table()) {
            if self.table().close_first(DESCRIPTOR_GRACE, |_| true) {
                // The closed connection's task needs a turn to release its descriptor.
                tokio::task::yield_now().await;
            } else {
                sleep(DESCRIPTOR_GRACE / 10).await;
            }
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.table().entries.is_empty()
    }

    pub(super) fn close_all_awaited_for(&self, patience: Duration) {
        let mut table = self.table();
        while table.close_first(patience, |_| true) {}
    }

    pub(super) fn close_those_whose_token_has_expired(&self) {
        let now = Time::now();
        self.table().close_by_token(|_, (_, end)| end.is_some_and(|end| end <= now));
    }

    fn table(&self) -> MutexGuard<'_, Table> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Peer {
    /// Stops counting a connection that has ended, or has turned out to be a worker's.
    pub(super) fn leave(&self) {
        self.peers.table().remove(self.id);
    }

    /// Refuses a new request if the master already serves as many as it may.
    pub(super) fn check_limit(&self) -> Result<(), ApiError> {
        let table = self.peers.table();
        if table.entries.len() - table.awaited.len() < table.limit {
            return Ok(());
        }
        let problem = format!("the master has its limit of {} connections with a request under way", table.limit);
        Err(ApiError::new(StatusCode::TOO_MANY_REQUESTS, problem))
    }

    /// The charge lasts for as long as the master works on a request.
    pub(super) fn served(&self) -> Charge {
        self.peers.table().entries.entry(self.id).and_modify(|entry| entry.token = None);
        self.charge(Cost { waits: -1, ..Cost::default() })
    }

    /// Until its next request, the connection lasts no longer than this token.
    pub(super) fn depend_on_token(&self, id: String, end: Option<Time>) {
        self.peers.table().entries.entry(self.id).and_modify(|entry| entry.token = Some((id, end)));
    }

    pub(super) fn close_others_with_token(&self, id: &str) {
        self.peers.table().close_by_token(|peer, (other, _)| peer != self.id && other == id);
    }

    pub(super) fn awaited(&self) -> Charge {
        self.charge(Cost { waits: 1, ..Cost::default() })
    }

    /// Charges for a file that is opened on the peer's behalf.
    pub(super) async fn descriptor(&self) -> Charge {
        // The peer counts as awaited meanwhile, or requests that all want a descriptor could wait for each other for
        // ever.
        let _awaited = self.awaited();
        self.peers.make_room().await;
        self.charge(Cost { descriptors: 1, ..Cost::default() })
    }

    /// Charges for memory that is yet to be taken. A request is never refused for its own size alone.
    pub(super) fn reserve(&self, bytes: usize) -> Result<Charge, ApiError> {
        let charge = self.hold(bytes);
        let table = self.peers.table();
        let own = table.entries.get(&self.id).map_or(0, |entry| entry.cost.bytes);
        if table.total.bytes - own < table.max_bytes {
            return Ok(charge);
        }
        let problem = format!("the master holds its limit of {} MiB of requests and replies", table.max_bytes >> 20);
        Err(ApiError::new(StatusCode::TOO_MANY_REQUESTS, problem))
    }

    /// Charges for memory that is taken already. Far past the limit, other peers get no grace.
    pub(super) fn hold(&self, bytes: usize) -> Charge {
        let charge = self.charge(Cost { bytes: bytes as isize, ..Cost::default() });
        let mut table = self.peers.table();
        for (most, grace) in [(table.max_bytes, MEMORY_GRACE), (table.max_bytes * 3 / 2, Duration::ZERO)] {
            let is_other_holder = |(id, cost): (u64, Cost)| id != self.id && cost.bytes > 0;
            while table.total.bytes > most && table.close_first(grace, is_other_holder) {}
        }
        charge
    }

    fn charge(&self, cost: Cost) -> Charge {
        self.peers.table().charge(self.id, cost);
        Charge { peer: self.clone(), cost }
    }
}

impl Charge {
    /// Takes over another charge of the same peer.
    pub(super) fn merge(&mut self, mut other: Self) {
        self.cost.add(std::mem::take(&mut other.cost));
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.peer.peers.table().charge(self.peer.id, self.cost.refund());
    }
}

impl Cost {
    fn add(&mut self, other: Self) {
        self.waits += other.waits;
        self.descriptors += other.descriptors;
        self.bytes += other.bytes;
    }

    fn refund(self) -> Self {
        Self { waits: -self.waits, descriptors: -self.descriptors, bytes: -self.bytes }
    }
}

impl Table {
    fn charge(&mut self, id: u64, cost: Cost) {
        let Some(entry) = self.entries.get_mut(&id) else { return };
        entry.cost.add(cost);
        self.total.add(cost);
        if entry.cost.waits > 0 {
            self.awaited.insert((*entry.awaited_since.get_or_insert_with(Instant::now), id));
        } else if let Some(since) = entry.awaited_since.take() {
            self.awaited.remove(&(since, id));
        }
    }

    fn remove(&mut self, id: u64) -> Option<CancellationToken> {
        let Entry { cost, awaited_since, closing, .. } = self.entries.remove(&id)?;
        self.total.add(cost.refund());
        if let Some(since) = awaited_since {
            self.awaited.remove(&(since, id));
        }
        Some(closing)
    }

    fn close_by_token(&mut self, is_void: impl Fn(u64, &(String, Option<Time>)) -> bool) {
        let void = self.entries.iter().filter(|(id, entry)| entry.token.as_ref().is_some_and(|it| is_void(**id, it)));
        for id in Vec::from_iter(void.map(|(id, _)| *id)) {
            if let Some(closing) = self.remove(id) {
                closing.cancel();
            }
        }
    }

    /// Closes the longest-awaited peer that is wanted and has had its grace. Returns whether there was one.
    fn close_first(&mut self, grace: Duration, is_wanted: impl Fn((u64, Cost)) -> bool) -> bool {
        let now = Instant::now();
        let overdue = self.awaited.iter().take_while(|(since, _)| *since + grace <= now);
        let first = overdue.map(|(_, id)| *id).find(|id| is_wanted((*id, self.entries[id].cost)));
        let Some(closing) = first.and_then(|id| self.remove(id)) else { return false };
        closing.cancel();
        true
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn room_is_made_by_closing_the_peer_that_has_been_awaited_longest() {
        let peers = Peers::new(3, 100);
        let [(busy, first), (_, second), (_, third)] = [(); 3].map(|()| peers.add());
        let _request = busy.served();
        let started = Instant::now();
        peers.make_room().await;
        assert!(started.elapsed() >= DESCRIPTOR_GRACE);
        assert_eq!([first, second, third].map(|closing| closing.is_cancelled()), [false, true, false]);
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_peer_that_keeps_the_master_waiting_times_out() {
        let (peers, patience) = (Peers::new(10, 100), Duration::from_secs(120));
        let [(_, idle), (polling, long_poll), (reading, slow), (stalling, stalled)] = [(); 4].map(|()| peers.add());
        let _requests = [&polling, &reading, &stalling].map(Peer::served);
        let (_blocked, blocked_at_first) = (stalling.awaited(), reading.awaited());
        advance(patience / 2).await;
        drop(blocked_at_first);
        let _blocked_again = reading.awaited();
        advance(patience / 2).await;
        peers.close_all_awaited_for(patience);
        assert_eq!([idle, long_poll, slow, stalled].map(|closing| closing.is_cancelled()), [true, false, false, true]);
    }

    #[tokio::test(start_paused = true)]
    async fn memory_is_taken_back_from_stalled_peers_once_they_have_had_their_grace() {
        let peers = Peers::new(10, 100);
        let [(_, idle), (hog, stalled), (late, _)] = [(); 3].map(|()| peers.add());
        let _held = hog.reserve(101).ok().unwrap();
        assert!(late.reserve(1).is_err());
        advance(MEMORY_GRACE).await;
        assert!(late.reserve(1).is_ok());
        assert_eq!([idle, stalled].map(|closing| closing.is_cancelled()), [false, true]);
    }
}
