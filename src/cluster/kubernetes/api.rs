//! Calls to the API server. Objects are plain JSON, so that a template can set fields that are newer than this program.

use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::{Stream, StreamExt};
use hyper::Request;
use hyper_util::client::proxy::matcher::Matcher;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{ApiResource, DeleteParams, DynamicObject, GetParams, ListParams, Patch, PatchParams, PostParams};
use kube::config::{Config, KubeConfigOptions, Kubeconfig};
use kube::core::{GroupVersionKind, Resource};
use kube::runtime::watcher;
use serde_json::Value;
use tokio::time::{sleep, timeout};

use crate::metrics::ProviderError;
use crate::retry::MayPass;
use crate::settings::Target;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
pub(super) const CALL_TIMEOUT: Duration = Duration::from_secs(20);
const WATCH_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Kind {
    pub(super) group: &'static str,
    pub(super) name: &'static str,
    pub(super) plural: &'static str,
    pub(super) is_namespaced: bool,
}

pub(super) const RBAC: &str = "rbac.authorization.k8s.io";
pub(super) const POD: Kind = Kind::new("", "Pod", "pods");
pub(super) const EVENT: Kind = Kind::new("", "Event", "events");
pub(super) const SECRET: Kind = Kind::new("", "Secret", "secrets");
pub(super) const SERVICE: Kind = Kind::new("", "Service", "services");
pub(super) const CONFIG_MAP: Kind = Kind::new("", "ConfigMap", "configmaps");
pub(super) const ACCOUNT: Kind = Kind::new("", "ServiceAccount", "serviceaccounts");
pub(super) const DEPLOYMENT: Kind = Kind::new("apps", "Deployment", "deployments");
pub(super) const REPLICA_SET: Kind = Kind::new("apps", "ReplicaSet", "replicasets");
pub(super) const ROLE: Kind = Kind::new(RBAC, "Role", "roles");
pub(super) const BINDING: Kind = Kind::new(RBAC, "RoleBinding", "rolebindings");
pub(super) const NODE: Kind = Kind::new("", "Node", "nodes").of_cluster();
pub(super) const CLUSTER_ROLE: Kind = Kind::new(RBAC, "ClusterRole", "clusterroles").of_cluster();
pub(super) const CLUSTER_BINDING: Kind = Kind::new(RBAC, "ClusterRoleBinding", "clusterrolebindings").of_cluster();
pub(super) const REVIEW: Kind =
    Kind::new("authorization.k8s.io", "SelfSubjectAccessReview", "selfsubjectaccessreviews").of_cluster();

impl Kind {
    const fn new(group: &'static str, name: &'static str, plural: &'static str) -> Self {
        Self { group, name, plural, is_namespaced: true }
    }

    const fn of_cluster(self) -> Self {
        Self { is_namespaced: false, ..self }
    }

    pub(super) fn resource(self) -> ApiResource {
        ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(self.group, "v1", self.name), self.plural)
    }
}

#[derive(Debug, thiserror::Error)]
pub(super) enum ApiError {
    /// The API server did not answer. The call may have taken effect all the same.
    #[error("cannot reach Kubernetes at {server}: {cause}")]
    Away { server: String, cause: String },
    #[error("{message}")]
    Refused { code: u16, message: String },
}

impl ApiError {
    pub(super) fn has_code(&self, wanted: u16) -> bool {
        matches!(self, Self::Refused { code, .. } if *code == wanted)
    }
}

impl MayPass for ApiError {
    fn may_pass(&self) -> bool {
        matches!(self, Self::Away { .. })
    }
}

#[derive(Clone)]
pub(super) struct Api {
    client: kube::Client,
    server: String,
    pub(super) namespace: String,
    /// The kubeconfig's context, or `None` within a Pod.
    context: Option<String>,
}

impl Api {
    /// Connects by the user's kubeconfig or, if there is none, as the Pod that this process is in. No call is made yet.
    pub(super) async fn connect(target: &Target) -> Result<Self> {
        let file = Kubeconfig::read();
        if target.context.is_none()
            && file.is_err()
            && let Ok(config) = Config::incluster()
        {
            return Self::with(config, target.namespace.clone(), None);
        }
        let file =
            file.map_err(|error| anyhow::anyhow!("{error}")).context("no Kubernetes is configured: set KUBECONFIG")?;
        let context = target.context.clone().or(file.current_context.clone());
        let has_own_proxy = file.clusters.iter().flat_map(|it| &it.cluster).any(|it| it.proxy_url.is_some());
        let options = KubeConfigOptions { context: context.clone(), ..Default::default() };
        let config = Config::from_custom_kubeconfig(file, &options).await;
        let mut config = config.map_err(|error| anyhow::anyhow!("the kubeconfig cannot be used: {error}"))?;
        // The library takes HTTPS_PROXY, but not NO_PROXY.
        if !has_own_proxy && Matcher::from_env().intercept(&config.cluster_url).is_none() {
            config.proxy_url = None;
        }
        Self::with(config, target.namespace.clone(), context)
    }

    /// Connects as the Pod that this process is in, whatever kubeconfig its image has.
    pub(super) fn of_this_pod() -> Result<Self> {
        Self::with(
            Config::incluster().context("this process is not in a Pod that has a service account's token")?,
            None,
            None,
        )
    }

    fn with(mut config: Config, namespace: Option<String>, context: Option<String>) -> Result<Self> {
        config.connect_timeout = Some(CONNECT_TIMEOUT);
        let (server, namespace) =
            (config.cluster_url.to_string(), namespace.unwrap_or(config.default_namespace.clone()));
        let client = config.try_into().map_err(|error| anyhow::anyhow!("cannot log in to {server}: {error}"))?;
        Ok(Self { client, server, namespace, context })
    }

