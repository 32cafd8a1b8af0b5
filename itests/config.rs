//! `mitten config`, on files as people save them and on files that must be refused.

use serde_json::{Value, json};

use crate::support::pool::{Ran, User};
use crate::support::{assert_has, items, project_file, text, xml};

const FILE: &str = "conf/capacity-scheduler.xml";
const CLEAN: &str = r#"<?xml version="1.0" encoding="UTF-8"?>
<configuration>
  <!-- 队列 -->
  <property><name>yarn.scheduler.capacity.root.queues</name><value>日报,etl</value></property>
  <property><name>yarn.scheduler.capacity.root.日报.capacity</name><value>30</value></property>
  <property><name>yarn.scheduler.capacity.root.etl.capacity</name><value>70</value></property>
</configuration>
"#;

fn report(user: &User, contents: impl AsRef<[u8]>) -> (i32, Value) {
    user.write(FILE, contents);
    let ran = user.mitten("config check --json");
    (ran.code, serde_json::from_str(&ran.stdout).unwrap())
}

#[test]
fn check_reports_the_effective_tree() {
    let (code, report) = report(&User::new(None), CLEAN);
    let backoff = json!({"enabled": false, "interval_ms": 3000, "missed_threshold": 3});
    let etl = json!({"path": "root.etl", "absolute_capacity": 70.0, "absolute_maximum_capacity": 100.0,
        "state": "RUNNING", "ordering_policy": "fifo", "backoff": backoff});
    assert_eq!((code, &report["errors"], &report["warnings"]), (0, &json!([]), &json!([])));
    assert_eq!((&report["queues"][1]["path"], &report["queues"][2]), (&json!("root.日报"), &etl));
}

#[test]
fn a_file_means_the_same_however_it_was_saved() {
    let user = User::new(None);
    let expected = report(&user, CLEAN);
    let utf16 = |text: String, bytes: fn(u16) -> [u8; 2]| {
        Vec::from_iter(format!("\u{feff}{text}").encode_utf16().flat_map(bytes))
    };
    let (head, tail) = CLEAN.split_once("队列").unwrap();
    let forms: [Vec<u8>; 10] = [
        format!("\u{feff}{CLEAN}").into(),
        CLEAN.replace('\n', "\r\n").into(),
        CLEAN.replace('\n', "\r").into(),
        utf16(CLEAN.replace("UTF-8", "UTF-16"), u16::to_be_bytes),
        utf16(CLEAN.into(), u16::to_le_bytes),
        CLEAN.replace("UTF-8", "UTF-16").into(),
        encoding_rs::GBK.encode(&CLEAN.replace("UTF-8", "GBK")).0.into(),
        [head.as_bytes(), b"caf\xe9", tail.as_bytes()].concat(),
        CLEAN.replace("日报,etl", "\n  日报,\n  <!-- old, -->\n  etl,\n").into(),
        CLEAN.replace("<value>", "<value>\n\t").replace("</name>", "\n </name>").into(),
    ];
    for (index, form) in forms.iter().enumerate() {
        assert_eq!(report(&user, form), expected, "form {index}");
    }
}

