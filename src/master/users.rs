//! The API's users: their tokens, of which only hashes are kept, and what each may do to a job.

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use super::entry::Entry;
use super::record::JobRecord;
use super::{Master, Rejection};
use crate::model::{Digest, FieldError, JobId, NewToken, Secret, Time, TokenView};
use crate::scheduler::Refusal;

const MAX_TOKENS: usize = 10_000;
const MAX_NAME_BYTES: usize = 256;
const ID_DIGITS: usize = 12;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct User {
    pub(crate) name: String,
    /// Of the whole pool, as its owner is.
    pub(crate) is_admin: bool,
}

/// What a token was issued for. It is as random as a key, so a plain hash protects it.
#[derive(Serialize, Deserialize)]
pub(super) struct Grant {
    pub(super) user: User,
    created_at: Time,
}

impl Master {
    pub(crate) fn holder_of(&self, token: &[u8]) -> Option<User> {
        self.history.tokens.get(&hash(token)).map(|grant| grant.user.clone())
    }

    pub(crate) fn create_token(&mut self, NewToken { user, admin }: NewToken) -> Result<TokenView, Rejection> {
        // An ACL could not name any other.
        let is_plain =
            !user.contains(|letter: char| letter.is_whitespace() || letter.is_control() || ",:*".contains(letter));
        if !is_plain || !(1..=MAX_NAME_BYTES).contains(&user.len()) {
            let problem = format!("must be 1 to {MAX_NAME_BYTES} bytes, with no space, comma, colon or star");
            return Err(Refusal::from(FieldError::new("user", problem)).into());
        }
        if self.history.tokens.len() >= MAX_TOKENS {
            return Err(Refusal::Full(format!("the pool has its limit of {MAX_TOKENS} tokens: revoke some")).into());
        }
        let token = Secret::generate().map_err(|error| Rejection::Unavailable(error.to_string()))?;
        let grant = Grant { user: User { name: user, is_admin: admin }, created_at: Time::now() };
        let digest = hash(token.expose().as_bytes());
        let view = TokenView { token: Some(token), ..view((&digest, &grant)) };
        self.commit(Entry::TokenCreated(digest, grant));
        Ok(view)
    }

    pub(crate) fn tokens(&self) -> Vec<TokenView> {
        let mut views = Vec::from_iter(self.history.tokens.iter().map(view));
        views.sort_by_key(|view| view.created_at);
        views
    }

    pub(crate) fn revoke_token(&mut self, id: &str) -> Result<TokenView, Rejection> {
        let found = self.history.tokens.iter().find(|(digest, _)| id_of(digest) == id);
        // What was given is not repeated, in case it is the token itself.
        let found = found.ok_or_else(|| Rejection::NotFound("no token has that id: see `mitten token list`".into()))?;
        let (digest, view) = (found.0.clone(), view(found));
        self.commit(Entry::TokenRevoked(digest));
        Ok(view)
    }

    /// To change it, or to read what it has printed.
    pub(crate) fn check_control(&self, user: &User, id: JobId) -> Result<(), Rejection> {
        let record = self.record(id)?;
        if self.may_control(user, record) {
            return Ok(());
        }
        let (name, owner, queue) = (&user.name, &record.user, &record.stages[0].admitted.queue);
        Err(Refusal::Forbidden(format!("job {id} is {owner}'s, and {name} is not in acl_administer_queue of {queue}"))
            .into())
    }

    pub(super) fn may_control(&self, user: &User, record: &JobRecord) -> bool {
        user.is_admin
            || user.name == record.user
            || self.queue_tree().is_admin(&user.name, &record.stages[0].admitted.queue)
    }
}

fn hash(token: &[u8]) -> Digest {
    Digest::of(Sha256::new_with_prefix(token))
}

pub(super) fn id_of(digest: &Digest) -> String {
    digest.to_string().chars().take(ID_DIGITS).collect()
}

fn view((digest, Grant { user, created_at }): (&Digest, &Grant)) -> TokenView {
    TokenView { id: id_of(digest), user: user.name.clone(), admin: user.is_admin, created_at: *created_at, token: None }
}
