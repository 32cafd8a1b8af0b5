//! What holds on any cluster.

use serde_json::{Value, json};

use crate::shared;
use crate::support::gateway::Gateway;
use crate::support::kubernetes::{BUCKET, Namespace, PoolOnKubernetes, stock_image};
use crate::support::pool::User;
use crate::support::upgrade::{BUILD_OF_WORKER, NEXT, next_build, upgrade};
use crate::support::{assert_has, eventually, items, text, until};

const GATE: &str = PoolOnKubernetes::GATE;

#[test]
fn a_stock_image_runs_jobs_on_s3_and_a_stop_leaves_nothing() {
    let (_turn, namespace) = (shared(), Namespace::new());
    // With flags alone, as in the README, and by a name that no object can have.
    let mut user = namespace.user("");
    user.configure("");
    user.pool_name = "Night_shift.1".into();
    let settings = namespace.settings(&format!("mitten.kubernetes.image={}", stock_image()));
    let flags = String::from_iter(settings.split_whitespace().map(|setting| format!(" -D {setting}")));
    let pool = PoolOnKubernetes { pool: user.start(&format!("--provider kubernetes {flags}")), namespace };
    let (folder, namespace) = (&pool.namespace.name, &pool.namespace);

    pool.shell("echo INFO | gzip > log.gz");
    BUCKET.put(&format!("{folder}/logs/a.gz"), std::fs::read(pool.path("log.gz")).unwrap());
    let (url, script) = (BUCKET.url(folder), "cat - log.gz | gunzip > $MITTEN_OUTPUT/part; mitten jobs >&2");
    let ran =
        pool.mitten(&format!("run --file log.gz --input '{url}/logs/*.gz' --output {url}/clean -- sh -c '{script}'"));
    assert_has(&ran.stderr, "running");
    assert_eq!((ran.code, BUCKET.list(&format!("{folder}/clean"))), (0, vec!["_SUCCESS".into(), "part".into()]));
    assert_eq!(BUCKET.read(&format!("{folder}/clean/part")), "INFO\nINFO\n");

    let worker = namespace.pods("worker").remove(0);
    let (name, container) = (text(&worker["metadata"]["name"]), &worker["spec"]["containers"][0]);
    assert_eq!((&pool.workers()[0]["id"], &pool.workers()[0]["host"]), (&json!(name), &worker["spec"]["nodeName"]));
    assert_eq!(
        container["resources"],
        json!({"requests": {"cpu": "1", "memory": "512Mi"}, "limits": {"memory": "512Mi"}})
    );
    assert_eq!(worker["metadata"]["annotations"]["cluster-autoscaler.kubernetes.io/safe-to-evict"], "false");
    pool.mitten("run -- test ! -e /var/run/secrets/kubernetes.io").ok();
    let shown = namespace.kubectl("get pods,deployments,configmaps,services -o yaml")
        + &namespace.kubectl(&format!("logs {}", namespace.master()));
    for secret in [&pool.token, &BUCKET.variables["AWS_SECRET_ACCESS_KEY"], "X-Amz-"] {
        assert!(!shown.contains(secret), "{secret}");
    }

    // An orphan of another session than a task's goes to the Pod's first process.
    let orphan = namespace.kubectl(&format!("exec {name} -- sh -c 'sh -c \"sleep 0.2 >/dev/null 2>&1 & echo \\$!\"'"));
    until("the orphan is reaped", || pool.mitten(&format!("run -- test -e /proc/{orphan}")).code == 1);

    // Another machine needs to know no more than the namespace, or than the staging folder.
    let mut other = pool.elsewhere();
    assert_has(&other.mitten(&format!("-D mitten.kubernetes.namespace={folder} pool list")).ok(), "Night_shift.1");
    std::fs::remove_dir_all(other.path("home")).unwrap();
    BUCKET.lend_to(&mut other);
    assert_eq!(other.mitten(&format!("-D mitten.staging.dir={url}/mitten run -- echo hello")).ok(), "hello");

    assert_eq!(namespace.objects().iter().filter(|name| name.starts_with("pod/")).count(), 2);
    pool.mitten("pool stop").ok();
    assert_eq!(namespace.objects(), [""; 0]);
    assert_has(&other.mitten("run -- true").error(), "is not running");
    assert_eq!(items(&other.json("jobs")["jobs"])[0]["state"], "succeeded");
}

