//! The API's users: their tokens, of which only hashes are kept, and what each may do to a job.
//!
//! A token is as random as a key, so a plain hash protects it.

use sha2::{Digest as _, Sha256};

use super::Rejection;
use super::context::Context;
use crate::history::{Entry, Grant, JobRecord};
use crate::model::{Digest, JobId, NewToken, Refusal, Secret, TokenView, User};

const MAX_TOKENS: usize = 10_000;
const ID_DIGITS: usize = 12;

pub(super) fn holder_of(cx: &Context, token: &[u8]) -> Option<User> {
    cx.history().tokens.get(&hash(token)).map(|grant| grant.user.clone())
}

pub(super) fn create_token(
    cx: &mut Context,
    NewToken { user, admin }: NewToken,
    token: Secret,
) -> Result<TokenView, Refusal> {
    User::check_name(&user)?;
    if cx.history().tokens.len() >= MAX_TOKENS {
        return Err(Refusal::Full(format!("the pool has its limit of {MAX_TOKENS} tokens: revoke some")));
    }
    let grant = Grant { user: User { name: user, is_admin: admin }, created_at: cx.now.time };
    let digest = hash(token.expose().as_bytes());
    let view = TokenView { token: Some(token), ..view((&digest, &grant)) };
    cx.commit(Entry::TokenCreated(digest, grant));
    Ok(view)
}

pub(super) fn tokens(cx: &Context) -> Vec<TokenView> {
    let mut views = Vec::from_iter(cx.history().tokens.iter().map(view));
    views.sort_by_key(|view| view.created_at);
    views
}

pub(super) fn revoke_token(cx: &mut Context, id: &str) -> Result<TokenView, Rejection> {
    let found = cx.history().tokens.iter().find(|(digest, _)| id_of(digest) == id);
    // What was given is not repeated, in case it is the token itself.
    let found = found.ok_or_else(|| Rejection::NotFound("no token has that id: see `mitten token list`".into()))?;
    let (digest, view) = (found.0.clone(), view(found));
    cx.commit(Entry::TokenRevoked(digest));
    Ok(view)
}

/// Whether the user may change the job, and read what it has printed.
pub(super) fn may_control(cx: &Context, user: &User, record: &JobRecord) -> bool {
    user.is_admin
        || user.name == record.user
        || cx.settings.policy.queues.is_admin(&user.name, &record.stages[0].admitted.queue)
}

pub(super) fn check_control(cx: &Context, user: &User, id: JobId) -> Result<(), Rejection> {
    let record = cx.record(id)?;
    if may_control(cx, user, record) {
        return Ok(());
    }
    let (name, owner, queue) = (&user.name, &record.user, &record.stages[0].admitted.queue);
    Err(Refusal::Forbidden(format!("job {id} is {owner}'s, and {name} is not in acl_administer_queue of {queue}"))
        .into())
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