#[test]
fn a_file_that_cannot_be_trusted_is_refused_with_its_line() {
    let user = User::new(None);
    let secret = user.write("secret", "hunter2");
    let external = format!(
        "<!DOCTYPE c [<!ENTITY e SYSTEM 'file://{}'>]>\n<c><property><name>a</name><value>&e;</value></property></c>",
        secret.display()
    );
    let entities: String =
        (1..10).map(|level| format!("<!ENTITY e{level} '{}'>", format!("&e{};", level - 1).repeat(10))).collect();
    let include =
        |href: &str| format!("<c xmlns:xi='http://www.w3.org/2001/XInclude'>\n<xi:include href='{href}'/></c>");
    let growing = format!("~root.default.state=${{a}} a=${{b}}${{b}}${{b}} b={}", "x".repeat(600_000));
    let cases: [(Vec<u8>, &str); 14] = [
        (CLEAN.replace(">70<", ">80<").into(), ":6: the children of root add up to 110%, not 100%"),
        (CLEAN.replace(">70<", ">7O<").into(), ":6: yarn.scheduler.capacity.root.etl.capacity is \"7O\""),
        (CLEAN.replace("30</value>", "30").into(), ":5: not well-formed XML"),
        (CLEAN.replace("</configuration>", "").into(), ":8: the XML ends too early"),
        (
            encoding_rs::GBK.encode(CLEAN).0.into(),
            ":4: yarn.scheduler.capacity.root.queues has bytes that are not valid",
        ),
        (Vec::new(), ":1: not well-formed XML"),
        (external.into(), "External entities are refused"),
        (format!("<!DOCTYPE c [<!ENTITY e0 'x'>{entities}]><c>&e9;</c>").into(), ":1: not well-formed XML"),
        (include("capacity-scheduler.xml").into(), ":2: includes nest more than 16 deep"),
        (include("missing.xml").into(), ":2: cannot include"),
        (include("http://127.0.0.1/a.xml").into(), ":2: only local files can be included"),
        ("<a>".repeat(100_000).into(), ":1: elements nest more than 64 deep"),
        (format!("{CLEAN}{}", " ".repeat(4 << 20)).into(), "larger than 4 MiB"),
        (xml(&growing).into(), "expands to more than 1 MiB"),
    ];
    for (contents, expected) in cases {
        let (code, report) = report(&user, contents);
        assert_eq!((code, items(&report["errors"]).len()), (125, 1), "{report}");
        assert_has(&text(&report["errors"][0]), "capacity-scheduler.xml");
        assert_has(&text(&report["errors"][0]), expected);
        assert_has(&user.mitten("pool start").error(), expected);
    }
}

#[test]
fn what_hadoop_drops_from_a_file_is_warned_of() {
    let file = "<configuration>
        <proprety><name>mitten.pool.max-workers</name><value>3</value></proprety>
        <property><name>mitten.pool.max-workers</name><vaule>3</vaule></property>
        <property><name>mitten.worker.vcores</name><value>3</value><final>true</final></property>
        <property><name>mitten.worker.vcores</name><value>4</value></property>
    </configuration>";
    let warnings = items(&report(&User::new(None), file).1["warnings"]);
    assert_eq!(warnings.len(), 3, "{warnings:?}");
    let expected =
        [":2: <proprety> is not <property>", ":3: <vaule> is not <value>", ":5: mitten.worker.vcores is ignored"];
    warnings.iter().zip(expected).for_each(|(warning, expected)| assert_has(&text(warning), expected));
}

#[test]
fn get_says_where_a_value_came_from() {
    let user = User::new(None);
    user.write(
        "hadoop/yarn-site.xml",
        xml("fs.default.name=hdfs://nn yarn.cluster.max-application-priority=7 ~root.queues=theirs"),
    );
    user.write("hadoop/capacity-scheduler.xml", xml("~root.queues=theirs"));
    user.configure("mitten.worker.vcores=3 mitten.staging.dir=${fs.defaultFS}/m mitten.pool.max-workers=5");
    let get = |key: &str| {
        Ran::from(
            user.command(&format!("config get {key} -D mitten.pool.max-workers=6"))
                .env("HADOOP_CONF_DIR", "hadoop")
                .output()
                .unwrap(),
        )
    };
    for (key, value, origin) in [
        ("mitten.worker.vcores", "3", "mitten-site.xml:2"),
        ("mitten.staging.dir", "hdfs://nn/m", "mitten-site.xml:3"),
        ("fs.defaultFS", "hdfs://nn", "yarn-site.xml:2"),
        ("mitten.pool.max-workers", "6", "-D"),
        ("mitten.pool.idle-timeout", "5m", "default"),
        ("yarn.cluster.max-application-priority", "100", "default"),
        ("yarn.scheduler.capacity.root.queues", "default", "default"),
    ] {
        let ran = get(key);
        assert_has(&ran.stderr, origin);
        assert_eq!(ran.ok(), value);
    }
    assert_has(&get("no.such.key").error(), "is not set");
}

