//! Which processes each slot has, found cheaply enough to be asked ten times a second.
//!
//! The kernel lists children thread by thread. Reading those lists for a JVM's hundred threads at every check would
//! take a tenth of a core, so the children of such a process are remembered for a while.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use nix::unistd::Pid;

use crate::process::tree;

const FEW_THREADS: u64 = 8;
/// YARN itself looks every three seconds.
const MEMORY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Census {
    /// The children of processes with many threads, and when they were read.
    remembered: HashMap<Pid, (Instant, Vec<Pid>)>,
}

impl Census {
    /// The processes may have ended a moment ago, so this is for measuring and not for killing.
    pub(super) fn descendants(&mut self, root: Pid, now: Instant) -> Vec<Pid> {
        self.remembered.retain(|_, (read_at, _)| now < *read_at + MEMORY);
        tree::descendants_by(root, |parent| {
            // The folder has a link for each thread, beside its own two.
            if fs::metadata(format!("/proc/{parent}/task")).is_ok_and(|it| it.nlink() > 2 + FEW_THREADS) {
                self.remembered.entry(parent).or_insert_with(|| (now, tree::children(parent))).1.clone()
            } else {
                tree::children(parent)
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use std::process::{Command, Stdio};
    use std::sync::Barrier;

    use super::*;

    #[test]
    fn a_new_child_of_a_process_with_many_threads_is_found_within_a_second() {
        let (mut census, now, done) = (Census::default(), Instant::now(), Barrier::new(FEW_THREADS as usize + 1));
        let found = std::thread::scope(|scope| {
            for _ in 0..FEW_THREADS {
                scope.spawn(|| done.wait());
            }
            census.descendants(Pid::this(), now);
            let mut child = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
            let pid = Pid::from_raw(child.id().cast_signed());
            let found = [now, now + MEMORY].map(|time| census.descendants(Pid::this(), time).contains(&pid));
            child.wait().unwrap();
            done.wait();
            found
        });
        assert_eq!(found, [false, true]);
    }
}
