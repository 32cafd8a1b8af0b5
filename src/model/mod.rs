//! The words that every other module shares: ids, resources, job specs, states and API replies.

mod ids;
mod json;
mod output;
mod resources;
mod spec;
mod states;
mod time;
mod views;

pub(crate) use ids::{AttemptId, Host, JobId, Rack, Secret, WorkerId};
pub(crate) use json::{JsonError, from_json};
pub(crate) use output::Frame;
pub(crate) use resources::{Place, Resources};
pub(crate) use spec::{Command, FieldError, JobChange, JobSpec, Tasks};
pub(crate) use states::*;
pub(crate) use time::Time;
pub(crate) use views::*;
