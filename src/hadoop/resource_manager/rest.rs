//! The ResourceManager's REST API.

use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::Method;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use url::Url;

use super::{Application, NewApplication, Node, Submission};
use crate::hadoop::http::{Daemon, HttpError, Reply, Service};
use crate::hadoop::login::Caller;
use crate::hadoop::proto::yarn::Resource;

pub(super) struct Rest {
    service: Service,
    /// NodeManagers are reached by the same scheme.
    scheme: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Attempt {
    id: u32,
    container_id: String,
    node_http_address: String,
}

impl Rest {
    pub(super) fn new(addresses: Vec<Url>, caller: &Caller) -> Result<Self, HttpError> {
        let scheme = addresses.first().map_or("http", Url::scheme).to_owned();
        Ok(Self { service: Service::new(Daemon::ResourceManager, addresses, caller)?, scheme })
    }

    /// A web port with no login takes everyone for its static user, and may even submit as that. Before Hadoop 3.2 it
    /// cannot be asked.
    pub(super) async fn check_identity(&self) -> Result<(), HttpError> {
        let Caller { user, is_proxied, .. } = self.service.caller();
        let taken_for = match self.call(Method::GET, &["userinfo"], &[], None).await {
            Ok(reply) => reply.read(requested_user)?,
            Err(error @ HttpError::Refused { .. }) if !error.bars_the_web_port() => {
                if *is_proxied { "the proxy" } else { user }.to_owned()
            }
            Err(error) => return Err(error),
        };
        if taken_for == *user { Ok(()) } else { Err(HttpError::Mistaken { user: user.clone(), taken_for }) }
    }

    pub(super) async fn new_application(&self) -> Result<NewApplication, HttpError> {
        self.call(Method::POST, &["apps", "new-application"], &[], None).await?.read(|json| {
            let size = &json["maximum-resource-capability"];
            let others = entries(size.clone(), "/resourceInformations/resourceInformation");
            let largest = Resource {
                memory_mb: size["memory"].as_i64()?,
                vcores: size["vCores"].as_i64()?.try_into().ok()?,
                others,
            };
            Some(NewApplication { id: json["application-id"].as_str()?.into(), largest })
        })
    }

    /// The priority and the node label are always sent. Otherwise they would be -1 and empty, rather than the queue's
    /// defaults.
    pub(super) async fn submit(&self, submission: &Submission<'_>) -> Result<(), HttpError> {
        let options = submission.options;
        let queue = self.queue(options.queue.as_deref().unwrap_or("default")).await.unwrap_or_default();
        let priority = options.priority.map(i64::from).or(queue["defaultPriority"].as_i64()).unwrap_or(0);
        let label =
            queue["defaultNodeLabelExpression"].as_str().filter(|label| !label.is_empty() && !label.starts_with('<'));
        self.call(Method::POST, &["apps"], &[], Some(&submission.to_json(priority, label))).await.map(drop)
    }

    pub(super) async fn application(&self, id: &str) -> Result<Application, HttpError> {
        #[derive(Deserialize)]
        struct Wrapped {
            app: Application,
        }
        Ok(self.call(Method::GET, &["apps", id], &[], None).await?.json::<Wrapped>()?.app)
    }

    pub(super) async fn live_applications(&self, kind: &str) -> Result<Vec<Application>, HttpError> {
        let query = [
            ("applicationTypes", kind),
            ("user", &self.service.caller().user),
            ("states", "NEW,NEW_SAVING,SUBMITTED,ACCEPTED,RUNNING"),
        ];
        Ok(entries(self.call(Method::GET, &["apps"], &query, None).await?.json()?, "/apps/app"))
    }

    pub(super) async fn last_attempt(&self, id: &str) -> Result<Option<(String, Url)>, HttpError> {
        let reply = self.call(Method::GET, &["apps", id, "appattempts"], &[], None).await?.json()?;
        let placed = entries::<Attempt>(reply, "/appAttempts/appAttempt").into_iter().filter_map(|attempt| {
            let node = Url::parse(&format!("{}://{}", self.scheme, attempt.node_http_address)).ok()?;
            (attempt.container_id.starts_with("container_") && attempt.node_http_address.contains(':'))
                .then_some((attempt, node))
        });
        Ok(placed.max_by_key(|(attempt, _)| attempt.id).map(|(attempt, node)| (attempt.container_id, node)))
    }

    pub(super) async fn running_nodes(&self) -> Result<Vec<Node>, HttpError> {
        // The reply is read into types, since a large cluster's list would take many megabytes as a `Value`.
        #[derive(Deserialize)]
        struct Wrapped {
            nodes: Option<Nodes>,
        }
        #[derive(Deserialize)]
        struct Nodes {
            node: Option<Vec<Node>>,
        }
        let reply: Wrapped = self.call(Method::GET, &["nodes"], &[("states", "RUNNING")], None).await?.json()?;
        Ok(reply.nodes.and_then(|nodes| nodes.node).unwrap_or_default())
    }

