//! Amounts of memory, vcores and other resources, which always count together, and where they are wanted.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::{Add, AddAssign, Mul, Sub, SubAssign};
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

use super::Host;

/// YARN's name for a GPU.
pub(crate) const GPU: &str = "yarn.io/gpu";
/// This variable tells a task which GPUs are its own.
pub(crate) const DEVICES_VARIABLE: &str = "CUDA_VISIBLE_DEVICES";

/// As in YARN, a further resource is known by its place in a list of names that only grows, so that an amount needs no
/// allocation. Only settings, the journal and a master's replies add to it, never a job.
static NAMES: [OnceLock<String>; ResourceKind::MOST] = [const { OnceLock::new() }; ResourceKind::MOST];

/// A resource beside memory and vcores.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ResourceKind(usize);

/// An amount of each resource.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub(crate) struct Resources {
    pub(crate) memory_mb: u64,
    pub(crate) vcores: u64,
    /// Any others, by YARN's names.
    #[serde(rename = "resources", default, with = "by_name", skip_serializing_if = "by_name::is_empty")]
    #[schema(value_type = BTreeMap<String, u32>)]
    pub(crate) others: [u32; ResourceKind::MOST],
}

impl ResourceKind {
    pub(crate) const MOST: usize = 4;

    /// `None` if the list is full.
    pub(crate) fn register(name: &str) -> Option<Self> {
        NAMES.iter().position(|known| known.get_or_init(|| name.into()) == name).map(Self)
    }

    pub(crate) fn find(name: &str) -> Option<Self> {
        Self::all().find(|kind| kind.name() == name)
    }

    pub(crate) fn all() -> impl Iterator<Item = Self> {
        (0..Self::MOST).map(Self).take_while(|kind| NAMES[kind.0].get().is_some())
    }

    pub(crate) fn name(self) -> &'static str {
        NAMES[self.0].get().map_or("", String::as_str)
    }

    /// The resource's position in [`Resources::others`].
    pub(crate) fn place(self) -> usize {
        self.0
    }
}

mod by_name {
    use serde::{Deserializer, Serializer};

    use super::*;

    type Amounts = [u32; ResourceKind::MOST];

    pub(super) fn is_empty(others: &Amounts) -> bool {
        *others == Amounts::default()
    }

    pub(super) fn serialize<S: Serializer>(others: &Amounts, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(Resources { others: *others, ..Resources::ZERO }.named())
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Amounts, D::Error> {
        Ok(Resources::ZERO.with_named(BTreeMap::deserialize(deserializer)?).others)
    }
}

/// A process that waits in its worker for a task with the same key. Any other task may take its memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct WarmProcess {
    pub(crate) key: u64,
    /// What the scheduler matches. It is the key, except for a room, which is placed before its command is known.
    pub(crate) kind: u64,
    pub(crate) memory_mb: u64,
}

impl Resources {
    pub(crate) const ZERO: Self = Self::new(0, 0);
    pub(crate) const UNLIMITED: Self =
        Self { memory_mb: u64::MAX, vcores: u64::MAX, others: [u32::MAX; ResourceKind::MOST] };

    pub(crate) const fn new(memory_mb: u64, vcores: u64) -> Self {
        Self { memory_mb, vcores, others: [0; ResourceKind::MOST] }
    }

    /// A kind for which the list has no room is left out. No profile has it, since the settings are read first.
    pub(crate) fn with_named(mut self, amounts: BTreeMap<String, u32>) -> Self {
        for (name, amount) in amounts {
            if let Some(kind) = ResourceKind::register(&name) {
                self.others[kind.0] = amount;
            }
        }
        self
    }

    /// Lists each further resource of which there is any.
    pub(crate) fn named(self) -> impl Iterator<Item = (&'static str, u32)> {
        ResourceKind::all().map(move |kind| (kind.name(), self.others[kind.0])).filter(|(_, amount)| *amount > 0)
    }

    pub(crate) fn gpus(self) -> u32 {
        ResourceKind::find(GPU).map_or(0, |kind| self.others[kind.0])
    }

    pub(crate) fn only_others(self) -> Self {
        Self { others: self.others, ..Self::ZERO }
    }

    pub(crate) fn fits_in(self, room: Self) -> bool {
        self.memory_mb <= room.memory_mb && self.vcores <= room.vcores && (self - room).others == Self::ZERO.others
    }

    /// The share of `whole`, by the resource of which the share is largest.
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
        self.combine(other, u64::max, u32::max)
    }

    /// Lists each further resource of which `self` has any, with both amounts of it.
    pub(crate) fn others_beside(self, other: Self) -> impl Iterator<Item = (u64, u64)> {
        self.others.into_iter().zip(other.others).filter(|(own, _)| *own > 0).map(|(a, b)| (a.into(), b.into()))
    }

    /// The same function of each amount.
    pub(crate) fn map(self, function: impl Fn(u64) -> u64) -> Self {
        let narrow = |amount: u32, _| function(amount.into()).try_into().unwrap_or(u32::MAX);
        self.combine(self, |amount, _| function(amount), narrow)
    }

    /// The further resources have a function of their own width, so that one instruction does them all.
    fn combine(self, other: Self, function: impl Fn(u64, u64) -> u64, narrow: impl Fn(u32, u32) -> u32) -> Self {
        Self {
            memory_mb: function(self.memory_mb, other.memory_mb),
            vcores: function(self.vcores, other.vcores),
            others: std::array::from_fn(|place| narrow(self.others[place], other.others[place])),
        }
    }
}

impl Add for Resources {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.combine(other, u64::add, u32::saturating_add)
    }
}

/// A difference stops at zero.
impl Sub for Resources {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.combine(other, u64::saturating_sub, u32::saturating_sub)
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
        let mut parts = vec![format!("{} MB", self.memory_mb), format!("{} vcore{plural}", self.vcores)];
        parts.extend(self.named().map(|(name, amount)| format!("{amount} {name}")));
        let last = parts.pop().unwrap_or_default();
        write!(f, "{} and {last}", parts.join(", "))
    }
}

/// Where a container is wanted. If there are no hosts, anywhere will do.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Place {
    pub(crate) hosts: Vec<Host>,
    pub(crate) strict: bool,
}
