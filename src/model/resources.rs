//! Amounts of memory, vcores and other resources, which always count together, and where they are wanted.

use std::fmt;
use std::ops::{Add, AddAssign, Mul, Sub, SubAssign};

use serde::{Deserialize, Serialize};

use super::Host;

const OTHERS: usize = 4;

/// An amount of each resource.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub(crate) struct Resources {
    pub(crate) memory_mb: u64,
    pub(crate) vcores: u64,
    // As in YARN, a further resource is known by its place in a list of names, so that an amount needs no allocation.
    // No setting names one, so these are zero outside the scheduler's tests, and are neither shown nor stored.
    #[serde(skip)]
    pub(crate) others: [u32; OTHERS],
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
        Self { memory_mb, vcores, others: [0; OTHERS] }
    }

    pub(crate) fn fits_in(self, room: Self) -> bool {
        self.memory_mb <= room.memory_mb
            && self.vcores <= room.vcores
            && self.others_beside(room).all(|(amount, room)| amount <= room)
    }

    /// By the resource of which it has the largest share.
    pub(crate) fn percent_of(self, whole: Self) -> f64 {
        let pairs = [(self.memory_mb, whole.memory_mb), (self.vcores, whole.vcores)];
        let percents = pairs.into_iter().chain(self.others_beside(whole));
        percents.map(|(part, whole)| 100.0 * part as f64 / whole.max(1) as f64).fold(0.0, f64::max)
    }

    /// How many of `self` fit in `room`.
    pub(crate) fn count_in(self, room: Self) -> u64 {
        let count = (room.memory_mb / self.memory_mb.max(1)).min(room.vcores / self.vcores.max(1));
        self.others_beside(room).map(|(amount, room)| room / amount).fold(count, u64::min)
    }

    /// The larger amount of each resource.
    pub(crate) fn max(self, other: Self) -> Self {
        self.combine(other, u64::max)
    }

    /// Each further resource of which it has any, with the other's amount of it.
    pub(crate) fn others_beside(self, other: Self) -> impl Iterator<Item = (u64, u64)> {
        self.others.into_iter().zip(other.others).filter(|(own, _)| *own > 0).map(|(a, b)| (a.into(), b.into()))
    }

    /// The same function of each amount.
    pub(crate) fn map(self, function: impl Fn(u64) -> u64) -> Self {
        self.combine(self, |amount, _| function(amount))
    }

    fn combine(self, other: Self, function: impl Fn(u64, u64) -> u64) -> Self {
        let further = |place: usize| function(self.others[place].into(), other.others[place].into());
        Self {
            memory_mb: function(self.memory_mb, other.memory_mb),
            vcores: function(self.vcores, other.vcores),
            others: std::array::from_fn(|place| further(place).min(u32::MAX.into()) as u32),
        }
    }
}

impl Add for Resources {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.combine(other, u64::add)
    }
}

/// It stops at zero.
impl Sub for Resources {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.combine(other, u64::saturating_sub)
    }
}

impl Mul<u64> for Resources {
    type Output = Self;

    fn mul(self, count: u64) -> Self {
        self.map(|amount| amount * count)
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
