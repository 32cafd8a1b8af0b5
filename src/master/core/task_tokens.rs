//! The token of an attempt, with which its task acts as the job's user.
//!
//! It is the attempt's name and a signature of that, so no token is stored. The key is the pool's own, and is in the
//! history, so that a token outlives a master. A token holds for as long as its attempt runs.

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use super::Rejection;
use super::context::Context;
use crate::model::{Holder, JobId, Secret, TaskCaller, TaskId, User};

const PREFIX: &str = "task-";
const NAME_BYTES: usize = 16;
const SIGNATURE_BYTES: usize = 32;

/// All tokens are of one length.
pub(super) fn token_of(cx: &Context, TaskCaller { job, task, number }: TaskCaller) -> Option<Secret> {
    let name = (u128::from(job.0) << 64 | u128::from(task.0) << 32 | u128::from(number)).to_be_bytes();
    let signature = signer(cx)?.chain_update(name).finalize().into_bytes();
    let mut digits = [0; 2 * (NAME_BYTES + SIGNATURE_BYTES)];
    hex::encode_to_slice([&name, &signature[..]].concat(), &mut digits).ok()?;
    Some([PREFIX, str::from_utf8(&digits).ok()?].concat().into())
}

/// Returns `None` if the token is no task's token of this pool, or if its attempt has ended.
pub(super) fn holder_of(cx: &Context, token: &[u8]) -> Result<Option<Holder>, Rejection> {
    let Some(caller) = verified(cx, token) else { return Ok(None) };
    let Some(record) = cx.history().jobs.get(&caller.job).filter(|it| !it.state.has_ended()) else { return Ok(None) };
    let unheard_of = || Rejection::Unavailable("this master has yet to hear from the task's worker".into());
    let attempt = record.attempts.get(caller.task, caller.number).ok_or_else(unheard_of)?;
    let user =
        User { name: record.user.clone(), is_admin: record.user == cx.constants.owner, groups: record.groups.clone() };
    Ok(attempt.ended_at().is_none().then_some(Holder::Task(user, caller)))
}

fn verified(cx: &Context, token: &[u8]) -> Option<TaskCaller> {
    let bytes = hex::decode(token.strip_prefix(PREFIX.as_bytes())?).ok()?;
    let (name, signature) = bytes.split_first_chunk::<NAME_BYTES>()?;
    signer(cx)?.chain_update(name).verify_slice(signature).ok()?;
    let name = u128::from_be_bytes(*name);
    Some(TaskCaller { job: JobId((name >> 64) as u64), task: TaskId((name >> 32) as u32), number: name as u32 })
}

fn signer(cx: &Context) -> Option<Hmac<Sha256>> {
    Hmac::new_from_slice(cx.history().task_key.as_ref()?.expose().as_bytes()).ok()
}
