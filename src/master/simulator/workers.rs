//! Workers and their provider. A task prints, uploads a few files one at a time, and then ends.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use bytes::Bytes;

use super::World;
use super::output::pieces_of;
use crate::master::core::{Core, OutputMark, Reception};
use crate::model::WorkerId;
use crate::model::{AttemptId, Ended, Host, Inherited, JobId, Outcome, ProviderEvent, Rack, Started, Stream, Tally};
use crate::storage::commit::Folder;
use crate::wire::{self, Brief, Launch, Order, Report};

const HOST: &str = "n0";

#[derive(Default)]
pub(super) struct Worker {
    life: Life,
    orders: VecDeque<Order>,
    pub(super) tasks: BTreeMap<AttemptId, Task>,
    /// It keeps output and results until the journal has them.
    kept: Vec<(Started, News, Option<Heard>)>,
    keeps_maps_of: BTreeSet<JobId>,
}

enum News {
    Output { offset: u64, bytes: Bytes },
    Ended(Ended),
}

struct Heard {
    /// Where the journal ended when the master heard the report.
    place: usize,
    mark: OutputMark,
    /// Once the journal is safe up to this place, the worker may forget the report.
    receipt: Option<usize>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Life {
    #[default]
    AskedFor,
    Dialling,
    Connected,
    /// It has been told to wait, since it is about to be released.
    Waiting,
    /// The provider has yet to say so.
    Dead,
}

pub(super) struct Task {
    pub(super) started: Started,
    /// The folder for its receipts.
    receipts: String,
    to_print: VecDeque<Bytes>,
    printed: u64,
    to_upload: Vec<String>,
    uploaded: Tally,
    is_map: bool,
    is_leader: bool,
    /// Whether it is a room that has no command yet.
    pub(super) is_held: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Move {
    BeGranted,
    Dial,
    Obey,
    Work(AttemptId),
    Tell,
    BeMissed,
}

pub(super) fn nodes() -> Vec<(Host, Rack)> {
    vec![(Host::new(HOST), Rack::new("r0"))]
}

/// Every attempt has files of its own beside one that all attempts at the task have.
pub(super) fn files_of(Started { attempt, task, .. }: Started) -> Vec<String> {
    let own = (0..attempt.0 % 3).map(|number| format!("more/{}-{}-{number}", task.index(), attempt.0));
    own.chain([format!("part-{}", task.index())]).collect()
}

impl Worker {
    pub(super) fn moves(&self) -> impl Iterator<Item = Move> {
        let has_news = self.kept.iter().any(|(.., heard)| heard.is_none());
        let of_life = match self.life {
            Life::AskedFor => Some(Move::BeGranted),
            Life::Dialling => Some(Move::Dial),
            Life::Connected => has_news.then_some(Move::Tell),
            Life::Waiting => None,
            Life::Dead => Some(Move::BeMissed),
        };
        let obey = self.orders.front().map(|_| Move::Obey);
        let working = self.tasks.iter().filter(|(_, task)| !task.is_held).map(|(attempt, _)| Move::Work(*attempt));
        of_life.into_iter().chain(obey).chain(working)
    }

    pub(super) fn is_cut_off(&self) -> bool {
        self.life == Life::Dialling && !self.tasks.is_empty()
    }

    /// Returns whether it was connected. Orders on their way are lost.
    pub(super) fn disconnect(&mut self) -> bool {
        let was_connected = self.life == Life::Connected;
        if was_connected || self.life == Life::Waiting {
            self.life = Life::Dialling;
        }
        self.orders.clear();
        for (.., heard) in &mut self.kept {
            *heard = None;
        }
        was_connected
    }

    pub(super) fn die(&mut self) {
        *self = Self { life: Life::Dead, ..Self::default() };
    }

    pub(super) fn forget_saved(&mut self, safe: usize) {
        self.kept.retain(|(.., heard)| heard.as_ref().and_then(|it| it.receipt).is_none_or(|place| place > safe));
    }

    pub(super) fn ask_for_receipts(&mut self, core: &Core, journal_end: usize) {
        for (started, news, heard) in &mut self.kept {
            if let Some(heard) = heard.as_mut().filter(|heard| heard.receipt.is_none() && core.covers(heard.mark)) {
                let is_lacking =
                    matches!(news, News::Ended(_)) && core.history().running.contains_key(&started.attempt);
                assert!(!is_lacking, "the worker of {started:?} may forget an end that is not on record");
                heard.receipt = Some(journal_end);
            }
        }
    }

    fn end(&mut self, attempt: AttemptId, outcome: Outcome, address: String) {
        let Some(Task { started, uploaded, is_map, .. }) = self.tasks.remove(&attempt) else { return };
        let kept_at = (is_map && outcome == Outcome::Exited(0)).then_some(address);
        self.keeps_maps_of.extend(kept_at.as_ref().map(|_| started.job));
        self.kept.push((
            started,
            News::Ended(Ended { uploaded: Some(uploaded), kept_at, ..Ended::without_trace(attempt, outcome) }),
            None,
        ));
    }
}

impl World {
    pub(super) fn order(&mut self, worker: WorkerId, order: Order) {
        if let Order::Launch(launch) = &order {
            self.audit.check_launch(launch.started, self.core.history());
        }
        if let Some(worker) = self.workers.get_mut(&worker).filter(|worker| worker.life == Life::Connected) {
            worker.orders.push_back(order);
        }
    }

    pub(super) fn release(&mut self, id: WorkerId) {
        let worker = self.workers.entry(id).or_default();
        let is_unsaved = worker.kept.iter().flat_map(|(.., heard)| heard).any(|heard| heard.place > self.journal.safe);
        assert!(!is_unsaved, "a worker is dismissed with results that the journal lacks");
        worker.die();
    }

