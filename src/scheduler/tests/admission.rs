use super::*;

const TREE: &str = "~root.queues=x,y,off ~root.x.capacity=50 ~root.y.capacity=40 ~root.off.capacity=10 \
    ~root.off.state=STOPPED
    ~root.x.queues=same,only ~root.x.same.capacity=50 ~root.x.only.capacity=50 ~root.y.queues=same \
    ~root.y.same.capacity=100";

fn refusal(rig: &mut Rig, user: &str, job: Value) -> String {
    match rig.try_submit(user, job).unwrap_err() {
        Refusal::Invalid(error) => format!("422 {error}"),
        Refusal::Forbidden(message) => format!("403 {message}"),
        Refusal::Full(message) => format!("429 {message}"),
        Refusal::Conflict(message) => format!("409 {message}"),
    }
}

#[test]
fn a_job_needs_one_running_leaf_and_a_worker_it_fits() {
    let mut rig = Rig::new(&format!("{TREE} ~root.y.maximum-allocation-mb=512"));
    for (job, expected) in [
        (json!({}), "422 queue: there is no queue \"default\""),
        (json!({"queue": "same"}), "422 queue: \"same\" is ambiguous"),
        (json!({"queue": "x"}), "422 queue: root.x is a parent"),
        (json!({"queue": "off"}), "422 queue: root.off is stopped"),
        (json!({"queue": "only", "vcores": 3}), "422 vcores: 3 is more than the 2"),
        (json!({"queue": "only", "memory_mb": 2049}), "422 memory_mb: 2049 is more than the 2048"),
        (json!({"queue": "y.same"}), "422 memory_mb: 1024 is more than the 512 that maximum-allocation"),
        (json!({"queue": "only", "profile": "gpu"}), "422 profile: there is no profile \"gpu\""),
    ] {
        let refusal = refusal(&mut rig, "ann", job);
        assert!(refusal.starts_with(expected), "{refusal}");
    }
    assert_eq!(rig.try_submit("ann", json!({"queue": "x.same"})).unwrap().1.queue, "root.x.same");
}

#[test]
fn rights_add_up_along_the_path_from_the_root() {
    let closed =
        "~root.acl_submit_applications=␣ ~root.acl_administer_queue=boss ~root.x.acl_submit_applications=ann,bob";
    let mut rig = Rig::new(&format!("{TREE} {closed}"));
    for (user, queue, allowed) in
        [("ann", "only", true), ("ann", "y.same", false), ("boss", "y.same", true), ("cy", "only", false)]
    {
        assert_eq!(
            matches!(rig.try_submit(user, json!({"queue": queue})), Err(Refusal::Forbidden(_))),
            !allowed,
            "{user} in {queue}"
        );
    }
    rig.reload(&format!("{TREE} {closed} yarn.acl.enable=false")).unwrap();
    assert!(rig.try_submit("cy", json!({"queue": "only"})).is_ok());
}

#[test]
fn mappings_apply_unless_a_queue_is_named() {
    let tree = "~root.queues=default,ann,etl ~root.default.capacity=1w ~root.ann.capacity=1w ~root.etl.capacity=1w
        ~queue-mappings=u:bob:etl,u:%user:%user";
    let mut rig = Rig::new(tree);
    let landing =
        |rig: &mut Rig, user, queue: Option<&str>| rig.try_submit(user, json!({"queue": queue})).unwrap().1.queue;
    let landings = [("bob", None), ("ann", Some("default")), ("cy", None), ("bob", Some("ann"))]
        .map(|(user, queue)| landing(&mut rig, user, queue));
    assert_eq!(landings, ["root.etl", "root.ann", "root.default", "root.ann"]);
    rig.reload(&format!("{tree} ~queue-mappings-override.enable=true")).unwrap();
    assert_eq!(landing(&mut rig, "bob", Some("ann")), "root.etl");
}

