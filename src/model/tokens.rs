//! Requests and replies about the API's tokens.

use serde::{Deserialize, Serialize};

use super::{Secret, Time};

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