#[test]
fn the_examples_are_clean() {
    let report = User::new(None).json(&format!("config check --conf {}", project_file("conf").display()));
    assert_eq!((&report["errors"], &report["warnings"], items(&report["queues"]).len()), (&json!([]), &json!([]), 5));
}

#[test]
fn yaml_and_variables_set_the_same_keys_with_the_same_checks() {
    let user = User::new(None);
    let expected = report(&user, CLEAN).1;
    user.shell("rm conf/*");
    let nested = "# 队列\nyarn.scheduler.capacity:\n  root:\n    queues: [日报, etl]\n    日报: {capacity: 30}\n    etl.capacity: 70.0\n";
    let flat = "---\r\nyarn.scheduler.capacity.root.queues: 日报,etl\r\nyarn.scheduler.capacity.root.日报.capacity: '30'\r\n\
        yarn.scheduler.capacity.root.etl.capacity: 70\r\nmitten.yarn.queue:\r\n";
    let wide = Vec::from_iter(format!("\u{feff}{flat}").encode_utf16().flat_map(u16::to_le_bytes));
    for saved in [nested.as_bytes(), format!("\u{feff}{flat}").as_bytes(), &wide] {
        user.write("conf/mitten.yaml", saved);
        assert_eq!(user.json("config check"), expected);
    }
    for (yaml, problem) in [
        ("mitten.pool.max-workers: many", "mitten.yaml: mitten.pool.max-workers is \"many\""),
        ("mitten:\n\tpool: 1", "line 2"),
        ("mitten.pool.max-workers: 1\nmitten: {pool: {max-workers: 2}}", "is set twice"),
        ("pool: {max-workers: 2}", "did you mean mitten.pool.max-workers?"),
        ("- a", "mitten.yaml"),
    ] {
        user.write("conf/mitten.yaml", yaml);
        assert_has(&user.mitten("config check").stderr, problem);
    }

    user.configure("mitten.pool.max-workers=1 mitten.worker.vcores=3 mitten.profile.Big_1.vcores=4");
    user.write(
        "conf/mitten.yaml",
        "mitten.pool.max-workers: 2\nyarn.scheduler.capacity.root.default.maximum-capacity: [memory=99,vcores=1]",
    );
    let variables = [
        ("MITTEN__POOL__MIN_IDLE_WORKERS", "1"),
        ("MITTEN__WORKER__VCORES", "5"),
        ("MITTEN__PROFILE__BIG_1__VCORES", "6"),
        ("MITTEN__WORKER__RESOURCE__YARN__IO_GPU", "7"),
    ];
    let with_variables = |arguments: &str| Ran::from(user.command(arguments).envs(variables).output().unwrap());
    for (key, value, source) in [
        ("mitten.pool.max-workers", "2", "mitten.yaml"),
        ("yarn.scheduler.capacity.root.default.maximum-capacity", "[memory=99,vcores=1]", "mitten.yaml"),
        ("mitten.pool.min-idle-workers", "1", variables[0].0),
        ("mitten.worker.vcores", "5", variables[1].0),
        ("mitten.profile.Big_1.vcores", "6", variables[2].0),
        ("mitten.worker.resource.yarn.io/gpu", "7", variables[3].0),
        ("mitten.worker.vcores -D mitten.worker.vcores=8", "8", "-D"),
    ] {
        let ran = with_variables(&format!("config get {key}"));
        assert!(ran.stdout.trim() == value && ran.stderr.trim().ends_with(source), "{key}: {ran:?}");
    }
    let misspelt = Ran::from(user.command("config check").env("MITTEN__POOL__MAX_WORKER", "1").output().unwrap());
    assert_has(&misspelt.stderr, "MITTEN__POOL__MAX_WORKER: mitten.pool.max-worker is not a known key; did you mean");
    with_variables("pool start").ok();
    assert_eq!(user.json("pool reload")["profiles"][0]["vcores"], 5);
}
