//! Staging, input and output on a real MinIO, under a local pool.

use serde_json::json;

use crate::support::pool::{Pool, User};
use crate::support::s3::Bucket;
use crate::support::{assert_has, text, until};

const SMALL: &str = "mitten.pool.max-workers=1 mitten.worker.memory-mb=1024";

/// A user whose `endpoint` is one of the bucket's variables, and the folder that is theirs.
fn user_at(endpoint: &str) -> (User, &'static Bucket, String) {
    let (mut user, bucket) = (User::new(None), Bucket::shared());
    bucket.lend_to(&mut user);
    user.set_variable("AWS_ENDPOINT_URL", &bucket.variables[endpoint]);
    let folder = user.pool_name.clone();
    (user, bucket, folder)
}

fn staged_at(endpoint: &str) -> (Pool, &'static Bucket, String) {
    let (user, bucket, folder) = user_at(endpoint);
    user.configure(&format!("{SMALL} mitten.staging.dir={}/mitten", bucket.url(&folder)));
    (user.start(""), bucket, folder)
}

#[test]
fn files_input_splits_and_output_are_right_on_a_store_that_fails_one_request_in_five() {
    let (pool, bucket, folder) = staged_at("FLAKY");
    let url = bucket.url(&folder);
    pool.shell("echo INFO a | gzip > log.gz; seq 1500000 > large");
    for day in ["1/a +%20.gz", "2/b.gz"] {
        bucket.put(&format!("{folder}/logs/{day}"), std::fs::read(pool.path("log.gz")).unwrap());
    }
    bucket.mark_folder(&format!("{folder}/logs"));
    bucket.put(&format!("{folder}/lib/word"), "one");
    let script = "sh -c 'gunzip | cat - word lib/word > $MITTEN_OUTPUT/part-$MITTEN_TASK_INDEX; : > $MITTEN_OUTPUT/empty-$MITTEN_TASK_INDEX'";
    let files = format!("--file {url}/lib/word --file {}/lib", url.replace("s3:", "s3a:"));
    pool.mitten(&format!("run {files} --input '{url}/logs/*/*.gz' --output {url}/clean -- {script}")).ok();
    assert_eq!(bucket.list(&format!("{folder}/clean")), ["_SUCCESS", "empty-0", "empty-1", "part-0", "part-1"]);
    assert_eq!(bucket.read(&format!("{folder}/clean/part-1")), "INFO a\noneone");

    // Of the same size, and most likely within the same second.
    for word in ["two", "six"] {
        bucket.put(&format!("{folder}/lib/word"), word);
        assert_eq!(pool.mitten(&format!("run {files} -- cat word lib/word")).ok(), word.repeat(2));
    }

    // Both the upload and the output have several parts.
    pool.mitten(&format!("run --file large --output {url}/numbers -- sh -c 'cp large $MITTEN_OUTPUT'")).ok();
    assert!(bucket.read(&format!("{folder}/numbers/large")) == std::fs::read_to_string(pool.path("large")).unwrap());
    let counting =
        "--split-size 3M --mapper 'wc -l' --reducer \"awk '{ n += \\$1 } END { print n, NR }'\" --reducers 1";
    pool.mitten(&format!("mapreduce --input {url}/numbers --output {url}/count {counting}")).ok();
    assert_eq!(bucket.read(&format!("{folder}/count/part-00000")).trim(), "1500000 4");
    assert!(bucket.list(&format!("{folder}/mitten")).iter().all(|key| !key.contains(".draft-")));
}

#[test]
fn an_upload_is_unseen_until_its_job_commits_and_is_aborted_if_that_never_comes() {
    let (pool, bucket, folder) = staged_at("AWS_ENDPOINT_URL");
    let (out, url) = (format!("{folder}/out"), bucket.url(&folder));
    let script =
        format!("[ $MITTEN_TASK_INDEX = 0 ] || {{ {}; }}; touch $MITTEN_OUTPUT/$MITTEN_TASK_INDEX", pool.gate("never"));
    let id = pool.submit(json!({"command": script, "tasks": 2, "output": bucket.url(&out)}));
    pool.await_field(&id, "/progress/succeeded", 1);
    assert_eq!(bucket.open_uploads(&format!("{out}/0")), 1);
    assert!(bucket.list(&out).iter().all(|key| key.starts_with("_temporary/")));
    // Whoever removes a receipt has lost the job its file.
    bucket.remove(&format!("{out}/_temporary/{id}"));
    pool.open("never");
    assert_has(&text(&pool.ended(&id)["failure"]["reason"]), "which are not the 2 files");
    assert_eq!(bucket.list(&out), ["1"]);

    let clash = format!("run --tasks 6 --output {url}/clash -- sh -c 'echo $MITTEN_TASK_INDEX > $MITTEN_OUTPUT/x'");
    assert_has(&pool.mitten(&clash).error(), "two tasks wrote x");
    assert_eq!(
        (bucket.list(&format!("{folder}/clash")), bucket.open_uploads(&format!("{folder}/clash/x"))),
        (vec!["x".into()], 0)
    );

    // A task is killed between two parts.
    let key = format!("{folder}/killed/large");
    let id = pool.submit(json!({"command": "truncate -s 20G $MITTEN_OUTPUT/large", "output": format!("{url}/killed")}));
    until("the upload is on record", || {
        bucket.list(&format!("{folder}/killed")).iter().any(|it| it.ends_with("large"))
    });
    assert_eq!(bucket.open_uploads(&key), 1);
    pool.mitten(&format!("kill {id}")).ok();
    until("nothing is left", || bucket.open_uploads(&key) == 0 && bucket.list(&format!("{folder}/killed")).is_empty());

    bucket.mark_folder(&format!("{folder}/marked"));
    assert_has(&pool.mitten(&format!("run --output {url}/marked -- true")).error(), "marked exists already");
}

