//! The web page, in real Chromium.

use crate::support::gateway::Gateway;
use crate::support::pool::{Pool, succeed};
use crate::support::project_file;

#[test]
fn the_page_shows_the_pool_as_text_and_works_by_keyboard() {
    let pool = Pool::start(
        None,
        "mitten.pool.max-workers=2 mitten.local.hosts=n1:/r1,n2:/r2 ~root.queues=default,small ~root.default.capacity=60 \
         ~root.small.capacity=40 ~root.small.maximum-capacity=50 \
         ~app-backoff.enabled=true ~app-backoff.missed-threshold=1 ~app-backoff.interval-ms=600000",
    );
    pool.peer("page.py", &[&format!("{}/cluster", pool.url), "sign_in", "read_jobs", "change_jobs", "see_backoff"]);
}

#[test]
fn the_page_is_served_under_tls_and_a_link_in_the_clear_leads_to_it() {
    let pool = Pool::start(None, "mitten.security.tls=true");
    pool.peer("page.py", &[&format!("{}/cluster", pool.url.replace("https:", "http:")), "sign_in"]);
}

fn operate(steps: &str) {
    let pool = Pool::start(None, "mitten.local.hosts=n1");
    let (gateway, mut python) = (Gateway::start(&pool, ""), pool.tool("python"));
    python.envs(pool.variables()).env("MITTEN", &pool.binary);
    python.env("GATEWAY", &gateway.url).env("MASTER", pool.master().to_string());
    succeed(python.arg(project_file("itests/peers/page_operator.py")).args(steps.split(' ')));
}

#[test]
fn an_operator_finds_a_cold_start_a_failure_and_all_of_a_log() {
    operate("find_a_cold_start find_a_failure read_a_dag read_a_long_log keep_filters");
}

#[test]
fn the_page_stays_true_as_jobs_users_and_masters_change() {
    operate("follow_logs_in_many_tabs stay_with_a_log act_on_the_job_that_is_shown change_users outlast_the_master");
}

#[test]
fn the_pages_files_need_no_token_and_hold_nothing_of_the_pool() {
    let pool = Pool::start(None, "");
    for path in ["/", "/cluster", "/page/main.js", "/openapi.json"] {
        let reply = pool.http.send("GET", &format!("{}{path}", pool.url), &[], b"").unwrap();
        assert!(reply.status == 200 && !reply.body.contains(&pool.token) && !reply.body.contains(&pool.pool_name));
    }
    for path in ["/metrics", "/v1/timeline", "/ws/v1/cluster/apps", "/page/types.d.ts"] {
        assert_eq!(pool.http.send("GET", &format!("{}{path}", pool.url), &[], b"").unwrap().status, 401);
    }
}
