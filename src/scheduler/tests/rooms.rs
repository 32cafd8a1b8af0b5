//! Leaders and their rooms.

use proptest::prelude::*;

use super::*;
use crate::model::{MAX_LED_STAGES, StageSpec, Tasks};
use crate::scheduler::{Kind, Stage};

/// The two stages of a job with a leader.
#[derive(Clone, Copy)]
struct Led {
    leader: JobId,
    rooms: JobId,
}

impl Rig {
    fn lead(&mut self, queue: &str, leader_mb: u32, room_mb: u32) -> Led {
        let (id, job) =
            (JobId(self.submitted + 1), spec(json!({"leader": {}, "queue": queue, "memory_mb": leader_mb})));
        self.submitted += MAX_LED_STAGES as u64;
        let first = self.scheduler.admit(id, "ann".into(), &job, 1).unwrap().remove(0);
        let room = StageSpec { memory_mb: Some(room_mb), tasks: Tasks::Count(0), ..StageSpec::default() };
        let second = self.scheduler.admit_rooms(id, &first, &room).unwrap();
        for (index, (spec, admitted)) in [(&job.work, &first), (&room, &second)].into_iter().enumerate() {
            let (stage, kind) = (JobId(id.0 + index as u64), Kind::of(&job, index));
            let (files, warm_kind, only, is_killed, past) = Default::default();
            self.scheduler
                .start_stage(id, Stage { id: stage, spec, admitted, files, warm_kind, only, kind, is_killed, past });
        }
        self.settle();
        Led { leader: id, rooms: JobId(id.0 + 1) }
    }

    fn want(&mut self, job: Led, rooms: u32) {
        self.scheduler.want_rooms(job.rooms, &StageSpec { tasks: Tasks::Count(rooms), ..StageSpec::default() });
        self.settle();
    }
}

#[test]
fn leaders_have_only_their_share_of_a_queue() {
    for (settings, running) in [("", [1, 1, 0]), ("~maximum-am-resource-percent=0.01", [1, 0, 0])] {
        let mut rig = Rig::fixed(&["n0", "n1"], 2, settings);
        let jobs = [(); 3].map(|()| rig.lead("default", 1000, 1000));
        assert_eq!(rig.counts(jobs.map(|job| job.leader)), running);
        assert!(rig.detail(jobs[2].leader).contains("maximum-am-resource-percent"));
    }
}

#[test]
fn a_queue_that_its_leader_fills_may_still_have_one_room() {
    let mut rig = Rig::fixed(&["n0", "n1"], 2, &format!("{TWO_QUEUES} ~root.a.maximum-capacity=25"));
    let job = rig.lead("a", 1000, 1000);
    rig.want(job, 3);
    assert_eq!(rig.counts([job.leader, job.rooms]), [1, 1]);
}

#[test]
fn a_room_that_ends_in_any_way_is_not_tried_again_and_does_not_end_its_stage() {
    let mut rig = Rig::fixed(&["n0"], 4, "");
    let job = rig.lead("default", 1000, 1000);
    rig.want(job, 3);
    for verdict in [Verdict::Failed, Verdict::Interrupted, Verdict::Succeeded] {
        rig.end_one(job.rooms, verdict);
    }
    assert_eq!((rig.counts([job.rooms]), rig.job_ends.len()), ([0], 0));
}

#[test]
fn idle_rooms_yield_in_a_fair_leaf() {
    for (policy, taken) in [("fair", 1), ("fifo", 0)] {
        let mut rig = Rig::fixed(&["n0"], 4, &format!("~root.default.ordering-policy={policy}"));
        let session = rig.lead("default", 1000, 1000);
        rig.want(session, 3);
        let newcomer = rig.submit(json!({}));
        rig.wait(1000);
        rig.stop_doomed();
        assert_eq!(rig.counts([session.leader, session.rooms, newcomer]), [1, 3 - taken, taken]);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    /// Each leader wants one room, twice, and then ends. A leader that is preempted starts afresh.
    #[test]
    fn every_job_ends_however_leaders_stand(
        sizes in prop::collection::vec((1..=4_u32, 1..=4_u32, 0..2_usize), 1..8),
        share in prop::sample::select(vec![0.1, 0.5, 1.0]),
        policy in prop::sample::select(vec!["fifo", "fair"]),
    ) {
        let settings = format!("{TWO_QUEUES} ~maximum-am-resource-percent={share} ~root.b.ordering-policy={policy}");
        let mut rig = Rig::fixed(&["n0", "n1"], 4, &settings);
        let lead = |(leader, room, queue): (u32, u32, usize)| (rig.lead(["a", "b"][queue], leader * 1000, room * 1000), 0);
        let mut jobs = Vec::from_iter(sizes.into_iter().map(lead));
        for _ in 0..300 {
            for (job, done) in &mut jobs {
                if rig.counts([job.rooms]) == [1] {
                    rig.finish(job.rooms);
                    *done += 1;
                }
                let is_up = rig.counts([job.leader]) == [1];
                *done *= u32::from(is_up);
                rig.want(*job, (is_up && *done < 2).into());
                if *done == 2 {
                    rig.finish(job.leader);
                }
            }
            rig.wait(1000);
            rig.stop_doomed();
        }
        prop_assert!(jobs.iter().all(|(job, _)| rig.job_ends.contains_key(&job.leader)));
    }
}
