//! MapReduce jars and Python calls that run beside a fault or a soak, and the checks of their results.

use std::process::Stdio;

use super::cluster::Cluster;
use super::jvm::{Hadoop, outcomes};
use super::pool::{Pool, Ran};
use super::traffic::GUEST;
use super::{eventually, items, project_file};

/// It checks the result of every call until the file `calm` is there, and then prints their number.
const PYTHON_CALLS: &str = "
import mitten, os, sys, time
with mitten.Executor(2, tags=sys.argv[1:]) as pool:
    calls = 0
    while not os.path.exists('calm'):
        numbers = range(calls, calls + 50)
        assert list(pool.map(lambda n: time.sleep(0.005) or n * n, numbers)) == [n * n for n in numbers]
        calls += 50
print(calls)";

pub(crate) struct Guests<'a> {
    hadoop: Hadoop<'a>,
    /// The parts of a word count that nothing disturbed.
    expected: Vec<String>,
}

impl<'a> Guests<'a> {
    pub(crate) fn prepare(pool: &'a Pool, cluster: &'a Cluster) -> Self {
        let (hadoop, folder) = (Hadoop::new(pool, cluster), new_folder());
        hadoop.jobs(&count_words(&folder));
        let expected = hadoop.parts(&format!("{folder}/1"));
        assert!(!expected.concat().is_empty());
        Self { hadoop, expected }
    }

    /// Runs guests for as long as `work` takes, checks their results, and says how many there were. At least
    /// `least_jobs` MapReduce jobs must have run.
    pub(crate) fn beside(&self, least_jobs: usize, work: impl FnOnce()) -> String {
        let (pool, folder) = (self.hadoop.pool, new_folder());
        let round = count_words(&format!("{folder}/$n"));
        let mapreduce = format!("n=0; until [ -e calm ]; do {round} count; n=$((n + 1)); done");
        let mut python = pool.with_python_package(project_file("target/tools/bin/python"));
        python.args(["-c", PYTHON_CALLS, GUEST]);
        let guests = [self.hadoop.script(&mapreduce), python].map(|mut command| {
            let process = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
            std::thread::spawn(|| Ran::of(process).ok())
        });
        work();
        let calm = pool.write("calm", "");
        let [jobs, calls] = guests.map(|guest| guest.join().unwrap());
        std::fs::remove_file(calm).unwrap();

        let jobs = outcomes(&jobs);
        assert!(jobs.len() >= least_jobs && calls.trim() != "0", "only {} jobs and {calls} calls", jobs.len());
        for (number, job) in jobs.iter().enumerate() {
            let output = format!("{folder}/{}/{}", number / 2, number % 2 + 1);
            assert!(job.has_succeeded && self.hadoop.parts(&output) == self.expected, "{job:?}");
        }
        format!("{} MapReduce jobs and {} Python calls gave the right results", jobs.len(), calls.trim())
    }

    /// Waits until a MapReduce job runs that was submitted after this was called.
    pub(crate) fn await_a_job_at_work(&self) {
        let newest = || {
            let jobs = items(&self.hadoop.pool.json(&format!("jobs --tag {GUEST}"))["jobs"]);
            jobs.into_iter().find(|job| !job["leader"].is_null())
        };
        let before = newest().unwrap()["id"].take();
        eventually("a new MapReduce job runs", || {
            newest().filter(|job| job["id"] != before && job["state"] == "running")
        });
    }
}

fn new_folder() -> String {
    format!("/guests/{:x}", fastrand::u64(..))
}

fn count_words(folder: &str) -> String {
    format!("mitten with --tags {GUEST} -- hadoop jar one.jar Jobs {folder} count")
}