    async fn queue(&self, queue: &str) -> Option<Value> {
        let scheduler: Value = self.call(Method::GET, &["scheduler"], &[], None).await.ok()?.json().ok()?;
        let mut unvisited = vec![&scheduler["scheduler"]["schedulerInfo"]];
        while let Some(info) = unvisited.pop() {
            if info["queueName"] == queue || info["queuePath"] == queue {
                return Some(info.clone());
            }
            let children = &info["queues"]["queue"];
            unvisited.extend(
                children
                    .as_array()
                    .map_or(std::slice::from_ref(children), Vec::as_slice)
                    .iter()
                    .filter(|child| child.is_object()),
            );
        }
        None
    }

    pub(super) async fn kill(&self, id: &str) -> Result<(), HttpError> {
        self.call(Method::PUT, &["apps", id, "state"], &[], Some(&json!({"state": "KILLED"}))).await.map(drop)
    }

    pub(super) async fn set_priority(&self, id: &str, priority: i32) -> Result<(), HttpError> {
        self.call(Method::PUT, &["apps", id, "priority"], &[], Some(&json!({"priority": priority}))).await.map(drop)
    }

    async fn call(
        &self,
        method: Method,
        path: &[&str],
        query: &[(&str, &str)],
        body: Option<&Value>,
    ) -> Result<Reply, HttpError> {
        let path = [&["ws", "v1", "cluster"], path].concat();
        let request = self.service.request(method, &path, query);
        match body {
            Some(body) => request.json(body).send().await,
            None => request.send().await,
        }
    }
}

impl Submission<'_> {
    fn to_json(&self, priority: i64, queues_label: Option<&str>) -> Value {
        let files = self.files.iter().map(|(name, file)| {
            // PRIVATE files stay cached on a node from one of a user's applications to the next.
            let resource = json!({
                "resource": file.url, "size": file.size, "timestamp": file.modified_ms,
                "type": "FILE", "visibility": if file.is_public { "PUBLIC" } else { "PRIVATE" },
            });
            json!({"key": name, "value": resource})
        });
        let secrets =
            self.secrets.iter().map(|(name, secret)| json!({"key": name, "value": BASE64_STANDARD.encode(secret)}));
        let tokens = self.tokens.iter().map(|it| json!({"key": it.audience, "value": it.token.to_url_string()}));
        let options = self.options;
        let validity_ms = options.attempt_failures_validity_interval.map(|span| span.as_millis() as u64);
        let mut body = json!({
            "application-id": self.id,
            "application-name": self.name,
            "application-type": self.kind,
            "queue": options.queue,
            "priority": priority,
            "application-tags": {"tag": options.tags},
            "max-app-attempts": options.max_attempts,
            "attempt-failures-validity-interval": validity_ms,
            "keep-containers-across-application-attempts": self.keeps_containers,
            "cancel-tokens-when-complete": self.cancels_tokens(),
            "app-node-label-expression": queues_label,
            "am-container-node-label-expression": options.am_node_label.as_deref().or(queues_label),
            "resource": {"memory": self.size.memory_mb, "vCores": self.size.vcores},
            "am-container-spec": {
                "commands": {"command": self.command},
                "local-resources": {"entry": files.collect::<Vec<_>>()},
                "credentials": {
                    "secrets": {"entry": secrets.collect::<Vec<_>>()}, "tokens": {"entry": tokens.collect::<Vec<_>>()},
                },
            },
        });
        if let Some([include, exclude]) = options.rolled_logs() {
            body["log-aggregation-context"] =
                json!({"rolled-log-include-pattern": include, "rolled-log-exclude-pattern": exclude});
        }
        if let Some(fields) = body.as_object_mut() {
            fields.retain(|_, value| !value.is_null());
        }
        body
    }
}

/// Depending on Hadoop's version and the count, a list is missing, null, one object or an array.
fn entries<T: DeserializeOwned>(mut reply: Value, pointer: &str) -> Vec<T> {
    let items = match reply.pointer_mut(pointer).map(Value::take) {
        Some(Value::Array(items)) => items,
        single => single.into_iter().collect(),
    };
    items.into_iter().filter_map(|item| serde_json::from_value(item).ok()).collect()
}

/// Reads the user from a reply to `userinfo`, which Hadoop 3.5 does not wrap.
pub(in crate::hadoop) fn requested_user(json: &Value) -> Option<String> {
    Some(json.get("clusterUserInfo").unwrap_or(json)["requestedUser"].as_str()?.into())
}
