//! A moment on the wall clock.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// The last that RFC 3339 can write.
const MAX_MICROS: u64 = 253_402_300_799_999_999;

/// RFC 3339 in JSON, and microseconds since 1970 in the journal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Time(pub(crate) SystemTime);

impl Time {
    pub(crate) fn now() -> Self {
        Self(SystemTime::now())
    }
}

impl Serialize for Time {
    /// Always with six decimals, so that times sort as text and every parser takes them.
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match serializer.is_human_readable() {
            true => serializer.collect_str(&humantime::format_rfc3339_micros(self.0)),
            false => serializer.serialize_u64(self.0.duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as u64),
        }
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match deserializer.is_human_readable() {
            true => humantime_serde::deserialize(deserializer).map(Self),
            false => Ok(Self(UNIX_EPOCH + Duration::from_micros(u64::deserialize(deserializer)?.min(MAX_MICROS)))),
        }
    }
}