#[test]
fn a_task_outlives_its_master_and_an_eviction_costs_it_no_retry() {
    let _turn = shared();
    let pool = PoolOnKubernetes::start("mitten.security.tls=true");
    let (namespace, output) = (&pool.namespace, BUCKET.url(&format!("{}/out", pool.namespace.name)));
    let script = format!("echo $MITTEN_WORKER_ID; {GATE}; echo $MITTEN_ATTEMPT > $MITTEN_OUTPUT/attempt");
    let id = pool.submit(json!({"command": script, "retries": 0, "output": output}));
    let first = pool.first_line(&id);
    pool.mitten("-D mitten.pool.max-workers=2 pool reload").ok();

    let master = namespace.master();
    namespace.kubectl(&format!("delete pod {master} --wait=false"));
    until("the old master has gone", || !namespace.objects().contains(&format!("pod/{master}")));
    assert_eq!(pool.json(&format!("status {id}"))["state"], "running");
    // The address, the token and the certificate stay.
    let started_at = |view: &Value| text(&view["started_at"]);
    let second = started_at(&pool.get("/v1/pool"));
    assert_eq!(pool.get("/v1/pool")["profiles"][0]["max_workers"], 2);
    namespace.kubectl(&format!("exec {} -- sh -c 'kill -9 $(cat /proc/1/task/1/children)'", namespace.master()));
    until("the master is restarted in its Pod", || {
        pool.json("queues").is_object() && started_at(&pool.json("pool status")) != second
    });
    assert_eq!(namespace.pods("master")[0]["status"]["containerStatuses"][0]["restartCount"], 0);
    assert_eq!(pool.get(&format!("/v1/jobs/{id}/tasks"))["tasks"][0]["attempts"][0]["state"], "running");

    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": first}});
    let path = format!("/api/v1/namespaces/{}/pods/{first}/eviction", namespace.name);
    namespace
        .kubectl(&format!("create --raw {path} --filename {}", pool.write("eviction", eviction.to_string()).display()));
    let attempts = || items(&pool.get(&format!("/v1/jobs/{id}/tasks"))["tasks"][0]["attempts"]);
    pool.open_in(&text(&eventually("the task runs again", || attempts().get(1).cloned())["worker"]));
    assert_eq!(pool.ended(&id)["state"], "succeeded");
    assert_has(&text(&attempts()[0]["reason"]), "was evicted");
    assert_eq!(BUCKET.read(&format!("{}/out/attempt", namespace.name)), "2\n");

    // With only its address, nobody but the master can remove the pool.
    assert_eq!(pool.send("POST", "/internal/stop?now=true", "").status, 200);
    until("nothing is left", || namespace.objects().is_empty());
}

#[test]
fn an_upgrade_restarts_no_task_and_a_later_master_is_the_new_build_too() {
    let _turn = shared();
    let pool = PoolOnKubernetes::start("mitten.pool.max-workers=2");
    let (namespace, build) = (&pool.namespace, next_build(&pool));
    let gateway = Gateway::start(&pool, "");
    let ann = gateway.user(&pool.mitten("token create ann").ok());
    let id = pool.submit(json!({"command": format!("echo $MITTEN_WORKER_ID; {GATE}")}));
    let old = pool.first_line(&id);
    upgrade(&pool, &build).ok();
    assert_eq!(ann.mitten(BUILD_OF_WORKER).ok(), NEXT);

    let master = namespace.master();
    namespace.kubectl(&format!("delete pod {master}"));
    assert_eq!(ann.mitten(BUILD_OF_WORKER).ok(), NEXT);
    assert_has(&upgrade(&pool, &build).ok(), "already runs this binary");
    pool.open_in(&old);
    assert_eq!(pool.attempts(&id).len(), 1);
    until("the old worker's Pod has gone", || !namespace.objects().contains(&format!("pod/{old}")));
}

