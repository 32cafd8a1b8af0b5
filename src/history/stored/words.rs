//! The small stored types, which the others are made of.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Stored, stored_enum, stored_struct};
use crate::history;
use crate::model::{self, AttemptId, Host, JobId, TaskId, Time};

stored_enum!(#[serde(rename_all = "snake_case")] State for model::State { Pending, Running, Succeeded, Failed, Killed });
stored_enum!(#[serde(rename_all = "snake_case")] AttemptState for model::AttemptState {
    Running, Succeeded, Failed, Killed, Lost, Preempted,
});
stored_enum!(#[serde(rename_all = "snake_case")] Locality for model::Locality { Host, Rack, Any });
stored_enum!(#[serde(rename_all = "snake_case")] Stream for model::Stream { Stdout, Stderr });
stored_enum!(Ending for model::Ending { Succeeded, Failed, Killed, Expired });
stored_enum!(StagePhase for history::StagePhase { Waiting, Running, Committing(ending: Ending), Ended(ending: Ending) });
stored_enum!(FolderState for history::FolderState {
    Untouched, Open, Filled(found: Inventory), Closed(left: Option<Inventory>), Vetted, Cleared,
});
stored_enum!(Outcome for model::Outcome {
    Exited(code: i32),
    Signalled(signal: i32),
    TimedOut,
    NotStarted { exit_code: i32, cause: String },
    Stopped,
    OutOfMemory { used_mb: u64, booked_mb: u64 },
    Lost(cause: String),
    WorkerUnfit(cause: String),
    Unable(cause: String),
    SourceLost { address: String, cause: String },
    Declared,
});
stored_enum!(JobResult for model::JobResult { Succeeded, Failed, Killed });

stored_struct!(Started for model::Started { attempt: AttemptId, job: JobId, task: TaskId, number: u32 });
stored_struct!(Counter for model::Counter { group: String, name: String, amount: i64 });
stored_struct!(Tally for model::Tally { files: u64, bytes: u64, names: u64 });
stored_struct!(Inventory for model::Inventory { tally: Tally, times: u64, is_marked: bool });
stored_struct!(Split for model::Split {
    location: String,
    range: Range<u64>,
    file_bytes: u64,
    hosts: Vec<Host>,
    #[serde(default)]
    batch: Option<u32>,
});
stored_struct!(Part for history::Part { epoch: u32, range: Range<u64> });
stored_struct!(Stretch for history::Stretch { attempt: AttemptId, range: Range<u64>, bytes: u64 });
stored_struct!(Lease for history::Lease {
    tasks: u32,
    hosts: Vec<Host>,
    is_released: bool,
    #[serde(default)]
    has_failed: bool,
});
stored_struct!(Worker for history::Worker {
    container: Container,
    profile: String,
    size: Resources,
    #[serde(default)]
    is_drained: bool,
    #[serde(default)]
    is_outdated: bool,
});
stored_struct!(Upload for history::Upload { file: String, bytes: u64, awaited_until: Option<Time> });
stored_struct!(Status for model::Status {
    url: Option<String>,
    progress: Option<f64>,
    message: String,
    details: BTreeMap<String, String>,
    result: Option<JobResult>,
});
stored_struct!(User for model::User { name: String, is_admin: bool, #[serde(default)] groups: Vec<String> });
stored_struct!(Grant for history::Grant { user: User, created_at: Time, #[serde(default)] expires_at: Option<Time> });

#[derive(Serialize, Deserialize)]
pub(super) struct Resources {
    memory_mb: u64,
    vcores: u64,
    #[serde(default)]
    others: BTreeMap<String, u32>,
}

impl Stored<model::Resources> for Resources {
    fn store(amounts: &model::Resources) -> Self {
        let others = amounts.named().map(|(name, amount)| (name.into(), amount)).collect();
        Self { memory_mb: amounts.memory_mb, vcores: amounts.vcores, others }
    }

    fn load(self) -> model::Resources {
        model::Resources::new(self.memory_mb, self.vcores).with_named(self.others)
    }
}

/// It shares the live container until it is encoded, since a snapshot has thousands and the master must not copy them.
#[derive(Clone, Serialize, Deserialize)]
#[serde(from = "ContainerFields", into = "ContainerFields")]
pub(super) struct Container(Arc<history::Container>);

#[derive(Serialize, Deserialize)]
struct ContainerFields {
    id: String,
    host: Host,
    #[serde(default)]
    address: Option<Host>,
}

impl From<Container> for ContainerFields {
    fn from(Container(live): Container) -> Self {
        Self { id: live.id.clone(), host: live.host.clone(), address: live.address.clone() }
    }
}

impl From<ContainerFields> for Container {
    fn from(ContainerFields { id, host, address }: ContainerFields) -> Self {
        Self(Arc::new(history::Container { id, host, address }))
    }
}

impl Stored<Arc<history::Container>> for Container {
    fn store(container: &Arc<history::Container>) -> Self {
        Self(container.clone())
    }

    fn load(self) -> Arc<history::Container> {
        self.0
    }
}
