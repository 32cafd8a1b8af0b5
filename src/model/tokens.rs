//! Requests and replies about the API's tokens.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{FieldError, JobId, Refusal, Secret, TaskId, Time};

const MAX_NAME_BYTES: usize = 256;

#[derive(Serialize, Deserialize)]
pub(crate) struct NewToken {
    pub(crate) user: String,
    pub(crate) admin: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) groups: Vec<String>,
    /// It counts from now, on the master's clock. Without a lifetime, a token lasts until it is revoked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) lifetime: Option<Duration>,
}

/// The id is not in the path, which is logged, since it may be a token given by mistake.
#[derive(Serialize, Deserialize)]
pub(crate) struct Revocation {
    pub(crate) id: String,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct TokenView {
    pub(crate) id: String,
    pub(crate) user: String,
    pub(crate) admin: bool,
    #[serde(default)]
    pub(crate) groups: Vec<String>,
    pub(crate) created_at: Time,
    pub(crate) expires_at: Option<Time>,
    /// The token itself, which is shown only when it has just been created.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) token: Option<Secret>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct TokenList {
    pub(crate) tokens: Vec<TokenView>,
    pub(crate) next: Option<String>,
}

/// Who is asking.
#[derive(Clone)]
pub(crate) struct User {
    pub(crate) name: String,
    /// Whether the user is an admin of the whole pool, as its owner is.
    pub(crate) is_admin: bool,
    /// The groups of the user's token. The first is the primary one.
    pub(crate) groups: Vec<String>,
}

/// A user, as queues' ACLs and mappings see them.
#[derive(Clone, Copy)]
pub(crate) struct Member<'a> {
    pub(crate) name: &'a str,
    pub(crate) groups: &'a [String],
}

/// Whose a token is, and of what kind.
pub(crate) enum Holder {
    /// A user's token, with the token's id and the time at which it expires.
    User(User, String, Option<Time>),
    Task(User, TaskCaller),
}

impl<'a> From<&'a str> for Member<'a> {
    fn from(name: &'a str) -> Self {
        Self { name, groups: &[] }
    }
}

impl User {
    pub(crate) fn as_member(&self) -> Member<'_> {
        Member { name: &self.name, groups: &self.groups }
    }

    /// Checks the name of a user or a group. It refuses any name that an ACL could not hold.
    pub(crate) fn check_name(name: &str, field: &str) -> Result<(), FieldError> {
        let is_odd = |letter: char| letter.is_whitespace() || letter.is_control() || ",:*".contains(letter);
        let problem = format_args!("must be 1 to {MAX_NAME_BYTES} bytes, with no space, comma, colon or star");
        super::spec::require(!name.contains(is_odd) && (1..=MAX_NAME_BYTES).contains(&name.len()), field, problem)
    }

    /// The user who is to own a job that this user submits, perhaps in another's name. That other user has no groups.
    pub(crate) fn acting_for(&self, named: Option<String>) -> Result<Self, Refusal> {
        match named.filter(|name| *name != self.name) {
            None => Ok(self.clone()),
            Some(name) if self.is_admin => {
                Self::check_name(&name, "user")?;
                Ok(Self { name, is_admin: false, groups: Vec::new() })
            }
            Some(_) => Err(Refusal::Forbidden(format!(
                "only the pool's admins may submit a job in another user's name, and {} is not one of them",
                self.name
            ))),
        }
    }
}

/// The attempt whose token a request came with.
#[derive(Clone, Copy)]
pub(crate) struct TaskCaller {
    pub(crate) job: JobId,
    pub(crate) task: TaskId,
    pub(crate) number: u32,
}