#[test]
fn a_master_takes_over_from_a_journal_on_s3_and_a_stopped_pool_keeps_its_history_there() {
    let (pool, bucket, folder) = staged_at("FLAKY");
    let script = format!("echo started; {}; echo $MITTEN_ATTEMPT > $MITTEN_OUTPUT/attempt", pool.gate("gate"));
    let id = pool.submit(json!({"command": script, "output": bucket.url(&format!("{folder}/out"))}));
    pool.first_line(&id);
    let quick = Vec::from_iter((0..20).map(|_| pool.submit(json!({"command": "true"}))));
    pool.kill_master();
    let pool = pool.user.start("");
    pool.open("gate");
    assert!(quick.iter().chain([&id]).all(|id| pool.ended(id)["state"] == "succeeded"));
    assert_eq!(bucket.read(&format!("{folder}/out/attempt")), "1\n");

    let secret = &bucket.variables["AWS_SECRET_ACCESS_KEY"];
    assert_eq!(pool.shell(&format!("grep -rl {secret} home/bookmarks home/logs || true")), "");
    pool.mitten("pool stop").ok();
    assert_eq!(pool.mitten(&format!("logs {id}")).ok(), "started");
    let journal = bucket.list(&format!("{folder}/mitten/pools/{folder}/journal"));
    assert!(journal.len() == 1 && journal[0].ends_with(".snapshot"), "{journal:?}");
}

#[test]
fn a_default_file_system_on_s3_is_reached_by_hadoops_keys_whatever_the_variables_say() {
    let (mut user, bucket, folder) = user_at("AWS_ENDPOINT_URL");
    user.set_variable("AWS_ENDPOINT_URL", "http://127.0.0.1:9");
    user.set_variable("AWS_SESSION_TOKEN", "of-another-identity");
    user.set_variable("HADOOP_USER_NAME", &folder);
    user.set_variable("HADOOP_CONF_DIR", user.path("hadoop"));
    let [endpoint, key, secret] =
        ["AWS_ENDPOINT_URL", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"].map(|name| &bucket.variables[name]);
    let keys = format!(
        "fs.defaultFS=s3a://test fs.s3a.endpoint={} fs.s3a.connection.ssl.enabled=false fs.s3a.path.style.access=true
         fs.s3a.access.key={key} fs.s3a.secret.key=wrong fs.s3a.bucket.test.secret.key={secret}
         fs.s3a.bucket.shared.acl.default=PublicRead",
        endpoint.trim_start_matches("http://")
    );
    user.write("hadoop/core-site.xml", crate::support::xml(&keys));
    bucket.put(&format!("user/{folder}/in/a"), "line\n");
    user.mitten(&format!("run --input in --output /{folder}/out -- sh -c 'cat > $MITTEN_OUTPUT/a'")).ok();
    assert_eq!(bucket.read(&format!("{folder}/out/a")), "line\n");
    let elsewhere = "run -D fs.s3a.endpoint=127.0.0.1:9 -D fs.s3a.connection.maximum=9";
    assert_has(&user.mitten(&format!("{elsewhere} --input in -- cat")).error(), "-D fs.s3a.endpoint: ");
    user.mitten(&format!("{elsewhere} -- true")).ok();
    bucket.put(&format!("{folder}/homes/{folder}/in"), "at home\n");
    let keys = format!("-D fs.defaultFS=s3a://test -D dfs.user.home.dir.prefix=/{folder}/homes");
    assert_eq!(user.mitten(&format!("run {keys} --input in -- cat")).ok(), "at home");
    let refusal = user.mitten("run --input s3a://other/x -- cat").error();
    assert_has(&refusal, "SignatureDoesNotMatch");
    assert!(!refusal.contains('<'), "{refusal}");
}

#[test]
fn a_store_that_cannot_fence_or_cannot_be_used_is_refused_with_its_cause() {
    let (mut user, bucket, folder) = user_at("UNFENCED");
    let start = format!("pool start -D mitten.staging.dir={}", bucket.url(&folder));
    assert_has(&user.mitten(&start).error(), "cannot keep a second master out");
    assert_eq!(bucket.list(&folder), [""; 0]);
    assert_has(&user.mitten("pool start -D mitten.staging.dir=s3://absent/x").error(), "NoSuchBucket");
    for (name, value, cause) in [
        ("AWS_SECRET_ACCESS_KEY", "wrong", "SignatureDoesNotMatch"),
        ("AWS_REGION", "é", "AWS_REGION has a space or a character that is not ASCII"),
        ("AWS_REGION", "", "SignatureDoesNotMatch"),
        ("AWS_ENDPOINT_URL", "no url", "AWS_ENDPOINT_URL is not a URL"),
        ("AWS_ENDPOINT_URL", "http://127.0.0.1:9", "Connection refused"),
        ("AWS_SECRET_ACCESS_KEY", "", "SecretAccessKey"),
        ("AWS_ACCESS_KEY_ID", "", "needs credentials, and none were found"),
    ] {
        user.set_variable(name, value);
        assert_has(&user.mitten(&start).error(), cause);
    }
}

#[test]
fn objects_are_copied_and_an_output_is_replaced() {
    let (user, bucket, folder) = user_at("AWS_ENDPOINT_URL");
    user.configure(&format!("{SMALL} fs.trash.interval=60"));
    let (pool, url) = (user.start(""), bucket.url(&folder));
    crate::fs::copy_list_and_print(&pool, &format!("{url}/copies"));
    crate::reruns::replace_and_skip(&pool, &url, &bucket.url(&format!("user/*/.Trash/Current/{folder}/out")));
}
