use super::*;

fn occupy(rig: &mut Rig, host: &str) -> JobId {
    rig.submit(json!({"hosts": [host], "strict": true}))
}

#[test]
fn a_task_steps_from_host_to_rack_to_anywhere() {
    let mut rig = Rig::fixed(&["n0", "n1", "n2"], 1, "");
    let job = rig.submit(json!({"tasks": 3, "hosts": ["N0"]}));
    rig.wait(999);
    assert_eq!((rig.places(job), rig.reason(job)), (vec!["n0:host".into()], Some(WaitReason::Locality)));
    rig.wait(1);
    assert_eq!(rig.places(job), ["n0:host", "n1:rack"]);
    rig.wait(999);
    assert_eq!(rig.counts([job]), [2]);
    rig.wait(1);
    assert_eq!(rig.places(job), ["n0:host", "n1:rack", "n2:any"]);
}

#[test]
fn a_launch_never_extends_another_tasks_wait() {
    let mut rig = Rig::fixed(&["n0", "n1"], 1, "");
    let job = rig.submit(json!({"tasks": 99, "hosts": ["n0"]}));
    for _ in 0..3 {
        rig.wait(300);
        rig.finish(job);
    }
    rig.wait(100);
    assert_eq!(rig.places(job), ["n0:host", "n1:rack"]);
}

#[test]
fn the_wait_grows_with_the_length_of_tasks_unless_it_is_set() {
    let set = "mitten.scheduler.locality-wait=1s";
    for (settings, task_millis, wait) in [("", 100, 1000), ("", 8004, 2000), ("", 60_000, 3000), (set, 60_000, 1000)] {
        let mut rig = Rig::fixed(&["n0", "n1"], 1, settings);
        for _ in 0..80 {
            let job = rig.submit(json!({"hosts": ["n0"]}));
            rig.wait(task_millis);
            rig.finish(job);
        }
        let job = rig.submit(json!({"tasks": 2, "hosts": ["n0"]}));
        rig.wait(wait - 1);
        assert!(rig.detail(job).contains(&format!("waits {}s for the host", wait / 1000)), "{}", rig.detail(job));
        rig.wait(1);
        assert_eq!(rig.places(job), ["n0:host", "n1:rack"]);
    }
}

#[test]
fn each_worker_gets_the_task_that_prefers_it() {
    let mut rig = Rig::fixed(&["n0", "n2"], 2, "");
    let job = rig.submit(json!({"tasks": [{"hosts": ["n2"]}, {"hosts": ["n3", "n0"]}, {}]}));
    let mut placed = Vec::from_iter(rig.of(job).map(|launched| launched.task).zip(rig.places(job)));
    placed.sort();
    assert_eq!(Vec::from_iter(placed.iter().map(|(_, place)| place)), ["n2:host", "n0:host", "n0:-"]);
}

#[test]
fn a_host_leaves_alone_the_only_task_that_suits_another() {
    let mut rig = Rig::fixed(&["n0"], 1, "");
    let job = rig.submit(json!({"tasks": [{"hosts": ["n0", "n1"]}, {"hosts": ["n0", "n2"]}, {"hosts": ["n2"]}]}));
    assert_eq!(rig.of(job).next().unwrap().task, 1);
}

#[test]
fn nobody_waits_for_a_place_with_no_worker_and_none_coming() {
    let mut rig = Rig::fixed(&["n0"], 4, "");
    let jobs = ["n1", "n2", "nowhere"].map(|host| rig.submit(json!({"hosts": [host]})));
    assert_eq!(jobs.map(|job| rig.places(job)), [["n0:rack"], ["n0:any"], ["n0:any"]]);
}

#[test]
fn a_preferred_host_is_requested_and_waited_for() {
    let mut rig = Rig::new("mitten.pool.min-workers=1");
    rig.grant("n0");
    let job = rig.submit(json!({"hosts": ["n2"]}));
    rig.wait(500);
    assert_eq!(Vec::from_iter(rig.requests.values()), [&Place { hosts: vec![Host::new("n2")], strict: false }]);
    rig.grant("n2");
    assert_eq!(rig.places(job), ["n2:host"]);
}

#[test]
fn strict_never_relaxes() {
    let mut rig = Rig::fixed(&["n0", "n1"], 1, "");
    let (first, second) = (occupy(&mut rig, "n0"), occupy(&mut rig, "n0"));
    let in_rack = rig.submit(json!({"racks": ["r0"], "strict": true}));
    rig.wait(9000);
    assert_eq!((rig.places(in_rack), rig.reason(second)), (vec!["n1:rack".into()], Some(WaitReason::Locality)));
    rig.finish(first);
    assert_eq!(rig.places(second), ["n0:host"]);
}

#[test]
fn a_strict_host_that_does_not_exist_is_named_and_costs_no_worker() {
    let mut rig = Rig::new("");
    let job = occupy(&mut rig, "typo");
    rig.wait(60_000);
    assert!(rig.requests.is_empty());
    assert!(rig.detail(job).contains("typo, which the cluster does not have"), "{}", rig.detail(job));
}

#[test]
fn a_full_pool_swaps_an_idle_worker_for_a_strict_task() {
    let mut rig = Rig::fixed(&["n0", "n1"], 1, "");
    occupy(&mut rig, "n0");
    let job = occupy(&mut rig, "n3");
    rig.wait(1000);
    assert_eq!(
        (Vec::from_iter(rig.released.iter().map(|worker| rig.hosts[worker].as_str())), rig.requests.len()),
        (vec!["n1"], 0)
    );
    rig.take_back_released();
    rig.wait(10);
    assert_eq!(Vec::from_iter(rig.requests.values()), [&Place { hosts: vec![Host::new("n3")], strict: true }]);
    rig.grant("n3");
    assert_eq!(rig.places(job), ["n3:host"]);
}

#[test]
fn a_strict_request_that_hangs_gives_its_seat_up() {
    let mut rig = Rig::new("mitten.pool.max-workers=1");
    rig.submit(json!({"hosts": ["n3"], "strict": true, "tasks": 50}));
    let other = rig.submit(json!({}));
    rig.wait(10_500);
    rig.take_back_released();
    rig.wait(10);
    assert_eq!(Vec::from_iter(rig.requests.values()), [&Place::default()]);
    rig.grant("n0");
    assert_eq!(rig.counts([other]), [1]);
}
