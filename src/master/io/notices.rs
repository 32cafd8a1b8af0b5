//! The core's notices, as metrics and as lines in the log.

use crate::master::core::Notice;
use crate::metrics::{METRICS, ProviderError};
use crate::model::AttemptName;

pub(super) fn tell(notice: Notice) {
    match notice {
        Notice::Resuming { jobs, workers } => tracing::info!(jobs, workers, "resuming"),
        Notice::JobSubmitted { job, user, queue, name, is_refused } => {
            if !is_refused {
                METRICS.jobs_submitted.with_label_values(&[&queue]).inc();
            }
            tracing::info!(%job, user, queue, name, "a job was submitted");
        }
        Notice::JobStarted { queue, is_cold, wait } => {
            let start = if is_cold { "cold" } else { "warm" };
            METRICS.job_starts.with_label_values(&[start]).inc();
            METRICS.job_wait.with_label_values(&[&queue, start]).observe(wait.as_secs_f64());
        }
        Notice::JobChanged { job, queue, priority } => tracing::info!(%job, queue, priority, "a job was changed"),
        Notice::JobEnded { job, state, reason } => {
            let state = state.to_string();
            METRICS.jobs_ended.with_label_values(&[&state]).inc();
            tracing::info!(%job, state, reason, "a job has ended");
        }
        Notice::AttemptStarted(locality) => {
            METRICS.attempts_started.with_label_values(&[locality.map_or("none".into(), |it| it.to_string())]).inc();
        }
        Notice::AttemptEnded(state) => METRICS.attempts_ended.with_label_values(&[state.to_string()]).inc(),
        Notice::LeaseChanged { job, user, tasks } => tracing::info!(user, %job, tasks, "a lease was changed"),
        Notice::LeasedAttemptStopped { job, user, attempt: AttemptName { task, attempt } } => {
            tracing::info!(user, %job, task, attempt, "a leased attempt is stopped");
        }
        Notice::StorageAway { job, cause } => tracing::warn!(%job, cause, "a job waits for its storage"),
        Notice::Backoffs(count) => METRICS.backoffs.inc_by(count),
        Notice::Granted { container, profile } => {
            tracing::info!(worker = container.id, host = %container.host, profile, "a container was granted");
        }
        Notice::Gone(container) => tracing::info!(worker = container.id, "a container is gone"),
        Notice::WorkerReady(wait) => METRICS.worker_start.observe(wait.as_secs_f64()),
        Notice::WorkerOutOfTouch { container, cause } => {
            let worker = container.as_ref().map(|container| &container.id);
            tracing::warn!(worker, cause, "a worker that runs tasks is out of touch");
        }
        Notice::WorkerLost { container, cause, had_started } => {
            let (worker, host) = container.as_ref().map(|container| (&container.id, container.host.as_str())).unzip();
            if had_started {
                ProviderError::WorkerLost.count();
                tracing::warn!(worker, host, cause, "a worker was lost");
            } else {
                ProviderError::WorkerStart.count();
                tracing::warn!(worker, host, cause, "a worker did not start");
            }
        }
        Notice::TokenCreated { id, holder } => {
            tracing::info!(id, holder = holder.name, admin = holder.is_admin, "a token was created");
        }
        Notice::TokenRevoked { id } => tracing::info!(id, "a token was revoked"),
    }
}
