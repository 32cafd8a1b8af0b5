//! What a Pod's status means.

use std::time::Duration;

use kube::api::ListParams;
use serde_json::Value;

use super::api::{self, Api};
use super::pod::{CONTAINER, WANTS_BINARY};
use crate::model::Host;

/// The reasons for waiting that time alone does not cure.
const STUCK: [&str; 7] = [
    "ErrImagePull",
    "ImagePullBackOff",
    "ErrImageNeverPull",
    "InvalidImageName",
    "CreateContainerConfigError",
    "CreateContainerError",
    "RunContainerError",
];
/// How much longer than its grace period a kubelet has to confirm that a Pod has ended.
const KUBELET_PATIENCE: Duration = Duration::from_secs(10);
const MAX_CAUSE_CHARS: usize = 1000;

/// Each cause completes a sentence that begins with the Pod.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Standing {
    /// No node has been chosen. A Pod may rightly wait like this for hours.
    Unscheduled(String),
    /// The Pod's node is starting it. If something is in the way, only the Pod's events say what.
    Starting,
    /// The Pod's node tries again and again, and will not succeed until something is mended.
    Stuck(String),
    Running {
        node: Host,
        address: Host,
    },
    Ended(String),
}

impl Standing {
    pub(super) fn of(pod: &Value) -> Self {
        let (status, spec) = (&pod["status"], &pod["spec"]);
        let own = list(&status["containerStatuses"]).find(|it| it["name"] == CONTAINER).unwrap_or(&Value::Null);
        let mut containers = list(&status["initContainerStatuses"]).chain([own]);
        let condition = |kind: &str| list(&status["conditions"]).find(|it| it["type"] == kind);
        let is_looping = own["state"]["waiting"]["reason"] == "CrashLoopBackOff";
        let end = &own[if is_looping { "lastState" } else { "state" }]["terminated"];
        if end.is_object() || status["phase"] == "Failed" || status["phase"] == "Succeeded" {
            let failed =
                containers.map(|it| &it["state"]["terminated"]).find(|it| it.is_object() && it["exitCode"] != 0);
            return Self::Ended(match condition("DisruptionTarget").filter(|it| it["status"] == "True") {
                _ if status["reason"].is_string() => format!("failed: {}", quote(status)),
                Some(disruption) => format!("was evicted: {}", quote(disruption)),
                None if is_deleted(pod) => "was deleted".into(),
                None => cause_of_exit(failed.unwrap_or(end), &spec["containers"][0]["resources"]["limits"]["memory"]),
            });
        }
        let Some(node) = spec["nodeName"].as_str() else {
            let gates = Vec::from_iter(list(&spec["schedulingGates"]).filter_map(|gate| gate["name"].as_str()));
            return Self::Unscheduled(match condition("PodScheduled") {
                _ if !gates.is_empty() => format!("is held back by {}", gates.join(" and ")),
                Some(refusal) => format!("waits for a node: {}", quote(refusal)),
                None => "waits for a scheduler".into(),
            });
        };
        if let Some(address) = status["podIP"].as_str().filter(|_| own["state"]["running"].is_object()) {
            return Self::Running { node: Host::new(node), address: Host::new(address) };
        }
        let is_stuck = |waiting: &&Value| STUCK.iter().any(|reason| waiting["reason"] == *reason);
        match containers.find_map(|it| Some(&it["state"]["waiting"]).filter(is_stuck)) {
            Some(waiting) => Self::Stuck(format!("cannot start on {node}: {}", quote(waiting))),
            None => Self::Starting,
        }
    }
}

pub(super) fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

pub(super) fn is_deleted(object: &Value) -> bool {
    object["metadata"]["deletionTimestamp"].is_string()
}

/// After so long, a Pod that was deleted and is still there has a node that is out of touch.
pub(super) fn time_to_end(pod: &Value) -> Duration {
    let grace = pod["spec"]["terminationGracePeriodSeconds"].as_u64().unwrap_or(0).min(30);
    Duration::from_secs(grace) + KUBELET_PATIENCE
}

/// For a Pod that is [`Standing::Starting`]: its latest event, such as a volume that cannot be mounted.
pub(super) async fn latest_news(api: &Api, pod: &Value) -> String {
    let (node, uid) = (pod["spec"]["nodeName"].as_str(), pod["metadata"]["uid"].as_str().unwrap_or_default());
    let events = api.list(api::EVENT, &ListParams::default().fields(&format!("involvedObject.uid={uid}"))).await;
    let latest = events.iter().flatten().max_by_key(|event| event["lastTimestamp"].as_str());
    let news = latest.map(|event| format!(": {}", quote(event))).unwrap_or_default();
    format!("is starting on {}{news}", node.unwrap_or_default())
}

fn cause_of_exit(end: &Value, memory: &Value) -> String {
    if end["reason"] == "OOMKilled" {
        return format!("ran out of memory (OOMKilled), of which it has {}", memory.as_str().unwrap_or("no limit"));
    }
    // The message is the end of the Pod's log, where a master's routine lines come before its error.
    let is_routine = |line: &str| line.starts_with('{') || line.contains(WANTS_BINARY);
    let lines = end["message"].as_str().unwrap_or_default().lines().filter(|line| !is_routine(line));
    let said = Vec::from_iter(lines.map(|line| line.trim().trim_start_matches("error: "))).join("; ");
    let start = said.char_indices().rev().nth(MAX_CAUSE_CHARS).map_or(0, |(place, _)| place);
    format!("ended with code {}{}{}", end["exitCode"], if said.is_empty() { "" } else { ": " }, &said[start..])
}

/// The reason and the message of a condition, an event or a state.
pub(super) fn quote(part: &Value) -> String {
    let texts = Vec::from_iter(["reason", "message"].into_iter().filter_map(|field| part[field].as_str()));
    texts.join(": ").chars().take(MAX_CAUSE_CHARS).collect()
}

pub(super) fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn on_a_node(status: Value) -> Standing {
        Standing::of(&json!({"spec": {"nodeName": "n"}, "status": status}))
    }

    /// States that the test cluster cannot be brought into at will.
    #[test]
    fn the_end_of_a_pod_is_blamed_on_its_first_cause() {
        let own = |state| json!([{"name": CONTAINER, "state": state}]);
        let pressed = json!({"phase": "Failed", "reason": "Evicted", "message": "low on disk"});
        assert_eq!(on_a_node(pressed), Standing::Ended("failed: Evicted: low on disk".into()));
        let helper = json!([{"state": {"terminated": {"exitCode": 3, "message": "no luck\n"}}}]);
        let unprepared =
            json!({"phase": "Failed", "initContainerStatuses": helper, "containerStatuses": own(json!({}))});
        assert_eq!(on_a_node(unprepared), Standing::Ended("ended with code 3: no luck".into()));
        let beside_a_sidecar =
            json!({"phase": "Running", "containerStatuses": own(json!({"terminated": {"exitCode": 0}}))});
        assert_eq!(on_a_node(beside_a_sidecar), Standing::Ended("ended with code 0".into()));
        assert_eq!(on_a_node(json!("anything")), Standing::Starting);
    }
}