#[test]
fn why_quotes_the_cause_of_a_pod_that_waits_or_fails() {
    let (_turn, namespace) = (shared(), Namespace::new());
    let templates = [
        (
            "gated",
            "spec:\r\n  schedulingGates: [{name: example.com/admission}]\r\n",
            "is held back by example.com/admission",
        ),
        ("unpulled", "spec: {containers: [{imagePullPolicy: Never}]}", "ErrImageNeverPull"),
        ("secretless", "spec: {containers: [{envFrom: [{secretRef: {name: absent}}]}]}", "secret \"absent\" not found"),
        (
            "unmounted",
            "spec: {volumes: [{name: v, secret: {secretName: gone}}], containers: [{volumeMounts: [{name: v, mountPath: /v}]}]}",
            "secret \"gone\" not found",
        ),
        ("huge", "metadata: {}", "Insufficient nvidia.com/gpu"),
    ];
    let profiles = templates.map(|(name, ..)| format!("mitten.profile.{name}.kubernetes.pod-template={name}.yaml "));
    let others = "mitten.profile.unpulled.kubernetes.image=absent:1 mitten.profile.huge.resource.yarn.io/gpu=1000";
    let user = namespace.user(&format!("{} {others}", profiles.concat()));
    for (name, template, _) in templates {
        user.write(&format!("conf/{name}.yaml"), format!("\u{feff}{template}"));
    }
    let pool = PoolOnKubernetes { pool: user.start(""), namespace };
    for (profile, _, cause) in templates {
        let id = pool.submit(json!({"command": "true", "profile": profile}));
        pool.await_why(&id, cause);
        pool.mitten(&format!("kill {id}")).ok();
    }
    until("no Pod is left waiting", || pool.namespace.pods("worker").is_empty());

    pool.namespace.kubectl("create quota few --hard pods=1");
    let id = pool.submit(json!({"command": "true"}));
    pool.await_why(&id, "exceeded quota: few");
    pool.namespace.kubectl("delete quota few");
    assert_eq!(pool.ended(&id)["state"], "succeeded");
}

#[test]
fn a_start_that_fails_quotes_the_cause_and_leaves_nothing() {
    let (_turn, namespace) = (shared(), Namespace::new());
    let user = namespace.user("");
    user.write("typo.yaml", "spec: {priorityClasName: high}");
    user.write("never.yaml", "spec: {containers: [{imagePullPolicy: Never}]}");
    for (settings, cause) in [
        ("kubernetes.image=", "set mitten.kubernetes.image"),
        ("staging.dir=", "set mitten.staging.dir"),
        ("kubernetes.pod-template=absent.yaml", "absent.yaml: cannot be read"),
        ("kubernetes.pod-template=typo.yaml", "unknown field \"spec.priorityClasName\""),
        ("kubernetes.namespace=absent", "namespaces \"absent\" not found"),
        ("kubernetes.context=absent", "the kubeconfig cannot be used"),
        ("kubernetes.env-secrets=s3,absent", "secret \"absent\" not found"),
        ("kubernetes.image=absent:1 -D mitten.kubernetes.master.pod-template=never.yaml", "ErrImageNeverPull"),
        ("master.vcores=4096 --timeout 3s", "Insufficient cpu"),
        ("staging.dir=s3://mitten-has-no-such-bucket/x", "NoSuchBucket"),
    ] {
        assert_has(&user.mitten(&format!("pool start -D mitten.{settings}")).error(), cause);
        assert_eq!(namespace.objects(), [""; 0], "{settings}");
    }
    namespace.kubectl("create quota none --hard pods=0");
    assert_has(&user.mitten("pool start --timeout 3s").error(), "quota: none");
    assert_has(&user.mitten("pool stop").ok(), "is not running");
    assert_has(&user.mitten("pool stop --now").error(), "any unfinished jobs were not killed: s3://");
}

