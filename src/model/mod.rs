//! The words that every other module shares: ids, resources, job specs, states and API replies.

mod ids;
mod json;
mod lease;
mod output;
mod plan;
mod pool;
mod resources;
mod spec;
mod stages;
mod states;
mod time;
mod timeline;
mod tokens;
mod views;

pub(crate) use ids::{AttemptId, Host, JobId, Rack, Secret, WorkerId};
pub(crate) use json::{JsonError, MAX_LISTED_TASKS, from_json};
pub(crate) use lease::{AttemptName, KeepWarm, LeaseRenewal};
pub(crate) use output::{ATTEMPT_HEADER, Frame};
pub(crate) use plan::{Digest, PlannedFile, Role, Split, StagePlan, TaskId};
pub(crate) use pool::{Address, Inherited, ProviderEvent};
pub(crate) use resources::{Place, Resources, WarmProcess};
pub(crate) use spec::{Command, FieldError, JobChange, JobSpec, MAX_RETRIES, TaskSpec, Tasks, check_word};
pub(crate) use stages::{FileSpec, MapReduce};
pub(crate) use states::*;
pub(crate) use time::Time;
pub(crate) use timeline::{SpanCursor, SpanFilter, SpanView};
pub(crate) use tokens::{NewToken, Revocation, TokenList, TokenView};
pub(crate) use views::*;
