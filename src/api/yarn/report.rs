//! A job, in the words that the ResourceManager has for an application.

use serde_json::{Value, json};

use crate::master::Report;
use crate::model::{AttemptState, AttemptView, JobId, JobView, Resources, State, Time};

pub(super) const FINAL_STATES: [&str; 5] = ["UNDEFINED", "SUCCEEDED", "FAILED", "KILLED", "ENDED"];

/// Returns YARN's `state` and `finalStatus` for a job's state.
pub(super) fn states_of(state: State) -> (&'static str, &'static str) {
    match state {
        State::Pending => ("ACCEPTED", "UNDEFINED"),
        State::Running => ("RUNNING", "UNDEFINED"),
        State::Succeeded => ("FINISHED", "SUCCEEDED"),
        State::Failed => ("FAILED", "FAILED"),
        State::Killed => ("KILLED", "KILLED"),
    }
}

pub(super) fn resources(Resources { memory_mb, vcores, .. }: Resources) -> Value {
    json!({"memory": memory_mb, "vCores": vcores})
}

pub(super) fn node_id(host: impl std::fmt::Display) -> String {
    format!("{host}:0")
}

/// The master serves the logs of every node.
pub(super) fn http_address(url: &str) -> &str {
    url.split_once("://").map_or(url, |(_, address)| address)
}

pub(super) fn application(report: &Report, url: &str, cluster_id: u64) -> Value {
    let Report { job, used, booked_seconds, .. } = report;
    let ((state, final_state), has_ended) = (states_of(job.state), job.state.has_ended());
    let held = |amount: u64| if has_ended { -1 } else { amount.cast_signed() };
    let done = f64::from(job.progress.succeeded) / f64::from(job.progress.total.max(1));
    let done = job.status.as_ref().and_then(|status| status.progress).unwrap_or(done);
    let preempted = report.attempts.iter().filter(|attempt| attempt.state == AttemptState::Preempted).count() as u64;
    let mut application = json!({
        "id": job.id.as_application(), "user": job.user, "name": job.name.as_deref().unwrap_or_default(),
        "queue": job.queue, "priority": job.priority, "state": state, "finalStatus": final_state,
        "progress": if has_ended { 100.0 } else { 100.0 * done },
        "trackingUI": if has_ended { "History" } else { "ApplicationMaster" },
        "trackingUrl": format!("{url}/#job={}", job.id),
        "diagnostics": diagnostics(job), "clusterId": cluster_id,
        "applicationType": report.kind, "applicationTags": job.tags.join(","),
        "startedTime": job.submitted_at.millis(),
        "launchTime": job.started_at.map_or(0, Time::millis),
        "finishedTime": job.ended_at.map_or(0, Time::millis),
        "elapsedTime": job.ended_at.unwrap_or_else(Time::now).since(job.submitted_at).as_millis() as u64,
        "masterNodeId": report.attempts.last().map(|attempt| node_id(&attempt.host)).unwrap_or_default(),
        "allocatedMB": held(used.memory_mb), "allocatedVCores": held(used.vcores),
        "reservedMB": held(0), "reservedVCores": held(0), "runningContainers": held(job.progress.running.into()),
        "memorySeconds": booked_seconds.memory_mb, "vcoreSeconds": booked_seconds.vcores,
        "queueUsagePercentage": report.percent_of_guarantee, "clusterUsagePercentage": report.percent_of_pool,
        "numAMContainerPreempted": preempted, "numNonAMContainerPreempted": 0,
        "preemptedResourceMB": preempted * job.size.memory_mb, "preemptedResourceVCores": preempted * job.size.vcores,
        "logAggregationStatus": "DISABLED", "unmanagedApplication": false,
        "appNodeLabelExpression": "", "amNodeLabelExpression": "",
    });
    if !report.attempts.is_empty() {
        application["amContainerLogs"] = format!("{url}/v1/jobs/{}/logs", job.id).into();
        application["amHostHttpAddress"] = http_address(url).into();
    }
    application
}

pub(super) fn attempt(job: JobId, attempt: &AttemptView, url: &str) -> Value {
    let state = match attempt.state {
        AttemptState::Running => "RUNNING",
        AttemptState::Succeeded => "FINISHED",
        AttemptState::Killed => "KILLED",
        AttemptState::Failed | AttemptState::Lost | AttemptState::Preempted => "FAILED",
    };
    json!({
        "id": attempt.number, "appAttemptState": state,
        "appAttemptId": format!("{}_{:06}", job.as_application().replace("application", "appattempt"), attempt.number),
        "startTime": attempt.started_at.millis(), "finishedTime": attempt.ended_at.map_or(0, Time::millis),
        "containerId": job.as_container(attempt.number),
        "nodeId": node_id(&attempt.host), "nodeHttpAddress": http_address(url),
        "logsLink": format!("{url}/v1/jobs/{job}/logs?attempt={}", attempt.number),
        "blacklistedNodes": "", "nodesBlacklistedBySystem": "",
    })
}

fn diagnostics(job: &JobView) -> String {
    match (&job.failure, &job.waiting) {
        (Some(failure), _) => match (&failure.host, job.exit_code) {
            // Scripts look for Hadoop's `exitCode:`.
            (Some(host), Some(code)) => {
                format!("The command on {host} {} (exitCode: {code}).\n{}", failure.reason, failure.stderr_tail)
            }
            _ => failure.reason.clone(),
        },
        (None, Some(waiting)) => waiting.detail.clone(),
        (None, None) if job.state == State::Killed => "It was killed.".into(),
        (None, None) => String::new(),
    }
}
