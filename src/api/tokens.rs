//! Users' tokens for the API, and the pool's own for its cluster.

use axum::Json;
use axum::extract::State;

use super::extract::Body;
use super::problem::ApiError;
use crate::master::{Handle, Renewal};
use crate::model::{NewToken, PoolView, Revocation, TokenList, TokenView};

pub(super) async fn list(State(master): State<Handle>) -> Result<Json<TokenList>, ApiError> {
    Ok(Json(TokenList { tokens: master.call(|master| master.tokens()).await?, next: None }))
}

pub(super) async fn create(
    State(master): State<Handle>,
    Body(new, _): Body<NewToken>,
) -> Result<Json<TokenView>, ApiError> {
    Ok(Json(master.saved_change(|master| master.create_token(new)).await?))
}

pub(super) async fn revoke(
    State(master): State<Handle>,
    Body(it, _): Body<Revocation>,
) -> Result<Json<TokenView>, ApiError> {
    Ok(Json(master.saved_change(move |master| master.revoke_token(&it.id)).await?))
}

pub(super) async fn renew(
    State(master): State<Handle>,
    Body(it, _): Body<Renewal>,
) -> Result<Json<PoolView>, ApiError> {
    it.apply();
    Ok(Json(master.call(|master| master.pool()).await?))
}
