//! The words that every other module shares: ids, resources, job specs, states and API replies.

mod admission;
mod attempt;
mod folder;
mod ids;
mod job;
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

pub(crate) use admission::{Admitted, Ending, Refusal};
pub(crate) use attempt::{Counter, Ended, Outcome, Started, source_parts};
pub(crate) use folder::{FolderStep, Inventory, Tally, Winners};
pub(crate) use ids::{AttemptId, Host, JobId, Rack, Secret, WorkerId};
pub(crate) use job::{Job, JobKind, LISTED_TASK_WEIGHT, StageSpec, weigh};
pub(crate) use json::{JsonError, MAX_LISTED_TASKS, from_json};
pub(crate) use lease::{AttemptName, KeepWarm, LeaseRenewal};
pub(crate) use output::{ATTEMPT_HEADER, Frame};
pub(crate) use plan::{Digest, FileSource, OutputPlan, PlannedFile, Role, Split, StagePlan, TaskId};
pub(crate) use pool::{Address, Inherited, ProviderEvent};
pub(crate) use resources::{Place, Resources, WarmProcess};
pub(crate) use spec::{Command, FieldError, JobChange, JobSpec, MAX_RETRIES, TaskSpec, Tasks, check_word};
pub(crate) use stages::{FileSpec, MapReduce, dependencies};
pub(crate) use states::*;
pub(crate) use time::{Now, Time};
pub(crate) use timeline::{SpanCursor, SpanFilter, SpanView};
pub(crate) use tokens::{NewToken, Revocation, TokenList, TokenView, User};
pub(crate) use views::*;
