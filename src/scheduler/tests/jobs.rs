use super::*;

#[test]
fn a_task_books_memory_and_vcores_alike() {
    let mut rig = Rig::fixed(&["n0"], 4, "");
    let by_memory = rig.submit(json!({"tasks": 9, "memory_mb": 1900}));
    let by_vcores = rig.submit(json!({"tasks": 9, "memory_mb": 10}));
    assert_eq!(rig.counts([by_memory, by_vcores]), [2, 2]);
    assert_eq!(rig.reason(by_vcores), Some(WaitReason::Capacity));
}

#[test]
fn a_large_job_fills_idle_workers_over_several_passes_with_no_wait_between_them() {
    let mut rig = Rig::fixed(&["n0", "n1", "n2", "n3"], 300, "");
    let job = rig.submit(json!({"tasks": 2000}));
    for placed in [512, 1024] {
        assert_eq!((rig.counts([job]), rig.scheduler.next_deadline()), ([placed], Some(rig.now)));
        rig.settle();
    }
    assert_eq!(rig.counts([job]), [1200]);
    assert!(rig.scheduler.next_deadline() > Some(rig.now));
}

#[test]
fn a_further_resource_is_booked_as_the_first_two_are() {
    let mut rig = Rig::fixed(&["n0"], 8, "mitten.worker.resource.yarn.io/gpu=3");
    let id = rig.submit(json!({"tasks": 9, "memory_mb": 10, "resources": {"yarn.io/gpu": 1}}));
    let without = rig.submit(json!({"tasks": 9, "memory_mb": 10}));
    assert_eq!(rig.counts([id, without]), [3, 5]);
}

#[test]
fn a_failed_task_is_retried_and_then_stops_its_job() {
    let mut rig = Rig::fixed(&["n0"], 2, "");
    let job = rig.submit(json!({"tasks": 5, "retries": 1}));
    rig.end_one(job, Verdict::Failed);
    assert_eq!(Vec::from_iter(rig.of(job).map(|launched| launched.task)), [1, 0]);
    rig.end(AttemptId(3), Verdict::Failed);
    assert_eq!((rig.doomed.clone(), rig.job_ends.len()), (vec![AttemptId(2)], 0));
    rig.stop_doomed();
    assert_eq!(rig.attempt_ends, [AttemptState::Failed, AttemptState::Failed, AttemptState::Killed]);
    assert_eq!(rig.job_ends[&job], Ending::Failed);
}

#[test]
fn keep_going_runs_the_rest_and_still_fails() {
    let mut rig = Rig::fixed(&["n0"], 1, "");
    let job = rig.submit(json!({"tasks": 3, "keep_going": true}));
    rig.end_one(job, Verdict::Failed);
    rig.churn(2);
    assert_eq!(rig.job_ends[&job], Ending::Failed);
}

#[test]
fn a_lost_worker_costs_no_retry_until_the_fifth() {
    let mut rig = Rig::new("");
    let job = rig.submit(json!({}));
    for _ in 0..5 {
        rig.wait(10);
        let worker = rig.grant("n0");
        assert_eq!(rig.counts([job]), [1]);
        rig.scheduler.worker_gone(worker, "crashed");
        rig.settle();
    }
    assert_eq!(rig.attempt_ends, [AttemptState::Lost; 5]);
    assert_eq!(rig.job_ends[&job], Ending::Failed);
}

#[test]
fn max_parallel_bounds_tasks_and_demand() {
    let mut rig = Rig::new("");
    rig.wait(10);
    let job = rig.submit(json!({"tasks": 100, "max_parallel": 3}));
    assert_eq!(rig.requests.len(), 2);
    rig.grant("n0");
    rig.grant("n1");
    assert_eq!((rig.counts([job]), rig.reason(job)), ([3], None));
}

#[test]
fn a_job_is_killed_at_the_end_of_its_queues_lifetime() {
    let mut rig =
        Rig::fixed(&["n0"], 1, "~root.maximum-application-lifetime=60 ~root.default.default-application-lifetime=30");
    let (running, pending) = (rig.submit(json!({})), rig.submit(json!({})));
    rig.wait(29_999);
    assert!(rig.doomed.is_empty() && rig.job_ends.is_empty());
    rig.wait(1);
    rig.stop_doomed();
    assert_eq!(rig.job_ends, [(running, Ending::Expired), (pending, Ending::Expired)].into());
}
