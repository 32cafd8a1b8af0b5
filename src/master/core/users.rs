//! The API's users: their tokens, of which only hashes are kept, and what each may do to a job.
//!
//! A token is as random as a key, so a plain hash protects it.

use std::time::Duration;

use sha2::{Digest as _, Sha256};

use super::Rejection;
use super::context::Context;
use crate::history::{Entry, Grant, JobRecord};
use crate::model::{Digest, FieldError, Holder, JobId, NewToken, Refusal, Secret, Time, TokenView, User};

const MAX_TOKENS: usize = 10_000;
const MAX_GROUPS: usize = 32;
const MAX_LIFETIME: Duration = Duration::from_secs(36_525 * 24 * 3600);
const ID_DIGITS: usize = 12;

pub(super) fn holder_of(cx: &Context, token: &[u8]) -> Option<Holder> {
    let (digest, grant) = cx.history().tokens.get_key_value(&hash(token))?;
    Some(Holder::User(grant.user.clone(), id_of(digest), grant.expires_at))
}

pub(super) fn create_token(
    cx: &mut Context,
    NewToken { user, admin, groups, lifetime }: NewToken,
    token: Secret,
) -> Result<TokenView, Refusal> {
    User::check_name(&user, "user")?;
    groups.iter().try_for_each(|group| User::check_name(group, "groups"))?;
    if groups.len() > MAX_GROUPS {
        return Err(FieldError::new("groups", format!("a token has {MAX_GROUPS} at most")).into());
    }
    if lifetime.is_some_and(|lifetime| lifetime.is_zero() || lifetime > MAX_LIFETIME) {
        return Err(FieldError::new("expires", "must be more than 0, and at most 100 years").into());
    }
    make_room(cx)?;
    let expires_at = lifetime.map(|lifetime| Time::from_micros(cx.now.time.micros() + lifetime.as_micros() as u64));
    let grant = Grant { user: User { name: user, is_admin: admin, groups }, created_at: cx.now.time, expires_at };
    let digest = hash(token.expose().as_bytes());
    let view = TokenView { token: Some(token), ..view((&digest, &grant)) };
    cx.commit(Entry::TokenCreated(digest, grant));
    Ok(view)
}

/// A token that has expired is kept until its place is needed, so that its holder can be told what is wrong.
fn make_room(cx: &mut Context) -> Result<(), Refusal> {
    if cx.history().tokens.len() < MAX_TOKENS {
        return Ok(());
    }
    let expired = cx.history().tokens.iter().find(|(_, grant)| grant.expires_at.is_some_and(|end| end <= cx.now.time));
    let full = || Refusal::Full(format!("the pool has its limit of {MAX_TOKENS} tokens: revoke some"));
    cx.commit(Entry::TokenRevoked(expired.ok_or_else(full)?.0.clone()));
    Ok(())
}

pub(super) fn tokens(cx: &Context) -> Vec<TokenView> {
    let mut views = Vec::from_iter(cx.history().tokens.iter().map(view));
    views.sort_by_key(|view| view.created_at);
    views
}

pub(super) fn revoke_token(cx: &mut Context, id: &str) -> Result<TokenView, Rejection> {
    let found = cx.history().tokens.iter().find(|(digest, _)| id_of(digest) == id);
    // The error does not repeat what was given, in case that is the token itself.
    let found = found.ok_or_else(|| Rejection::NotFound("no token has that id: see `mitten token list`".into()))?;
    let (digest, view) = (found.0.clone(), view(found));
    cx.commit(Entry::TokenRevoked(digest));
    Ok(view)
}

/// Whether the user may change the job, and read what it has printed.
pub(super) fn may_control(cx: &Context, user: &User, record: &JobRecord) -> bool {
    user.is_admin
        || user.name == record.user
        || cx.settings.policy.queues.is_admin(user.as_member(), &record.stages[0].admitted.queue)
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

fn view((digest, Grant { user, created_at, expires_at }): (&Digest, &Grant)) -> TokenView {
    TokenView {
        id: id_of(digest),
        user: user.name.clone(),
        admin: user.is_admin,
        groups: user.groups.clone(),
        created_at: *created_at,
        expires_at: *expires_at,
        token: None,
    }
}
