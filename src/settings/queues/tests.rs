use super::super::{Checked, Settings};
use crate::model::{Member, ProviderKind};
use crate::scheduler::simulator::configuration;

fn check(settings: &str) -> Checked {
    Settings::check(&configuration(settings), ProviderKind::Yarn)
}

/// Each queue below the root as `name capacity/maximum`. The pool is 32 GiB and 32 vcores.
fn capacities(settings: &str) -> String {
    let (Settings { policy, .. }, _) = check(settings).accept().unwrap();
    let queues = policy.queue_summaries().into_iter().skip(1);
    let shown = queues
        .map(|queue| format!("{} {}/{}", &queue.path[5..], queue.absolute_capacity, queue.absolute_maximum_capacity));
    shown.collect::<Vec<_>>().join(", ")
}

#[track_caller]
fn assert_only(findings: &[crate::hadoop::conf::Finding], part: &str) {
    assert!(matches!(findings, [only] if only.to_string().contains(part)), "expected only {part:?} in {findings:#?}");
}

const NESTED: &str = "~root.queues=a,b ~root.a.queues=x,y";

#[test]
fn groups_count_in_mappings_and_in_every_acl() {
    let settings = "~root.queues=default,etl,ops,teams ~root.teams.queues=ann ~root.default.capacity=1w
        ~root.etl.capacity=1w ~root.ops.capacity=1w ~root.teams.capacity=1w ~root.teams.ann.capacity=1w
        ~queue-mappings=g:staff:teams.%user,u:%user:%secondary_group,u:%user:%primary_group
        ~root.acl_submit_applications=␣ ~root.acl_administer_queue=␣ ~root.etl.acl_submit_applications=bob␣etl
        ~root.etl.acl_administer_queue=␣ops ~root.etl.acl_application_max_priority=[group=ops␣max_priority=5]";
    let tree = check(settings).accept().unwrap().0.policy.queues;
    let etl = tree.find_leaf("etl").unwrap();
    for (groups, queue, rights) in [
        ("", "root.default", [false; 3]),
        ("etl", "root.etl", [true, false, false]),
        ("etl other ops", "root.ops", [true; 3]),
        ("other staff", "root.teams.ann", [false; 3]),
        ("other", "root.default", [false; 3]),
    ] {
        let groups = Vec::from_iter(groups.split_whitespace().map(String::from));
        let ann = Member { name: "ann", groups: &groups };
        assert_eq!(tree[tree.route(ann, None).unwrap()].path, queue);
        assert_eq!(
            [tree.may_submit(ann, etl), tree.is_admin(ann, "root.etl"), tree.may_use_priority(ann, etl, 5)],
            rights
        );
    }
}

#[test]
fn with_no_files_there_is_one_queue() {
    assert_eq!(capacities(""), "default 100/100");
    assert_eq!(check("").warnings, []);
}

#[test]
fn each_form_of_capacity_comes_to_its_share() {
    let percents = "~root.a.capacity=40 ~root.b.capacity=60 ~root.a.maximum-capacity=80 ~root.b.maximum-capacity=-1
        ~root.a.x.capacity=25 ~root.a.y.capacity=75 ~root.a.x.maximum-capacity=50";
    assert_eq!(capacities(&format!("{NESTED} {percents}")), "a 40/80, a.x 10/40, a.y 30/80, b 60/100");
    let weights = "~root.a.capacity=1w ~root.b.capacity=3w ~root.a.x.capacity=20 ~root.a.y.capacity=80";
    assert_eq!(capacities(&format!("{NESTED} {weights}")), "a 25/100, a.x 5/100, a.y 20/100, b 75/100");
    let absolutes = "~root.a.capacity=[memory=8Gi,vcores=8] ~root.a.maximum-capacity=[memory=16384,vcores=16]
        ~root.b.capacity=[memory=4096]
        ~root.a.x.capacity=[memory=2048,vcores=2,gpu=1] ~root.a.y.capacity=[memory=4096,vcores=4]";
    assert_eq!(capacities(&format!("{NESTED} {absolutes}")), "a 25/50, a.x 6.25/50, a.y 12.5/50, b 12.5/100");
}

#[test]
fn absolute_capacities_beyond_the_pool_shrink_together() {
    assert_eq!(
        capacities("~root.queues=a,b ~root.a.capacity=[memory=100Gi] ~root.b.capacity=[memory=300Gi]"),
        "a 25/100, b 75/100"
    );
}

#[test]
fn mixed_siblings_resolve_absolute_then_percent_then_weight() {
    let mixed = "~root.queues=a,b,c ~root.a.capacity=[memory=16Gi,vcores=16] \
        ~root.b.capacity=[memory=20%,vcores=20%] ~root.c.capacity=2w";
    assert_eq!(capacities(&format!("{mixed} ~legacy-queue-mode.enabled=false")), "a 50/100, b 10/100, c 40/100");
    assert_only(&check(mixed).errors, "mix percentages, weights or absolute resources");
}

#[test]
fn a_wrong_sum_names_the_line_and_the_children() {
    let errors = check("~root.queues=a,b ~root.a.capacity=60 ~root.b.capacity=50").errors;
    assert_only(&errors, "test:3: the children of root add up to 110%, not 100%\n  root.a 60%, root.b 50%");
    assert_eq!(
        check("~root.queues=a,b,c ~root.a.capacity=33.33 ~root.b.capacity=33.33 ~root.c.capacity=33.33").errors,
        []
    );
}

