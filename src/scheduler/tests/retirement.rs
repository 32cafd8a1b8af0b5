use super::*;

#[test]
fn a_retiring_worker_ends_its_tasks_and_its_replacement_has_only_the_rest_of_the_capacity() {
    let mut rig = Rig::fixed(&["n0"], 2, "");
    let first = rig.submit(json!({}));
    rig.scheduler.retire(WorkerId(1), true);
    let second = rig.submit(json!({"tasks": 2}));
    rig.wait(10);
    rig.grant("n1");
    assert_eq!([rig.places(first), rig.places(second)], [["n0:-"], ["n1:-"]]);
    assert_eq!(rig.released, []);
    rig.finish(first);
    assert_eq!((rig.counts([second]), &rig.released[..]), ([2], &[WorkerId(1)][..]));
}

#[test]
fn a_retiring_worker_stays_while_it_keeps_output_and_can_be_taken_back() {
    let mut rig = Rig::fixed(&["n0"], 2, "");
    rig.scheduler.note_keeping(WorkerId(1), 1);
    rig.scheduler.retire(WorkerId(1), true);
    let job = rig.submit(json!({}));
    assert_eq!((rig.counts([job]), rig.released.len()), ([0], 0));
    rig.scheduler.retire(WorkerId(1), false);
    rig.settle();
    assert_eq!(rig.places(job), ["n0:-"]);
}

#[test]
fn no_worker_is_asked_for_on_a_drained_host_and_a_strict_job_is_told_why() {
    let mut rig = Rig::new("");
    rig.scheduler.set_drained_hosts([Host::new("n0")]);
    let strict = rig.submit(json!({"hosts": ["n0"], "strict": true}));
    rig.submit(json!({"hosts": ["n0"]}));
    rig.wait(10);
    assert_eq!(Vec::from_iter(rig.requests.values()), [&Place::default()]);
    assert!(rig.detail(strict).contains("n0 is drained"));
    rig.scheduler.set_drained_hosts([]);
    rig.settle();
    rig.wait(10);
    assert!(rig.requests.values().any(|place| place.strict));
}

#[test]
fn a_reload_that_reshapes_a_profile_retires_its_workers_unless_a_job_would_not_fit() {
    let mut rig = Rig::fixed(&["n0"], 2, "");
    let (old, admitted) = rig.try_submit("ann", json!({"vcores": 2})).unwrap();
    let refusal = rig.scheduler.reconfigure(policy("mitten.worker.vcores=1"), &[(old, &admitted)]).unwrap_err();
    assert!(refusal.to_string().contains("would not fit"), "{refusal}");
    rig.reload("mitten.worker.vcores=8 mitten.worker.memory-mb=8000").unwrap();
    let wide = rig.submit(json!({"vcores": 6}));
    rig.wait(10);
    rig.grant("n1");
    assert_eq!((rig.counts([old, wide]), rig.released.len()), ([1, 1], 0));
    rig.finish(old);
    assert_eq!(rig.released, [WorkerId(1)]);
}

#[test]
fn a_removed_profile_serves_the_jobs_that_it_has_and_then_goes() {
    let mut rig = Rig::new("mitten.profile.big.vcores=1 mitten.profile.big.max-workers=1");
    let job = rig.submit(json!({"profile": "big", "tasks": 2}));
    rig.wait(10);
    let worker = rig.grant("n0");
    rig.reload("").unwrap();
    assert!(rig.try_submit("ann", json!({"profile": "big"})).unwrap_err().to_string().contains("has been removed"));
    rig.churn(2);
    rig.wait(10);
    assert_eq!((rig.job_ends[&job], &rig.released[..]), (Ending::Succeeded, &[worker][..]));
    rig.take_back_released();
    assert_eq!(rig.scheduler.profiles().len(), 1);
}
