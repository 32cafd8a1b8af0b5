//! What the winning attempts of a MapReduce job have left: their counters, and where the maps' output is served.

use std::collections::BTreeMap;

use crate::model::{AttemptId, Counter, TaskId, weigh};

/// The most distinct counters that one job may have. Further ones are only counted, under [`FURTHER`].
const MAX_COUNTERS: usize = 1000;
const FURTHER: (&str, &str) = ("mitten", "counters left out");

#[derive(Default)]
pub(crate) struct Products {
    /// Each task's product is kept until the job ends, since a map's can be taken back until then.
    by_task: BTreeMap<TaskId, Product>,
    /// The counters' sums, by group and name. A sum is wider than a counter, so that taking one back is exact.
    totals: BTreeMap<(String, String), i128>,
    by_task_weight: usize,
    totals_weight: usize,
}

#[derive(Clone)]
pub(crate) struct Product {
    pub(crate) counters: Vec<Counter>,
    /// Where a map's output is served, and by which name.
    pub(crate) kept: Option<(String, AttemptId)>,
}

impl Products {
    pub(crate) fn of(&self, task: TaskId) -> Option<&Product> {
        self.by_task.get(&task)
    }

    pub(super) fn tasks(&self) -> impl Iterator<Item = TaskId> {
        self.by_task.keys().copied()
    }

    pub(super) fn add(&mut self, task: TaskId, product: Product) {
        if product.kept.is_some() || !product.counters.is_empty() {
            self.count(&product.counters, 1);
            self.by_task_weight += product.weight();
            self.by_task.insert(task, product);
        }
    }

    pub(super) fn take_back(&mut self, task: TaskId) {
        if let Some(product) = self.by_task.remove(&task) {
            self.count(&product.counters, -1);
            self.by_task_weight -= product.weight();
        }
    }

    pub(super) fn keep_only_totals(&mut self) {
        (self.by_task, self.by_task_weight) = Default::default();
    }

    pub(super) fn totals(&self) -> impl Iterator<Item = Counter> {
        self.totals.iter().map(|((group, name), total)| Counter {
            group: group.clone(),
            name: name.clone(),
            amount: (*total).clamp(i64::MIN.into(), i64::MAX.into()) as i64,
        })
    }

    pub(super) fn set_totals(&mut self, totals: Vec<Counter>) {
        self.totals_weight = weigh_counters(&totals);
        self.totals = totals.into_iter().map(|total| ((total.group, total.name), total.amount.into())).collect();
    }

    pub(super) fn weight(&self) -> usize {
        self.by_task_weight + self.totals_weight
    }

    pub(super) fn shown_weight(&self) -> usize {
        self.totals_weight
    }

    fn count(&mut self, counters: &[Counter], sign: i128) {
        for Counter { group, name, amount } in counters {
            let (mut key, mut amount) = ((group.clone(), name.clone()), i128::from(*amount));
            if self.totals.len() >= MAX_COUNTERS && !self.totals.contains_key(&key) {
                (key, amount) = ((FURTHER.0.into(), FURTHER.1.into()), 1);
            }
            if !self.totals.contains_key(&key) {
                self.totals_weight += weigh([&key.0, &key.1]);
            }
            *self.totals.entry(key).or_default() += sign * amount;
        }
    }
}

impl Product {
    fn weight(&self) -> usize {
        2 * size_of::<Self>() + weigh_counters(&self.counters) + weigh(self.kept.iter().map(|(address, _)| address))
    }
}

fn weigh_counters(counters: &[Counter]) -> usize {
    weigh(counters.iter().flat_map(|counter| [&counter.group, &counter.name]))
}
