//! The states and reasons that users see, under the names that the API gives them.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The exit code of an attempt that ran out of time.
pub(crate) const EXIT_TIMED_OUT: i32 = 124;
/// The exit code of a command, or a task, that failed through Mitten's own fault.
pub(crate) const EXIT_MITTEN: i32 = 125;
pub(crate) const EXIT_KILLED: i32 = 137;

/// An enum whose variants have the same snake-case name in JSON and on a terminal.
macro_rules! named {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident),+ $(,)? }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
        #[serde(rename_all = "snake_case")]
        pub(crate) enum $name { $($(#[$variant_doc])* $variant),+ }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.serialize(f)
            }
        }
    };
}

named!(
    /// The state of a job or a task.
    State { Pending, Running, Succeeded, Failed, Killed }
);

impl State {
    pub(crate) fn has_ended(self) -> bool {
        !matches!(self, Self::Pending | Self::Running)
    }
}

named!(AttemptState {
    Running,
    Succeeded,
    Failed,
    Killed,
    /// The attempt's worker went away. This costs the task no retry.
    Lost,
    /// Its room went to a queue under its guarantee, or back to the cluster. This costs the task nothing.
    Preempted,
});

named!(
    /// How near an attempt ran to where its task preferred.
    Locality { Host, Rack, Any }
);

named!(WorkerState { Starting, Idle, Busy, Stopping });

/// Spelt as in `capacity-scheduler.xml`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "UPPERCASE")]
pub(crate) enum QueueState {
    Running,
    Stopped,
}

impl fmt::Display for QueueState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

named!(PoolState { Running, Stopping });

named!(WaitReason { Admission, Capacity, QueueLimit, UserLimit, Locality, Backoff, Dependency, WorkersStarting });

named!(
    /// Where a pool's containers come from.
    ProviderKind { Yarn, Rest, Local, Kubernetes }
);

named!(Stream { Stdout, Stderr });

named!(
    /// What usage is summed by.
    UsageKey { User, Queue, Tag }
);
