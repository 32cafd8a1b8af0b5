//! A moment on the wall clock.

use std::fmt;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// The last moment that RFC 3339 can write.
const MAX_MICROS: u64 = 253_402_300_799_999_999;

/// RFC 3339 in JSON, and microseconds since 1970 in the journal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, utoipa::ToSchema)]
#[schema(value_type = String, format = DateTime, description = "RFC 3339, in UTC.")]
pub(crate) struct Time(pub(crate) SystemTime);

/// The present on both clocks, as pure code is told it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Now {
    pub(crate) instant: Instant,
    pub(crate) time: Time,
}

impl Now {
    pub(crate) fn from_clocks() -> Self {
        Self { instant: Instant::now(), time: Time::now() }
    }
}

impl Time {
    /// The time is no finer than it is shown and stored, so that it equals itself when it is read back.
    pub(crate) fn now() -> Self {
        Self::from_micros(Self(SystemTime::now()).micros())
    }

    /// The result is never before 1970.
    pub(crate) fn ago(span: Duration) -> Self {
        Self(UNIX_EPOCH + Self::now().since(Self(UNIX_EPOCH)).saturating_sub(span))
    }

    pub(crate) fn from_millis(millis: u64) -> Self {
        Self(UNIX_EPOCH + Duration::from_millis(millis.min(MAX_MICROS / 1000)))
    }

    pub(crate) fn from_micros(micros: u64) -> Self {
        Self(UNIX_EPOCH + Duration::from_micros(micros.min(MAX_MICROS)))
    }

    /// The microseconds since 1970.
    pub(crate) fn micros(self) -> u64 {
        self.since(Self(UNIX_EPOCH)).as_micros() as u64
    }

    /// Zero if the clock has gone back.
    pub(crate) fn since(self, earlier: Self) -> Duration {
        self.0.duration_since(earlier.0).unwrap_or_default()
    }

    /// The milliseconds since 1970.
    pub(crate) fn millis(self) -> u64 {
        self.since(Self(UNIX_EPOCH)).as_millis() as u64
    }
}

/// A time always has six decimals, so that times sort as text and every parser takes them.
impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_rfc3339_micros(self.0).fmt(f)
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match serializer.is_human_readable() {
            true => serializer.collect_str(self),
            false => serializer.serialize_u64(self.micros()),
        }
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match deserializer.is_human_readable() {
            true => humantime_serde::deserialize(deserializer).map(Self),
            false => u64::deserialize(deserializer).map(Self::from_micros),
        }
    }
}
