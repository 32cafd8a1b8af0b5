//! Memory and vcores, which always count together, and where they are wanted.

use std::fmt;
use std::ops::{Add, AddAssign, Mul, Sub, SubAssign};

use serde::{Deserialize, Serialize};

use super::Host;

/// An amount of both resources.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub(crate) struct Resources {
    pub(crate) memory_mb: u64,
    pub(crate) vcores: u64,
}

/// A process that waits in its worker for a task with the same key. Any other task may take its memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct WarmProcess {
    pub(crate) key: u64,
    pub(crate) memory_mb: u64,
}

impl Resources {
    pub(crate) const ZERO: Self = Self::new(0, 0);

    pub(crate) const fn new(memory_mb: u64, vcores: u64) -> Self {
        Self { memory_mb, vcores }
    }

    pub(crate) fn fits_in(self, room: Self) -> bool {
        self.memory_mb <= room.memory_mb && self.vcores <= room.vcores
    }

    /// By the resource of which it has the larger share.
    pub(crate) fn percent_of(self, whole: Self) -> f64 {
        let percent = |part: u64, whole: u64| 100.0 * part as f64 / whole.max(1) as f64;
        percent(self.memory_mb, whole.memory_mb).max(percent(self.vcores, whole.vcores))
    }

    /// How many of `self` fit in `room`.
    pub(crate) fn count_in(self, room: Self) -> u64 {
        (room.memory_mb / self.memory_mb.max(1)).min(room.vcores / self.vcores.max(1))
    }
}

impl Add for Resources {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self::new(self.memory_mb + other.memory_mb, self.vcores + other.vcores)
    }
}

/// It stops at zero.
impl Sub for Resources {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self::new(self.memory_mb.saturating_sub(other.memory_mb), self.vcores.saturating_sub(other.vcores))
    }
}

impl Mul<u64> for Resources {
    type Output = Self;

    fn mul(self, count: u64) -> Self {
        Self::new(self.memory_mb * count, self.vcores * count)
    }
}

impl AddAssign for Resources {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl SubAssign for Resources {
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}

impl fmt::Display for Resources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plural = if self.vcores == 1 { "" } else { "s" };
        write!(f, "{} MB and {} vcore{plural}", self.memory_mb, self.vcores)
    }
}

/// Where a container is wanted. With no hosts, anywhere.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Place {
    pub(crate) hosts: Vec<Host>,
    pub(crate) strict: bool,
}
