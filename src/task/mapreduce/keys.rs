//! Keys other than a line up to its first tab, and Hadoop's key-field partitioner and comparator.
//!
//! Sorting and merging know only lines that are ordered by their bytes up to a tab. So any other line is carried as a
//! *record*: bytes that sort as its key is to, a tab, and the line as it is to be read.

use std::io::{self, Write};

use memchr::memmem::{self, Finder};
use memchr::{memchr, memchr_iter};

use super::sort::{hash_from, reducer_of};
use crate::model::{Dialect, KeyEnd, KeyField};

/// In a record, a byte up to this one is written as this one and a larger one. That keeps the order, and leaves no tab
/// and no line's end.
const ESCAPE: u8 = 0x0b;

/// Makes records of a program's lines.
pub(super) struct Keying<'a> {
    dialect: &'a Dialect,
    end: Divider<'a>,
    /// What stands between the key and the value, for whoever reads them next.
    separator: &'a str,
    fields: Finder<'a>,
    order: Vec<u8>,
}

/// Divides lines into keys and values.
pub(super) struct Divider<'a> {
    separator: Finder<'a>,
    fields: usize,
}

/// Passes on the lines of the records that are written to it.
pub(super) struct Unkeyed<'a> {
    target: &'a mut dyn Write,
    is_in_line: bool,
}

impl<'a> Divider<'a> {
    pub(super) fn new(end: &'a KeyEnd) -> Self {
        Self { separator: memmem::Finder::new(&end.separator), fields: end.fields }
    }

    /// `None` if the line has too few separators, and so is all key.
    fn divide<'l>(&self, line: &'l [u8]) -> Option<(&'l [u8], &'l [u8])> {
        let place = self.separator.find_iter(line).nth(self.fields - 1)?;
        Some((&line[..place], &line[place + self.separator.needle().len()..]))
    }

    /// Writes whole lines with another separator after their keys.
    pub(super) fn rewrite(&self, lines: &[u8], separator: &str, output: &mut impl Write) -> io::Result<()> {
        if self.separator.needle() == separator.as_bytes() {
            return output.write_all(lines);
        }
        lines.split_inclusive(|byte| *byte == b'\n').try_for_each(|line| match self.divide(line) {
            Some((key, value)) => [key, separator.as_bytes(), value].iter().try_for_each(|part| output.write_all(part)),
            None => output.write_all(line),
        })
    }
}

impl<'a> Keying<'a> {
    pub(super) fn new(dialect: &'a Dialect, end: &'a KeyEnd, separator: &'a str) -> Self {
        let fields = Finder::new(&dialect.field_separator);
        Self { dialect, end: Divider::new(end), separator, fields, order: Vec::new() }
    }

    /// Whether a job's lines need to be carried as records. `last_separator` is the one that its sorted lines get.
    pub(super) fn is_needed(dialect: &Dialect, last_separator: &str) -> bool {
        let has_tabs = [last_separator, &dialect.reduce_input_separator] == ["\t"; 2];
        let has_plain_keys = dialect.map_key.is_first_tab() && dialect.reduce_key.is_first_tab();
        !(has_tabs && has_plain_keys && dialect.partition_by.is_none() && dialect.order_by.is_empty())
    }

    /// Adds the record of a line that comes without its LF, and returns its reducer.
    pub(super) fn add_record(&mut self, line: &[u8], reducers: u32, records: &mut Vec<u8>) -> u32 {
        let (key, value) = self.end.divide(line).unwrap_or((line, b""));
        self.order.clear();
        for field in &self.dialect.order_by {
            let (start, part) = (self.order.len(), part_of(key, field, &self.fields));
            self.order.push(part.is_some().into());
            match part {
                Some(part) if field.is_numeric => add_number(part, &mut self.order),
                Some(part) => add_text(part, &mut self.order),
                None => {}
            }
            if field.is_reversed {
                invert(&mut self.order[start..]);
            }
        }
        for byte in if self.dialect.order_by.is_empty() { key } else { &self.order } {
            if *byte <= ESCAPE { records.extend([ESCAPE, b' ' + byte]) } else { records.push(*byte) }
        }
        for part in [b"\t", key, self.separator.as_bytes(), value, b"\n"] {
            records.extend_from_slice(part);
        }
        self.reducer_of(key, reducers)
    }

