//! Tasks' own tokens, statuses, and leaders with their rooms, as any engine would use them. The test speaks for the leader.

use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use serde_json::{Value, json};

use crate::support::pool::{Pool, Ran, User, succeed};
use crate::support::{Reply, assert_has, eventually, is_alive, items, project_file, text, until, xml};

const SLOTS: &str = "mitten.worker.vcores=4";

struct Leader<'a> {
    pool: &'a Pool,
    id: String,
    token: String,
    pid: u32,
}

impl<'a> Leader<'a> {
    /// Each attempt exits with code 0 once the gate with the job's id is opened.
    fn start(pool: &'a Pool, fields: Value) -> Self {
        let command = format!("echo $$ $(cat $MITTEN_TOKEN_FILE); {}", pool.gate("$MITTEN_JOB_ID"));
        let mut job = json!({"command": command, "leader": {"type": "test"}, "memory_mb": 100});
        job.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        Self::of(pool, pool.submit(job))
    }

    fn of(pool: &'a Pool, id: String) -> Self {
        let line = pool.first_line(&id);
        let (pid, token) = line.split_once(' ').unwrap();
        Self { pool, id, token: token.into(), pid: pid.parse().unwrap() }
    }

    fn send(&self, route: &str, body: Value) -> Reply {
        let ((method, path), header) = (route.split_once(' ').unwrap(), format!("Bearer {}", self.token));
        let url = format!("{}/v1/task/{path}", self.pool.url);
        self.pool.http.send(method, &url, &[("Authorization", &header)], body.to_string().as_bytes()).unwrap()
    }

    #[track_caller]
    fn call(&self, route: &str, body: Value) -> Value {
        let reply = self.send(route, body);
        assert_eq!(reply.status, 200, "{}", reply.body);
        reply.json()
    }

    /// Waits until there are so many rooms of the kind `small`.
    fn book(&self, rooms: usize) {
        self.call(
            "PUT rooms",
            json!({"wanted": [{"stage": "small", "memory_mb": 50, "hosts": vec![json!([]); rooms]}]}),
        );
        until("the rooms are granted", || {
            items(&self.call("POST rooms/news?wait=60", json!({}))["rooms"]).len() == rooms
        });
    }

    fn run_in(&self, task: u32, command: &str) -> Value {
        let start =
            json!({"room": {"stage": "small", "task": task}, "command": command, "shuffle_key": hex::encode("key")});
        eventually("the worker takes it", || {
            Some(self.send("POST rooms/start", start.clone())).filter(|it| it.status != 503)
        })
        .json()
    }

    fn end_of(&self, task: u32) -> Value {
        let known = json!({"seen": {"small": 1000}, "open": [{"stage": "small", "task": task}]});
        let room = self.call("POST rooms/news?wait=60", known)["rooms"][0].take();
        json!([room["state"], room["exit_code"]])
    }

    fn end(&self) -> Value {
        self.pool.open(&self.id);
        self.pool.ended(&self.id)
    }
}

