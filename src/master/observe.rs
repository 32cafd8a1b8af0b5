//! What operators are told of each new entry: metrics, and lines in the log.

use super::entry::Entry;
use super::history::History;
use super::users::id_of;
use crate::metrics::METRICS;
use crate::model::State;

impl History {
    /// Before the entry is applied. A replay tells nothing again.
    pub(super) fn observe(&self, entry: &Entry) -> Option<()> {
        match entry {
            Entry::Submitted(job, record) => {
                let queue = &record.stages.first()?.admitted.queue;
                // A job that is only recorded as refused may name any queue.
                if record.failure.is_none() {
                    METRICS.jobs_submitted.with_label_values(&[queue]).inc();
                }
                tracing::info!(%job, user = record.user, queue, name = record.spec.name, "a job was submitted");
            }
            Entry::Launched(started, _, locality, at) => {
                METRICS
                    .attempts_started
                    .with_label_values(&[locality.map_or("none".into(), |it| it.to_string())])
                    .inc();
                let record = self.jobs.get(&started.job).filter(|record| record.started_at.is_none())?;
                let start = if record.started_cold { "cold" } else { "warm" };
                let wait = at.since(record.submitted_at).as_secs_f64();
                METRICS.job_starts.with_label_values(&[start]).inc();
                METRICS.job_wait.with_label_values(&[&record.stages.first()?.admitted.queue, start]).observe(wait);
            }
            Entry::Ended(_, state, ..) => METRICS.attempts_ended.with_label_values(&[state.to_string()]).inc(),
            Entry::JobEnded(job, ending, _) => {
                let state = State::from(*ending).to_string();
                let reason = self.jobs.get(job)?.failure.as_ref().map(|(_, failure)| &failure.reason);
                METRICS.jobs_ended.with_label_values(&[&state]).inc();
                tracing::info!(%job, state, reason, "a job has ended");
            }
            Entry::Granted(_, worker) => {
                let (container, profile) = (&worker.container, &worker.profile);
                tracing::info!(worker = container.id, host = %container.host, profile, "a container was granted");
            }
            Entry::Gone(worker) => {
                tracing::info!(worker = self.workers.get(worker)?.container.id, "a container is gone")
            }
            Entry::Changed(job, queue, priority) => tracing::info!(%job, queue, priority, "a job was changed"),
            Entry::TokenCreated(digest, grant) => tracing::info!(
                id = id_of(digest),
                holder = grant.user.name,
                admin = grant.user.is_admin,
                "a token was created"
            ),
            Entry::TokenRevoked(digest) => tracing::info!(id = id_of(digest), "a token was revoked"),
            _ => {}
        }
        Some(())
    }
}
