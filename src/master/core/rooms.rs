//! Jobs with a leader: the rooms that it books, what it starts in them, and how it ends its job.
//!
//! Each kind of room is a stage. Only a room that has been granted is in the history, as a task with one attempt. What is
//! merely wanted is in the scheduler alone, and the leader says it again to a new master.

use std::collections::{BTreeMap, BTreeSet};

use super::context::Context;
use super::stages::{self, stage_id};
use super::{Rejection, launch};
use crate::history::{Entry, JobRecord, Running, StagePhase};
use crate::model::{
    AttemptId, Booking, Ended, FieldError, JobId, JobResult, KnownRooms, MAX_LED_STAGES, Outcome, Refusal,
};
use crate::model::{Role, RoomName, RoomNews, RoomStarted, RoomView, StageSpec, Started, TaskCaller, TaskId, TaskSpec};
use crate::model::{Tasks, WantedRooms, WorkerId};
use crate::scheduler::Verdict;
use crate::wire::Order;

/// The most new rooms in one reply. The leader asks again for the rest.
const MAX_NEW_ROOMS: usize = 1000;
/// A task's index has no more bits.
const MAX_ROOMS_OF_A_KIND: u32 = 1_000_000;

#[derive(Default)]
pub(super) struct Rooms {
    /// The rooms whose workers have taken their commands.
    started: BTreeSet<AttemptId>,
    /// The shuffle port of each worker that has started a room. A task may end before its leader has been told of its
    /// start.
    ports: BTreeMap<WorkerId, u16>,
}

impl Rooms {
    /// Sends the command, and answers once the worker has it. It is safe to repeat.
    pub(super) fn start(
        &self,
        cx: &mut Context,
        caller: TaskCaller,
        (room, work, key): &(RoomName, StageSpec, Option<Vec<u8>>),
    ) -> Result<(), Rejection> {
        let Some(Running { started, worker, .. }) = running_in(cx, caller, room)? else { return Ok(()) };
        let (attempt, worker) = (started.attempt, *worker);
        if !self.started.contains(&attempt) {
            let launch = launch::order_for(cx, attempt, Some(work));
            let launch = launch.map_err(|_| Refusal::Conflict("the room's attempt has ended".into()))?;
            cx.order(worker, Order::Fill(launch, key.clone()));
        }
        Ok(())
    }

    /// `None` while the worker has yet to take the command. A room whose worker has gone has no port.
    pub(super) fn outcome_of_start(
        &self,
        cx: &Context,
        caller: TaskCaller,
        room: &RoomName,
    ) -> Result<Option<RoomStarted>, Rejection> {
        let port_of_its_worker = || {
            let record = cx.record(caller.job).ok()?;
            let worker = record.attempts.of(find(record, room)?).next()?.worker;
            self.ports.get(&worker).copied()
        };
        let is_known =
            running_in(cx, caller, room)?.is_none_or(|running| self.started.contains(&running.started.attempt));
        Ok(is_known.then(|| RoomStarted { shuffle_port: port_of_its_worker().unwrap_or(0) }))
    }

    pub(super) fn note_start(&mut self, cx: &mut Context, attempt: AttemptId, shuffle_port: u16) {
        if let Some(Running { started, worker, .. }) = cx.history().running.get(&attempt) {
            let (job, worker) = (started.job, *worker);
            self.started.insert(attempt);
            self.ports.insert(worker, shuffle_port);
            cx.emit(super::Effect::Changed(job));
        }
    }

    /// When a leader's attempt ends, its rooms end too.
    pub(super) fn note_end(&mut self, cx: &mut Context, Started { attempt, job, task, .. }: Started) {
        self.started.remove(&attempt);
        let Some(record) = cx.history().jobs.get(&job).filter(|it| it.job.is_leader(task)) else {
            return;
        };
        for stage in 1..record.stages.len() {
            cx.scheduler.want_rooms(stage_id(job, stage), &still_wanted(None, 0));
        }
        stop_rooms(cx, job, |_| true);
    }

    pub(super) fn forget(&mut self, worker: WorkerId) {
        self.ports.remove(&worker);
    }
}