#[test]
fn what_a_dry_run_prints_has_no_secret_and_gives_the_master_the_least_rights() {
    let (_turn, namespace) = (shared(), Namespace::new());
    let mut user = namespace.user("fs.s3a.bucket.other.secret.key=first-secret");
    user.set_variable("AWS_SESSION_TOKEN", "second-secret");
    let ran = user.mitten("pool start --dry-run -D fs.s3a.session.token=third-secret");
    assert_has(&ran.stderr, "credentials are left out");
    let yaml = ran.ok();
    assert!(
        !yaml.contains("first-secret") && !yaml.contains("second-secret") && !yaml.contains("third-secret"),
        "{yaml}"
    );
    assert_eq!(namespace.objects(), [""; 0]);
    namespace.apply(&yaml);

    let master = format!("--as system:serviceaccount:{}:mitten-{}", namespace.name, user.pool_name);
    let may = |what: &str| namespace.command(&format!("auth can-i {what} {master}")).output().unwrap().status.success();
    assert!(may("create pods") && may("list nodes") && may(&format!("get secrets/mitten-{}", user.pool_name)));
    for what in [
        "get secrets/s3",
        "list secrets",
        "create pods --namespace default",
        "create pods --subresource exec",
        "create deployments",
    ] {
        assert!(!may(what), "{what}");
    }
    // Its master may not be up yet, and then the command closes the journal itself.
    user.set_variable("AWS_SESSION_TOKEN", "");
    BUCKET.lend_to(&mut user);
    assert_has(&user.mitten("pool stop --now").ok(), "has stopped");
    assert_eq!(namespace.objects(), [""; 0]);
}

/// The same user, with the kubeconfig of a service account that has only these roles.
fn restricted(namespace: &Namespace, user: &mut User, account: &str) {
    let mut config: Value =
        serde_json::from_str(&namespace.kubectl("config view --raw --minify --flatten -o json")).unwrap();
    config["users"][0]["user"] = json!({"token": namespace.kubectl(&format!("create token {account}"))});
    user.set_variable("KUBECONFIG", user.write("kubeconfig", config.to_string()));
}

#[test]
fn a_user_is_told_which_right_they_lack_and_needs_none_outside_their_namespace() {
    let (_turn, namespace) = (shared(), Namespace::new());
    let mut user = namespace.user("");
    namespace.kubectl("create serviceaccount ann");
    let grant = |role: &str| {
        let account = format!("--serviceaccount {}:ann", namespace.name);
        namespace.kubectl(&format!("create rolebinding {role} --clusterrole {role} {account}"));
    };
    restricted(&namespace, &mut user, "ann");
    assert_has(&user.mitten("pool start").error(), "cannot get resource");
    grant("edit");
    let refusal = eventually("the role applies", || {
        Some(user.mitten("pool start").error()).filter(|it| it.contains("needs these rights"))
    });
    assert!(refusal.ends_with(": create, delete, get roles; create, delete, get rolebindings\n"), "{refusal}");
    assert_has(
        &user.mitten("pool start -D mitten.kubernetes.service-account=default").error(),
        "the master's service account needs these rights",
    );

    grant("admin");
    let started = eventually("the role applies", || {
        Some(user.mitten("pool start")).filter(|it| !it.stderr.contains("needs these rights"))
    });
    assert_has(&started.stderr, "may not let the master list nodes");
    let node = text(&namespace.pods("master")[0]["spec"]["nodeName"]);
    assert_eq!(user.mitten(&format!("run --hosts {node} --strict -- sh -c 'echo $MITTEN_HOST'")).ok(), node);
    user.mitten("pool stop").ok();
    assert_eq!(namespace.objects(), [""; 0]);
}

#[test]
fn a_reader_can_follow_the_guide() {
    let (_turn, namespace) = (shared(), Namespace::new());
    let (user, name) = (namespace.user(""), &namespace.name);
    let variables = BUCKET.variables.iter().filter(|(name, _)| name.starts_with("AWS_"));
    user.write("s3.env", String::from_iter(variables.map(|(name, value)| format!("{name}={value}\n"))));
    let mut bash = user.bash_with(&[]);
    bash.env("MITTEN__KUBERNETES__NAMESPACE", name).env("MITTEN__WORKER__MEMORY_MB", "512");
    bash.env("MITTEN__WORKER__VCORES", "1").env("MITTEN__POOL__MAX_WORKERS", "1");
    let (kubectl, bucket) = (format!("$ kubectl --namespace {name} "), BUCKET.url(name));
    let stand_ins = [("$ kubectl ", &*kubectl), ("s3://bucket", &bucket), ("python:3.13", &stock_image())];
    crate::support::guides::follow("kubernetes", &user, bash, &stand_ins);
}
