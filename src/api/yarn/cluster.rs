//! The pool as a cluster. Its size is the most that it may grow to, its nodes are the hosts on which it has
//! workers, and its containers are tasks.

use std::collections::BTreeMap;

use axum::extract::{Path, State};
use axum::response::Response;
use serde_json::{Value, json};

use super::filter::Query;
use super::form::Form;
use super::report::{http_address, node_id, resources};
use crate::api::extract::Params;
use crate::api::problem::ApiError;
use crate::master::{Census, Handle, Rejection};
use crate::model::{PoolState, PoolView, QueueView, Resources, Time, WorkerView};
use crate::settings::queues::{QueueId, QueueTree, ROOT};

const NODE_STATES: [&str; 8] =
    ["NEW", "RUNNING", "UNHEALTHY", "DECOMMISSIONED", "LOST", "REBOOTED", "DECOMMISSIONING", "SHUTDOWN"];

/// The same queues, three ways.
struct Queues {
    tree: QueueTree,
    views: Vec<QueueView>,
    census: Vec<Census>,
}

pub(super) async fn info(State(master): State<Handle>, form: Form) -> Result<Response, ApiError> {
    let pool = master.pool().await?;
    let (started, build) = (pool.started_at.millis(), format!("Mitten {}, the pool {}", pool.version, pool.name));
    let info = json!({
        "id": started, "startedOn": started, "haState": "ACTIVE",
        "state": if pool.state == PoolState::Running { "STARTED" } else { "STOPPED" },
        // The release whose API this is, for clients that choose their calls by it.
        "resourceManagerVersion": "3.3.6", "hadoopVersion": "3.3.6",
        "resourceManagerBuildVersion": build, "hadoopBuildVersion": build,
    });
    Ok(form.wrapped("clusterInfo", info))
}

pub(super) async fn metrics(State(master): State<Handle>, form: Form) -> Result<Response, ApiError> {
    let (pool, (workers, census)) =
        (master.pool().await?, master.ask(|views| (views.workers(), views.census())).await?);
    let total = pool.profiles.iter().fold(Resources::ZERO, |sum, it| sum + it.size * it.max_workers as u64);
    let (Census { jobs, tasks, used, pending }, nodes) = (census[ROOT], by_host(&workers).len());
    let metrics = json!({
        "appsSubmitted": jobs.total, "appsCompleted": jobs.succeeded, "appsPending": jobs.pending,
        "appsRunning": jobs.running, "appsFailed": jobs.failed, "appsKilled": jobs.killed,
        "totalMB": total.memory_mb, "allocatedMB": used.memory_mb, "availableMB": (total - used).memory_mb,
        "pendingMB": pending.memory_mb, "reservedMB": 0,
        "totalVirtualCores": total.vcores, "allocatedVirtualCores": used.vcores,
        "availableVirtualCores": (total - used).vcores, "pendingVirtualCores": pending.vcores, "reservedVirtualCores": 0,
        "containersAllocated": tasks.running, "containersPending": tasks.pending, "containersReserved": 0,
        "totalNodes": nodes, "activeNodes": nodes, "lostNodes": 0, "unhealthyNodes": 0, "rebootedNodes": 0,
        "decommissioningNodes": 0, "decommissionedNodes": 0, "shutdownNodes": 0,
    });
    Ok(form.wrapped("clusterMetrics", metrics))
}

pub(super) async fn scheduler(State(master): State<Handle>, form: Form) -> Result<Response, ApiError> {
    let queues =
        master.ask(|it| Queues { tree: it.settings().policy.queues.clone(), views: it.queues(), census: it.census() });
    Ok(form.wrapped("scheduler", json!({"schedulerInfo": queues.await?.describe(ROOT)})))
}

