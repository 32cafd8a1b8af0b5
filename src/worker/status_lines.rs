//! Finding the `reporter:status:` lines in a task's stderr, which comes in pieces that may end anywhere.

use crate::wire::MAX_STATUS_BYTES;

const PREFIX: &[u8] = b"reporter:status:";

#[derive(Default)]
pub(super) struct StatusLines {
    /// The start of the present line, for as long as that may be a status.
    line: Vec<u8>,
    is_in_other_line: bool,
}

impl StatusLines {
    /// Returns the bytes that are now known to be of other lines, and the last status that this piece completes.
    pub(super) fn sift(&mut self, piece: &[u8]) -> (Vec<u8>, Option<String>) {
        let (mut others, mut status) = (Vec::with_capacity(piece.len()), None);
        for part in piece.split_inclusive(|byte| *byte == b'\n') {
            let due = PREFIX.get(self.line.len()..).unwrap_or_default();
            self.is_in_other_line |= !part.starts_with(due) && !due.starts_with(part);
            if self.is_in_other_line {
                others.append(&mut self.line);
                others.extend_from_slice(part);
            } else {
                self.line.extend(part.iter().take(PREFIX.len() + MAX_STATUS_BYTES - self.line.len()));
            }
            if part.ends_with(b"\n") {
                let text = self.line.strip_prefix(PREFIX).map(|text| String::from_utf8_lossy(text.trim_ascii()).into());
                (status, self.is_in_other_line) = (text.or(status), false);
                self.line.clear();
            }
        }
        (others, status)
    }

    /// What was held back at the end, though it is no status.
    pub(super) fn rest(&mut self) -> Vec<u8> {
        Some(std::mem::take(&mut self.line)).filter(|line| !line.starts_with(PREFIX)).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_status_is_found_wherever_the_pieces_end() {
        let text = b"a reporter:status:no\nreporter:status: one \r\nreporter:stat\n\nreporter:status:two\nreporter:s";
        for size in 1..=text.len() {
            let (mut lines, mut others, mut last) = (StatusLines::default(), Vec::new(), None);
            for piece in text.chunks(size) {
                let (more, status) = lines.sift(piece);
                others.extend(more);
                assert!(status.as_deref().is_none_or(|status| ["one", "two"].contains(&status)));
                last = status.or(last);
            }
            others.extend(lines.rest());
            assert_eq!(
                (&others[..], last.as_deref()),
                (&b"a reporter:status:no\nreporter:stat\n\nreporter:s"[..], Some("two"))
            );
        }
    }
}
