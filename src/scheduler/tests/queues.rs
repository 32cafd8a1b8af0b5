use super::*;

#[test]
fn a_lone_queue_borrows_and_gives_back_as_its_tasks_end() {
    let mut rig = Rig::fixed(&["n0", "n1"], 4, TWO_QUEUES);
    let a = rig.flood("ann", "a");
    assert_eq!(rig.counts([a]), [8]);
    let b = rig.flood("ann", "b");
    rig.churn(16);
    assert_eq!(rig.counts([a, b]), [2, 6]);
}

#[test]
fn shares_nest_whatever_form_they_take() {
    let percents = "~root.x.capacity=50 ~root.y.capacity=50 ~root.x.p.capacity=25 ~root.x.q.capacity=75";
    let weights = "~root.x.capacity=3w ~root.y.capacity=3w ~root.x.p.capacity=1w ~root.x.q.capacity=3w";
    let absolutes = "~root.x.capacity=[memory=4000,vcores=4] ~root.y.capacity=[memory=4000,vcores=4]
        ~root.x.p.capacity=[memory=1000,vcores=1] ~root.x.q.capacity=[memory=3000]";
    for capacities in [percents, weights, absolutes] {
        let mut rig = Rig::fixed(&["n0", "n1"], 4, &format!("~root.queues=x,y ~root.x.queues=p,q {capacities}"));
        let jobs = ["p", "q", "y"].map(|queue| rig.flood("ann", queue));
        rig.churn(32);
        assert_eq!(rig.counts(jobs), [1, 3, 4], "{capacities}");
    }
}

#[test]
fn a_maximum_is_a_share_of_the_largest_pool_and_bounds_growth() {
    let mut rig = Rig::new(&format!("{TWO_QUEUES} ~root.a.maximum-capacity=25 mitten.pool.max-workers=8"));
    rig.wait(10);
    let job = rig.flood("ann", "a");
    rig.grant("n0");
    rig.grant("n1");
    rig.wait(1000);
    assert_eq!((rig.counts([job]), rig.requests.len(), rig.reason(job)), ([4], 0, Some(WaitReason::QueueLimit)));
}

#[test]
fn whoever_runs_nothing_may_start_one_task() {
    let mut rig =
        Rig::fixed(&["n0"], 4, &format!("{TWO_QUEUES} ~root.a.maximum-capacity=1 ~root.b.user-limit-factor=0.01"));
    let jobs = [("ann", "a"), ("bob", "a"), ("ann", "b"), ("bob", "b")].map(|(user, queue)| rig.flood(user, queue));
    assert_eq!(rig.counts(jobs), [1, 0, 1, 1]);
}

#[test]
fn fifo_goes_by_priority_then_age() {
    let mut rig = Rig::fixed(&["n0"], 1, "");
    let jobs = [0, 0, 0, 5].map(|priority| rig.submit(json!({"priority": priority})));
    rig.change(jobs[2], json!({"priority": 9})).unwrap();
    let order = [(); 3].map(|()| {
        rig.churn(1);
        rig.running.values().next().unwrap().job
    });
    assert_eq!(order, [jobs[2], jobs[3], jobs[1]]);
}

#[test]
fn priority_never_crosses_queues() {
    let mut rig = Rig::fixed(&["n0"], 4, TWO_QUEUES);
    let jobs = [rig.submit(json!({"queue": "a", "tasks": 99, "priority": 100})), rig.flood("ann", "b")];
    rig.churn(8);
    assert_eq!(rig.counts(jobs), [1, 3]);
}

#[test]
fn fair_evens_out_use_and_ignores_priority() {
    let mut rig = Rig::fixed(&["n0"], 8, "~root.default.ordering-policy=fair");
    let small = rig.submit(json!({"tasks": 99, "priority": 100}));
    let [other, another, fourth] = [(); 3].map(|()| rig.flood("ann", "default"));
    rig.churn(16);
    assert_eq!(rig.counts([small, other, another, fourth]), [2; 4]);
}

#[test]
fn priority_utilization_gives_the_surplus_to_the_higher_queue() {
    let tree =
        "~root.queues=a,b,idle ~root.a.capacity=25 ~root.b.capacity=25 ~root.idle.capacity=50 ~root.b.priority=1";
    for (ordering, expected) in [("utilization", [4, 4]), ("priority-utilization", [2, 6])] {
        let mut rig = Rig::fixed(&["n0"], 8, &format!("{tree} ~root.ordering-policy={ordering}"));
        let jobs = ["a", "b"].map(|queue| rig.flood("ann", queue));
        rig.churn(16);
        assert_eq!(rig.counts(jobs), expected);
    }
}

#[test]
fn user_limit_factor_caps_each_user() {
    let mut rig = Rig::fixed(&["n0"], 8, &format!("{TWO_QUEUES} ~root.a.user-limit-factor=1.5"));
    let jobs = ["ann", "ann", "bob"].map(|user| rig.flood(user, "a"));
    assert_eq!((rig.counts(jobs), rig.reason(jobs[0])), ([3, 0, 3], Some(WaitReason::UserLimit)));
}

#[test]
fn waiting_users_share_a_leaf_down_to_the_minimum_percent() {
    let mut rig = Rig::fixed(&["n0"], 12, "~root.default.minimum-user-limit-percent=33.3");
    let ann = rig.flood("ann", "default");
    assert_eq!(rig.counts([ann]), [12]);
    let bob = rig.flood("bob", "default");
    rig.churn(24);
    assert_eq!(rig.counts([ann, bob]), [6, 6]);
    let (cy, di) = (rig.flood("cy", "default"), rig.flood("di", "default"));
    rig.churn(24);
    assert_eq!(rig.counts([ann, bob, cy, di]), [4, 4, 4, 0]);
}

#[test]
fn a_users_weight_scales_their_share() {
    let mut rig =
        Rig::fixed(&["n0"], 12, "~root.default.minimum-user-limit-percent=10 ~root.user-settings.bob.weight=2");
    let jobs = ["ann", "bob"].map(|user| rig.flood(user, "default"));
    rig.churn(24);
    assert_eq!(rig.counts(jobs), [4, 8]);
}
