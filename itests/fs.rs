//! `mitten fs`.

use crate::support::assert_has;
use crate::support::pool::{Pool, Ran};

/// `root` is a location on any storage.
pub(crate) fn copy_list_and_print(pool: &Pool, root: &str) {
    pool.shell("mkdir -p tree/deep back; echo one > 'tree/a b%20[1]'; echo two > tree/deep/c; touch tree/_SUCCESS; seq 400000 > big");
    let fs = |arguments: &str| pool.mitten(&format!("fs {}", arguments.replace('@', root)));
    fs("put tree big @/").ok();
    assert_has(&fs("put big @/").error(), "--force");
    Ran::from(
        pool.command(&format!("fs put --force - {root}/big"))
            .stdin(std::fs::File::open(pool.path("tree/deep/c")).unwrap())
            .output()
            .unwrap(),
    )
    .ok();
    fs("put big @/renamed").ok();
    assert_eq!(fs("cat @/tree '@/b?g'").ok(), "one\ntwo\ntwo");
    let listed = pool.json(&format!("fs ls {root}/tree"))["files"].take();
    assert_eq!(
        serde_json::json!([listed[1]["bytes"], listed[2]["folder"], listed[3]]),
        serde_json::json!([4, true, null])
    );
    assert_has(&fs("ls '@/re*'").ok(), "2688895");
    fs("get '@/{tree,renamed}' back").ok();
    pool.shell("diff -r tree back/tree; cmp big back/renamed");
    assert_has(&fs("get @/renamed big").error(), "--force");
    for command in ["ls @/nope", "cat @/nope", "get @/nope back", "put nope @/"] {
        assert_has(&fs(command).error(), "nope");
    }
    let script = r#"$MITTEN_PROGRAM fs cat "$0/big" | $MITTEN_PROGRAM fs put - "$0/copy""#;
    pool.mitten(&format!("run -- sh -c '{script}' {root}")).ok();
    assert_eq!(fs("cat @/copy").ok(), "two");
}

#[test]
fn files_are_copied_listed_and_printed_on_a_disk() {
    let pool = Pool::start(None, "");
    copy_list_and_print(&pool, &pool.path("store").display().to_string());
    assert_eq!(pool.mitten("fs cat 'store/c*'").ok(), "two");
}
