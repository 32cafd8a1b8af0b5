//! The settings with which a pool starts again.

use serde_json::json;

use crate::support::pool::{Ran, User};
use crate::support::{assert_has, items, text};

const QUEUES: &str = "~root.queues=default,etl ~root.default.capacity=50 ~root.etl.capacity=50";

/// As from cron, which names no configuration folder.
fn bare(user: &User, arguments: &str) -> Ran {
    user.command(arguments).env_remove("MITTEN_CONF_DIR").output().unwrap().into()
}

fn queues(user: &User) -> Vec<String> {
    items(&user.json("queues")["queues"]).iter().map(|queue| text(&queue["path"])).collect()
}

#[test]
fn a_start_with_no_folder_takes_the_last_settings_under_its_own_flags() {
    let user = User::new(None);
    user.configure(QUEUES);
    let pool = user.start("-D mitten.pool.max-workers=3 -D mitten.worker.vcores=3");
    pool.mitten("pool reload -D mitten.worker.memory-mb=700").ok();
    pool.kill_master();
    std::fs::remove_dir_all(pool.path("conf")).unwrap();
    let started = bare(&pool, "pool start -D mitten.worker.vcores=4");
    assert_has(&started.stderr, "takes its last settings");
    started.ok();
    pool.configure("");
    assert_eq!(queues(&pool), ["root", "root.default", "root.etl"]);
    let overrides =
        json!({"mitten.pool.max-workers": "3", "mitten.worker.memory-mb": "700", "mitten.worker.vcores": "4"});
    assert_eq!(pool.json("pool status")["overrides"], overrides);
    assert_has(&pool.mitten("pool status").ok(), "mitten.worker.vcores=4");

    pool.mitten("pool stop").ok();
    bare(&pool, "pool start --fresh").ok();
    assert_eq!((queues(&pool).len(), &pool.json("pool status")["overrides"]), (2, &json!({})));
}

#[test]
fn a_reload_drops_a_value_and_only_admins_see_the_values() {
    let user = User::new(None);
    user.configure("mitten.pool.max-workers=2");
    let pool = user.start("-D mitten.pool.max-workers=3");
    let ann = User::of_token(&pool.url, &pool.mitten("token create ann").ok());
    assert_eq!(ann.json("pool status")["overrides"], json!(null));
    assert_has(&pool.mitten("pool reload --unset mitten.pool.min-workers").error(), "mitten.pool.min-workers");
    let view = pool.json("pool reload --unset mitten.pool.max-workers");
    assert_eq!((&view["profiles"][0]["max_workers"], &view["overrides"]), (&json!(2), &json!({})));
}

#[test]
fn a_pool_that_run_starts_neither_takes_nor_leaves_settings() {
    let user = User::new(None);
    user.configure(QUEUES);
    let pool = user.start("");
    pool.mitten("pool stop").ok();
    bare(&pool, "run -D mitten.pool.max-workers=5 -- true").ok();
    assert_eq!(queues(&pool).len(), 2);
    pool.mitten("pool stop").ok();
    bare(&pool, "pool start").ok();
    assert_eq!((queues(&pool).len(), &pool.json("pool status")["overrides"]), (3, &json!({})));
}
