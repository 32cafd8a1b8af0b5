//! The pool's Secret. It may start empty: the first master fills in what is missing.

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::api::{self, Api, ApiError};
use super::names::Names;
use crate::cluster::Blueprint;
use crate::hadoop::login::kerberos::Keytab;
use crate::model::Secret;
use crate::staging;
use crate::tls::KeyPair;

/// The owner's token, as it is.
pub(super) const TOKEN: &str = "token";
/// [`Credentials`], from the command that started the pool.
pub(super) const CREDENTIALS: &str = "credentials";
/// The [`KeyPair`] of every master, if the pool has TLS.
pub(super) const KEY_PAIR: &str = "key-pair";
/// Workers can read only this key and the next, which have their briefing and the URL of the binary.
pub(super) const BRIEFING: &str = "briefing";
pub(super) const LINK: &str = "link";
/// The URL of the binary that the master's Pod starts with, which stays the same after an upgrade.
pub(super) const FIRST_LINK: &str = "first-link";

/// The secret parts of a blueprint.
#[derive(Serialize, Deserialize)]
pub(super) struct Credentials {
    s3: std::collections::BTreeMap<String, Secret>,
    keytab: Option<Keytab>,
    key_pair: Option<KeyPair>,
}

impl Credentials {
    /// Takes the secrets out, so that what is left of the blueprint can be shown to anyone.
    pub(super) fn take_from(blueprint: &mut Blueprint) -> Self {
        blueprint.token = String::new().into();
        let s3 = std::mem::take(&mut blueprint.site.s3.secrets);
        Self { s3, keytab: blueprint.keytab.take(), key_pair: blueprint.key_pair.take() }
    }

    pub(super) fn put_into(self, blueprint: &mut Blueprint) {
        (blueprint.site.s3.secrets, blueprint.keytab, blueprint.key_pair) = (self.s3, self.keytab, self.key_pair);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.s3.is_empty() && self.keytab.is_none() && self.key_pair.is_none()
    }
}

/// The pool's Secret, as it was when it was read.
pub(super) struct Contents(Value);

impl Contents {
    pub(super) async fn read(api: &Api, names: &Names) -> Result<Option<Self>, ApiError> {
        Ok(api.get(api::SECRET, &names.object).await?.map(Self))
    }

    pub(super) fn text(&self, key: &str) -> Option<String> {
        String::from_utf8(BASE64_STANDARD.decode(self.0["data"][key].as_str()?).ok()?).ok()
    }

    pub(super) fn record<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        let decoded = self.text(key).map(|text| staging::decode(text.as_bytes()).map_err(anyhow::Error::msg));
        decoded.transpose().with_context(|| format!("the key {key} of the pool's Secret"))
    }
}

/// Encodes entries as a Secret's `data`.
pub(super) fn data(entries: &[(&str, &[u8])]) -> Value {
    Map::from_iter(entries.iter().map(|(key, value)| ((*key).into(), BASE64_STANDARD.encode(value).into()))).into()
}

pub(super) async fn write(api: &Api, names: &Names, entries: &[(&str, &[u8])]) -> Result<(), ApiError> {
    api.patch(api::SECRET, &names.object, &json!({"data": data(entries)})).await.map(drop)
}
