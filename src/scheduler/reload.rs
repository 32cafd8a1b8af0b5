//! New settings for the jobs and workers that exist.

use super::admission::check_size;
use super::partition::Partition;
use super::{Admitted, Refusal, Scheduler};
use crate::model::{JobId, WorkerId};
use crate::settings::Policy;

impl Scheduler {
    /// Applies them, or changes nothing. `stages` are all that have yet to end. Returns the workers that it has retired,
    /// since their profile now describes others.
    pub(crate) fn reconfigure(
        &mut self,
        policy: Policy,
        stages: &[(JobId, &Admitted)],
    ) -> Result<Vec<WorkerId>, Refusal> {
        let profile_of = |policy: &Policy, name: &str| policy.profiles.iter().position(|profile| profile.name == name);
        for (job, Admitted { profile, size, .. }) in stages {
            let Some(new) = profile_of(&policy, profile).map(|place| policy.profiles[place].size) else { continue };
            check_size(*size, new, || format!("a worker of the profile {profile} would have")).map_err(|error| {
                Refusal::Conflict(format!("the unfinished job {job} would not fit ({error}): wait for it, or kill it"))
            })?;
        }
        let leaves = self.admission.move_to_tree(&self.context.policy.queues, &policy.queues)?;
        self.context.policy = policy;
        let (context, mut outdated) = (&self.context, Vec::new());
        let is_needed =
            |it: &Partition| it.is_in_use() || stages.iter().any(|(_, stage)| stage.profile == it.profile.name);
        self.partitions.retain(|it| profile_of(&context.policy, &it.profile.name).is_some() || is_needed(it));
        for partition in &mut self.partitions {
            let old = partition.profile.clone();
            let new = profile_of(&context.policy, &old.name).map(|place| context.policy.profiles[place].clone());
            let new = new.unwrap_or_else(|| old.as_removed());
            partition.reconfigure(&new, &leaves, context);
            for worker in Vec::from_iter(partition.fleet.all().map(|it| it.id).filter(|_| !new.has_workers_like(&old)))
            {
                partition.retire(worker, true);
                outdated.push(worker);
            }
        }
        for profile in &context.policy.profiles {
            if self.partitions.iter().all(|partition| partition.profile.name != profile.name) {
                self.partitions.push(Partition::new(profile, &context.policy.queues, context.now));
            }
        }
        self.admit_held_jobs();
        Ok(outdated)
    }
}