#[test]
fn what_hadoop_refuses_is_refused() {
    let halves = "~root.queues=a,b ~root.a.capacity=50 ~root.b.capacity=50";
    let absolute = "~root.queues=a ~root.a.capacity=[memory=4096] ~root.a.queues=x";
    for (settings, expected) in [
        ("~root.queues=a,b".to_owned(), "add up to 0%"),
        ("~root.queues=a,a".into(), "a is listed twice"),
        ("~root.queues=a.b".into(), "cannot name a queue"),
        (format!("{halves} ~root.a.capacity=50%"), "which is not a percentage"),
        (format!("{halves} ~root.a.maximum-capacity=101"), "percentages are 0 to 100"),
        (format!("{halves} ~root.a.state=DRAINING"), "not RUNNING or STOPPED"),
        (format!("{halves} ~root.state=stopped ~root.a.state=RUNNING"), "since its parent is STOPPED"),
        (format!("{halves} ~root.ordering-policy=fair"), "a parent's policy"),
        (format!("{halves} ~root.a.ordering-policy=lifo"), "a leaf's policy"),
        (
            format!("{halves} ~root.a.maximum-application-lifetime=5 ~root.a.default-application-lifetime=6"),
            "above its maximum",
        ),
        (
            format!("{halves} ~root.a.minimum-user-limit-percent=50 ~root.a.user-settings.ann.weight=3"),
            "must be from 0 to 2",
        ),
        (format!("{halves} ~queue-mappings=u:ann"), "is not u:USER:QUEUE"),
        (format!("{halves} ~queue-mappings=u:ann:c"), "there is no queue \"c\""),
        (format!("{halves} ~root.a.app-backoff.enabled=true ~root.a.app-backoff.interval-ms=0"), "must be above 0"),
        (format!("{absolute} ~root.a.x.capacity=100"), "must all have absolute resources, or none"),
        (format!("{absolute} ~root.a.x.capacity=[memory=8192]"), "more than their parent's"),
        (
            format!("{absolute} ~root.a.x.capacity=[memory=10] ~root.a.maximum-capacity=[memory=2048]"),
            "is above its maximum",
        ),
        ("mitten.pool.idle-timeout=300".into(), "a whole number with a unit"),
        ("mitten.pool.min-workers=3 mitten.pool.max-workers=2".into(), "below mitten.pool.min-workers of 3"),
    ] {
        assert_only(&check(&settings).errors, expected);
    }
}

#[test]
fn what_hadoop_swallows_is_warned_of() {
    let tree = "~root.queues=etl ~root.etl.capacity=100 ~root.etl.queues=day ~root.etl.day.capacity=100";
    for (setting, expected) in [
        ("~root.etl.maximum-capacty=50", "did you mean yarn.scheduler.capacity.root.etl.maximum-capacity?"),
        ("mitten.pool.max-worker=3", "did you mean mitten.pool.max-workers?"),
        ("yarn.sheduler.capacity.root.etl.state=STOPPED", "did you mean yarn.scheduler.capacity.root.etl.state?"),
        ("~etl.day.user-limit-factor=2", "did you mean yarn.scheduler.capacity.root.etl.day.user-limit-factor?"),
        ("~root.reports.capacity=10", "the queue root.reports is not declared in yarn.scheduler.capacity.root.queues"),
        ("~root.etl.user-limit-factor=2", "root.etl is a parent"),
        ("~root.etl.app-backoff.enabled=true", "inherit-from-parent is not true"),
        ("~app-backoff.enabled=yes", "\"yes\", which is not true or false, so it is ignored"),
        ("~minimum-allocation-mb=512", "no effect in a pool"),
        ("~root.etl.accessible-node-labels.gpu.capacity=5", "no effect in a pool"),
        ("~root.etl.auto-create-child-queue.enabled=true", "no effect in a pool"),
        ("~node-locality-delay=40", "mitten.scheduler.locality-wait"),
        ("yarn.scheduler.minimum-allocation-mb=512", "no effect in a pool"),
        ("~root.etl.acl_submit_applications=ann,␣bob", "names groups after its first space (bob)"),
        ("~queue-mappings=g:staff:absent", "the mapping g:staff:absent is ignored"),
        ("mitten.unheard-of=1", "is not a known key, so it is ignored"),
    ] {
        let checked = check(&format!("{tree} {setting} my.own.variable=1"));
        assert_eq!(checked.errors, []);
        assert_only(&checked.warnings, expected);
    }
}

#[test]
fn each_backoff_key_is_inherited_on_its_own() {
    let keys = "~root.queues=a ~root.a.capacity=100 ~root.a.queues=x ~root.a.x.capacity=100
        ~app-backoff.enabled=true ~app-backoff.interval-ms=5s ~root.app-backoff.interval-ms=6000
        ~root.a.app-backoff.interval-ms=7000 ~root.a.app-backoff.missed-threshold=8 \
        ~root.a.x.app-backoff.missed-threshold=9";
    let of_leaf = |extra: &str| {
        let backoff = check(&format!("{keys} {extra}")).settings.policy.queues[2].backoff;
        (backoff.enabled, backoff.interval_ms, backoff.missed_threshold)
    };
    assert_eq!(of_leaf(""), (true, 5000, 9));
    assert_eq!(of_leaf("mitten.scheduler.app-backoff.inherit-from-parent=true"), (true, 7000, 9));
}

#[test]
fn a_profile_takes_the_pools_keys_unless_it_has_its_own() {
    let profiles = check("mitten.worker.vcores=4 mitten.pool.max-workers=5 mitten.profile.big.memory-mb=9000")
        .settings
        .policy
        .profiles;
    let shown = profiles.iter().map(|profile| format!("{} {} x{}", profile.name, profile.size, profile.max_workers));
    assert_eq!(Vec::from_iter(shown), ["default 2048 MB and 4 vcores x5", "big 9000 MB and 4 vcores x5"]);
}
