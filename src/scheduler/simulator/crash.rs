//! A master's crash: a new scheduler is built from the audit's books, as one is from a journal.

use std::collections::BTreeSet;
use std::time::Duration;

use super::audit::Audit;
use super::{Event, World};
use crate::model::State;
use crate::scheduler::{Kind, PastTask, Scheduler, Stage};

impl World {
    /// Some of the running attempts are missing from the journal, and are adopted from their workers.
    pub(super) fn crash(&mut self, audit: &mut Audit) {
        let old = &self.scheduler.context;
        let mut scheduler = Scheduler::new(old.policy.clone(), self.now);
        scheduler.set_nodes(old.nodes.clone());
        scheduler.number_after(old.workers_requested.max(old.attempts_launched));
        audit.workers.retain(|id, worker| {
            let (Some(host), Some(profile)) = (&worker.host, self.scheduler.profile_of(*id)) else { return false };
            worker.is_ready = false;
            !worker.is_released && scheduler.restore_worker(*id, &profile.name, profile.size, host)
        });
        scheduler.set_drained_hosts(old.drained_hosts.clone());
        for (id, worker) in &audit.workers {
            scheduler.retire(*id, worker.is_retiring);
        }
        let unsaved =
            audit.attempts.iter().filter(|(_, (job, ..))| !audit.jobs[job].is_stopping && self.rng.f64() < 0.3);
        let unsaved = BTreeSet::from_iter(unsaved.map(|(attempt, _)| *attempt));
        let mut jobs = Vec::from_iter(&mut audit.jobs);
        jobs.sort_by_key(|(_, job)| job.tried.is_empty());
        for (id, job) in jobs {
            let past = |(index, (state, setbacks)): (&u32, &(State, _))| {
                let running = audit.attempts.iter().find(|(_, (job, task, _))| (job, task) == (id, index));
                let saved = running.filter(|(attempt, _)| !unsaved.contains(attempt));
                let state = if running == saved { *state } else { State::Pending };
                let running = Vec::from_iter(saved.map(|(attempt, (.., worker))| (*attempt, *worker)));
                PastTask { index: *index, state, setbacks: *setbacks, running }
            };
            let (past, age) = (job.tried.iter().map(past).collect(), self.now - job.submitted_at);
            scheduler
                .readmit(*id, job.user.as_str().into(), std::slice::from_ref(&job.admitted), age, !job.tried.is_empty())
                .unwrap();
            let (spec, admitted, is_killed) = (&job.spec, &job.admitted, job.is_stopping);
            scheduler.start_stage(
                *id,
                Stage {
                    id: *id,
                    spec,
                    admitted,
                    files: None,
                    warm_kind: None,
                    only: None,
                    kind: Kind::Batch,
                    is_killed,
                    past,
                },
            );
            scheduler.close(*id);
            job.idle_beside_room = None;
        }
        for attempt in unsaved {
            let (job, task, worker) = audit.attempts[&attempt];
            assert!(scheduler.adopt(attempt, job, task, worker).is_some(), "{attempt:?} was not adopted");
            assert!(scheduler.adopt(attempt, job, task, worker).is_none(), "{attempt:?} was adopted twice");
            audit.note("adoption");
        }
        self.scheduler = scheduler;
        for worker in audit.workers.keys() {
            let delay = Duration::from_millis(self.rng.u64(..2000));
            self.plan(delay, Event::Ready(*worker));
        }
    }
}
