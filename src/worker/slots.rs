//! A worker's slots: starting them, passing messages, and cleaning up after one that dies.

use std::future::poll_fn;
use std::io;
use std::path::PathBuf;
use std::process::Child;
use std::task::Poll;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use nix::unistd::Pid;
use tokio::net::unix::pipe;
use tokio::time::timeout;
use tokio_util::codec::{FramedRead, FramedWrite, LengthDelimitedCodec};

use super::attempt;
use super::census::Census;
use super::devices::{Devices, Share};
use super::folder::Folder;
use super::memory::{self, Usage};
use super::outbox::Room;
use super::reaper;
use crate::hadoop::credentials;
use crate::model::{AttemptId, DEVICES_VARIABLE, MASTER_FILE_VARIABLE, WarmProcess};
use crate::process::tree::{self, Status};
use crate::wire::{self, Ended, Launch, Order, Outcome, Report};
use crate::{process, task};

/// For a slot to take an order that is larger than its pipe. A frozen slot must not hold up the others.
const ORDER_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a slot whose pipes have closed has to kill its task and remove its folder.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);
/// An attempt that has written this much is no longer quiet.
const QUIET_BYTES: usize = 2 * wire::CHUNK_BYTES;

/// The worker starts as many slots as are needed at once. The master books the room, so no task is refused here.
pub(super) struct Slots {
    folder: PathBuf,
    /// The token file that tasks get in the place of the container's own, which has the workers' key.
    token_file: Option<PathBuf>,
    devices: Devices,
    slots: Vec<Slot>,
    /// Rooms that have no command yet, each with the kind of warm process that it is likely to want. They need no slot.
    held: Vec<(AttemptId, u64)>,
    limit_mb: u64,
    census: Census,
    /// Whom the last check found to be a hog. It takes two in a row, since a process that is
    /// starting a program counts twice for a moment.
    suspect: Option<AttemptId>,
}

struct Slot {
    orders: FramedWrite<pipe::Sender, LengthDelimitedCodec>,
    reports: FramedRead<pipe::Receiver, LengthDelimitedCodec>,
    process: Child,
    attempt: Option<Attempt>,
    /// The process that it keeps, as it last said.
    warm: Option<WarmProcess>,
    /// The devices of its attempt, and then of the process that it keeps.
    devices: Share,
}

struct Attempt {
    id: AttemptId,
    booked_mb: u64,
    /// The most memory that all its processes together had at any check.
    peak_mb: u64,
    killed_as_hog: bool,
    output_bytes: usize,
    /// Once the slot has been told to stop the attempt, this is when the slot is given up on.
    deadline: Option<Instant>,
    grace: Duration,
    timeout: Option<Duration>,
    /// From when its time-out counts, as far as the worker knows.
    timed_from: Instant,
}

impl Slot {
    fn pid(&self) -> Pid {
        Pid::from_raw(self.process.id().cast_signed())
    }

    fn is_empty(&self) -> bool {
        self.attempt.is_none() && self.warm.is_none()
    }

    fn waiting(&self) -> Option<WarmProcess> {
        self.warm.filter(|_| self.attempt.is_none())
    }

    /// Whether it has failed to end an attempt at its time-out. One that runs nothing is only removing a large folder.
    fn has_missed_time_out(&self) -> bool {
        self.attempt.as_ref().is_some_and(|attempt| attempt.is_late_by(2 * attempt.grace))
            && (!tree::descendants(self.pid()).is_empty() || Status::of(self.pid()).is_some_and(|it| it.is_stopped()))
    }

    fn booked_mb(&self) -> u64 {
        self.attempt.as_ref().map(|attempt| attempt.booked_mb).or(self.warm.map(|warm| warm.memory_mb)).unwrap_or(0)
    }
}

impl Attempt {
    /// Whether its time-out ended longer ago than `margin`.
    fn is_late_by(&self, margin: Duration) -> bool {
        self.timeout.is_some_and(|timeout| self.timed_from.elapsed() > timeout + margin)
    }

    /// An attempt that is being killed, or is out of time, has little left to say, so it is heard even without room.
    fn is_heard(&self, room: Room) -> bool {
        (room == Room::ForQuiet && self.output_bytes < QUIET_BYTES)
            || self.deadline.is_some()
            || self.is_late_by(Duration::ZERO)
    }

