//! Reservations and preemption.

use super::*;

const PREEMPT: &str = "mitten.scheduler.preemption.enabled=true";

#[test]
fn a_big_task_reserves_a_worker_after_ten_seconds_even_in_backoff() {
    for backoff in ["", "~app-backoff.enabled=true ~app-backoff.interval-ms=1h"] {
        let mut rig = Rig::fixed(&["n0"], 2, backoff);
        let small = rig.flood("ann", "default");
        let big = rig.submit(json!({"vcores": 2, "priority": 1}));
        for _ in 0..9 {
            rig.wait(1000);
            rig.churn(1);
            assert_eq!(rig.counts([small, big]), [2, 0]);
        }
        rig.wait(1250);
        rig.churn(2);
        assert_eq!(rig.counts([small, big]), [0, 1]);
    }
}

#[test]
fn a_job_that_can_never_run_does_not_keep_the_next_from_reserving() {
    let mut rig = Rig::fixed(&["n0"], 2, "");
    rig.flood("ann", "default");
    rig.submit(json!({"hosts": ["typo"], "strict": true, "priority": 2}));
    let big = rig.submit(json!({"vcores": 2, "priority": 1}));
    rig.wait(10_250);
    rig.churn(2);
    assert_eq!(rig.counts([big]), [1]);
}

#[test]
fn a_reservation_ends_with_its_job() {
    let mut rig = Rig::fixed(&["n0"], 2, "");
    let small = rig.flood("ann", "default");
    let big = rig.submit(json!({"vcores": 2, "priority": 1}));
    rig.wait(10_250);
    rig.churn(1);
    assert_eq!(rig.counts([small]), [1]);
    rig.scheduler.kill(big);
    rig.settle();
    assert_eq!(rig.counts([small]), [2]);
}

#[test]
fn long_tasks_do_not_turn_reservations_into_equal_shares() {
    let mut rig = Rig::fixed(&["n0", "n1", "n2", "n3"], 2, TWO_QUEUES);
    let jobs = ["a", "b"].map(|queue| rig.flood("ann", queue));
    for _ in 0..40 {
        rig.wait(30_000);
        rig.churn(1);
    }
    assert_eq!(rig.counts(jobs), [2, 6]);
}

#[test]
fn a_strict_task_drains_a_worker_of_a_busy_pool_to_swap_it() {
    let mut rig = Rig::fixed(&["n0"], 2, "");
    rig.flood("ann", "default");
    let strict = rig.submit(json!({"hosts": ["n3"], "strict": true, "priority": 1}));
    rig.wait(10_250);
    rig.churn(2);
    rig.wait(10);
    rig.take_back_released();
    rig.wait(10);
    rig.grant("n3");
    assert_eq!(rig.places(strict), ["n3:host"]);
}

#[test]
fn a_starved_queue_kills_the_newest_attempts_up_to_its_guarantee() {
    let mut rig = Rig::fixed(&["n0", "n1"], 4, &format!("{TWO_QUEUES} {PREEMPT}"));
    let jobs = ["b", "a"].map(|queue| rig.flood("ann", queue));
    rig.wait(15_000);
    assert_eq!(rig.doomed, []);
    for newest in [8, 7] {
        rig.wait(500);
        assert_eq!(rig.doomed, [AttemptId(newest)]);
        rig.stop_doomed();
    }
    rig.wait(120_000);
    assert_eq!((rig.counts(jobs), &rig.doomed[..]), ([6, 2], &[][..]));
    assert_eq!(rig.attempt_ends, [AttemptState::Preempted; 2]);
}

#[test]
fn the_room_of_several_victims_is_kept_for_the_task_that_needs_it() {
    let mut rig = Rig::fixed(&["n0"], 4, &format!("{TWO_QUEUES} {PREEMPT}"));
    let jobs = [rig.flood("ann", "a"), rig.submit(json!({"queue": "b", "vcores": 3}))];
    rig.wait(16_000);
    rig.stop_doomed();
    assert_eq!(rig.counts(jobs), [1, 1]);
}

#[test]
fn nothing_is_killed_in_vain_or_against_the_settings() {
    for (settings, job) in [
        ("", json!({"queue": "b"})),
        (&*format!("{PREEMPT} ~root.a.disable_preemption=true"), json!({"queue": "b"})),
        (&*format!("{PREEMPT} ~root.disable_preemption=true"), json!({"queue": "b"})),
        (PREEMPT, json!({"queue": "b", "vcores": 4})),
        (PREEMPT, json!({"queue": "b", "hosts": ["typo"], "strict": true})),
    ] {
        let mut rig = Rig::fixed(&["n0"], 4, &format!("{TWO_QUEUES} {settings}"));
        rig.flood("ann", "a");
        rig.submit(job.clone());
        rig.wait(60_000);
        assert_eq!(rig.doomed, [], "{settings} {job}");
    }
}

#[test]
fn a_sibling_is_preempted_even_when_their_parent_is_at_its_maximum() {
    let tree = "~root.a.maximum-capacity=25 ~root.a.queues=p,q ~root.a.p.capacity=50 ~root.a.q.capacity=50";
    let mut rig = Rig::fixed(&["n0"], 8, &format!("{TWO_QUEUES} {PREEMPT} {tree}"));
    let jobs = ["p", "q"].map(|queue| rig.flood("ann", queue));
    rig.wait(16_000);
    rig.stop_doomed();
    assert_eq!(rig.counts(jobs), [1, 1]);
}
