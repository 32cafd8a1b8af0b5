//! Tasks that run until they are stopped, and the processes that they leave warm.

use super::*;
use crate::model::WarmProcess;
use crate::scheduler::Stage;

const FAIR: &str = "~root.default.ordering-policy=fair";

impl Rig {
    fn lease(&mut self, tasks: u32) -> JobId {
        self.submit(json!({"tasks": tasks, "lease_s": 60}))
    }

    /// Long enough for every move to be made.
    fn even_out(&mut self) {
        for _ in 0..20 {
            self.wait(250);
            self.stop_doomed();
        }
    }
}

#[test]
fn a_fair_leaf_moves_tasks_until_shares_are_even_and_no_further() {
    let mut rig = Rig::fixed(&["n0", "n1", "n2", "n3"], 2, FAIR);
    let [first, second] = [8, 8].map(|tasks| rig.lease(tasks));
    rig.even_out();
    assert_eq!(rig.counts([first, second]), [4, 4]);
    let third = rig.lease(8);
    rig.even_out();
    assert_eq!((rig.counts([first, second, third]), rig.attempt_ends.len()), ([3, 3, 2], 6));
    rig.scheduler.kill(first);
    rig.settle();
    rig.even_out();
    assert_eq!(rig.counts([second, third]), [4, 4]);
}

#[test]
fn nothing_is_taken_in_a_fifo_or_protected_leaf_or_from_tasks_that_will_end_or_from_a_jobs_last() {
    for (settings, holder) in [
        ("", json!({"tasks": 2, "lease_s": 60})),
        (&format!("{FAIR} ~root.disable_preemption=true"), json!({"tasks": 2, "lease_s": 60})),
        (FAIR, json!({"tasks": 2})),
        (FAIR, json!({"vcores": 2, "lease_s": 60})),
    ] {
        let mut rig = Rig::fixed(&["n0"], 2, settings);
        let (_, newcomer) = (rig.submit(holder), rig.lease(2));
        rig.even_out();
        assert_eq!((rig.counts([newcomer]), rig.attempt_ends.len()), ([0], 0));
    }
}

#[test]
fn a_newcomer_waits_a_little_for_a_worker_that_is_on_its_way() {
    let mut rig = Rig::new(&format!("{FAIR} mitten.pool.max-workers=2"));
    rig.lease(2);
    rig.wait(1000);
    rig.grant("n0");
    rig.lease(1);
    rig.wait(4000);
    assert_eq!((rig.requests.len(), rig.doomed.len()), (1, 0));
    rig.wait(1500);
    assert_eq!(rig.doomed.len(), 1);
}

#[test]
fn a_task_goes_to_its_warm_process_and_others_keep_out_of_its_way() {
    let mut rig = Rig::fixed(&["n0", "n1", "n2"], 1, "");
    let workers = Vec::from_iter(rig.hosts.keys().copied());
    for (worker, key) in [(workers[0], 1), (workers[1], 2)] {
        rig.scheduler.note_warm(worker, &[WarmProcess { key, kind: key, memory_mb: 1000 }]);
    }
    let plain = rig.submit(json!({}));
    let (id, spec) = (JobId(99), spec(json!({})));
    let admitted = &rig.scheduler.admit(id, "ann".into(), &spec, 1).unwrap()[0];
    let stage = Stage {
        id,
        spec: &spec.work,
        kind: crate::scheduler::Kind::Batch,
        admitted,
        files: None,
        warm_kind: Some(2),
        only: None,
        is_killed: false,
        past: vec![],
    };
    rig.scheduler.start_stage(id, stage);
    rig.settle();
    assert_eq!([plain, id].map(|job| rig.places(job)), [["n2:-"], ["n1:-"]]);
}

#[test]
fn a_leased_job_spreads_over_hosts_where_another_is_packed() {
    for (lease_s, hosts) in [(Some(60), 2), (None, 1)] {
        let mut rig = Rig::fixed(&["n0", "n0", "n1"], 2, "");
        let job = rig.submit(json!({"tasks": 2, "lease_s": lease_s}));
        assert_eq!(std::collections::BTreeSet::from_iter(rig.places(job)).len(), hosts);
    }
}
