//! Who is asking, whether they may, and the record of who changed what.

use axum::extract::{FromRequestParts, Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use base64::prelude::{BASE64_STANDARD, Engine};

use super::peers::Peer;
use super::problem::ApiError;
use crate::master::Handle;
use crate::model::{Holder, JobId, TaskCaller, Time, User};

/// A path is a user's text, so only this much of it is logged.
const MAX_LOGGED_LETTERS: usize = 200;

/// Extracts a route's job, and refuses anyone but the job's owner and its queue's admins.
pub(super) struct Controlled<Id>(pub(super) Id);

/// Gives the request its [`User`].
pub(super) async fn authenticate(
    State(master): State<Handle>,
    mut request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let refuse = |problem: &str| ApiError::new(StatusCode::UNAUTHORIZED, problem);
    let token = presented_token(request.headers())
        .ok_or_else(|| refuse("send the header `Authorization: Bearer TOKEN`; `mitten pool env` prints the token"))?;
    let unknown =
        "the token is not this pool's, or was revoked, or its task has ended; `mitten pool env` prints the owner's";
    let (user, task) = if master.identity().token.matches(&token) {
        (User { name: master.identity().owner.clone(), is_admin: true, groups: Vec::new() }, None)
    } else {
        match master.ask(move |views| views.holder_of(&token)).await??.ok_or_else(|| refuse(unknown))? {
            Holder::Task(user, task) => (user, Some(task)),
            Holder::User(_, _, Some(end)) if end <= Time::now() => {
                return Err(refuse(&format!("the token expired at {end}: ask an admin of the pool for another")));
            }
            Holder::User(user, id, end) => {
                if let Some(peer) = request.extensions().get::<Peer>() {
                    peer.depend_on_token(id, end);
                }
                (user, None)
            }
        }
    };
    // Before it is done, since a client that hangs up never gets to the end. A lease is renewed all the time,
    // so the master logs only those renewals that change it.
    let is_renewal = request.method() == Method::PUT && request.uri().path().ends_with("/lease");
    // What a task does about its own job, and the passing of messages, are too frequent to log.
    let is_routine = request.uri().path().starts_with("/v1/task/") || request.uri().path().ends_with("/messages");
    if !request.method().is_safe() && !is_renewal && !is_routine {
        let (method, path) = (request.method().as_str(), request.uri().path());
        tracing::info!(
            user = user.name,
            method,
            path = path.get(..MAX_LOGGED_LETTERS).unwrap_or(path),
            "a change is asked for"
        );
    }
    request.extensions_mut().insert(user);
    if let Some(task) = task {
        request.extensions_mut().insert(task);
    }
    Ok(next.run(request).await)
}

pub(super) async fn admit_only_admins(user: User, request: Request) -> Result<Request, ApiError> {
    match user.is_admin {
        true => Ok(request),
        false => Err(ApiError::new(
            StatusCode::FORBIDDEN,
            format!("only the pool's admins may do that, and {} is not one of them", user.name),
        )),
    }
}

/// A bearer token, or the password of Basic authentication.
fn presented_token(headers: &HeaderMap) -> Option<Vec<u8>> {
    let (scheme, value) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    if scheme.eq_ignore_ascii_case("basic") {
        let pair = BASE64_STANDARD.decode(value.trim()).ok()?;
        return pair.splitn(2, |byte| *byte == b':').nth(1).map(<[u8]>::to_vec);
    }
    scheme.eq_ignore_ascii_case("bearer").then(|| value.trim().into())
}

impl<S: Send + Sync> FromRequestParts<S> for User {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        parts.extensions.get().cloned().ok_or_else(|| ApiError::new(StatusCode::UNAUTHORIZED, "send a token"))
    }
}

impl<S: Send + Sync> FromRequestParts<S> for TaskCaller {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        let problem = "only a task may do that, with the token in the file that its MITTEN_TOKEN_FILE names";
        parts.extensions.get().copied().ok_or_else(|| ApiError::new(StatusCode::FORBIDDEN, problem))
    }
}

impl<Id: FromRequestParts<Handle, Rejection = ApiError> + AsRef<JobId> + Send> FromRequestParts<Handle>
    for Controlled<Id>
{
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, master: &Handle) -> Result<Self, ApiError> {
        let (user, id) = (User::from_request_parts(parts, master).await?, Id::from_request_parts(parts, master).await?);
        let job = *id.as_ref();
        if !user.is_admin {
            master.ask(move |views| views.check_control(&user, job)).await??;
        }
        Ok(Self(id))
    }
}
