//! The web page, in real Chromium.

use crate::support::pool::Pool;

#[test]
fn the_page_shows_the_pool_as_text_and_works_by_keyboard() {
    let pool = Pool::start(
        None,
        "mitten.pool.max-workers=2 mitten.local.hosts=n1:/r1,n2:/r2 ~root.queues=default,small ~root.default.capacity=60 \
         ~root.small.capacity=40 ~root.small.maximum-capacity=50 \
         ~app-backoff.enabled=true ~app-backoff.missed-threshold=1 ~app-backoff.interval-ms=600000",
    );
    pool.peer("page.py", &[&format!("{}/cluster", pool.url)]);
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
