//! The objects that make a pool, and removing them.
//!
//! The Deployment owns all others in the namespace, the workers too, so that deleting it leaves nothing there.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use futures_util::future::try_join_all;
use kube::api::ListParams;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::api::{self, Api, ApiError, Kind};
use super::names::{MASTER, NAME_ANNOTATION, Names};
use super::pod::{Recipe, merge};
use super::rights::{self, Right};
use super::secret::{self, Credentials};
use super::standing;
use crate::cluster::Blueprint;
use crate::retry::poll_pause;
use crate::settings::Settings;
use crate::staging;

/// The blueprint's key in the ConfigMap.
pub(super) const BLUEPRINT: &str = "blueprint.json";
const USUAL_PORT: u16 = 8700;
const END_TIMEOUT: Duration = Duration::from_secs(60);
/// The kinds of a pool's objects, in the order in which they are removed.
const KINDS: [Kind; 9] = [
    api::DEPLOYMENT,
    api::SERVICE,
    api::SECRET,
    api::CONFIG_MAP,
    api::BINDING,
    api::ROLE,
    api::ACCOUNT,
    api::CLUSTER_BINDING,
    api::CLUSTER_ROLE,
];

/// Which of the master's rights are given to it along with the pool.
#[derive(Clone, Copy)]
pub(super) struct Grants {
    pub(super) in_namespace: bool,
    pub(super) in_cluster: bool,
}

pub(super) fn port_of(settings: &Settings) -> u16 {
    Some(*settings.startup.ports.start()).filter(|port| *port != 0).unwrap_or(USUAL_PORT)
}

/// The Deployment comes first, and a ClusterRole before its binding. `blueprint` has had its credentials taken out.
pub(super) fn manifests(
    (recipe, namespace): (&Recipe, &str),
    (blueprint, settings): (&Blueprint, &Settings),
    credentials: Option<&Credentials>,
    grants: Grants,
) -> std::io::Result<Vec<(Kind, Value)>> {
    let (names, port) = (&recipe.names, port_of(settings));
    let template = recipe.master(settings.startup.master, port, &settings.policy.profiles[0].pod);
    let (selector, text) = (names.labels(MASTER), staging::encode(blueprint)?);
    let deployment = json!({"replicas": 1, "strategy": {"type": "Recreate"}, "selector": {"matchLabels": selector}, "template": template});
    let data = credentials.map(staging::encode).transpose()?.map(|json| secret::data(&[(secret::CREDENTIALS, &json)]));
    let mut objects = vec![
        (api::DEPLOYMENT, json!({"spec": deployment})),
        (api::SERVICE, json!({"spec": {"selector": selector, "ports": [{"name": "mitten", "port": port}]}})),
        (api::SECRET, json!({"type": "Opaque", "data": data})),
        (api::CONFIG_MAP, json!({"data": {BLUEPRINT: String::from_utf8_lossy(&text)}})),
    ];
    if recipe.settings.service_account.is_none() {
        objects.push((api::ACCOUNT, json!({})));
    }
    let mut grant = |[role, binding]: [Kind; 2], rights: Vec<Right>| {
        let subject = json!({"kind": api::ACCOUNT.name, "name": recipe.account(), "namespace": namespace});
        let reference = json!({"apiGroup": api::RBAC, "kind": role.name, "name": name_of(role, names, namespace)});
        objects.push((role, json!({"rules": Vec::from_iter(rights.iter().map(Right::as_rule))})));
        objects.push((binding, json!({"subjects": [subject], "roleRef": reference})));
    };
    if grants.in_namespace {
        grant([api::ROLE, api::BINDING], rights::of_master(names));
    }
    if grants.in_cluster {
        grant([api::CLUSTER_ROLE, api::CLUSTER_BINDING], rights::of_master_in_cluster(names, namespace));
    }
    let complete = |(kind, body): (Kind, Value)| {
        let metadata = json!({
            "name": name_of(kind, names, namespace), "namespace": kind.is_namespaced.then_some(namespace),
            "labels": selector, "annotations": {NAME_ANNOTATION: names.pool},
        });
        let mut object = json!({"apiVersion": kind.resource().api_version, "kind": kind.name});
        merge(&mut object, json!({"metadata": metadata}));
        merge(&mut object, body);
        (kind, object)
    };
    Ok(objects.into_iter().map(complete).collect())
}

/// What to merge into an object so that it goes with its `owner`. A drain evicts a Pod only if it has a controller.
pub(super) fn owned_by(kind: Kind, owner: &Value) -> Value {
    let reference = json!({
        "apiVersion": kind.resource().api_version, "kind": kind.name, "name": owner["metadata"]["name"],
        "uid": owner["metadata"]["uid"], "controller": true,
    });
    json!({"metadata": {"ownerReferences": [reference]}})
}

pub(super) fn name_of(kind: Kind, names: &Names, namespace: &str) -> String {
    if kind.is_namespaced { names.object.clone() } else { names.in_cluster(namespace) }
}

/// Finds an object of the pool. An object that has the right name but not the pool's label is somebody else's.
pub(super) async fn find(api: &Api, kind: Kind, names: &Names) -> Result<Option<Value>, ApiError> {
    let object = api.get(kind, &name_of(kind, names, &api.namespace)).await?;
    Ok(object.filter(|object| object["metadata"]["annotations"][NAME_ANNOTATION] == *names.pool))
}

/// Returns once none is left that the caller may see. Objects that were applied by hand have no owner, so each is
/// deleted by its name.
pub(super) async fn remove(api: &Api, names: &Names) -> Result<()> {
    let (started, mut refusal) = (Instant::now(), String::new());
    let labelled = ListParams::default().labels(&names.selector(None));
    loop {
        let mut left = Vec::new();
        let singles = try_join_all(KINDS.map(async |kind| unless_forbidden(find(api, kind, names).await))).await?;
        for (kind, _) in KINDS.into_iter().zip(singles).filter(|(_, object)| object.is_some()) {
            let name = name_of(kind, names, &api.namespace);
            match api.delete(kind, &name, false).await {
                // The master deletes the Deployment too, and needs the others for that.
                Err(error) if error.has_code(403) => refusal = format!(": {error}"),
                outcome => outcome?,
            }
            left.push(format!("{}/{name}", kind.plural));
            if !refusal.is_empty() && kind == api::DEPLOYMENT {
                break;
            }
        }
        for kind in [api::POD, api::REPLICA_SET] {
            for object in unless_forbidden(api.list(kind, &labelled).await)? {
                let name = object["metadata"]["name"].as_str().unwrap_or_default();
                // A node that is dead never confirms that its Pods have ended.
                if kind == api::POD && started.elapsed() > standing::time_to_end(&object) {
                    unless_forbidden(api.delete(kind, name, true).await)?;
                }
                left.push(format!("{}/{name}", kind.plural));
            }
        }
        if left.is_empty() {
            return Ok(());
        }
        if started.elapsed() > END_TIMEOUT {
            bail!("the pool has stopped, but the namespace {} still has {}{refusal}", api.namespace, left.join(", "));
        }
        sleep(poll_pause(started).max(Duration::from_millis(100))).await;
    }
}

pub(super) fn unless_forbidden<T: Default>(outcome: Result<T, ApiError>) -> Result<T, ApiError> {
    match outcome {
        Err(error) if error.has_code(403) => Ok(T::default()),
        outcome => outcome,
    }
}
