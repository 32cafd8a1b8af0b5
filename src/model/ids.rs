//! Names of things, typed so that one cannot stand in for another.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use subtle::ConstantTimeEq;
use utoipa::ToSchema;

use super::Time;

/// A job. Ids grow with each submission, so a smaller id is an older job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, ToSchema)]
#[schema(value_type = String, description = "Opaque.")]
pub(crate) struct JobId(pub(crate) u64);

impl JobId {
    /// Where a master that starts at `now` begins to count. No master takes a job every
    /// microsecond, so it never meets the ids of an earlier one.
    pub(crate) fn first(now: Time) -> Self {
        Self(now.micros())
    }

    /// The id's thousands are a time in milliseconds, as the first number of a YARN application's id is.
    pub(crate) fn as_application(self) -> String {
        format!("application_{}_{:04}", self.0 / 1000, self.0 % 1000)
    }

    /// What YARN would call the container of one of the application's attempts.
    pub(crate) fn as_container(self, attempt: u32) -> String {
        format!("{}_{attempt:02}_000001", self.as_application().replace("application", "container"))
    }

    pub(crate) fn of_application(text: &str) -> Option<Self> {
        let (thousands, rest) = text.trim().strip_prefix("application_")?.split_once('_')?;
        let (thousands, rest) = (thousands.parse::<u64>().ok()?, rest.parse().ok().filter(|rest| *rest < 1000)?);
        thousands.checked_mul(1000)?.checked_add(rest).map(Self)
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "j{:x}", self.0)
    }
}

impl FromStr for JobId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number = text.strip_prefix('j').and_then(|hex| u64::from_str_radix(hex, 16).ok());
        number.map(Self).or_else(|| Self::of_application(text)).ok_or_else(|| format!("{text:?} is not a job id"))
    }
}

/// An id is text in JSON, and a number in the journal and on the wire.
impl Serialize for JobId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() { serializer.collect_str(self) } else { serializer.serialize_u64(self.0) }
    }
}

impl<'de> Deserialize<'de> for JobId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match deserializer.is_human_readable() {
            true => String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom),
            false => u64::deserialize(deserializer).map(Self),
        }
    }
}

/// A worker, from the request for its container to its end. Users see the container's id instead.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct WorkerId(pub(crate) u64);

/// An attempt, among all of a pool's. A larger id is a newer attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct AttemptId(pub(crate) u64);

/// A host name, in lower case so that names match however they were typed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
#[serde(from = "String")]
#[schema(value_type = String)]
pub(crate) struct Host(Arc<str>);

impl Host {
    pub(crate) fn new(name: &str) -> Self {
        Self(name.trim().to_lowercase().into())
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }
}

impl AsRef<str> for Host {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

impl From<String> for Host {
    fn from(name: String) -> Self {
        Self::new(&name)
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// A rack. As in Hadoop, its name starts with a slash, which is added if it is missing.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
#[serde(from = "String")]
#[schema(value_type = String)]
pub(crate) struct Rack(Arc<str>);

impl Rack {
    pub(crate) fn new(name: &str) -> Self {
        Self(format!("/{}", name.trim().trim_start_matches('/')).into())
    }
}

impl Default for Rack {
    fn default() -> Self {
        Self::new("default-rack")
    }
}

impl AsRef<str> for Rack {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

impl From<String> for Rack {
    fn from(name: String) -> Self {
        Self::new(&name)
    }
}

impl fmt::Display for Rack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// A token or key. It has no `Display` and a blank `Debug`, so it cannot reach a log by accident.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Secret(String);

impl Secret {
    pub(crate) fn generate() -> Result<Self, getrandom::Error> {
        let mut bytes = [0; 24];
        getrandom::fill(&mut bytes)?;
        Ok(Self(hex::encode(bytes)))
    }

    pub(crate) fn expose(&self) -> &str {
        &self.0
    }

    /// Compares in constant time.
    pub(crate) fn matches(&self, candidate: &[u8]) -> bool {
        self.0.as_bytes().ct_eq(candidate).into()
    }
}

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}
