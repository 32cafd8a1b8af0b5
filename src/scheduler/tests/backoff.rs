use super::*;

const ON: &str = "~app-backoff.enabled=true";

/// A worker of two slots, one of them taken for good, and a job that needs both. It has missed once.
fn blocked(settings: &str) -> (Rig, JobId, JobId) {
    let mut rig = Rig::fixed(&["n0"], 2, settings);
    let blocker = rig.submit(json!({}));
    let big = rig.submit(json!({"vcores": 2}));
    (rig, blocker, big)
}

fn free_a_slot(rig: &mut Rig) {
    let small = rig.submit(json!({}));
    rig.finish(small);
}

#[test]
fn the_third_miss_starts_it_and_the_timer_ends_it() {
    let (mut rig, blocker, big) = blocked(ON);
    free_a_slot(&mut rig);
    assert_eq!(rig.reason(big), Some(WaitReason::Capacity));
    free_a_slot(&mut rig);
    assert_eq!(rig.reason(big), Some(WaitReason::Backoff));
    assert_eq!(rig.scheduler.queues()[1].jobs_in_backoff, [big]);
    rig.finish(blocker);
    rig.wait(2999);
    assert_eq!(rig.counts([big]), [0]);
    rig.wait(1);
    assert_eq!(rig.counts([big]), [1]);
}

#[test]
fn it_is_off_unless_enabled() {
    let (mut rig, _, big) = blocked("");
    for _ in 0..10 {
        free_a_slot(&mut rig);
    }
    assert_eq!(rig.reason(big), Some(WaitReason::Capacity));
}

#[test]
fn the_same_room_is_missed_only_once() {
    let (mut rig, _, big) = blocked(ON);
    for _ in 0..10 {
        rig.submit(json!({"vcores": 2}));
    }
    rig.wait(5000);
    assert_eq!(rig.reason(big), Some(WaitReason::Capacity));
}

#[test]
fn one_batch_is_one_miss() {
    let mut rig = Rig::fixed(&["n0"], 8, &format!("{ON} ~app-backoff.missed-threshold=2"));
    rig.submit(json!({"tasks": 8}));
    let big = rig.submit(json!({"vcores": 8}));
    for attempt in 1..=4 {
        rig.scheduler.attempt_ended(AttemptId(attempt), Verdict::Succeeded);
    }
    rig.settle();
    assert_eq!(rig.reason(big), Some(WaitReason::Capacity));
    rig.churn(1);
    assert_eq!(rig.reason(big), Some(WaitReason::Backoff));
}

#[test]
fn a_placement_resets_the_count() {
    let mut rig = Rig::fixed(&["n0"], 4, &format!("{ON} ~app-backoff.missed-threshold=4"));
    let blocker = rig.submit(json!({"vcores": 3}));
    let big = rig.submit(json!({"vcores": 3, "tasks": 2}));
    for _ in 0..2 {
        free_a_slot(&mut rig);
    }
    rig.finish(blocker);
    for _ in 0..2 {
        free_a_slot(&mut rig);
    }
    assert_eq!((rig.counts([big]), rig.reason(big)), ([1], Some(WaitReason::Capacity)));
}

#[test]
fn limits_and_locality_waits_are_not_misses() {
    let limits = "~root.a.maximum-capacity=25 ~root.b.user-limit-factor=0.2 ~app-backoff.missed-threshold=1";
    let mut rig = Rig::fixed(&["n0", "n2"], 4, &format!("{TWO_QUEUES} {ON} {limits}"));
    let jobs = [
        rig.try_submit("bob", json!({"queue": "a", "tasks": 9, "hosts": ["n0"]})),
        rig.try_submit("bob", json!({"queue": "b", "tasks": 9, "hosts": ["n0"]})),
    ];
    rig.try_submit("cy", json!({"queue": "b", "hosts": ["n0"]})).unwrap();
    let choosy = rig.try_submit("di", json!({"queue": "b", "hosts": ["n0"]})).unwrap().0;
    let passer = rig.submit(json!({"queue": "b"}));
    rig.finish(passer);
    let reasons = jobs.map(|job| rig.reason(job.unwrap().0).unwrap());
    assert_eq!(
        (reasons, rig.reason(choosy)),
        ([WaitReason::QueueLimit, WaitReason::UserLimit], Some(WaitReason::Locality))
    );
}

#[test]
fn a_job_in_backoff_gets_a_worker_and_wakes_when_it_joins() {
    let mut rig = Rig::new(&format!("{ON} ~app-backoff.missed-threshold=1 ~app-backoff.interval-ms=1h"));
    rig.wait(10);
    rig.submit(json!({}));
    rig.grant("n0");
    let (big, elsewhere) = (rig.submit(json!({"vcores": 2})), rig.submit(json!({"hosts": ["n3"], "strict": true})));
    rig.wait(10);
    assert_eq!((rig.reason(big), rig.requests.len()), (Some(WaitReason::Backoff), 2));
    rig.requests.retain(|_, place| !place.strict);
    rig.grant("n1");
    assert_eq!((rig.counts([big]), rig.reason(elsewhere)), ([1], Some(WaitReason::Backoff)));
}

#[test]
fn a_reload_applies_to_jobs_that_exist() {
    let (mut rig, blocker, big) = blocked("");
    rig.reload(&format!("{ON} ~app-backoff.missed-threshold=1")).unwrap();
    rig.finish(blocker);
    assert_eq!(rig.reason(big), Some(WaitReason::Backoff));
    rig.reload("").unwrap();
    assert_eq!(rig.counts([big]), [1]);
}
