//! Capacities as percentages, weights and absolute resources, and the shares that they come to.

use std::fmt;

use super::{PREFIX, QueueId, QueueTree, ROOT};
use crate::hadoop::conf::value;
use crate::model::{ResourceKind, Resources};
use crate::settings::reader::{Reader, Setting};

/// Hadoop's allowance on a sum of percentages.
const TOLERANCE: f64 = 0.05;

/// A part of a profile, from 0 to 1, for each resource.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Fraction {
    pub(crate) memory: f64,
    pub(crate) vcores: f64,
    pub(crate) others: [f64; ResourceKind::MOST],
}

impl Fraction {
    pub(crate) const WHOLE: Self = Self { memory: 1.0, vcores: 1.0, others: [1.0; ResourceKind::MOST] };

    /// That part of `size`, rounded down.
    pub(crate) fn of(self, size: Resources) -> Resources {
        Resources {
            memory_mb: whole(self.memory * size.memory_mb as f64),
            vcores: whole(self.vcores * size.vcores as f64),
            others: std::array::from_fn(|place| whole(self.others[place] * f64::from(size.others[place])) as u32),
        }
    }

    pub(crate) fn times(self, factor: f64) -> Self {
        Self {
            memory: self.memory * factor,
            vcores: self.vcores * factor,
            others: self.others.map(|part| part * factor),
        }
    }

    pub(crate) fn is_zero(self) -> bool {
        self.memory <= 0.0 || self.vcores <= 0.0
    }
}

