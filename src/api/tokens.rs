//! Users' tokens for the API, and the pool's own for its cluster.

use axum::Json;
use axum::extract::State;

use super::extract::Body;
use super::peers::Peer;
use super::problem::ApiError;
use crate::master::{Handle, Rejection, Renewal};
use crate::model::{NewToken, PoolView, Revocation, Secret, TokenList, TokenView};

pub(super) async fn list(State(master): State<Handle>) -> Result<Json<TokenList>, ApiError> {
    Ok(Json(TokenList { tokens: master.ask(|views| views.tokens()).await?, next: None }))
}

pub(super) async fn create(
    State(master): State<Handle>,
    Body(new): Body<NewToken>,
) -> Result<Json<TokenView>, ApiError> {
    let token = Secret::generate().map_err(|error| Rejection::Unavailable(error.to_string()))?;
    Ok(Json(master.change(|core| core.create_token(new, token)).await?))
}

pub(super) async fn revoke(
    State(master): State<Handle>,
    peer: Peer,
    Body(it): Body<Revocation>,
) -> Result<Json<TokenView>, ApiError> {
    let id = it.id.clone();
    // The revocation takes effect even if the journal cannot be written.
    let outcome = master.change(move |core| core.revoke_token(&id)).await;
    peer.close_others_with_token(&it.id);
    Ok(Json(outcome?))
}

pub(super) async fn renew(State(master): State<Handle>, Body(it): Body<Renewal>) -> Result<Json<PoolView>, ApiError> {
    it.apply();
    Ok(Json(master.pool().await?))
}
