//! Passing messages between the holder of a job's lease and its tasks.
//!
//! They are in memory only. One is kept until its addressee says that it has arrived, and is lost with the master.

use std::collections::{BTreeMap, VecDeque};

use serde_json::json;

use super::context::Context;
use super::{Effect, Rejection};
use crate::history::JobRecord;
use crate::model::{Cursor, JobId, Message, Party, Refusal, Started, TaskCaller, TaskId, User};

/// The memory that a message takes beside its bytes.
const MESSAGE_WEIGHT: usize = 128;
/// A reply has no further message once it has this much.
const REPLY_BYTES: usize = 1 << 20;
/// A holder that leaves so many messages unread gets no more notices.
const MAX_UNREAD: usize = 20_000;

#[derive(Default)]
pub(super) struct Mail {
    jobs: BTreeMap<JobId, Office>,
    weight: usize,
}

/// The mail of one job.
#[derive(Default)]
struct Office {
    boxes: BTreeMap<Party, Mailbox>,
    /// Of what is for tasks, and of what is for the holder. Each has its own limit, so neither can block the other.
    weights: [usize; 2],
}

#[derive(Default)]
struct Mailbox {
    /// How many messages have been taken out before the first one here.
    passed: u64,
    messages: VecDeque<Message>,
}

/// Who the caller is to the job. Not even an admin may read or send another user's messages, which may hold code.
pub(super) fn party_of(cx: &Context, job: JobId, user: &User, task: Option<TaskCaller>) -> Result<Party, Rejection> {
    let record = cx.record(job)?;
    if record.user != user.name {
        Err(Refusal::Forbidden(format!("the messages of job {job} are for {} alone", record.user)))?;
    }
    if record.lease.is_none() {
        Err(Refusal::Conflict(format!("job {job} has no messages: it was submitted without `lease_s`")))?;
    }
    if record.state.has_ended() {
        Err(Refusal::Conflict(format!("job {job} has ended")))?;
    }
    let own = task.filter(|task| task.job == job);
    let party = own.map_or(Party::HOLDER, |own| Party { task: own.task.index(), attempt: own.number });
    is_there(record, party).then_some(party).ok_or_else(|| Refusal::Conflict("the attempt has ended".into()).into())
}

fn is_there(record: &JobRecord, party: Party) -> bool {
    let is_running =
        || record.attempts.get(TaskId(party.task), party.attempt).is_some_and(|it| it.ended_at().is_none());
    party == Party::HOLDER || is_running()
}

fn weight_of(message: &Message) -> usize {
    MESSAGE_WEIGHT + message.bytes.len()
}

impl Mail {
    /// Takes all the messages or none. A message for an attempt that is not running is dropped.
    pub(super) fn send(
        &mut self,
        cx: &mut Context,
        (job, sender): (JobId, Party),
        mut messages: Vec<Message>,
    ) -> Result<(), Rejection> {
        let (record, limit) = (cx.record(job)?, cx.settings.startup.master_bytes() / 8);
        messages.retain(|message| is_there(record, message.party));
        let weights = self.jobs.get(&job).map(|office| office.weights).unwrap_or_default();
        // What has nothing waiting may always have one request's worth, so that other jobs cannot starve it for good.
        let is_full = |message: &Message| match weights[usize::from(message.party == Party::HOLDER)] {
            0 => self.weight >= 2 * limit,
            weight => weight >= limit / 4 || self.weight >= limit,
        };
        if messages.iter().any(is_full) {
            Err(Refusal::Full("the master holds its limit of messages that have not been read".into()))?;
        }
        for message in messages {
            self.deliver(cx, (job, message.party), Message { party: sender, ..message });
        }
        Ok(())
    }

    /// Lets go of what the party has `seen`. Returns what it has yet to see, and the cursor that follows that.
    pub(super) fn read(
        &mut self,
        cx: &Context,
        (job, party): (JobId, Party),
        seen: Option<Cursor>,
    ) -> (Vec<Message>, Cursor) {
        let (office, epoch) = (self.jobs.entry(job).or_default(), cx.constants.epoch);
        let mailbox = office.boxes.entry(party).or_default();
        let count = seen.filter(|seen| seen.epoch == epoch).map_or(0, |seen| seen.count);
        while mailbox.passed < count
            && let Some(message) = mailbox.messages.pop_front()
        {
            mailbox.passed += 1;
            office.weights[usize::from(party == Party::HOLDER)] -= weight_of(&message);
            self.weight -= weight_of(&message);
        }
        let (page, _) = super::views::page(mailbox.messages.iter(), usize::MAX, REPLY_BYTES, |it| weight_of(it));
        (page.iter().copied().cloned().collect(), Cursor { epoch, count: mailbox.passed + page.len() as u64 })
    }

    /// Whether the job has used its mail.
    pub(super) fn serves(&self, job: JobId) -> bool {
        self.jobs.contains_key(&job)
    }

    /// For an attempt whose end is on record. The holder is told of it after the attempt's last message.
    pub(super) fn note_end(&mut self, cx: &mut Context, Started { job, task, number, .. }: Started, stderr_tail: &str) {
        let Some((office, record)) = self.jobs.get_mut(&job).zip(cx.record(job).ok()) else { return };
        let party = Party { task: task.index(), attempt: number };
        let unread = office.boxes.remove(&party).unwrap_or_default().messages.iter().map(weight_of).sum::<usize>();
        (office.weights[0], self.weight) = (office.weights[0] - unread, self.weight - unread);
        let is_read = office.boxes.get(&Party::HOLDER).is_some_and(|holder| holder.messages.len() < MAX_UNREAD);
        if let Some(attempt) = record.attempts.get(task, number).and_then(|it| record.attempt_view(task.stage(), it))
            && is_read
        {
            let bytes = json!({"attempt": attempt, "stderr_tail": stderr_tail}).to_string().into();
            self.deliver(cx, (job, Party::HOLDER), Message { party, is_notice: true, bytes });
        }
        cx.emit(Effect::Mail(job, party));
    }

    /// Drops the mail of a job that has ended.
    pub(super) fn close(&mut self, cx: &mut Context, job: JobId) {
        if let Some(office) = self.jobs.remove(&job) {
            self.weight -= office.weights.iter().sum::<usize>();
            cx.effects.extend(office.boxes.into_keys().map(|party| Effect::Mail(job, party)));
        }
    }

    fn deliver(&mut self, cx: &mut Context, (job, addressee): (JobId, Party), message: Message) {
        let office = self.jobs.entry(job).or_default();
        office.weights[usize::from(addressee == Party::HOLDER)] += weight_of(&message);
        self.weight += weight_of(&message);
        office.boxes.entry(addressee).or_default().messages.push_back(message);
        cx.emit(Effect::Mail(job, addressee));
    }
}