/// Rounds down, but not for the error of binary fractions: 0.29 * 100 is 29.
pub(super) fn whole(amount: f64) -> u64 {
    (amount + 1e-6) as u64
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Share {
    pub(crate) guarantee: Fraction,
    pub(crate) maximum: Fraction,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Amount {
    Percent(f64),
    Weight(f64),
    /// In megabytes or vcores.
    Absolute(f64),
}

/// The value of `capacity` or `maximum-capacity`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Vector {
    memory: Amount,
    /// `None` when only memory is given: vcores then follow it.
    vcores: Option<Amount>,
    others: [Option<Amount>; ResourceKind::MOST],
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Capacity {
    guarantee: Vector,
    maximum: Vector,
}

impl Capacity {
    pub(super) fn read(reader: &mut Reader<'_>, path: &str, default_percent: f64) -> Self {
        let percent = |percent| Vector::of_memory(Amount::Percent(percent));
        let mut read = |name: &str, default: f64| {
            let key = format!("{PREFIX}{path}.{name}");
            match reader.or(&key, percent(default)) {
                // Hadoop takes both of these values to mean that there is no maximum.
                Vector { memory: Amount::Percent(-1.0) | Amount::Absolute(0.0), .. } if default == 100.0 => {
                    percent(100.0)
                }
                vector if path == "root" && vector != percent(100.0) => {
                    reader.warn(&key, format!("{key} is ignored: root is always 100%"));
                    percent(100.0)
                }
                vector if vector.amounts().all(Amount::is_in_range) => vector,
                vector => {
                    reader
                        .error(&key, format!("{key} is {vector}, but percentages are 0 to 100 and weights 0 to 10000"));
                    percent(default)
                }
            }
        };
        let capacity = Self { guarantee: read("capacity", default_percent), maximum: read("maximum-capacity", 100.0) };
        if capacity.maximum.amounts().any(|amount| matches!(amount, Amount::Weight(_))) {
            let key = format!("{PREFIX}{path}.maximum-capacity");
            reader.error(&key, format!("{key} cannot be a weight: give a percentage or absolute resources"));
        }
        capacity
    }
}

impl QueueTree {
    /// Each queue's share of a profile that can grow to `size`.
    pub(crate) fn shares(&self, size: Resources) -> Vec<Share> {
        // A resource that a queue does not name follows its memory.
        let of = |total: f64, named: &dyn Fn(Vector) -> Option<Amount>| {
            self.fractions(total, |vector| match (named(vector), vector.memory) {
                (Some(amount), _) => amount,
                (None, Amount::Absolute(memory)) => Amount::Absolute(memory * total / size.memory_mb as f64),
                (None, relative) => relative,
            })
        };
        let memory = of(size.memory_mb as f64, &|vector| Some(vector.memory));
        let vcores = of(size.vcores as f64, &|vector| vector.vcores);
        let others: [_; ResourceKind::MOST] =
            std::array::from_fn(|place| of(size.others[place].max(1).into(), &|vector| vector.others[place]));
        let share = |id: QueueId| {
            let fraction = |pick: fn((f64, f64)) -> f64| Fraction {
                memory: pick(memory[id]),
                vcores: pick(vcores[id]),
                others: others.each_ref().map(|all| pick(all[id])),
            };
            Share { guarantee: fraction(|pair| pair.0), maximum: fraction(|pair| pair.1) }
        };
        self.ids().map(share).collect()
    }

    /// Guarantee and maximum in one resource. Absolute amounts are served first, and shrink
    /// together if the parent is too small; percentages divide the rest, and weights what is left.
    fn fractions(&self, total: f64, pick: impl Fn(Vector) -> Amount) -> Vec<(f64, f64)> {
        let mut fractions = vec![(1.0, 1.0); self.queues.len()];
        for (parent, queue) in self.queues.iter().enumerate() {
            let (guarantee, maximum) = fractions[parent];
            let (mut absolutes, mut percents, mut weights) = (0.0, 0.0, 0.0);
            for child in &queue.children {
                match pick(self[*child].capacity.guarantee) {
                    Amount::Absolute(amount) => absolutes += amount / total,
                    Amount::Percent(percent) => percents += percent / 100.0,
                    Amount::Weight(weight) => weights += weight,
                }
            }
            let rest = f64::max(guarantee - absolutes, 0.0);
            for child in &queue.children {
                let capacity = self[*child].capacity;
                let own = match pick(capacity.guarantee) {
                    Amount::Absolute(0.0) | Amount::Weight(0.0) => 0.0,
                    Amount::Absolute(amount) => amount / total * f64::min(guarantee / absolutes, 1.0),
                    Amount::Percent(percent) => rest * percent / 100.0,
                    Amount::Weight(weight) => rest * f64::max(1.0 - percents, 0.0) * weight / weights,
                };
                let most = match pick(capacity.maximum) {
                    Amount::Absolute(amount) => f64::min(amount / total, maximum),
                    Amount::Percent(percent) => maximum * percent / 100.0,
                    Amount::Weight(_) => maximum,
                };
                fractions[*child] = (own, most);
            }
        }
        fractions
    }

    /// Hadoop's rules for capacities that belong together.
    pub(super) fn check_capacities(&self, reader: &mut Reader<'_>, shares: &[Share]) {
        let legacy = reader.or(&format!("{PREFIX}legacy-queue-mode.enabled"), true);
        for id in self.ids() {
            let key = |name| format!("{PREFIX}{}.{name}", self[id].path);
            let allow_zero_sum = !self[id].is_leaf() && reader.or(&key("allow-zero-capacity-sum"), false);
            if let Some(problem) = self.problem_among_children(id, legacy, allow_zero_sum) {
                let children = self[id].children.iter().map(|child| &self[*child]);
                let listing: Vec<_> =
                    children.clone().map(|child| format!("{} {}", child.path, child.capacity.guarantee)).collect();
                let keys = children.map(|child| format!("{PREFIX}{}.capacity", child.path));
                let last =
                    keys.filter(|key| reader.conf.origin(key).is_some()).max_by_key(|key| reader.conf.origin(key));
                let message = format!("the children of {} {problem}\n  {}", self[id].path, listing.join(", "));
                reader.error(&last.unwrap_or_else(|| key("queues")), message);
            }
            let Capacity { guarantee, maximum } = self[id].capacity;
            let above = self[id].parent.map(|parent| self[parent].capacity.maximum);
            let path = &self[id].path;
            if guarantee.exceeds(maximum) {
                reader.error(
                    &key("capacity"),
                    format!("the capacity of {path}, {guarantee}, is above its maximum, {maximum}"),
                );
            } else if let Some(above) = above.filter(|above| maximum.exceeds(*above)) {
                reader.error(
                    &key("maximum-capacity"),
                    format!("the maximum of {path}, {maximum}, is above its parent's, {above}"),
                );
            } else if shares[id].guarantee.memory > shares[id].maximum.memory + 1e-9 {
                reader
                    .warn(&key("capacity"), format!("{path} can never reach its capacity, since its maximum is lower"));
            }
        }
    }

    fn problem_among_children(&self, id: QueueId, legacy: bool, allow_zero_sum: bool) -> Option<String> {
        let own = self[id].capacity.guarantee;
        let children: Vec<Vector> = self[id].children.iter().map(|child| self[*child].capacity.guarantee).collect();
        let amounts = || children.iter().flat_map(|child| child.amounts());
        let absolute = amounts().any(|amount| matches!(amount, Amount::Absolute(_)));
        let weighted = amounts().any(|amount| matches!(amount, Amount::Weight(_)));
        let percent: f64 =
            children.iter().map(|child| if let Amount::Percent(percent) = child.memory { percent } else { 0.0 }).sum();
        let shown = (percent * 1e4).round() / 1e4;
        if children.is_empty() {
            None
        } else if !legacy {
            (percent > 100.0 + TOLERANCE).then(|| format!("add up to {shown}%, more than 100%"))
        } else if [absolute, weighted, percent > 0.0].into_iter().filter(|used| *used).count() > 1 {
            Some(format!(
                "mix percentages, weights or absolute resources, which needs {PREFIX}legacy-queue-mode.enabled=false"
            ))
        } else if id != ROOT && absolute != matches!(own.memory, Amount::Absolute(_)) {
            Some(format!("and their parent, at {own}, must all have absolute resources, or none"))
        } else if absolute {
            let total = |pick: fn(&Vector) -> Option<Amount>| {
                Amount::Absolute(children.iter().filter_map(|child| pick(child)?.absolute()).sum())
            };
            let sum = Vector {
                vcores: Some(total(|child| child.vcores)),
                ..Vector::of_memory(total(|child| Some(child.memory)))
            };
            sum.exceeds(own).then(|| format!("add up to {sum}, more than their parent's {own}"))
        } else if weighted {
            None
        } else if percent < TOLERANCE {
            let needs_some = matches!(own.memory, Amount::Percent(percent) if percent > 0.0);
            (needs_some && !allow_zero_sum).then(|| "add up to 0%, not 100%".into())
        } else if (percent - 100.0).abs() > TOLERANCE {
            Some(format!("add up to {shown}%, not 100%"))
        } else {
            (own.memory == Amount::Percent(0.0) && !allow_zero_sum)
                .then(|| "add up to 100%, but their parent has 0%".into())
        }
    }
}

impl Amount {
    fn absolute(self) -> Option<f64> {
        if let Self::Absolute(amount) = self { Some(amount) } else { None }
    }

    fn is_in_range(self) -> bool {
        match self {
            Self::Percent(percent) => (0.0..=100.0).contains(&percent),
            Self::Weight(weight) => (0.0..=10_000.0).contains(&weight),
            Self::Absolute(amount) => amount >= 0.0,
        }
    }

    /// An entry between brackets: `50%`, `2w`, or a quantity that may have a unit.
    fn parse_entry(text: &str) -> Option<Self> {
        const UNITS: [(&str, f64); 10] = [
            ("Ki", 1.0 / 1024.0),
            ("Mi", 1.0),
            ("Gi", 1024.0),
            ("Ti", 1_048_576.0),
            ("Pi", 1_073_741_824.0),
            ("k", 1e3 / 1_048_576.0),
            ("M", 1e6 / 1_048_576.0),
            ("G", 1e9 / 1_048_576.0),
            ("T", 1e12 / 1_048_576.0),
            ("", 1.0),
        ];
        if let Some(percent) = text.strip_suffix('%') {
            return value::float(percent).map(Self::Percent);
        }
        if let Some(weight) = text.strip_suffix('w') {
            return value::float(weight).map(Self::Weight);
        }
        UNITS.iter().find_map(|(unit, megabytes)| {
            Some(Self::Absolute((value::float(text.strip_suffix(unit)?)? * megabytes).floor()))
        })
    }
}

impl Vector {
    fn of_memory(memory: Amount) -> Self {
        Self { memory, vcores: None, others: Default::default() }
    }

    fn amounts(self) -> impl Iterator<Item = Amount> {
        [Some(self.memory), self.vcores].into_iter().flatten()
    }

    /// Whether an absolute amount is above the other's absolute amount of the same resource.
    fn exceeds(self, other: Self) -> bool {
        self.amounts()
            .zip(other.amounts())
            .any(|(own, other)| own.absolute().zip(other.absolute()).is_some_and(|(own, other)| own > other))
    }

    /// Reads `memory=4Gi,vcores=2`. A resource that no profile has is skipped, as Hadoop skips those it does not know.
    fn parse_entries(text: &str) -> Option<Self> {
        let (mut memory, mut vcores, mut others) = (None, None, [None; ResourceKind::MOST]);
        for entry in value::list(text) {
            match entry.split_once('=').map(|(name, amount)| (name.trim(), amount.trim()))? {
                ("memory" | "memory-mb", amount) => memory = Some(Amount::parse_entry(amount)?),
                ("vcores", amount) => vcores = Some(Amount::parse_entry(amount)?),
                (name, amount) => {
                    if let Some(kind) = ResourceKind::find(name) {
                        others[kind.place()] = Some(Amount::parse_entry(amount).filter(|amount| amount.is_in_range())?);
                    }
                }
            }
        }
        Some(Self { others, memory: memory?, vcores: vcores.filter(|vcores| *vcores != Amount::Absolute(0.0)) })
    }
}

impl Setting for Vector {
    const EXPECTED: &str =
        "a percentage such as 50 (without %), a weight such as 2w, or resources such as [memory=4096,vcores=4]";

    fn parse(text: &str) -> Option<Self> {
        if let Some(entries) = text.strip_prefix('[') {
            return Self::parse_entries(entries.strip_suffix(']')?);
        }
        let memory = match text.strip_suffix('w') {
            Some(weight) => Amount::Weight(value::float(weight)?),
            None => Amount::Percent(value::float(text)?),
        };
        Some(Self::of_memory(memory))
    }

    fn show(&self) -> Option<String> {
        Some(self.to_string().trim_end_matches('%').to_owned())
    }
}

/// The value of `maximum-allocation`.
impl Setting for Resources {
    const EXPECTED: &str = "resources such as memory-mb=4096,vcores=4";

    fn parse(text: &str) -> Option<Self> {
        let Vector { memory, vcores, others } = Vector::parse_entries(text.trim_matches(['[', ']']))?;
        let most = |amount: Option<Amount>| amount.and_then(Amount::absolute).unwrap_or(f64::MAX);
        Some(Self {
            memory_mb: memory.absolute()? as u64,
            vcores: most(vcores) as u64,
            others: others.map(|amount| most(amount) as u32),
        })
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Percent(percent) => write!(f, "{percent}%"),
            Self::Weight(weight) => write!(f, "{weight}w"),
            Self::Absolute(amount) => write!(f, "{}", amount.abs()),
        }
    }
}

impl fmt::Display for Vector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.memory, self.vcores) {
            (memory, Some(vcores)) => write!(f, "[memory={memory},vcores={vcores}]"),
            (memory @ Amount::Absolute(_), None) => write!(f, "[memory={memory}]"),
            (relative, None) => relative.fmt(f),
        }
    }
}
