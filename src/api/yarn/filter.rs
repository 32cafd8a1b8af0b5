//! The query of a list. As in Hadoop, an unknown parameter is ignored, an empty one is unset, and a list may
//! be given with commas or by repeating its name.

use std::ops::RangeInclusive;

use super::report::{FINAL_STATES, states_of};
use crate::master::Report;
use crate::model::{FieldError, QueueView, Time};

const STATES: [&str; 8] = ["NEW", "NEW_SAVING", "SUBMITTED", "ACCEPTED", "RUNNING", "FINISHED", "FAILED", "KILLED"];

#[derive(serde::Deserialize)]
#[serde(transparent)]
pub(super) struct Query(Vec<(String, String)>);

pub(super) struct Filter {
    pub(super) limit: usize,
    states: Vec<String>,
    final_states: Vec<String>,
    types: Vec<String>,
    tags: Vec<String>,
    user: Option<String>,
    name: Option<String>,
    /// The paths of the queues that the name fits. A parent stands for the leaves below it.
    queues: Option<Vec<String>>,
    started: RangeInclusive<u64>,
    finished: RangeInclusive<u64>,
}

impl Query {
    fn all(&self, name: &str) -> impl Iterator<Item = &String> {
        self.0.iter().filter(move |(key, value)| key == name && !value.is_empty()).map(|(_, value)| value)
    }

    /// Returns the items in upper case.
    fn list(&self, name: &str) -> Vec<String> {
        let items = self.all(name).flat_map(|value| value.split(',')).map(|item| item.trim().to_uppercase());
        items.filter(|item| !item.is_empty()).collect()
    }

    pub(super) fn choices(&self, name: &str, known: &[&str]) -> Result<Vec<String>, FieldError> {
        let chosen = self.list(name);
        match chosen.iter().find(|choice| !known.contains(&choice.as_str())) {
            Some(other) => Err(FieldError::new(name, format!("{other:?} is not one of {}", known.join(", ")))),
            None => Ok(chosen),
        }
    }

    fn number(&self, name: &str, least: u64) -> Result<Option<u64>, FieldError> {
        let wrong = || FieldError::new(name, format!("must be a whole number, {least} or more"));
        self.all(name).next().map(|text| text.parse().ok().filter(|it| *it >= least).ok_or_else(wrong)).transpose()
    }

    fn period(&self, name: &str) -> Result<RangeInclusive<u64>, FieldError> {
        let (begin, end) = (format!("{name}Begin"), format!("{name}End"));
        let period = self.number(&begin, 0)?.unwrap_or(0)..=self.number(&end, 0)?.unwrap_or(u64::MAX);
        if period.is_empty() { Err(FieldError::new(end, format!("is before {begin}"))) } else { Ok(period) }
    }
}

impl Filter {
    pub(super) fn read(query: &Query, queues: &[QueueView]) -> Result<Self, FieldError> {
        let paths_for = |name: &String| {
            let paths = queues.iter().map(|queue| queue.summary.path.clone());
            let paths = Vec::from_iter(paths.filter(|path| format!(".{path}").ends_with(&format!(".{name}"))));
            if paths.is_empty() {
                Err(FieldError::new("queue", format!("there is no queue {name:?}")))
            } else {
                Ok(paths)
            }
        };
        Ok(Self {
            limit: query.number("limit", 1)?.map_or(usize::MAX, |limit| limit as usize),
            states: [query.choices("states", &STATES)?, query.choices("state", &STATES)?].concat(),
            final_states: query.choices("finalStatus", &FINAL_STATES)?,
            types: query.list("applicationTypes"),
            tags: query.list("applicationTags"),
            user: query.all("user").next().cloned(),
            name: query.all("name").next().cloned(),
            queues: query.all("queue").next().map(paths_for).transpose()?,
            started: query.period("startedTime")?,
            finished: query.period("finishedTime")?,
        })
    }

    pub(super) fn admits(&self, Report { job, kind, .. }: &Report) -> bool {
        let has = |wanted: &[String], own: &str| wanted.is_empty() || wanted.contains(&own.to_uppercase());
        let (state, final_state) = states_of(job.state);
        has(&self.states, state)
            && has(&self.final_states, final_state)
            && has(&self.types, kind)
            && (self.tags.is_empty() || job.tags.iter().any(|tag| has(&self.tags, tag)))
            && self.user.as_ref().is_none_or(|user| *user == job.user)
            && (self.name.is_none() || self.name == job.name)
            && self.queues.as_ref().is_none_or(|queues| {
                queues.iter().any(|queue| format!("{}.", job.queue).starts_with(&format!("{queue}.")))
            })
            && self.started.contains(&job.submitted_at.millis())
            && self.finished.contains(&job.ended_at.map_or(0, Time::millis))
    }
}
