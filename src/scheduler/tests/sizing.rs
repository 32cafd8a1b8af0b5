use super::*;

fn grant_all(rig: &mut Rig) {
    rig.wait(10);
    while !rig.requests.is_empty() {
        rig.grant("n0");
    }
}

#[test]
fn it_asks_for_what_the_tasks_need_up_to_the_maximum() {
    let mut rig = Rig::new("mitten.pool.max-workers=4");
    let job = rig.submit(json!({"tasks": 5}));
    rig.wait(1000);
    assert_eq!((rig.requests.len(), rig.reason(job)), (3, Some(WaitReason::WorkersStarting)));
    rig.submit(json!({"tasks": 500}));
    rig.wait(1000);
    assert_eq!(rig.requests.len(), 4);
}

#[test]
fn requests_are_withdrawn_when_the_demand_goes() {
    let mut rig = Rig::new("");
    rig.submit(json!({"tasks": 6}));
    rig.wait(10);
    rig.grant("n0");
    rig.churn(4);
    rig.wait(10);
    assert_eq!((rig.requests.len(), rig.released.len()), (0, 2));
}

#[test]
fn an_idle_worker_is_kept_for_the_time_out_and_down_to_the_minimum() {
    let mut rig = Rig::new("mitten.pool.idle-timeout=1m mitten.pool.min-workers=1");
    rig.submit(json!({"tasks": 6}));
    grant_all(&mut rig);
    rig.churn(6);
    rig.wait(59_999);
    assert_eq!(rig.released.len(), 0);
    rig.wait(1);
    assert_eq!(rig.released.len(), 2);
    rig.take_back_released();
    rig.wait(1000);
    assert_eq!((rig.scheduler.next_deadline(), rig.requests.len()), (None, 0));
}

#[test]
fn a_trickle_is_packed_so_that_spare_workers_expire() {
    let mut rig = Rig::new("mitten.pool.idle-timeout=10s");
    rig.submit(json!({"tasks": 6}));
    grant_all(&mut rig);
    rig.churn(6);
    for _ in 0..11 {
        rig.submit(json!({"tasks": 2}));
        rig.wait(1000);
        rig.churn(2);
    }
    assert_eq!(rig.released.len(), 2);
}

#[test]
fn the_reserve_is_refilled_as_it_is_used() {
    let mut rig = Rig::new("mitten.pool.min-idle-workers=2 mitten.pool.idle-timeout=1s");
    grant_all(&mut rig);
    rig.wait(5000);
    assert_eq!((rig.hosts.len(), rig.released.len()), (2, 0));
    rig.submit(json!({}));
    grant_all(&mut rig);
    assert_eq!(rig.hosts.len(), 3);
    rig.churn(1);
    rig.wait(5000);
    assert_eq!(rig.released.len(), 1);
}

#[test]
fn workers_are_reused_only_within_their_profile() {
    let mut rig = Rig::fixed(&["n0"], 2, "mitten.profile.big.memory-mb=9000 mitten.profile.big.min-workers=0");
    let (job, admitted) = rig.try_submit("ann", json!({"profile": "big"})).unwrap();
    rig.wait(10);
    assert_eq!((rig.counts([job]), admitted.size.memory_mb), ([0], 4500));
    rig.grant("n1");
    assert_eq!(rig.places(job), ["n1:-"]);
}

#[test]
fn failed_starts_are_retried_ever_more_slowly_and_explained() {
    let mut rig = Rig::new("");
    let job = rig.submit(json!({}));
    rig.wait(10);
    for pause in [250, 500, 1000] {
        rig.scheduler.worker_gone(*rig.requests.keys().next().unwrap(), "no such label");
        rig.settle();
        rig.wait(pause - 1);
        assert!(rig.requests.is_empty() && rig.detail(job).ends_with("no such label"));
        rig.wait(11);
    }
    assert_eq!(rig.requests.len(), 1);
}

#[test]
fn a_container_whose_worker_never_reports_is_replaced() {
    let mut rig = Rig::new("");
    rig.submit(json!({}));
    rig.wait(10);
    let (silent, _) = rig.requests.pop_first().unwrap();
    rig.scheduler.worker_granted(silent, &Host::new("n0"));
    rig.settle();
    rig.wait(121_000);
    assert_eq!((rig.released.clone(), rig.requests.len()), (vec![silent], 1));
}

#[test]
fn the_priority_that_awaits_workers_is_the_highest_waiting_jobs() {
    let mut rig = Rig::new("");
    for priority in [3, 8] {
        rig.submit(json!({"priority": priority}));
    }
    rig.wait(10);
    assert_eq!(rig.scheduler.priority_awaiting_workers(), Some(8));
    rig.grant("n0");
    rig.wait(10);
    assert_eq!(rig.scheduler.priority_awaiting_workers(), None);
}

#[test]
fn an_idle_worker_goes_in_the_place_of_a_busy_one_if_it_may() {
    for (substitute, released) in [(true, vec![WorkerId(2)]), (false, vec![])] {
        let mut rig = Rig::fixed(&["n0", "n1"], 2, "");
        rig.submit(json!({}));
        rig.scheduler.give_back(WorkerId(1), substitute);
        rig.settle();
        assert_eq!(rig.released, released);
    }
}

#[test]
fn a_busy_worker_that_is_wanted_back_drains_and_its_loss_costs_nothing() {
    let mut rig = Rig::fixed(&["n0", "n1"], 2, "");
    let job = rig.submit(json!({"tasks": 9}));
    for worker in [1, 2] {
        rig.scheduler.give_back(WorkerId(worker), true);
    }
    rig.churn(2);
    assert_eq!((rig.counts([job]), &rig.released[..]), ([2], &[WorkerId(1)][..]));
    rig.scheduler.worker_gone(WorkerId(2), "preempted");
    rig.settle();
    assert_eq!(rig.attempt_ends[2..], [AttemptState::Preempted; 2]);
}