impl Queues {
    fn describe(&self, id: QueueId) -> Value {
        let (queue, view, Census { jobs, tasks, .. }) = (&self.tree[id], &self.views[id], self.census[id]);
        let percent = |part: f64, whole: f64| if whole > 0.0 { 100.0 * part / whole } else { 0.0 };
        let (own, parent) = (&view.summary, &self.views[queue.parent.unwrap_or(ROOT)].summary);
        let absolute = json!({
            "absoluteCapacity": own.absolute_capacity, "absoluteMaxCapacity": own.absolute_maximum_capacity,
            "absoluteUsedCapacity": view.absolute_used_capacity,
        });
        let relative = json!({
            "capacity": percent(own.absolute_capacity, parent.absolute_capacity),
            "maxCapacity": percent(own.absolute_maximum_capacity, parent.absolute_maximum_capacity),
            "usedCapacity": percent(view.absolute_used_capacity, own.absolute_capacity),
        });
        let partition = joined([json!({"partitionName": ""}), relative.clone(), absolute.clone()]);
        let common = json!({
            "queueName": queue.path.rsplit('.').next(), "queuePath": queue.path, "queuePriority": queue.priority,
            "orderingPolicyInfo": own.ordering_policy, "capacities": {"queueCapacitiesByPartition": [partition]},
        });
        let below_root = json!({
            "state": queue.state, "numApplications": view.unfinished_jobs, "resourcesUsed": resources(view.used),
            "allocatedContainers": tasks.running, "pendingContainers": tasks.pending, "reservedContainers": 0,
        });
        let particular = match queue.is_leaf() {
            true => json!({
                "type": "capacitySchedulerLeafQueueInfo", "numContainers": tasks.running,
                "numActiveApplications": jobs.running, "numPendingApplications": jobs.pending,
                "maxApplications": queue.max_jobs, "maxApplicationsPerUser": queue.max_jobs_per_user(),
                "userLimit": 100.0 * queue.users.minimum_share, "userLimitFactor": queue.users.factor.unwrap_or(-1.0),
                "preemptionDisabled": !queue.preemptable, "defaultPriority": queue.default_priority,
            }),
            false => json!({"queues": {"queue": Vec::from_iter(queue.children.iter().map(|it| self.describe(*it)))}}),
        };
        match id {
            ROOT => joined([relative, common, particular, json!({"type": "capacityScheduler"})]),
            _ => joined([relative, absolute, common, below_root, particular]),
        }
    }
}

fn joined<const N: usize>(objects: [Value; N]) -> Value {
    Value::Object(
        objects
            .into_iter()
            .filter_map(|it| if let Value::Object(it) = it { Some(it) } else { None })
            .flatten()
            .collect(),
    )
}

pub(super) async fn nodes(
    State(master): State<Handle>,
    form: Form,
    Params(query): Params<Query>,
) -> Result<Response, ApiError> {
    let states = query.choices("states", &NODE_STATES)?;
    let is_wanted = states.is_empty() || states.iter().any(|state| state == "RUNNING");
    Ok(form.list("nodes", "node", all_nodes(&master).await?.into_iter().filter(|_| is_wanted)))
}

pub(super) async fn node(
    State(master): State<Handle>,
    form: Form,
    Path(id): Path<String>,
) -> Result<Response, ApiError> {
    let node = all_nodes(&master).await?.into_iter().find(|node| node["id"] == id);
    Ok(form.wrapped("node", node.ok_or_else(|| Rejection::NotFound(format!("the pool has no worker on {id:?}")))?))
}

async fn all_nodes(master: &Handle) -> Result<Vec<Value>, Rejection> {
    let (pool, workers) = (master.pool().await?, master.ask(|views| views.workers()).await?);
    Ok(by_host(&workers).into_values().map(|workers| describe_node(&workers, &pool)).collect())
}

fn by_host(workers: &[WorkerView]) -> BTreeMap<&str, Vec<&WorkerView>> {
    let mut hosts: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for worker in workers {
        hosts.entry(worker.host.as_str()).or_default().push(worker);
    }
    hosts
}

/// There is at least one worker.
fn describe_node(workers: &[&WorkerView], pool: &PoolView) -> Value {
    let size = |worker: &WorkerView| pool.profiles.iter().find(|it| it.name == worker.profile).map(|it| it.size);
    let total = workers.iter().filter_map(|worker| size(worker)).fold(Resources::ZERO, |sum, size| sum + size);
    let (used, host) = (workers.iter().fold(Resources::ZERO, |sum, worker| sum + worker.used), &workers[0].host);
    json!({
        "id": node_id(host), "nodeHostName": host, "rack": workers[0].rack, "nodeHTTPAddress": http_address(&pool.url),
        "state": "RUNNING", "healthReport": "", "lastHealthUpdate": Time::now().millis(), "version": pool.version,
        "numContainers": workers.iter().map(|worker| worker.running_tasks).sum::<usize>(),
        "usedMemoryMB": used.memory_mb, "availMemoryMB": (total - used).memory_mb,
        "usedVirtualCores": used.vcores, "availableVirtualCores": (total - used).vcores,
        "usedResource": resources(used), "availableResource": resources(total - used), "totalResource": resources(total),
    })
}
