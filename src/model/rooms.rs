//! Jobs with a leader: a task that books rooms in the pool as it goes, and later says what is to run in each.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::spec::{check_hosts, check_label, require};
use super::{AttemptState, Command, FieldError, Host, JobSpec, KeepWarm, Rack, Resources, StageSpec, Tasks, json};

/// A job with a leader has the leader's own stage, and one for each kind of room.
pub(crate) const MAX_LED_STAGES: usize = 64;
pub(crate) const LEADER_STAGE: &str = "leader";
const MAX_WANTED_ROOMS: usize = 2000;
const MAX_NAMED_ROOMS: usize = 20_000;

/// The job's one task books rooms for further tasks, and says how the job ends.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields, expecting = "an object, perhaps with `type`")]
pub(crate) struct Leader {
    /// What kind of application it is, for lists.
    #[serde(rename = "type")]
    pub(crate) kind: String,
}

/// The body of `PUT /v1/task/rooms`.
#[derive(Clone, Debug, Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields, expecting = "an object with `wanted` or `release`")]
pub(crate) struct Booking {
    /// All that the leader wants now, beside the rooms that it has been granted.
    pub(crate) wanted: Vec<WantedRooms>,
    /// Rooms to give back. What runs in them is stopped.
    pub(crate) release: Vec<RoomName>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields, expecting = "an object with `stage` and `hosts`")]
pub(crate) struct WantedRooms {
    /// The name of this kind of room. Its first use fixes the size.
    pub(crate) stage: String,
    #[serde(deserialize_with = "json::whole")]
    pub(crate) memory_mb: Option<u32>,
    #[serde(deserialize_with = "json::whole")]
    pub(crate) vcores: Option<u32>,
    #[serde(deserialize_with = "json::whole_by_name")]
    pub(crate) resources: BTreeMap<String, u32>,
    /// For each room, the hosts that it prefers.
    pub(crate) hosts: Vec<Vec<Host>>,
    pub(crate) racks: Vec<Rack>,
    pub(crate) strict: bool,
    /// How many rooms of this kind the leader knows to have been granted. Any later ones count as wanted ones.
    pub(crate) seen: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "an object with `stage` and `task`")]
pub(crate) struct RoomName {
    pub(crate) stage: String,
    pub(crate) task: u32,
}

/// The body of `POST /v1/task/rooms/news`: what the leader knows.
#[derive(Clone, Debug, Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields, expecting = "an object with `seen` and `open`")]
pub(crate) struct KnownRooms {
    /// For each kind, how many it knows to have been granted.
    pub(crate) seen: BTreeMap<String, u32>,
    /// The granted rooms whose end the leader has yet to hear of.
    pub(crate) open: Vec<RoomName>,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub(crate) struct RoomNews {
    /// The rooms that are new to the leader, in order, and the open ones that have ended.
    pub(crate) rooms: Vec<RoomView>,
    /// How much more the job could have now, in rooms of its largest kind.
    pub(crate) headroom: Resources,
    /// Workers on which the job has run, and which have gone with its folder there.
    pub(crate) lost_workers: Vec<String>,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
#[schema(as = Room)]
pub(crate) struct RoomView {
    pub(crate) stage: String,
    pub(crate) task: u32,
    /// The room's number is above 1, and no other room of the job has it.
    pub(crate) number: u32,
    /// Whether an earlier attempt of the leader booked the room. The room is then being stopped, or has been.
    pub(crate) is_of_earlier_attempt: bool,
    pub(crate) worker: String,
    pub(crate) host: Host,
    /// The host at which other tasks reach the room, which may differ from the name of its node.
    pub(crate) address: Host,
    pub(crate) state: AttemptState,
    pub(crate) exit_code: Option<i32>,
    pub(crate) reason: Option<String>,
}

/// The body of `POST /v1/task/rooms/start`. The task has the job's files.
#[derive(Clone, Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "an object with `room` and `command`")]
pub(crate) struct RoomStart {
    pub(crate) room: RoomName,
    pub(crate) command: Command,
    #[serde(default, deserialize_with = "json::variables")]
    #[schema(value_type = BTreeMap<String, json::Scalar>)]
    pub(crate) env: BTreeMap<String, String>,
    #[serde(default)]
    pub(crate) keep_warm: Option<Box<KeepWarm>>,
    /// A key in hexadecimal. If it is given, the worker serves the job's folder to those who have the same key.
    #[serde(default)]
    pub(crate) shuffle_key: Option<String>,
}

#[derive(Clone, Copy, Debug, Serialize, ToSchema)]
pub(crate) struct RoomStarted {
    pub(crate) shuffle_port: u16,
}

impl Booking {
    pub(crate) fn check(&self) -> Result<(), FieldError> {
        let rooms: usize = self.wanted.iter().map(|kind| kind.hosts.len()).sum();
        require(rooms <= MAX_WANTED_ROOMS, "wanted", format_args!("has more than {MAX_WANTED_ROOMS} rooms"))?;
        require(self.wanted.len() < MAX_LED_STAGES, "wanted", "has more kinds of room than a job may have")?;
        check_names("release", &self.release)?;
        self.wanted.iter().try_for_each(|kind| {
            require(!["", LEADER_STAGE].contains(&&*kind.stage), "stage", "must be a name, and not the leader's")?;
            check_label("stage", &kind.stage)?;
            require(kind.memory_mb != Some(0) && kind.vcores != Some(0), "wanted", "has a size of 0")?;
            check_hosts("racks", &Vec::from_iter(kind.racks.iter().map(|rack| Host::new(rack.as_ref()))))?;
            kind.hosts.iter().try_for_each(|hosts| check_hosts("hosts", hosts))
        })
    }
}

impl KnownRooms {
    pub(crate) fn check(&self) -> Result<(), FieldError> {
        check_names("open", &self.open)
    }
}

impl RoomStart {
    /// What is to run, checked as a job's command is, and the key.
    pub(crate) fn checked(self) -> Result<(RoomName, StageSpec, Option<Vec<u8>>), FieldError> {
        let Self { room, command, env, keep_warm, shuffle_key } = self;
        let key = shuffle_key.map(|key| check_label("shuffle_key", &key).map(|()| hex::decode(key))).transpose()?;
        let key = key.transpose().map_err(|error| FieldError::new("shuffle_key", error.to_string()))?;
        Ok((room, super::Job::try_from(JobSpec { command, env, keep_warm, ..JobSpec::default() })?.work, key))
    }
}

impl JobSpec {
    pub(super) fn check_leader(&self) -> Result<(), FieldError> {
        let Some(Leader { kind }) = &self.leader else { return Ok(()) };
        let is_one_command = self.stages.is_empty() && self.mapreduce.is_none() && self.tasks == Tasks::default();
        let is_plain = self.input.is_none() && self.output.is_none() && self.lease_s.is_none() && !self.speculative;
        require(is_one_command && is_plain, "leader", "is for one task, with no input, output, lease or speculation")?;
        check_label("leader.type", kind)
    }
}

fn check_names(field: &str, rooms: &[RoomName]) -> Result<(), FieldError> {
    require(rooms.len() <= MAX_NAMED_ROOMS, field, format_args!("names more than {MAX_NAMED_ROOMS} rooms"))
}
