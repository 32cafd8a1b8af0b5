//! Output for people and for programs.

use std::fmt::Display;
use std::io::{self, Write};

use anyhow::Result;
use comfy_table::{Table, presets};
use serde::Serialize;

use crate::model::QueueSummary;

/// Unlike `println!`, it fails rather than panics when the reader has gone.
pub(super) fn line(text: impl Display) -> Result<()> {
    Ok(writeln!(io::stdout(), "{text}")?)
}

pub(super) fn to_stderr(text: impl Display) {
    drop(io::stderr().write_all(format!("{text}\n").as_bytes()));
}

pub(super) fn note(text: &str) {
    to_stderr(format_args!("mitten: {text}"));
}

/// Prints `value` as JSON, or else what `text` makes of it.
pub(super) fn either<T: Serialize>(json: bool, value: &T, text: impl FnOnce(&T) -> String) -> Result<()> {
    line(if json { serde_json::to_string_pretty(value)? } else { text(value) })
}

/// Columns with no borders.
pub(super) fn table(header: &[&str], rows: impl IntoIterator<Item = impl IntoIterator<Item = String>>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).add_rows(Some(header).filter(|header| !header.is_empty()));
    table.add_rows(rows.into_iter().map(|row| row.into_iter().map(|cell| plain(&cell))));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}

pub(super) fn csv(header: &[&str], rows: impl IntoIterator<Item = impl Serialize>) -> Result<()> {
    let mut csv = csv::WriterBuilder::new().has_headers(false).from_writer(Vec::new());
    csv.write_record(header)?;
    for row in rows {
        csv.serialize(row)?;
    }
    Ok(io::stdout().write_all(&csv.into_inner()?)?)
}

/// Users' text for CSV. A spreadsheet would run some as a formula, were it not for the apostrophe.
pub(super) fn no_formula(cell: String) -> String {
    if cell.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{cell}") } else { cell }
}

/// A name and a value on each line, for those that have one.
pub(super) fn fields<'a>(fields: impl IntoIterator<Item = (&'a str, Option<String>)>) -> String {
    table(&[], fields.into_iter().filter_map(|(name, value)| Some([name.to_owned(), value?])))
}

/// Users' text, with control characters spelt out so that a terminal cannot obey them.
pub(super) fn plain(text: &str) -> String {
    text.chars()
        .map(|letter| if letter.is_control() { letter.escape_default().to_string() } else { letter.into() })
        .collect()
}

pub(super) const QUEUE_HEADER: [&str; 6] = ["QUEUE", "CAPACITY", "MAXIMUM", "STATE", "ORDERING", "BACKOFF"];

pub(super) fn queue_row(queue: &QueueSummary) -> [String; 6] {
    let percent = |percent: f64| format!("{}%", (percent * 100.0).round() / 100.0);
    let backoff = match queue.backoff {
        backoff if backoff.enabled => format!("{} ms after {} misses", backoff.interval_ms, backoff.missed_threshold),
        _ => "off".into(),
    };
    let [capacity, maximum] = [queue.absolute_capacity, queue.absolute_maximum_capacity].map(percent);
    [queue.path.clone(), capacity, maximum, queue.state.to_string(), queue.ordering_policy.clone(), backoff]
}