#[test]
fn a_task_acts_as_its_jobs_user_in_its_own_pool_until_it_ends() {
    let (pool, other) = (Pool::start(None, ""), Pool::start(None, ""));
    let elsewhere = format!(
        "MITTEN_HOME={} $MITTEN_PROGRAM --pool {} submit -- true",
        other.path("home").display(),
        other.pool_name
    );
    let script = format!(
        "$MITTEN_PROGRAM submit -- true; {elsewhere}; stat -c %a $MITTEN_TOKEN_FILE; cat $MITTEN_TOKEN_FILE; rm $MITTEN_TOKEN_FILE"
    );
    for _ in 0..2 {
        let id = pool.submit(json!({"command": script, "user": "ann"}));
        assert_eq!(pool.ended(&id)["state"], "succeeded");
        let said = pool.mitten(&format!("logs {id}")).ok();
        let [here, there, mode, token] = Vec::from_iter(said.lines())[..] else { panic!("{said}") };
        assert_eq!(
            [&pool.job(here)["user"], &other.job(there)["user"]],
            [&json!("ann"), &other.get("/v1/pool")["user"]]
        );
        assert_eq!(mode, "600");
        let ended = Leader { pool: &pool, id, token: token.into(), pid: 0 };
        assert_eq!(ended.send("PUT status", json!({})).status, 401);
    }
    let running = Leader::start(&pool, json!({"leader": null}));
    assert_eq!(
        Leader { pool: &other, id: String::new(), token: running.token.clone(), pid: 0 }
            .send("PUT status", json!({}))
            .status,
        401
    );
    let forged =
        Leader { pool: &pool, id: String::new(), token: running.token.replacen("00000001", "00000002", 1), pid: 0 };
    assert_eq!(forged.send("PUT status", json!({})).status, 401);
    assert_eq!(running.send("PUT rooms", json!({})).status, 403);
    assert_has(&running.send("PUT status", json!({"result": "succeeded"})).body, "is for a job with a `leader`");
    assert_has(&running.send("PUT status", json!({"url": "javascript:alert(1)"})).body, "must be an http or https URL");

    let status = json!({"url": "http://pages.example/", "progress": 0.5, "message": "half", "details": {"port": "1"}, "result": null});
    running.call("PUT status", status.clone());
    assert_eq!(pool.get(&format!("/v1/jobs/{}/status?wait=60", running.id))["status"], status);
    assert_has(&pool.mitten(&format!("status {}", running.id)).ok(), "http://pages.example/");
    let header = format!("Bearer {}", pool.mitten("token create bob").ok());
    let as_bob = |method: &str, path: &str, body: &str| {
        pool.http.send(method, &format!("{}{path}", pool.url), &[("Authorization", &header)], body.as_bytes()).unwrap()
    };
    let shown = as_bob("GET", &format!("/v1/jobs/{}", running.id), "").json()["status"].take();
    assert_eq!(json!([shown["progress"], shown["message"], shown["details"]]), json!([0.5, "", {}]));
    assert_eq!(as_bob("POST", "/v1/jobs", r#"{"command": "true", "user": "ann"}"#).status, 403);
}

#[test]
fn a_leader_books_rooms_fills_them_and_says_how_its_job_ends() {
    let pool = Pool::start(None, SLOTS);
    let leader = Leader::start(&pool, json!({"retries": 3}));
    let too_large = leader.send("PUT rooms", json!({"wanted": [{"stage": "large", "memory_mb": 500, "hosts": [[]]}]}));
    assert_has(
        &too_large.body,
        "500 is more than the 412 that the only worker of the profile default has beside the job's leader",
    );
    leader.book(3);
    // It has not heard of these three, so they are the ones that it wants.
    leader.book(3);
    assert_eq!(pool.workers()[0]["used"], json!({"memory_mb": 250, "vcores": 4}));
    leader.run_in(0, "echo first > $MITTEN_JOB_DIR/note; exit 3");
    assert_eq!(leader.end_of(0), json!(["failed", 3]));
    for _ in 0..2 {
        leader.run_in(1, "cat $MITTEN_JOB_DIR/note; echo again >> $MITTEN_JOB_DIR/note");
    }
    assert_eq!(leader.end_of(1), json!(["succeeded", 0]));
    assert_eq!(pool.mitten(&format!("logs {} --stage small --task 1", leader.id)).ok(), "first");
    leader.call("PUT rooms", json!({"release": [{"stage": "small", "task": 2}]}));
    assert_eq!(leader.end_of(2), json!(["killed", 137]));
    leader.call("PUT status", json!({"result": "succeeded"}));
    let job = leader.end();
    assert_eq!(json!([job["state"], job["failure"], job["progress"]["total"]]), json!(["succeeded", null, 4]));
    until("the job's folder has gone", || pool.shell("find home/run -name note").is_empty());

    let endings = [
        (json!("failed"), json!(["failed", 1, 1])),
        (json!("killed"), json!(["killed", 137, 1])),
        (Value::Null, json!(["failed", 125, 2])),
    ];
    for (result, expected) in endings {
        let leader = Leader::start(&pool, json!({"retries": 1}));
        leader.book(1);
        leader.call("PUT status", json!({"result": result, "message": "the cause"}));
        let job = leader.end();
        let attempts = items(&pool.get(&format!("/v1/jobs/{}/tasks", leader.id))["tasks"][0]["attempts"]).len();
        assert_eq!(json!([job["state"], job["exit_code"], attempts]), expected, "{job}");
        assert_eq!(job["failure"]["stderr_tail"] == "the cause", result == "failed");
    }
}

#[test]
fn a_leader_and_its_rooms_outlive_their_master() {
    let pool = Pool::start(None, SLOTS);
    let leader = Leader::start(&pool, json!({}));
    leader.book(2);
    leader.run_in(0, &pool.gate("room"));
    leader.call("PUT status", json!({"message": "up"}));
    let Leader { id, token, pid, .. } = leader;
    pool.kill_master();
    let pool = User::start(pool.user, "");
    let leader = Leader { pool: &pool, id, token, pid };
    assert_eq!(pool.job(&leader.id)["status"]["message"], "up");
    leader.run_in(1, "$MITTEN_PROGRAM jobs");
    assert_eq!(leader.end_of(1), json!(["succeeded", 0]));
    pool.open("room");
    assert_eq!(leader.end_of(0), json!(["succeeded", 0]));
    assert!(is_alive(leader.pid));
    leader.call("PUT status", json!({"result": "succeeded"}));
    assert_eq!(leader.end()["state"], "succeeded");
    pool.mitten("pool stop").ok();
    assert_eq!(pool.json(&format!("status {}", leader.id))["stages"][1]["progress"]["succeeded"], 2);
}

#[test]
fn a_jobs_folder_is_served_only_to_those_who_have_its_key() {
    let pool = Pool::start(None, SLOTS);
    let leader = Leader::start(&pool, json!({}));
    leader.book(1);
    let index = [0_u64, 2, 2, 2, 7, 3].into_iter().flat_map(u64::to_be_bytes);
    let files = [pool.write("file.out", "abcde"), pool.write("file.out.index", Vec::from_iter(index))]
        .map(|it| it.display().to_string());
    let port = leader.run_in(0, &format!("cd $MITTEN_JOB_DIR; mkdir -p output/m_1; cp {} output/m_1", files.join(" ")))
        ["shuffle_port"]
        .take();
    assert_eq!(leader.end_of(0), json!(["succeeded", 0]));
    let job = text(&pool.get("/ws/v1/cluster/apps")["apps"]["app"][0]["id"]).replace("application", "job");
    let sign = |key: &str, text: &str| {
        BASE64_STANDARD.encode(
            Hmac::<sha1::Sha1>::new_from_slice(key.as_bytes()).unwrap().chain_update(text).finalize().into_bytes(),
        )
    };
    let fetch = |key: &str, reducer: u32, map: &str| {
        let path = format!("/mapOutput?job={job}&reduce={reducer}&map={map}");
        let signature = sign(key, &format!("{port}{path}"));
        (
            pool.http.send("GET", &format!("http://127.0.0.1:{port}{path}"), &[("UrlHash", &signature)], b"").unwrap(),
            signature,
        )
    };
    let (reply, signature) = fetch("key", 1, "m_1,m_1");
    assert_eq!(
        (reply.body, reply.headers["ReplyHash"].to_str().unwrap()),
        ("\x03m_1\x03\x07\x01cde".repeat(2), &*sign("key", &signature))
    );
    let refusals = [("other", 1, "m_1"), ("key", 2, "m_1"), ("key", 0, "m_2"), ("key", 0, "../output/m_1")];
    assert_eq!(refusals.map(|(key, reducer, map)| fetch(key, reducer, map).0.status), [401, 500, 500, 500]);
    pool.mitten(&format!("kill {}", leader.id)).ok();
    until("the key is forgotten", || fetch("key", 1, "m_1").0.status == 401);
}

#[test]
fn a_warm_process_gets_a_message_that_is_larger_than_its_socket_holds() {
    let pool = Pool::start(None, "");
    let id = pool.submit(json!({"command": "head -n 1 | wc -c", "keep_warm": {"message": "x".repeat(1 << 20)}}));
    assert_eq!(pool.ended(&id)["state"], "succeeded");
    assert!(pool.mitten(&format!("logs {id}")).ok().parse::<usize>().unwrap() > 1 << 20);
}

#[test]
fn with_needs_no_build_step_changes_no_file_and_exits_with_its_commands_code() {
    let user = User::new(None);
    let jars = succeed(Command::new(project_file("scripts/hadoop-cluster")).arg("jars"));
    user.write("site/core-site.xml", xml("a=b"));
    user.write("site/mapred-site.xml", xml("mapreduce.client.completion.pollinterval=77 c=${a}&lt;"));
    user.write("site/hdfs-site.xml", xml("dfs.replication=78"));
    user.write("site/hadoop-env.sh", "HADOOP_CLASSPATH=theirs");
    user.write("bin/hadoop", format!("#!/bin/sh\necho '{}:{}/*'", user.path("site").display(), jars.trim()));
    let state = || user.shell("chmod +x bin/hadoop; ls -lR --full-time site; cat site/*");
    let before = state();
    let with = |path: &str, words: &str| {
        let mut command = user.command(&format!("with {words}"));
        command.env_remove("JAVA_HOME").env("PATH", format!("{}{path}", user.path("bin").display()));
        Ran::from(command.output().unwrap())
    };
    assert_has(&with("", "true").error(), "cannot run javac");
    let ran = with(
        ":/usr/bin:/bin",
        "sh -c 'cd $HADOOP_CONF_DIR; cat *.xml; . ./hadoop-env.sh; echo $HADOOP_CLASSPATH; exit 9'",
    );
    assert_eq!(ran.code, 9, "{ran:?}");
    for part in [
        "mitten.yarn.PoolRpc",
        "<name>a</name>",
        "<value>77</value>",
        "<value>78</value>",
        "locateFollowingBlock.initial.delay.ms</name><value>10<",
        "<value>${a}&lt;</value>",
        "theirs:/",
        "mitten-yarn.jar",
    ] {
        assert_has(&ran.stdout, part);
    }
    let (exports, token) = (with("", "").ok(), text(&user.json("pool env")["MITTEN_TOKEN"]));
    assert!(exports.lines().all(|line| line.starts_with("export HADOOP_")) && !exports.contains(&token), "{exports}");
    assert_eq!(user.shell(&format!("cd home/with/*; grep -rl {token} . | xargs stat -c '%n %a'")), "./access.json 600");
    assert_eq!(with("", "no-such-program").code, 127);
    assert_has(&with("", "--profile nope true").error(), "there is no profile \"nope\"");
    assert_eq!(state(), before);
}
