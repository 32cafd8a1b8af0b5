//! Locations, values, compressed input and Hadoop's keys, as people really write them.

use serde_json::json;

use crate::support::pool::{Pool, Ran};
use crate::support::{assert_has, items, text};

fn sorted(text: String) -> String {
    let mut lines = Vec::from_iter(text.lines());
    lines.sort_unstable();
    lines.concat()
}

#[test]
fn only_what_the_user_typed_is_a_pattern_and_every_spelling_works() {
    let pool = Pool::start(None, "");
    let name = r"a [1] {x,y} *\ %20#?";
    for (file, line) in [("a/f", "1\n"), ("b/f", "2\n"), ("p,q", "3\n")] {
        pool.write(&format!("{name}/{file}"), line);
        pool.write(&format!("plain/{file}"), line);
    }
    let mitten = |arguments: &str| Ran::from(pool.command(arguments).current_dir(pool.path(name)).output().unwrap());
    let plain = pool.path("plain").display().to_string();
    for (input, expected) in [
        ("*/f", "12"),
        ("{a,b}", "12"),
        ("a,b", "12"),
        ("p,q", "3"),
        ("../plain/a", "1"),
        ("{@/a,b}", "12"),
        ("file:@/a,file://@/b", "12"),
        ("FILE://localhost@//b/../a/", "1"),
    ] {
        assert_eq!(
            sorted(mitten(&format!("run --input '{}' -- cat", input.replace('@', &plain))).ok()),
            expected,
            "{input}"
        );
    }
    for (output, folder) in
        [("out[1]", format!("{name}/out[1]")), ("file:@/o%20", "plain/o%20".into()), ("12:30", format!("{name}/12:30"))]
    {
        mitten(&format!("run --output '{}' -- sh -c 'touch $MITTEN_OUTPUT/x'", output.replace('@', &plain))).ok();
        assert!(pool.path(&folder).join("x").exists(), "{output}");
    }
    for location in ["gs://bucket/x", "hdfs:/x", "file://tmp/x"] {
        assert_has(&mitten(&format!("run --output {location} -- true")).error(), "no file system that the pool knows");
    }
    pool.shell(r#"mkdir latin; touch "latin/$(printf 'caf\351')""#);
    assert_has(&pool.mitten("run --input latin -- cat").error(), "has a name that is not UTF-8");
}

#[test]
fn a_plain_path_is_refused_if_the_default_file_system_is_out_of_reach() {
    let pool = Pool::start(None, "fs.defaultFS=gs://bucket");
    let out = pool.path("out").display().to_string();
    for location in [&*out, "out"] {
        assert_has(&pool.mitten(&format!("run --output {location} -- true")).error(), "is on gs://bucket");
    }
    assert!(!pool.path("out").exists());
    pool.mitten("run -D fs.defaultFS=file:/// --output out -- true").ok();
    assert!(pool.path("out/_SUCCESS").exists());
}

#[test]
fn output_on_a_disk_obeys_the_umask_too() {
    let pool = Pool::start(None, "fs.permissions.umask-mode=027");
    pool.mitten("run --output out -- sh -c 'cd $MITTEN_OUTPUT; mkdir d; touch d/f'").ok();
    assert_eq!(pool.shell("stat -c %a out out/d out/d/f out/_SUCCESS"), "750\n750\n640\n640");
}

#[test]
fn numbers_and_durations_are_read_in_their_usual_forms() {
    let pool = Pool::start(None, "");
    let job = r#"{"command": ["sh", "-c", "echo $0 $1 $V $B", 1.50], "tasks": [{"args": [7], "env": {"B": true}}],
        "env": {"V": 3.10}, "retries": 1.0, "memory_mb": 1e2, "priority": -2.0}"#;
    let job = pool.send("POST", "/v1/jobs?wait=60", job).json();
    assert_eq!(json!([job["memory_mb"], job["priority"]]), json!([100, -2]));
    assert_eq!(pool.first_line(&text(&job["id"])), "1.50 7 3.10 true");
    assert_eq!(pool.attempts(&pool.submit(json!({"command": "true", "tasks": 2.0}))).len(), 2);
    for (body, parts) in [
        ("{\"command\": \"a\",\n \"tasks\": 2.5}", &["tasks: ", "line 2 column", r#"an example is "tasks": 2"#][..]),
        (r#"{"command": "a", "timeout_s": "10m"}"#, &[r#"an example is "timeout_s": 90"#]),
        (r#"{"command": "a", "env": {"A": null}}"#, &["env.A: ", r#"an example is "env": {"#]),
        (r#"{"command": "a",}"#, &["column 17", "no comma may follow", "an example is {"]),
        ("{“command”: 1}", &["column 2", "straight double quotes"]),
    ] {
        pool.write("job.json", body);
        let error = pool.mitten("submit job.json").error();
        assert!(parts.iter().all(|part| error.contains(part)), "{error}");
    }
    for duration in ["00:00:00.2", "0-00:00:00.2", "0.2", "200ms"] {
        assert_eq!(pool.mitten(&format!("run --timeout {duration} -- sleep 60")).code, 124);
    }
    pool.mitten("run --timeout 01:30:00 -- sleep 0.3").ok();
    for (duration, problem) in
        [("1:30", "HH:MM:SS"), ("1:75:00", "\"75\""), ("5x", "\"x\" is not a unit"), ("1h30", "30 lacks a unit")]
    {
        let error = pool.mitten(&format!("run --timeout {duration} -- true")).error();
        assert!(error.contains(problem) && error.contains("01:30:00"), "{error}");
    }
    pool.write("rows", "\tB\t \r\n\t\t\r\n");
    assert_eq!(pool.mitten("run --each-line rows -- printf '<%s>'").ok(), "<\tB\t>");
}

#[test]
fn compressed_input_is_decoded_or_refused_and_never_taken_for_lines() {
    let pool = Pool::start(None, "");
    pool.shell(
        r#"seq 200000 > one; seq 200001 300000 > two; mkdir good bad
        for pair in gzip:gz gzip:GZ bzip2:bz2 zstd:zst; do { ${pair%:*} < one; ${pair%:*} < two; } > good/f.${pair#*:}; done
        cat one two | pzstd -q > good/parallel.zst; { cat good/f.gz; head -c 700 /dev/zero; } > good/padded.gz
        cat one two | python3 -c 'import sys, zlib; sys.stdout.buffer.write(zlib.compress(sys.stdin.buffer.read()))' > good/f.deflate
        for kind in gz bz2 zst; do head -c -9 good/f.$kind > bad/cut.$kind; cp good/f.$kind bad/$kind-unnamed; cp one bad/plain.$kind; done
        xz < one > bad/f.xz; cp bad/f.xz bad/xz-unnamed; tar -czf bad/f.tar.gz one; zip -q - one > bad/zip-unnamed; cp one bad/f.snappy
        iconv -t UTF-16 one > bad/wide; { head -c -4 good/f.zst; echo sum; } > bad/checksum.zst"#,
    );
    let count =
        |input: &str| pool.mitten(&format!("mapreduce --input {input} --output out --split-size 1 --mapper cksum"));
    count("good").ok();
    assert_eq!(
        pool.shell("cut -f1 out/part* | uniq -c | xargs; rm -r out"),
        format!("7 {}", pool.shell("cat one two | cksum"))
    );
    for file in pool.shell("ls bad/*").lines() {
        assert_has(&count(file).error(), file);
        assert!(!pool.path("out").exists(), "{file}");
    }
}

#[test]
fn a_hadoop_key_is_obeyed_refused_or_exported() {
    let pool = Pool::start(None, "~root.queues=default,etl ~root.default.capacity=50 ~root.etl.capacity=50");
    pool.write("in", "line\n");
    let run = |keys: &str, flags| {
        let keys = String::from_iter(keys.split_whitespace().map(|key| format!("-D {key} ")));
        pool.mitten(&format!("mapreduce {keys} --input in --output out --mapper env {flags}"))
    };
    for key in [
        "stream.num.map.output.key.fields=0",
        "stream.map.input.field.separator=.",
        "mapred.text.key.comparator.options=-k2nr",
        "mapreduce.partition.keypartitioner.options=-k1",
        "mapred.output.compress=perhaps",
        "textinputformat.record.delimiter=x",
        "fs.permissions.umask-mode=077",
        "mapreduce.job.reduces=many",
    ] {
        assert_has(&run(key, "").error(), &format!("-D {}: ", key.split('=').next().unwrap()));
    }
    let keys = "mapred.reduce.tasks=3 mapreduce.job.name=n mapreduce.job.queuename=etl mapreduce.job.priority=HIGH \
        mapreduce.map.memory.mb=100 mapreduce.reduce.memory.mb=200 stream.num.map.output.key.fields=1 mapred.output.compress=false \
        my.day-1=12 db.password=hidden fs.s3a.secret.key=hidden hadoop.security.sensitive-config-keys=^own own.key=hidden \
        mitten.pool.idle-timeout=1h yarn.resourcemanager.principal=hidden";
    run(keys, "--name flag").ok();
    let job = pool.json("jobs")["jobs"][0].take();
    assert_eq!(
        json!([job["name"], job["queue"], job["priority"], job["memory_mb"]]),
        json!(["flag", "root.etl", 4, 200])
    );
    assert_eq!(
        pool.shell("ls out | wc -l; cat out/p* | grep -e ^my_ -e hidden -e ^mitten_ -e ^hadoop_ | cut -f1"),
        "4\nmy_day_1=12"
    );
}

#[test]
fn a_parent_whose_children_hadoop_creates_takes_their_jobs() {
    let queues = "~root.queues=default,users ~root.default.capacity=1w ~root.users.capacity=1w \
        ~root.users.auto-queue-creation-v2.enabled=true ~root.users.ordering-policy=utilization";
    let pool = Pool::start(None, &format!("{queues} ~queue-mappings=u:bob:users.bob,u:%user:root.users.%user"));
    for flags in ["", "--queue users.ann", "--queue root.users.team.ann"] {
        assert_eq!(pool.json(&format!("submit {flags} -- true"))["queue"], "root.users");
    }
    for (queue, count) in [("root", 3), ("users", 3), ("default", 0)] {
        assert_eq!(items(&pool.get(&format!("/ws/v1/cluster/apps?queue={queue}"))["apps"]["app"]).len(), count);
    }
    pool.configure("~queue-mappings=u:%user:%user");
    assert_has(&pool.mitten("config check").stderr, "a user with no such queue gets the queue default");
}
