//! What the master and the user who starts a pool must be allowed, and asking whether they are.

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use serde_json::{Value, json};

use super::api::{self, Api, Kind};
use super::names::Names;

/// Some verbs on one kind of object.
pub(super) struct Right {
    verbs: &'static [&'static str],
    kind: Kind,
    /// A subresource, such as `log`.
    part: Option<&'static str>,
    /// The one object that the right is for, if it is not for all of the kind.
    name: Option<String>,
}

impl Right {
    fn on(kind: Kind, verbs: &'static [&'static str]) -> Self {
        Self { verbs, kind, part: None, name: None }
    }

    fn only(self, name: &str) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// The right to connect to a part such as `exec`. A WebSocket is opened by `get`, and newer clusters demand
    /// `create` for it too.
    pub(super) fn to_connect(part: &'static str) -> Self {
        Self { part: Some(part), ..Self::on(api::POD, &["create", "get"]) }
    }

    pub(super) fn as_rule(&self) -> Value {
        let mut rule = json!({"apiGroups": [self.kind.group], "resources": [self.kind.plural], "verbs": self.verbs});
        if let Some(name) = &self.name {
            rule["resourceNames"] = json!([name]);
        }
        rule
    }
}

pub(super) fn of_master(names: &Names) -> Vec<Right> {
    vec![
        Right::on(api::POD, &["create", "delete", "get", "list", "watch"]),
        Right::on(api::EVENT, &["list"]),
        Right::on(api::SECRET, &["get", "patch"]).only(&names.object),
        Right::on(api::SERVICE, &["get"]).only(&names.object),
        Right::on(api::DEPLOYMENT, &["delete", "get"]).only(&names.object),
    ]
}

pub(super) fn to_see_nodes() -> Right {
    Right::on(api::NODE, &["list", "watch"])
}

/// Nothing in a namespace can own a ClusterRole, so the master removes that itself when its pool stops.
pub(super) fn of_master_in_cluster(names: &Names, namespace: &str) -> Vec<Right> {
    vec![to_see_nodes(), Right::on(api::CLUSTER_ROLE, &["delete"]).only(&names.in_cluster(namespace))]
}

/// The rights that a user needs to start, find and stop a pool, if the master's account has its own rights already.
pub(super) fn of_user() -> Vec<Right> {
    let mut rights = to_make(&[api::CONFIG_MAP, api::SECRET, api::SERVICE]);
    rights.push(Right::on(api::DEPLOYMENT, &["create", "delete", "get", "patch"]));
    rights.push(Right::on(api::POD, &["list"]));
    rights
}

pub(super) fn to_make(kinds: &[Kind]) -> Vec<Right> {
    kinds.iter().map(|kind| Right::on(*kind, &["create", "delete", "get"])).collect()
}

/// A user needs this to send the binary, since a Pod says in its log that it wants it.
pub(super) fn to_read_logs() -> Right {
    Right { part: Some("log"), ..Right::on(api::POD, &["get"]) }
}

/// Each right that the caller lacks, in words such as `create, delete pods`.
pub(super) async fn lacking(api: &Api, rights: &[Right]) -> Result<Vec<String>, api::ApiError> {
    let lacked = async |right: &Right, verb: &'static str| {
        let attributes = json!({
            "namespace": right.kind.is_namespaced.then_some(&api.namespace), "verb": verb, "group": right.kind.group,
            "resource": right.kind.plural, "subresource": right.part, "name": right.name,
        });
        let review = api.create(api::REVIEW, &json!({"spec": {"resourceAttributes": attributes}}), false).await?;
        Ok::<_, api::ApiError>((review["status"]["allowed"] != true).then_some(verb))
    };
    let in_words = async |right: &Right| {
        let verbs = try_join_all(right.verbs.iter().map(|verb| lacked(right, verb))).await?;
        let (verbs, part) = (Vec::from_iter(verbs.into_iter().flatten()), right.part.map(|part| format!("/{part}")));
        let what = format!("{} {}{}", verbs.join(", "), right.kind.plural, part.unwrap_or_default());
        Ok::<_, api::ApiError>((!verbs.is_empty()).then_some(what))
    };
    Ok(try_join_all(rights.iter().map(in_words)).await?.into_iter().flatten().collect())
}

/// Fails if any right is lacking. `who` is the subject of the error's sentence.
pub(super) async fn demand(api: &Api, who: &str, rights: &[Right]) -> Result<()> {
    let lacked = lacking(api, rights).await?;
    ensure!(lacked.is_empty(), "{who} needs these rights in the namespace {}: {}", api.namespace, lacked.join("; "));
    Ok(())
}