    /// The key-field partitioner takes a key as a Java string.
    fn reducer_of(&self, key: &[u8], reducers: u32) -> u32 {
        let Some(fields) = &self.dialect.partition_by else { return reducer_of(key, reducers) };
        let text = String::from_utf8_lossy(key);
        let hash = match &fields[..] {
            [] => text.encode_utf16().fold(0_i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into())),
            _ => fields.iter().filter_map(|field| part_of(text.as_bytes(), field, &self.fields)).fold(0, hash_from),
        };
        (hash & i32::MAX).cast_unsigned() % reducers
    }
}

/// `None` if the key ends before the part would start.
fn part_of<'k>(key: &'k [u8], KeyField { start, end, .. }: &KeyField, separator: &Finder<'_>) -> Option<&'k [u8]> {
    let end_of = |field: usize| separator.find_iter(key).nth(field - 1);
    let start_of =
        |field: usize| if field == 1 { Some(0) } else { Some(end_of(field - 1)? + separator.needle().len()) };
    let first = Some(start_of(start.0)? + start.1 - 1).filter(|first| *first < key.len())?;
    let last = match *end {
        (0, _) => None,
        (field, 0) => end_of(field),
        (field, byte) => start_of(field).map(|start| start + byte),
    };
    Some(&key[first..last.unwrap_or(key.len()).clamp(first, key.len())])
}

/// The text gets an end mark, so that what follows it counts only between equal texts.
fn add_text(text: &[u8], order: &mut Vec<u8>) {
    for byte in text {
        if *byte == 0 { order.extend([0, 1]) } else { order.push(*byte) }
    }
    order.extend([0, 0]);
}

/// A number is a minus, digits and decimals, of any length. What follows is passed over, and no digits at all are 0.
fn add_number(text: &[u8], order: &mut Vec<u8>) {
    let digits_of = |text: &[u8]| text.iter().take_while(|byte| byte.is_ascii_digit()).count();
    let magnitude = text.strip_prefix(b"-").unwrap_or(text);
    let (whole, rest) = magnitude.split_at(digits_of(magnitude));
    let decimals = rest.strip_prefix(b".").map_or(&[][..], |rest| &rest[..digits_of(rest)]);
    let whole = &whole[whole.iter().take_while(|digit| **digit == b'0').count()..];
    let decimals = &decimals[..decimals.iter().rposition(|digit| *digit != b'0').map_or(0, |last| last + 1)];
    let is_negative = magnitude.len() < text.len() && whole.len() + decimals.len() > 0;
    order.push((!is_negative).into());
    let start = order.len();
    for part in [&(whole.len() as u32).to_be_bytes(), whole, decimals, &[0]] {
        order.extend_from_slice(part);
    }
    if is_negative {
        invert(&mut order[start..]);
    }
}

fn invert(bytes: &mut [u8]) {
    for byte in bytes {
        *byte = !*byte;
    }
}

impl<'a> Unkeyed<'a> {
    pub(super) fn new(target: &'a mut dyn Write) -> Self {
        Self { target, is_in_line: false }
    }
}

impl Write for Unkeyed<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut start = 0;
        for end in memchr_iter(b'\n', bytes).map(|end| end + 1).chain([bytes.len()]) {
            let part = &bytes[std::mem::replace(&mut start, end)..end];
            let line = if self.is_in_line { Some(part) } else { memchr(b'\t', part).map(|tab| &part[tab + 1..]) };
            if let Some(line) = line {
                self.target.write_all(line)?;
                self.is_in_line = !line.ends_with(b"\n");
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.target.flush()
    }
}
