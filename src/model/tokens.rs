//! Requests and replies about the API's tokens.

use serde::{Deserialize, Serialize};

use super::{FieldError, JobId, Refusal, Secret, TaskId, Time};

const MAX_NAME_BYTES: usize = 256;

#[derive(Serialize, Deserialize)]
pub(crate) struct NewToken {
    pub(crate) user: String,
    pub(crate) admin: bool,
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
    pub(crate) created_at: Time,
    /// Only when it has just been created.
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
    /// Of the whole pool, as its owner is.
    pub(crate) is_admin: bool,
}

impl User {
    /// An ACL could not name any other.
    pub(crate) fn check_name(name: &str) -> Result<(), FieldError> {
        let is_odd = |letter: char| letter.is_whitespace() || letter.is_control() || ",:*".contains(letter);
        let problem = format_args!("must be 1 to {MAX_NAME_BYTES} bytes, with no space, comma, colon or star");
        super::spec::require(!name.contains(is_odd) && (1..=MAX_NAME_BYTES).contains(&name.len()), "user", problem)
    }

    /// Whose a job is that this user submits, perhaps in another's name.
    pub(crate) fn acting_for(&self, named: Option<String>) -> Result<String, Refusal> {
        match named.filter(|name| *name != self.name) {
            None => Ok(self.name.clone()),
            Some(name) if self.is_admin => Ok(Self::check_name(&name).map(|()| name)?),
            Some(_) => Err(Refusal::Forbidden(format!(
                "only the pool's admins may submit a job in another user's name, and {} is none",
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
