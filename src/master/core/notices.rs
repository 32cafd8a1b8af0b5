//! What operators are told, in metrics and in the log. A replay of the journal tells them nothing again.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::Effect;
use super::users::id_of;
use crate::history::{Container, Entry, History};
use crate::model::{AttemptName, AttemptState, Ended, JobId, Locality, State, User};

pub(crate) enum Notice {
    Resuming {
        jobs: usize,
        workers: usize,
    },
    /// A job that `is_refused` is only recorded, and may name any queue.
    JobSubmitted {
        job: JobId,
        user: String,
        queue: String,
        name: Option<String>,
        is_refused: bool,
    },
    JobStarted {
        queue: String,
        is_cold: bool,
        wait: Duration,
    },
    JobChanged {
        job: JobId,
        queue: String,
        priority: i32,
    },
    JobEnded {
        job: JobId,
        state: State,
        reason: Option<String>,
    },
    AttemptStarted(Option<Locality>),
    AttemptEnded(AttemptState),
    LeaseChanged {
        job: JobId,
        user: String,
        tasks: u32,
    },
    LeasedAttemptStopped {
        job: JobId,
        user: String,
        attempt: AttemptName,
    },
    /// A look-up or a commit has failed in a way that may pass, and will be tried again.
    StorageAway {
        job: JobId,
        cause: String,
    },
    Backoffs(u64),
    Granted {
        container: Arc<Container>,
        profile: String,
    },
    Gone(Arc<Container>),
    /// A worker is ready, so long after its container was asked for.
    WorkerReady(Duration),
    WorkerOutOfTouch {
        container: Option<Arc<Container>>,
        cause: String,
    },
    WorkerLost {
        container: Option<Arc<Container>>,
        cause: String,
        had_started: bool,
    },
    TokenCreated {
        id: String,
        holder: User,
    },
    TokenRevoked {
        id: String,
    },
}

/// Adds the effects that tell operators and a job's followers of an entry, which has yet to be applied.
pub(super) fn of_entry(history: &History, entry: &Entry, effects: &mut VecDeque<Effect>) -> Option<()> {
    let job_of = |attempt| history.running.get(attempt).map(|running| running.started.job);
    let changed = match entry {
        Entry::Output(attempt, ..) | Entry::Ended(Ended { attempt, .. }, ..) => job_of(attempt),
        Entry::Stage(job, ..) | Entry::JobEnded(job, ..) | Entry::Published(job, _) => Some(*job),
        Entry::Launched(started, ..) if started.task.stage() > 0 => Some(started.job),
        _ => None,
    };
    effects.extend(changed.map(Effect::Changed));
    let notice = match entry {
        Entry::Submitted(job, record) => Notice::JobSubmitted {
            job: *job,
            user: record.user.clone(),
            queue: record.stages.first()?.admitted.queue.clone(),
            name: record.job.name.clone(),
            is_refused: record.failure.is_some(),
        },
        Entry::Launched(started, _, locality, at) => {
            if let Some(record) = history.jobs.get(&started.job).filter(|record| record.started_at.is_none()) {
                let (queue, wait) = (record.stages.first()?.admitted.queue.clone(), at.since(record.submitted_at));
                effects.push_back(Effect::Notice(Notice::JobStarted { queue, is_cold: record.started_cold, wait }));
            }
            Notice::AttemptStarted(*locality)
        }
        Entry::Ended(_, state, ..) => Notice::AttemptEnded(*state),
        Entry::JobEnded(job, ending, _) => {
            let reason = history.jobs.get(job)?.failure.as_ref().map(|(_, failure)| failure.reason.clone());
            Notice::JobEnded { job: *job, state: (*ending).into(), reason }
        }
        Entry::Changed(job, queue, priority) => {
            Notice::JobChanged { job: *job, queue: queue.clone(), priority: *priority }
        }
        Entry::Granted(_, worker) => {
            Notice::Granted { container: worker.container.clone(), profile: worker.profile.clone() }
        }
        Entry::Gone(worker) => Notice::Gone(history.workers.get(worker)?.container.clone()),
        Entry::TokenCreated(digest, grant) => Notice::TokenCreated { id: id_of(digest), holder: grant.user.clone() },
        Entry::TokenRevoked(digest) => Notice::TokenRevoked { id: id_of(digest) },
        _ => return None,
    };
    effects.push_back(Effect::Notice(notice));
    Some(())
}
