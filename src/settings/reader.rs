//! Typed reads that collect every error, and remember which keys were asked for.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::time::Duration;

use super::{Checked, Settings};
use crate::hadoop::conf::{Configuration, Finding, value};

/// Long enough for any use, and short enough to add to an `Instant`.
const MAX_DURATION: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

/// A type that a key can have.
pub(super) trait Setting: Sized {
    /// The words that complete an error of the form "... is not".
    const EXPECTED: &str;
    /// Whether Hadoop takes a bad value for an unset one.
    const FORGIVEN: bool = false;

    fn parse(text: &str) -> Option<Self>;

    /// The value as it would be written in a file, for the types that have defaults.
    fn show(&self) -> Option<String> {
        None
    }
}

pub(super) struct Reader<'a> {
    pub(super) conf: &'a Configuration,
    pub(super) asked: BTreeSet<String>,
    pub(super) errors: Vec<Finding>,
    warnings: Vec<Finding>,
    defaults: BTreeMap<String, String>,
}

impl<'a> Reader<'a> {
    pub(super) fn new(conf: &'a Configuration) -> Self {
        Self { conf, asked: BTreeSet::new(), errors: Vec::new(), warnings: Vec::new(), defaults: BTreeMap::new() }
    }

    /// The value with its white space, which only an ACL gives a meaning.
    pub(super) fn untrimmed(&mut self, key: &str) -> Option<String> {
        self.asked.insert(key.to_owned());
        self.conf.get(key).map_err(|error| self.errors.push(error)).ok()?
    }

    /// `None` if the key is unset, blank or wrong.
    pub(super) fn get<T: Setting>(&mut self, key: &str) -> Option<T> {
        let text = self.untrimmed(key)?;
        let text = Some(text.trim()).filter(|text| !text.is_empty())?;
        let parsed = T::parse(text);
        match parsed {
            None if T::FORGIVEN => {
                self.warn(key, format!("{key} is {text:?}, which is not {}, so it is ignored", T::EXPECTED))
            }
            None => self.error(key, format!("{key} is {text:?}, which is not {}", T::EXPECTED)),
            Some(_) => {}
        }
        parsed
    }

    pub(super) fn or<T: Setting>(&mut self, key: &str, default: T) -> T {
        self.get(key).unwrap_or_else(|| {
            self.defaults.extend(default.show().map(|text| (key.to_owned(), text)));
            default
        })
    }

    /// Like [`Self::or`], for a number that has bounds.
    pub(super) fn within<T: Setting + PartialOrd + Display + Copy>(
        &mut self,
        key: &str,
        default: T,
        low: T,
        high: T,
    ) -> T {
        let number = self.or(key, default);
        if low <= number && number <= high {
            return number;
        }
        self.error(key, format!("{key} is {number}, but must be from {low} to {high}"));
        default
    }

    /// The `NAME` of every key that is spelt `{prefix}NAME{suffix}`.
    pub(super) fn names_between(&self, prefix: &str, suffix: &str) -> Vec<String> {
        self.conf.keys().filter_map(|key| key.strip_prefix(prefix)?.strip_suffix(suffix)).map(String::from).collect()
    }

    pub(super) fn error(&mut self, key: &str, message: String) {
        self.errors.push(self.conf.finding(key, message));
    }

    pub(super) fn warn(&mut self, key: &str, message: String) {
        self.warnings.push(self.conf.finding(key, message));
    }

    pub(super) fn finish(self, settings: Settings) -> Checked {
        let in_file_order = |findings: Vec<Finding>| BTreeSet::from_iter(findings).into_iter().collect();
        Checked {
            settings,
            errors: in_file_order(self.errors),
            warnings: in_file_order(self.warnings),
            defaults: self.defaults,
        }
    }
}

macro_rules! plain_settings {
    ($($kind:ty, $expected:literal, $parse:expr;)+) => {$(
        impl Setting for $kind {
            const EXPECTED: &str = $expected;

            fn parse(text: &str) -> Option<Self> {
                $parse(text)
            }

            fn show(&self) -> Option<String> {
                Some(self.to_string())
            }
        }
    )+};
}

plain_settings! {
    i32, "a whole number", |text| value::integer(text)?.try_into().ok();
    i64, "a whole number", value::integer;
    u32, "a whole number of 0 or more", |text| value::integer(text)?.try_into().ok();
    f64, "a number", value::float;
    String, "text", |text: &str| Some(text.to_owned());
}

impl Setting for bool {
    const EXPECTED: &str = "true or false";
    const FORGIVEN: bool = true;

    fn parse(text: &str) -> Option<Self> {
        value::boolean(text)
    }

    fn show(&self) -> Option<String> {
        Some(self.to_string())
    }
}

impl Setting for Vec<String> {
    const EXPECTED: &str = "a list";

    fn parse(text: &str) -> Option<Self> {
        Some(value::list(text))
    }

    fn show(&self) -> Option<String> {
        Some(self.join(","))
    }
}

/// Where a key's name gives no unit, a bare number could mean seconds or milliseconds.
impl Setting for Duration {
    const EXPECTED: &str = "a whole number with a unit (ms, s, m, h or d), such as 30s";

    fn parse(text: &str) -> Option<Self> {
        let Millis(span) = Millis::parse(text)?;
        (span.is_zero() || text.ends_with(char::is_alphabetic)).then_some(span)
    }

    fn show(&self) -> Option<String> {
        let units = [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)];
        let (suffix, unit) = units.into_iter().find(|(_, unit)| self.as_millis().is_multiple_of(*unit))?;
        Some(format!("{}{suffix}", self.as_millis() / unit))
    }
}

/// A duration that Hadoop counts in milliseconds unless it has a unit.
#[derive(Clone, Copy)]
pub(super) struct Millis(pub(super) Duration);

impl Setting for Millis {
    const EXPECTED: &str = "a number of milliseconds, or a whole number with a unit, such as 3s";

    fn parse(text: &str) -> Option<Self> {
        value::duration(text, Duration::from_millis(1)).map(|span| Self(span.min(MAX_DURATION)))
    }

    fn show(&self) -> Option<String> {
        Some(self.0.as_millis().to_string())
    }
}
