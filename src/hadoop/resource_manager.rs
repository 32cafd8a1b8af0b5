//! The ResourceManager's REST API.

use std::collections::BTreeMap;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::Method;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use url::Url;

use super::cluster::ResourceManagerAddress;
use super::http::{Daemon, HttpError, Reply, Service};
use super::login::Caller;
use super::login::delegation::Delegation;

pub(crate) struct ResourceManager {
    service: Service,
    /// NodeManagers are reached the same way.
    scheme: String,
}

/// A file for a NodeManager to fetch. The time must be the file's own, to the millisecond.
#[derive(Clone, Debug, serde::Serialize, Deserialize)]
pub(crate) struct RemoteFile {
    pub(crate) url: Url,
    pub(crate) size: u64,
    pub(crate) modified_ms: u64,
    /// Whether everyone can read it, so that a NodeManager needs no token to fetch it.
    pub(crate) is_public: bool,
}

/// How YARN is to treat an application.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct ApplicationOptions {
    pub(crate) queue: Option<String>,
    pub(crate) priority: Option<i32>,
    pub(crate) tags: Vec<String>,
    pub(crate) max_attempts: Option<u32>,
    pub(crate) attempt_failures_validity_interval: Option<Duration>,
    pub(crate) am_node_label: Option<String>,
    pub(crate) rolled_log_include_pattern: Option<String>,
    pub(crate) rolled_log_exclude_pattern: Option<String>,
}

