//! Real Spark on a pool, on both of its lines. With `SPARK_TESTS=long`, some tests do more than CI has time for.

/// Makes a test of each function, which runs it on the line of Spark that is named. The long form runs it on both.
macro_rules! on_lines {
    ($($line:literal: $test:ident),+ $(,)?) => {
        mod on_yarn {$(
            #[test]
            fn $test() {
                let (cluster, _turn) = crate::yarn::shared();
                for line in if super::is_long() { vec!["3.5", "4"] } else { vec![$line] } {
                    super::$test(super::Spark::get(line), cluster);
                }
            }
        )+}
    };
}

pub(super) mod drivers;
pub(super) mod executors;

use serde_json::Value;

use crate::support::spark::Spark;

/// Room for two executors of Spark's default size.
const ROOMY: &str = "mitten.worker.memory-mb=4096";
const SUMS: [u32; 3] = [1683, 1617, 1650];

pub(super) fn is_long() -> bool {
    std::env::var("SPARK_TESTS").is_ok_and(|form| form == "long")
}

/// For a Spark that the nodes have.
pub(super) fn installed(spark: Spark) -> String {
    format!("--conf spark.mitten.home={}", spark.home().display())
}

fn pid(value: &Value) -> u32 {
    value.as_u64().unwrap_or_else(|| panic!("{value}")) as u32
}

#[test]
fn a_reader_can_follow_the_guide() {
    let ((cluster, _turn), spark) = (super::shared(), Spark::get("4"));
    let user = crate::support::pool::User::new(Some(cluster));
    spark.slim_down(&user);
    crate::support::guides::follow("spark", &user, spark.prepare(&user, user.program("bash")), &[]);
}