/// No part of a booking takes effect unless all of it can. For a job that is ending, a booking does nothing.
pub(super) fn book(
    cx: &mut Context,
    caller: TaskCaller,
    Booking { wanted, release }: Booking,
) -> Result<(), Rejection> {
    let (job, record) = (caller.job, led_by(cx, caller)?);
    if record.is_stopping() {
        return Ok(());
    }
    let mut added: Vec<(String, _)> = Vec::new();
    for kind in wanted.iter().filter(|kind| stage_named(record, &kind.stage).is_none()) {
        if record.stages.len() + added.len() >= MAX_LED_STAGES || added.iter().any(|(name, _)| *name == kind.stage) {
            let problem = format!("a job has at most {} kinds of room, each named once", MAX_LED_STAGES - 1);
            return Err(FieldError::new("wanted", problem).into());
        }
        let WantedRooms { memory_mb, vcores, resources, .. } = kind.clone();
        let size = StageSpec { memory_mb, vcores, resources, ..StageSpec::default() };
        added.push((kind.stage.clone(), cx.scheduler.admit_rooms(job, &record.stages[0].admitted, &size)?));
    }
    let released = BTreeSet::from_iter(release.iter().filter_map(|room| find(record, room)));
    for (name, admitted) in added {
        let stage = cx.record(job)?.stages.len();
        cx.commit(Entry::RoomsAdded(job, name, admitted));
        stages::start(cx, job, stage);
    }
    let (history, scheduler) = cx.history_and_scheduler();
    for (index, stage) in history.jobs[&job].stages.iter().enumerate().skip(1) {
        let kind = wanted.iter().find(|kind| kind.stage == stage.plan.name);
        scheduler.want_rooms(stage_id(job, index), &still_wanted(kind, stage.plan.task_count()));
    }
    if !released.is_empty() {
        stop_rooms(cx, job, |task| released.contains(&task));
    }
    Ok(())
}

/// The rooms that have been granted since the leader last heard count towards what it wants.
fn still_wanted(kind: Option<&WantedRooms>, granted: u32) -> StageSpec {
    let Some(WantedRooms { hosts, racks, strict, seen, .. }) = kind.filter(|_| granted < MAX_ROOMS_OF_A_KIND) else {
        return StageSpec { tasks: Tasks::Count(0), ..StageSpec::default() };
    };
    let rooms = hosts.iter().skip(granted.saturating_sub(*seen) as usize);
    let tasks = rooms.map(|hosts| TaskSpec { hosts: hosts.clone(), ..TaskSpec::default() }).collect();
    StageSpec { tasks: Tasks::Each(tasks), racks: racks.clone(), strict: *strict, ..StageSpec::default() }
}

pub(super) fn news(cx: &Context, caller: TaskCaller, known: &KnownRooms) -> Result<RoomNews, Rejection> {
    let record = led_by(cx, caller)?;
    let leader_started_at = record.attempts.get(TaskId(0), caller.number).map(|attempt| attempt.started_at());
    let view = |task: TaskId| {
        let attempt = record.task_view(task).attempts.pop()?;
        Some(RoomView {
            stage: record.stages[task.stage()].plan.name.clone(),
            task: task.index(),
            number: task.0,
            is_of_earlier_attempt: Some(attempt.started_at) < leader_started_at,
            worker: attempt.worker,
            address: cx.address_of(record.containers.get(&record.attempts.get(task, attempt.number)?.worker)?),
            host: attempt.host,
            state: attempt.state,
            exit_code: attempt.exit_code,
            reason: attempt.reason,
        })
    };
    let kinds = || record.stages.iter().enumerate().skip(1);
    let unseen = kinds().flat_map(|(index, stage)| {
        let seen = known.seen.get(&stage.plan.name).copied().unwrap_or(0);
        stage.plan.indexes_from(seen).map(move |task| TaskId::new(index, task))
    });
    let ended = known.open.iter().filter_map(|room| find(record, room)).filter(|it| record.task_state(*it).has_ended());
    let largest = kinds().max_by_key(|(_, stage)| stage.admitted.size.memory_mb).map_or(0, |(index, _)| index);
    let lost = record.containers.iter().filter(|(worker, _)| !cx.history().workers.contains_key(worker));
    Ok(RoomNews {
        rooms: ended.chain(unseen.take(MAX_NEW_ROOMS)).filter_map(view).collect(),
        headroom: cx.scheduler.headroom(stage_id(caller.job, largest)),
        lost_workers: lost.map(|(_, container)| container.id.clone()).collect(),
    })
}