#[test]
fn maximum_applications_is_shared_out_by_capacity() {
    let mut rig =
        Rig::fixed(&["n0"], 1, &format!("{TWO_QUEUES} ~maximum-applications=8 ~root.b.user-limit-factor=0.5"));
    let first = rig.submit(json!({"queue": "a"}));
    rig.submit(json!({"queue": "a"}));
    assert!(
        refusal(&mut rig, "bob", json!({"queue": "a"})).starts_with("429 root.a is at its maximum-applications of 2")
    );
    rig.finish(first);
    rig.submit(json!({"queue": "a"}));
    for _ in 0..3 {
        rig.submit(json!({"queue": "b"}));
    }
    assert!(refusal(&mut rig, "ann", json!({"queue": "b"})).starts_with("429 ann is at one user's share"));
    assert!(rig.try_submit("bob", json!({"queue": "b"})).is_ok());
}

#[test]
fn max_parallel_apps_holds_jobs_and_lets_the_highest_go_first() {
    let mut rig = Rig::fixed(&["n0"], 4, "~root.max-parallel-apps=1");
    let jobs = [0, 1, 2].map(|priority| rig.submit(json!({"priority": priority})));
    assert_eq!((rig.counts(jobs), rig.reason(jobs[1])), ([1, 0, 0], Some(WaitReason::Admission)));
    rig.finish(jobs[0]);
    assert_eq!(rig.counts(jobs), [0, 0, 1]);
    rig.reload("").unwrap();
    assert_eq!(rig.counts(jobs), [0, 1, 1]);
}

#[test]
fn one_users_max_parallel_apps_holds_nobody_else() {
    let mut rig = Rig::fixed(&["n0"], 4, "~user.max-parallel-apps=1 ~user.bob.max-parallel-apps=2");
    let jobs = ["ann", "ann", "bob", "bob", "bob"].map(|user| rig.try_submit(user, json!({})).unwrap().0);
    assert_eq!(rig.counts(jobs), [1, 0, 1, 1, 0]);
}

#[test]
fn priority_defaults_by_queue_and_is_clamped() {
    let mut rig = Rig::new("~root.default.default-application-priority=7");
    let granted = [None, Some(-5), Some(101)]
        .map(|priority| rig.try_submit("ann", json!({"priority": priority})).unwrap().1.priority);
    assert_eq!(granted, [7, -5, 100]);
    rig.reload("~root.default.acl_application_max_priority=[user=ann␣max_priority=5␣default_priority=2]").unwrap();
    assert_eq!(rig.try_submit("ann", json!({})).unwrap().1.priority, 2);
    assert!(refusal(&mut rig, "ann", json!({"priority": 6})).starts_with("403"));
}

#[test]
fn a_move_keeps_the_priority_and_must_fit_the_target() {
    let mut rig = Rig::fixed(
        &["n0"],
        4,
        &format!("{TWO_QUEUES} ~root.a.maximum-capacity=50 ~root.a.default-application-priority=1"),
    );
    let job = rig.submit(json!({"queue": "b", "tasks": 3, "priority": 9}));
    assert!(matches!(rig.change(job, json!({"queue": "a", "priority": 3})), Err(Refusal::Conflict(_))));
    rig.finish(job);
    let moved = rig.change(job, json!({"queue": "a"})).unwrap();
    assert_eq!(moved, ("root.a".into(), 9));
    let behind = rig.submit(json!({"queue": "a"}));
    assert_eq!(rig.reason(behind), Some(WaitReason::QueueLimit));
}

#[test]
fn a_reload_that_would_strand_jobs_or_workers_changes_nothing() {
    let mut rig = Rig::fixed(&["n0"], 4, TWO_QUEUES);
    let job = rig.flood("ann", "b");
    assert!(matches!(rig.reload("~root.queues=a ~root.a.capacity=100"), Err(Refusal::Conflict(_))));
    assert!(rig.try_submit("ann", json!({"queue": "b"})).is_ok());
    rig.reload("~root.queues=c,b,a ~root.c.capacity=50 ~root.b.capacity=50 ~root.b.maximum-capacity=50").unwrap();
    assert_eq!(rig.counts([job]), [4]);
    rig.churn(4);
    assert_eq!(rig.counts([job]), [2]);
}
