//! The `reporter:` lines that a streaming program writes to its stderr.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::sync::{Mutex, PoisonError};

use crate::wire::Counter;

/// The limit is Hadoop's. The lines of any further counters are left in stderr.
const MAX_COUNTERS: usize = 120;
const MAX_NAME_BYTES: usize = 256;
/// A longer line is passed on in pieces.
const MAX_LINE_BYTES: u64 = 64 << 10;

#[derive(Default)]
pub(super) struct Counts(Mutex<BTreeMap<(String, String), i64>>);

impl Counts {
    /// Passes on all other lines to this process's stderr, where the slot finds the statuses among them.
    pub(super) fn sift(&self, stderr: impl Read, on_report: impl Fn()) {
        let (mut stderr, mut line) = (BufReader::new(stderr), Vec::new());
        while (&mut stderr).take(MAX_LINE_BYTES).read_until(b'\n', &mut line).is_ok_and(|length| length > 0) {
            if line.starts_with(b"reporter:") {
                on_report();
            }
            if line.starts_with(b"reporter:status:") && !line.ends_with(b"\n") {
                line.push(b'\n');
            }
            if self.count(&line).is_none() {
                drop(io::stderr().write_all(&line));
            }
            line.clear();
        }
    }

    fn count(&self, line: &[u8]) -> Option<()> {
        let text =
            String::from_utf8_lossy(line.strip_prefix(b"reporter:counter:").filter(|it| it.len() < MAX_NAME_BYTES)?);
        let [group, name, amount] = Vec::from_iter(text.split(',').map(str::trim)).try_into().ok()?;
        let (key, amount): (_, i64) = ((group.to_owned(), name.to_owned()), amount.parse().ok()?);
        let mut counts =
            self.0.lock().ok().filter(|counts| counts.len() < MAX_COUNTERS || counts.contains_key(&key))?;
        let total = counts.entry(key).or_default();
        *total = total.saturating_add(amount);
        Some(())
    }

    pub(super) fn into_counters(self) -> Vec<Counter> {
        let counts = self.0.into_inner().unwrap_or_else(PoisonError::into_inner);
        counts.into_iter().map(|((group, name), amount)| Counter { group, name, amount }).collect()
    }
}