/// What the end of a leader's attempt means: the result that it has published stands, however its
/// process ended. It changes nothing for any other attempt.
pub(super) fn judge(cx: &mut Context, started: Started, ended: &mut Ended) -> Option<Verdict> {
    let job = started.job;
    let record = cx.record(job).ok().filter(|record| record.job.is_leader(started.task))?;
    let is_killed = record.is_killed;
    let published = record.status.as_ref().and_then(|status| Some((status.result?, status.message.trim().to_owned())));
    let (verdict, instead) = match published {
        Some((JobResult::Succeeded, _)) => (Verdict::Succeeded, Outcome::Exited(0)),
        Some((JobResult::Failed, message)) if !is_killed => {
            ended.stderr_tail = message;
            (Verdict::Fatal, Outcome::Declared)
        }
        Some(_) => {
            stages::kill(cx, job, (!is_killed).then(|| "its leader has reported that it was killed".into()));
            cx.scheduler.kill(job);
            (Verdict::Interrupted, Outcome::Stopped)
        }
        None if ended.outcome == Outcome::Exited(0) => {
            (Verdict::Failed, Outcome::Unable("it exited with code 0, but had published no result".into()))
        }
        None => return None,
    };
    ended.outcome = instead;
    Some(verdict)
}

/// For a new master. The one before may have died before it had stopped the rooms of a leader's earlier attempt.
pub(super) fn resume(cx: &mut Context) {
    let is_orphan = |room: &Started| {
        let Some(record) = cx.history().jobs.get(&room.job).filter(|it| it.job.has_leader()) else { return false };
        let [leader, own] = [TaskId(0), room.task].map(|task| record.attempts.of(task).next());
        leader
            .zip(own)
            .is_some_and(|(leader, own)| leader.ended_at().is_some() || own.started_at() < leader.started_at())
    };
    for room in Vec::from_iter(cx.history().running.values().map(|running| running.started).filter(is_orphan)) {
        cx.scheduler.stop_attempt(room.attempt);
    }
}

fn stop_rooms(cx: &mut Context, job: JobId, is_chosen: impl Fn(TaskId) -> bool) {
    let running = cx.history().attempts_of(job).map(|running| running.started);
    for room in Vec::from_iter(running.filter(|it| it.task.stage() > 0 && is_chosen(it.task))) {
        cx.scheduler.stop_attempt(room.attempt);
    }
}

fn led_by(cx: &Context, caller: TaskCaller) -> Result<&JobRecord, Rejection> {
    let record = cx.record(caller.job)?;
    let is_leading = record.job.is_leader(caller.task) && record.stages[0].phase == StagePhase::Running;
    let refusal = || Refusal::Forbidden("only the task of a job with `leader` can do that".into()).into();
    is_leading.then_some(record).ok_or_else(refusal)
}

fn stage_named(record: &JobRecord, name: &str) -> Option<usize> {
    record.stages.iter().position(|stage| stage.plan.role == Role::Room && stage.plan.name == name)
}

fn find(record: &JobRecord, RoomName { stage, task }: &RoomName) -> Option<TaskId> {
    let stage = stage_named(record, stage).filter(|stage| record.stages[*stage].plan.has_task(*task))?;
    Some(TaskId::new(stage, *task))
}

/// `None` once the room has ended.
fn running_in<'a>(cx: &'a Context, caller: TaskCaller, room: &RoomName) -> Result<Option<&'a Running>, Rejection> {
    let missing = || Rejection::NotFound(format!("the job has no room {} in the stage {:?}", room.task, room.stage));
    let task = find(led_by(cx, caller)?, room).ok_or_else(missing)?;
    Ok(cx.history().attempts_of(caller.job).find(|running| running.started.task == task))
}