    /// Adds what only the worker knows to the slot's report.
    fn complete(&self, ended: &mut Ended) {
        ended.peak_memory_mb = ended.peak_memory_mb.map(|largest_process| largest_process.max(self.peak_mb as u32));
        if self.killed_as_hog && matches!(ended.outcome, Outcome::Signalled(_) | Outcome::Exited(1..)) {
            ended.outcome = Outcome::OutOfMemory { used_mb: self.peak_mb, booked_mb: self.booked_mb };
        }
    }
}

impl Slots {
    /// There is one slot from the start, so that the first task does not wait for it.
    pub(super) fn start(folder: PathBuf, token_file: Option<PathBuf>, devices: Devices) -> io::Result<Self> {
        std::fs::create_dir_all(&folder)?;
        let (slots, held) = Default::default();
        let mut slots = Self {
            folder,
            token_file,
            devices,
            slots,
            held,
            limit_mb: u64::MAX,
            census: Census::default(),
            suspect: None,
        };
        slots.add().map(|_| slots)
    }

    /// Whether nothing runs, and there are several slots that keep no process either.
    pub(super) fn has_spares(&self) -> bool {
        self.slots.iter().filter(|slot| slot.is_empty()).count() > 1 && !self.is_busy()
    }

    /// The warm processes, without those that are meant for rooms which have been placed here.
    pub(super) fn warm(&self) -> Vec<WarmProcess> {
        let mut warm = Vec::from_iter(self.slots.iter().filter_map(Slot::waiting));
        for (_, kind) in &self.held {
            if let Some(place) = warm.iter().position(|process| process.kind == *kind) {
                warm.remove(place);
            }
        }
        warm
    }

    /// Ends the warm process that has waited longest, with its slot. False if there is none.
    fn evict(&mut self) -> bool {
        self.slots.iter().position(|slot| slot.waiting().is_some()).map(|index| self.bury(index)).is_some()
    }

    pub(super) fn is_busy(&self) -> bool {
        self.slots.iter().any(|slot| slot.attempt.is_some())
    }

    /// Measures every attempt. Near the limit it ends a warm process or else kills a hog, whose slot then reports
    /// its end as usual.
    pub(super) fn check_memory(&mut self) {
        let (census, now) = (&mut self.census, std::time::Instant::now());
        let waiting = self.slots.iter().filter(|slot| slot.waiting().is_some());
        let warm = waiting.flat_map(|slot| census.descendants(slot.pid(), now));
        let own = Vec::from_iter(self.slots.iter().map(Slot::pid).chain(warm).chain([Pid::this()]));
        let keeps_any = self.slots.iter().any(|slot| slot.waiting().is_some());
        let running = self.slots.iter_mut().filter_map(|slot| Some((slot.pid(), slot.attempt.as_mut()?)));
        let living = running.filter(|(_, attempt)| !attempt.killed_as_hog);
        let mut running: Vec<_> = living.collect();
        let measure = |(slot, attempt): &mut (Pid, &mut Attempt)| {
            let used_mb = memory::resident_mb(&census.descendants(*slot, now));
            attempt.peak_mb = attempt.peak_mb.max(used_mb);
            Usage { booked_mb: attempt.booked_mb, used_mb }
        };
        let usages: Vec<_> = running.iter_mut().map(measure).collect();
        let overhead_mb = memory::resident_mb(&own);
        if keeps_any && memory::is_near_limit(&usages, overhead_mb, self.limit_mb) {
            self.evict();
            return;
        }
        let hog = memory::hog(&usages, overhead_mb, self.limit_mb).map(|index| &mut running[index]);
        let earlier = std::mem::replace(&mut self.suspect, hog.as_ref().map(|(_, attempt)| attempt.id));
        if let Some((slot, attempt)) = hog.filter(|_| earlier == self.suspect) {
            attempt.killed_as_hog = true;
            tree::kill_all(&tree::descendants(*slot));
        }
    }

    fn add(&mut self) -> io::Result<usize> {
        let ((orders, its_input), (its_output, reports)) = (pipe::pipe()?, pipe::pipe()?);
        let orders = FramedWrite::new(orders, wire::codec(wire::MAX_ORDER_BYTES));
        let reports = FramedRead::new(reports, wire::codec(wire::MAX_ORDER_BYTES));
        let mut command = process::this_program("slot");
        // A slot's environment is the base of its tasks'.
        command.env_remove(credentials::FILE_VARIABLE).current_dir(&self.folder);
        command.envs(self.token_file.iter().map(|file| (credentials::FILE_VARIABLE, file)));
        command.envs(process::open_files_variable());
        command.env(MASTER_FILE_VARIABLE, self.folder.with_file_name(super::MASTER_FILE));
        command.env("MITTEN_PROGRAM", process::path_of_this_program());
        let process = command.stdin(its_input.into_blocking_fd()?).stdout(its_output.into_blocking_fd()?).spawn()?;
        self.slots.push(Slot { orders, reports, process, attempt: None, warm: None, devices: Share::default() });
        Ok(self.slots.len() - 1)
    }

