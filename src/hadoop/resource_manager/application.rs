//! What is said to the ResourceManager of an application, and what it says back, by either route.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;
use url::Url;

use crate::hadoop::login::delegation::Delegation;
use crate::hadoop::proto::yarn::{self, LocalResource, NamedResource, Resource};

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
    /// Whether the application's containers outlive a failed attempt, for the next attempt to take over.
    pub(crate) keeps_containers: bool,
    pub(crate) size: Resource,
    /// `None` for an unmanaged master, which YARN does not start.
    pub(crate) command: Option<&'a str>,
    pub(crate) files: BTreeMap<&'a str, &'a RemoteFile>,
    pub(crate) secrets: BTreeMap<&'a str, Vec<u8>>,
    /// YARN renews these tokens. Unless one of them is lent, it also cancels them when the application ends.
    pub(crate) tokens: &'a [Delegation],
}

pub(crate) struct NewApplication {
    pub(crate) id: String,
    /// The size of the largest container that the cluster grants.
    pub(crate) largest: Resource,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Application {
    pub(crate) id: String,
    pub(super) name: String,
    pub(crate) state: String,
    #[serde(default)]
    pub(crate) priority: i32,
    #[serde(default)]
    pub(super) diagnostics: String,
    #[serde(default)]
    pub(crate) started_time: u64,
    /// -1 once the application has let go of everything.
    #[serde(default)]
    pub(super) running_containers: i64,
    #[serde(default, rename = "unmanagedApplication")]
    pub(crate) is_unmanaged: bool,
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

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Node {
    pub(crate) node_host_name: String,
    pub(crate) rack: String,
}

impl RemoteFile {
    pub(crate) fn as_resource(&self, name: &str) -> NamedResource {
        let url = yarn::Url {
            scheme: self.url.scheme().into(),
            host: self.url.host_str().map(String::from),
            port: self.url.port().map_or(-1, i32::from),
            path: percent_encoding::percent_decode_str(self.url.path()).decode_utf8_lossy().into_owned(),
        };
        let (size, timestamp) = (self.size.cast_signed(), self.modified_ms.cast_signed());
        let visibility = if self.is_public { LocalResource::PUBLIC } else { LocalResource::PRIVATE };
        NamedResource {
            name: name.into(),
            resource: LocalResource { url, size, timestamp, kind: LocalResource::FILE, visibility },
        }
    }
}

impl ApplicationOptions {
    /// The patterns of the files to include and to exclude, if either is set.
    pub(super) fn rolled_logs(&self) -> Option<[String; 2]> {
        let patterns = [&self.rolled_log_include_pattern, &self.rolled_log_exclude_pattern];
        patterns
            .iter()
            .any(|pattern| pattern.is_some())
            .then(|| patterns.map(|pattern| pattern.clone().unwrap_or_default()))
    }
}

impl Submission<'_> {
    pub(super) fn cancels_tokens(&self) -> bool {
        !self.tokens.iter().any(|token| token.is_lent)
    }
}

/// The application's id and the attempt's number, from `container_[eEPOCH_]TIME_APP_ATTEMPT_NUMBER`.
pub(crate) fn application_of(container: &str) -> Option<(String, u32)> {
    let parts: Vec<_> = container.split('_').collect();
    let [time, application, attempt, _] = parts.last_chunk()?;
    Some((format!("application_{time}_{application}"), attempt.parse().ok()?))
}