    /// Returns the target in full, with nothing left to the kubeconfig's defaults, which may change.
    pub(super) fn target(&self) -> Target {
        Target { context: self.context.clone(), namespace: Some(self.namespace.clone()) }
    }

    /// The library's own interface to Pods, for logs, commands and ports.
    pub(super) fn pods(&self) -> kube::Api<Pod> {
        kube::Api::namespaced(self.client.clone(), &self.namespace)
    }

    pub(super) async fn get(&self, kind: Kind, name: &str) -> Result<Option<Value>, ApiError> {
        found(self.send(self.path(kind).get(name, &GetParams::default())).await)
    }

    pub(super) async fn list(&self, kind: Kind, params: &ListParams) -> Result<Vec<Value>, ApiError> {
        let mut list = self.send(self.path(kind).list(params)).await?;
        Ok(list.get_mut("items").and_then(Value::as_array_mut).map(std::mem::take).unwrap_or_default())
    }

    /// A field that Kubernetes does not know is an error. A trial checks the object, and stores nothing.
    pub(super) async fn create(&self, kind: Kind, object: &Value, is_trial: bool) -> Result<Value, ApiError> {
        let params = PostParams { dry_run: is_trial, field_manager: Some("mitten".into()) };
        let strict = |mut request: Request<Vec<u8>>| {
            let uri = format!("{}&fieldValidation=Strict", request.uri()).parse();
            *request.uri_mut() =
                uri.map_err(|error| kube::core::request::Error::BuildRequest(hyper::http::Error::from(error)))?;
            Ok(request)
        };
        self.send(self.path(kind).create(&params, object.to_string().into()).and_then(strict)).await
    }

    pub(super) async fn patch(&self, kind: Kind, name: &str, changes: &Value) -> Result<Value, ApiError> {
        self.send(self.path(kind).patch(name, &PatchParams::default(), &Patch::Merge(changes))).await
    }

    /// With all that it owns. That there is none is no error. With `at_once`, no kubelet is waited for.
    pub(super) async fn delete(&self, kind: Kind, name: &str, at_once: bool) -> Result<(), ApiError> {
        let params = DeleteParams { grace_period_seconds: at_once.then_some(0), ..DeleteParams::background() };
        found(self.send(self.path(kind).delete(name, &params)).await).map(drop)
    }

    /// Lists the objects and then watches them, for ever. For nodes it gives only the metadata.
    pub(super) fn watch(&self, kind: Kind, selector: &str) -> impl Stream<Item = watcher::Event<Value>> + use<> {
        let (client, config) = (self.client.clone(), watcher::Config::default().labels(selector));
        let events = match kind.is_namespaced {
            true => {
                as_json(kube::Api::<DynamicObject>::namespaced_with(client, &self.namespace, &kind.resource()), config)
            }
            false => as_json(
                kube::Api::<kube::core::PartialObjectMeta<DynamicObject>>::all_with(client, &kind.resource()),
                config,
            ),
        };
        events.filter_map(async |event| {
            if event.is_none() {
                ProviderError::Kubernetes.count();
                sleep(WATCH_PAUSE).await;
            }
            event
        })
    }

    /// Gives one of the library's own calls a time-out, and errors like those of the others.
    pub(super) async fn call<T>(&self, call: impl Future<Output = kube::Result<T>>) -> Result<T, ApiError> {
        let away = |cause: &dyn fmt::Display| ApiError::Away { server: self.server.clone(), cause: cause.to_string() };
        match timeout(CALL_TIMEOUT, call).await.map_err(|_| away(&"no answer in time"))? {
            Ok(reply) => Ok(reply),
            Err(kube::Error::Api(status)) if status.code == 429 || status.code > 500 => Err(away(&status.message)),
            Err(kube::Error::Api(status)) if status.code == 401 => {
                Err(ApiError::Refused { code: 401, message: format!("{} does not accept this login", self.server) })
            }
            Err(kube::Error::Api(status)) => Err(ApiError::Refused { code: status.code, message: status.message }),
            Err(error) => {
                let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |it| (*it).source());
                Err(causes.last().map_or_else(|| away(&error), |cause| away(&cause)))
            }
        }
    }

    fn path(&self, kind: Kind) -> kube::core::Request {
        let namespace = kind.is_namespaced.then_some(&*self.namespace);
        kube::core::Request::new(DynamicObject::url_path(&kind.resource(), namespace))
    }

    async fn send(&self, request: Result<Request<Vec<u8>>, kube::core::request::Error>) -> Result<Value, ApiError> {
        let request = request.map_err(|error| ApiError::Refused { code: 400, message: error.to_string() })?;
        self.call(self.client.request(request)).await
    }
}

fn found(outcome: Result<Value, ApiError>) -> Result<Option<Value>, ApiError> {
    match outcome {
        Err(error) if error.has_code(404) => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// The stream has a `None` for each failure, and then goes on.
fn as_json<Object>(
    api: kube::Api<Object>,
    config: watcher::Config,
) -> futures_util::stream::BoxStream<'static, Option<watcher::Event<Value>>>
where
    Object: Resource + Clone + fmt::Debug + Send + serde::Serialize + serde::de::DeserializeOwned + 'static,
{
    use watcher::Event::{Apply, Delete, Init, InitApply, InitDone};
    let json = |object| serde_json::to_value::<Object>(object).ok();
    let convert = move |event| match event {
        Ok(Apply(object)) => json(object).map(Apply),
        Ok(Delete(object)) => json(object).map(Delete),
        Ok(InitApply(object)) => json(object).map(InitApply),
        Ok(Init) => Some(Init),
        Ok(InitDone) => Some(InitDone),
        Err(_) => None,
    };
    watcher(api, config).map(convert).boxed()
}