    pub(super) async fn launch(&mut self, mut launch: Launch) -> Option<Report> {
        let (id, booked_mb) = (launch.started.attempt, launch.booked_mb);
        if let Some(kind) = launch.held_for {
            self.held.push((id, kind));
            return None;
        }
        self.limit_mb = launch.worker_mb;
        match self.slot_for(&launch) {
            Ok(index) => {
                let (slot, grace) = (&mut self.slots[index], attempt::grace(&launch));
                if launch.worker_gpus > 0 {
                    launch.env.push((DEVICES_VARIABLE.into(), slot.devices.list()));
                }
                let (timeout, timed_from) = (launch.timeout, Instant::now());
                slot.attempt = Some(Attempt {
                    id,
                    booked_mb,
                    peak_mb: 0,
                    killed_as_hog: false,
                    output_bytes: 0,
                    deadline: None,
                    grace,
                    timeout,
                    timed_from,
                });
                slot.warm = None;
                self.order(index, Order::Launch(launch)).await
            }
            Err(error) => Some(failed(id, Outcome::WorkerUnfit(format!("the worker could not start it: {error}")))),
        }
    }

    pub(super) async fn fill(&mut self, launch: Launch) -> Option<Report> {
        self.give_up_room(launch.started.attempt)?;
        self.launch(launch).await
    }

    /// `None` unless the attempt is a room with no command.
    fn give_up_room(&mut self, attempt: AttemptId) -> Option<()> {
        self.held.extract_if(.., |(held, _)| *held == attempt).next().map(drop)
    }

    /// Finds a slot whose warm process can run the task, or else an empty one, once there is room.
    fn slot_for(&mut self, launch: &Launch) -> io::Result<usize> {
        let is_match =
            |slot: &Slot| slot.waiting().zip(launch.warm.as_ref()).is_some_and(|(has, wants)| has.key == wants.key);
        if let Some(index) = self.slots.iter().rposition(is_match) {
            return Ok(index);
        }
        while self.slots.iter().map(Slot::booked_mb).sum::<u64>() + launch.booked_mb > self.limit_mb && self.evict() {}
        let devices = self.devices_for(launch)?;
        let index = self.slots.iter().position(Slot::is_empty).map_or_else(|| self.add(), Ok)?;
        self.slots[index].devices = devices;
        Ok(index)
    }

    /// A warm process may hold memory on its devices, so it is ended before another task gets them.
    fn devices_for(&mut self, launch: &Launch) -> io::Result<Share> {
        if launch.booked_gpus == 0 {
            return Ok(Share::default());
        }
        loop {
            let taken = self.devices.take(launch.booked_gpus, launch.worker_gpus);
            match self.slots.iter().position(|slot| slot.waiting().is_some() && !slot.devices.is_empty()) {
                Some(index) if taken.is_err() => drop(self.bury(index)),
                _ => return taken,
            }
        }
    }

    /// For a slot that runs no attempt. Another worker could not end a warm process for its devices, so none is kept
    /// on devices that are shared.
    fn free_devices_of(&mut self, index: usize) {
        let slot = &mut self.slots[index];
        if slot.warm.is_none() {
            slot.devices = Share::default();
        } else if self.devices.are_shared && !slot.devices.is_empty() {
            self.bury(index);
        }
    }

    pub(super) async fn kill(&mut self, attempt: AttemptId) -> Option<Report> {
        if self.give_up_room(attempt).is_some() {
            return Some(failed(attempt, Outcome::Stopped));
        }
        let index =
            self.slots.iter().position(|slot| slot.attempt.as_ref().is_some_and(|running| running.id == attempt))?;
        let running = self.slots[index].attempt.as_mut()?;
        running.deadline = Some(Instant::now() + 2 * running.grace);
        self.order(index, Order::Kill(attempt)).await
    }