pub(crate) struct Submission<'a> {
    pub(crate) id: &'a str,
    pub(crate) name: &'a str,
    pub(crate) kind: &'a str,
    pub(crate) options: &'a ApplicationOptions,
    /// Whether its containers outlive a failed attempt, for the next one to take over.
    pub(crate) keeps_containers: bool,
    pub(crate) memory_mb: u64,
    pub(crate) vcores: u64,
    pub(crate) command: &'a str,
    pub(crate) files: BTreeMap<&'a str, &'a RemoteFile>,
    pub(crate) secrets: BTreeMap<&'a str, Vec<u8>>,
    /// YARN renews them, and cancels them when the application ends.
    pub(crate) tokens: &'a [Delegation],
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct NewApplication {
    pub(crate) application_id: String,
    pub(crate) maximum_resource_capability: Capability,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Capability {
    pub(crate) memory: u64,
    pub(crate) v_cores: u64,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Application {
    pub(crate) id: String,
    name: String,
    pub(crate) state: String,
    #[serde(default)]
    pub(crate) priority: i32,
    #[serde(default)]
    diagnostics: String,
    #[serde(default)]
    pub(crate) started_time: u64,
    /// -1 once the application has let go of everything.
    #[serde(default)]
    running_containers: i64,
}

impl Application {
    pub(crate) fn has_ended(&self) -> bool {
        matches!(self.state.as_str(), "FINISHED" | "FAILED" | "KILLED")
    }

    /// Whether it has ended, and the ResourceManager has all its containers back.
    pub(crate) fn is_gone(&self) -> bool {
        self.has_ended() && self.running_containers <= 0
    }

    /// Whether it cannot start because ApplicationMasters have their share of its queue.
    pub(crate) fn awaits_am_share(&self) -> bool {
        self.state == "ACCEPTED"
            && ["AM resource limit exceeded", "maximum AM resource"]
                .iter()
                .any(|words| self.diagnostics.contains(words))
    }

    /// The diagnostics on one line, without Java's stack traces, a leading time or copies of logs.
    pub(crate) fn gist(&self) -> String {
        let text = self
            .diagnostics
            .strip_prefix('[')
            .and_then(|rest| rest.split_once(']'))
            .map_or(&*self.diagnostics, |(_, rest)| rest);
        let text = ["Last 4096 bytes of", "For more detailed output"]
            .iter()
            .fold(text, |text, end| text.split(end).next().unwrap_or(text));
        let lines = text.lines().filter(|line| !line.starts_with('\t'));
        lines.flat_map(str::split_whitespace).collect::<Vec<_>>().join(" ")
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Attempt {
    id: u32,
    pub(crate) container_id: String,
    node_http_address: String,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Node {
    pub(crate) node_host_name: String,
    pub(crate) rack: String,
}

impl ResourceManager {
    pub(crate) fn new(addresses: &[ResourceManagerAddress], caller: &Caller) -> Result<Self, HttpError> {
        let scheme = addresses.first().map_or("http", |address| address.web.scheme()).to_owned();
        let service = Service::new(
            Daemon::ResourceManager,
            addresses.iter().map(|address| address.web.clone()).collect(),
            caller,
        )?;
        Ok(Self { service, scheme })
    }

    pub(crate) async fn new_application(&self) -> Result<NewApplication, HttpError> {
        self.call(Method::POST, &["apps", "new-application"], &[], None).await?.json()
    }

    /// Success means only that the request was well formed: watch the application for the rest.
    pub(crate) async fn submit(&self, submission: &Submission<'_>) -> Result<(), HttpError> {
        // Left out, the priority would be -1, below every other application's, rather than the queue's default.
        let ApplicationOptions { queue, priority, .. } = submission.options;
        let priority = match priority {
            Some(priority) => *priority,
            None => self.default_priority(queue.as_deref().unwrap_or("default")).await.unwrap_or(0),
        };
        self.call(Method::POST, &["apps"], &[], Some(&submission.to_json(priority))).await.map(drop)
    }

    pub(crate) async fn application(&self, id: &str) -> Result<Application, HttpError> {
        #[derive(Deserialize)]
        struct Wrapped {
            app: Application,
        }
        Ok(self.call(Method::GET, &["apps", id], &[], None).await?.json::<Wrapped>()?.app)
    }

    /// The user's applications of one type and name that have not ended.
    pub(crate) async fn live_applications(&self, kind: &str, name: &str) -> Result<Vec<Application>, HttpError> {
        let query = [
            ("applicationTypes", kind),
            ("user", self.service.user()),
            ("states", "NEW,NEW_SAVING,SUBMITTED,ACCEPTED,RUNNING"),
        ];
        let live = entries::<Application>(self.call(Method::GET, &["apps"], &query, None).await?.json()?, "/apps/app");
        Ok(live.into_iter().filter(|application| application.name == name).collect())
    }

    /// The last attempt that got a container, and the web address of its node.
    pub(crate) async fn last_attempt(&self, id: &str) -> Result<Option<(Attempt, Url)>, HttpError> {
        let reply = self.call(Method::GET, &["apps", id, "appattempts"], &[], None).await?.json()?;
        let placed = entries::<Attempt>(reply, "/appAttempts/appAttempt").into_iter().filter_map(|attempt| {
            let node = Url::parse(&format!("{}://{}", self.scheme, attempt.node_http_address)).ok()?;
            (attempt.container_id.starts_with("container_") && attempt.node_http_address.contains(':'))
                .then_some((attempt, node))
        });
        Ok(placed.max_by_key(|(attempt, _)| attempt.id))
    }

    pub(crate) async fn running_nodes(&self) -> Result<Vec<Node>, HttpError> {
        // Typed all the way, since a large cluster's list would take many megabytes as a `Value`.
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

    async fn default_priority(&self, queue: &str) -> Option<i32> {
        let scheduler: Value = self.call(Method::GET, &["scheduler"], &[], None).await.ok()?.json().ok()?;
        let mut unvisited = vec![&scheduler["scheduler"]["schedulerInfo"]];
        while let Some(info) = unvisited.pop() {
            if info["queueName"] == queue || info["queuePath"] == queue {
                return info["defaultPriority"].as_i64()?.try_into().ok();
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

    pub(crate) async fn kill(&self, id: &str) -> Result<(), HttpError> {
        self.call(Method::PUT, &["apps", id, "state"], &[], Some(&json!({"state": "KILLED"}))).await.map(drop)
    }

    pub(crate) async fn set_priority(&self, id: &str, priority: i32) -> Result<(), HttpError> {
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
    fn to_json(&self, priority: i32) -> Value {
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
            "am-container-node-label-expression": options.am_node_label,
            "resource": {"memory": self.memory_mb, "vCores": self.vcores},
            "am-container-spec": {
                "commands": {"command": self.command},
                "local-resources": {"entry": files.collect::<Vec<_>>()},
                "credentials": {
                    "secrets": {"entry": secrets.collect::<Vec<_>>()}, "tokens": {"entry": tokens.collect::<Vec<_>>()},
                },
            },
        });
        if options.rolled_log_include_pattern.is_some() || options.rolled_log_exclude_pattern.is_some() {
            body["log-aggregation-context"] = json!({
                "rolled-log-include-pattern": options.rolled_log_include_pattern.as_deref().unwrap_or_default(),
                "rolled-log-exclude-pattern": options.rolled_log_exclude_pattern.as_deref().unwrap_or_default(),
            });
        }
        if let Some(fields) = body.as_object_mut() {
            fields.retain(|_, value| !value.is_null());
        }
        body
    }
}

/// The application's id and the attempt's number, from `container_[eEPOCH_]TIME_APP_ATTEMPT_NUMBER`.
pub(crate) fn application_of(container: &str) -> Option<(String, u32)> {
    let parts: Vec<_> = container.split('_').collect();
    let [time, application, attempt, _] = parts.last_chunk()?;
    Some((format!("application_{time}_{application}"), attempt.parse().ok()?))
}

/// Depending on Hadoop's version and the count, a list is missing, null, one object or an array.
fn entries<T: DeserializeOwned>(mut reply: Value, pointer: &str) -> Vec<T> {
    let items = match reply.pointer_mut(pointer).map(Value::take) {
        Some(Value::Array(items)) => items,
        single => single.into_iter().collect(),
    };
    items.into_iter().filter_map(|item| serde_json::from_value(item).ok()).collect()
}