    /// The containers that the new master does not know are given back.
    pub(super) fn adopt(&mut self, inherited: &[Inherited]) {
        self.workers.retain(|id, _| inherited.iter().any(|kept| kept.worker == *id));
        for kept in inherited {
            self.workers.entry(kept.worker).or_insert_with(|| Worker { life: Life::Dead, ..Worker::default() });
        }
    }

    pub(super) fn make_move(&mut self, id: WorkerId, next: Move) {
        let worker = self.workers.get_mut(&id).unwrap();
        match next {
            Move::BeGranted => {
                worker.life = Life::Dialling;
                self.core.on_provider(ProviderEvent::Granted {
                    worker: id,
                    container: format!("c{}", id.0),
                    host: Host::new(HOST),
                    address: None,
                });
            }
            Move::Dial => match self.core.on_joined(id) {
                Reception::Accept(_) => {
                    worker.life = Life::Connected;
                    let ended = worker.kept.iter().map(|(started, ..)| *started);
                    let known =
                        ended.chain(worker.tasks.values().map(|task| task.started)).map(Report::Started).collect();
                    let resumed = Report::Resumed(
                        worker.tasks.keys().copied().collect(),
                        worker.keeps_maps_of.iter().copied().collect(),
                    );
                    self.core.on_reports(id, known);
                    self.tell(id);
                    self.core.on_reports(id, vec![resumed]);
                }
                Reception::Wait => worker.life = Life::Waiting,
                Reception::Dismiss => worker.die(),
            },
            Move::Obey => match worker.orders.pop_front() {
                Some(Order::Launch(launch)) => self.start_task(id, &launch),
                Some(Order::Fill(Launch { started, .. }, _)) => {
                    worker.tasks.entry(started.attempt).and_modify(|room| room.is_held = false);
                }
                Some(Order::Kill(attempt)) => worker.end(attempt, Outcome::Stopped, String::new()),
                Some(Order::Discard(job)) => drop(worker.keeps_maps_of.remove(&job)),
                _ => {}
            },
            Move::Work(attempt) => self.work(id, attempt),
            Move::Tell => self.tell(id),
            Move::BeMissed => {
                self.workers.remove(&id);
                self.core.on_provider(ProviderEvent::Gone { worker: id, cause: "it died".into() });
            }
        }
    }

    fn start_task(
        &mut self,
        worker: WorkerId,
        Launch { started, brief, shuffle_key, job_folder, held_for, .. }: &Launch,
    ) {
        let mut task = Task {
            started: *started,
            receipts: String::new(),
            to_print: pieces_of(started.job, started.task, started.number).into(),
            printed: 0,
            to_upload: Vec::new(),
            uploaded: Tally::default(),
            is_map: shuffle_key.is_some(),
            is_leader: job_folder.is_some() && held_for.is_none(),
            is_held: held_for.is_some(),
        };
        if let Ok(Brief { output: Some(path), job, attempt, .. }) = wire::decode(brief) {
            task.receipts = Folder { storage: &*self.storage, path: &path }.receipts_of(job, attempt);
            task.to_upload = files_of(*started);
        }
        self.workers.get_mut(&worker).unwrap().tasks.insert(started.attempt, task);
    }

    fn work(&mut self, id: WorkerId, attempt: AttemptId) {
        if let Task { is_leader: true, started, .. } = self.workers[&id].tasks[&attempt] {
            if let Some(outcome) = self.lead(started) {
                self.workers.get_mut(&id).unwrap().end(attempt, outcome, String::new());
            }
            return;
        }
        let worker = self.workers.get_mut(&id).unwrap();
        let task = worker.tasks.get_mut(&attempt).unwrap();
        if !task.to_print.is_empty() {
            for bytes in task.to_print.drain(..self.rng.usize(1..20).min(task.to_print.len())) {
                let offset = task.printed;
                task.printed += bytes.len() as u64;
                worker.kept.push((task.started, News::Output { offset, bytes }, None));
            }
            return;
        }
        let outcome = match task.to_upload.pop() {
            _ if !self.is_calm && self.rng.u8(..12) == 0 => Outcome::Exited(1),
            Some(name) => {
                // All files have one size, which makes those of different attempts hard to tell apart.
                let bytes = format!("{:020}", attempt.0);
                task.uploaded += Tally::of_file(&name, bytes.len() as u64);
                match self.storage.contents().begin_upload(bytes.into(), &format!("{}/{name}", task.receipts)) {
                    Ok(()) => return,
                    Err(error) => Outcome::Unable(error.to_string()),
                }
            }
            None => {
                self.audit.note_success(task.started);
                Outcome::Exited(0)
            }
        };
        worker.end(attempt, outcome, format!("{HOST}:{}", id.0));
    }

    fn tell(&mut self, id: WorkerId) {
        for (Started { attempt, .. }, news, heard) in &mut self.workers.get_mut(&id).unwrap().kept {
            if heard.is_none() {
                let report = match news {
                    News::Output { offset, bytes } => Report::Output {
                        attempt: *attempt,
                        stream: Stream::Stdout,
                        offset: *offset,
                        bytes: bytes.clone(),
                    },
                    News::Ended(ended) => Report::Ended(ended.clone()),
                };
                self.core.on_reports(id, vec![report]);
                self.journal.take_entries(&mut self.core);
                *heard = Some(Heard { place: self.journal.end(), mark: self.core.output_mark(), receipt: None });
            }
        }
    }
}