    /// Kills a slot that has not obeyed a kill or a time-out, so that a job can always be ended.
    pub(super) fn bury_unresponsive(&mut self) -> Option<Report> {
        if let Some(index) = self.slots.iter().position(Slot::has_missed_time_out) {
            let attempt = self.slots[index].attempt.as_ref()?.id;
            return self.bury(index).map(|_| failed(attempt, Outcome::TimedOut));
        }
        let is_overdue =
            |slot: &Slot| slot.attempt.as_ref().and_then(|it| it.deadline).is_some_and(|at| at < Instant::now());
        self.bury(self.slots.iter().position(is_overdue)?)
    }

    async fn order(&mut self, index: usize, order: Order) -> Option<Report> {
        match timeout(ORDER_TIMEOUT, wire::send(&mut self.slots[index].orders, &order)).await {
            Ok(Ok(())) => None,
            Ok(Err(_)) | Err(_) => self.bury(index),
        }
    }

    /// The next report from any attempt that the outbox has `room` for. It is safe to cancel.
    pub(super) async fn next_report(&mut self, room: Room) -> Option<Report> {
        let is_heard = |slot: &Slot| room == Room::ForAll || slot.attempt.as_ref().is_some_and(|it| it.is_heard(room));
        let (index, mut report) = poll_fn(|context| {
            let slots = self.slots.iter_mut().enumerate().filter(|(_, slot)| is_heard(slot));
            let mut polls = slots
                .map(|(index, slot)| (index, std::pin::pin!(wire::receive(&mut slot.reports)).poll_unpin(context)));
            polls
                .find(|(_, poll)| poll.is_ready())
                .map_or(Poll::Pending, |(index, poll)| poll.map(|report| (index, report)))
        })
        .await;
        if let (Ok(Report::Output { bytes, .. }), Some(attempt)) = (&report, &mut self.slots[index].attempt) {
            attempt.output_bytes = attempt.output_bytes.saturating_add(bytes.len());
        }
        match &mut report {
            // The slot goes to the back of the line, so that a flood of output holds nobody up.
            Ok(Report::Output { .. } | Report::Status(..)) => self.slots[index..].rotate_left(1),
            Ok(Report::Ended(ended)) => {
                self.slots[index].attempt.take()?.complete(ended);
                self.free_devices_of(index);
            }
            Ok(Report::Alive) => {
                self.slots[index].attempt.as_mut()?.timed_from = Instant::now();
                return None;
            }
            Ok(Report::Warm(kept)) => {
                self.slots[index].warm = kept.pop();
                if self.slots[index].is_empty() {
                    self.free_devices_of(index);
                }
                self.slots[index..].rotate_left(1);
                return None;
            }
            Ok(_) | Err(_) => return self.bury(index),
        }
        report.ok()
    }

    /// Cleans up after a slot that has died.
    fn bury(&mut self, index: usize) -> Option<Report> {
        let Slot { mut process, attempt, .. } = self.slots.remove(index);
        let status = process
            .kill()
            .and_then(|()| process.wait())
            .map_or_else(|error| error.to_string(), |status| status.to_string());
        reaper::kill_descendants(&Vec::from_iter(self.slots.iter().map(Slot::pid)));
        task::remove(&Folder::parent_for(process.id(), &self.folder));
        Some(failed(attempt?.id, Outcome::Lost(format!("the process that watched it ended ({status})"))))
    }

    pub(super) fn end_spares(&mut self) {
        let mut seen = 0;
        self.end(|slot| {
            seen += usize::from(slot.is_empty());
            slot.is_empty() && seen > 1
        });
    }

    /// A slot kills what it runs and exits when its pipes close. One that is frozen is killed.
    fn end(&mut self, mut is_chosen: impl FnMut(&Slot) -> bool) {
        let processes = Vec::from_iter(self.slots.extract_if(.., |slot| is_chosen(slot)).map(|slot| slot.process));
        let started = Instant::now();
        for mut process in processes {
            while matches!(process.try_wait(), Ok(None)) && started.elapsed() < EXIT_TIMEOUT {
                std::thread::sleep(Duration::from_micros(200));
            }
            drop(process.kill().and_then(|()| process.wait()));
            task::remove(&Folder::parent_for(process.id(), &self.folder));
        }
    }

    pub(super) fn close(mut self) {
        self.end(|_| true);
        reaper::kill_descendants(&[]);
        task::remove(&self.folder);
    }
}

fn failed(attempt: AttemptId, outcome: Outcome) -> Report {
    Report::Ended(Ended::without_trace(attempt, outcome))
}
