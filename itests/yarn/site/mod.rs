//! Further clusters, set up as production clusters are and as the first two are not.

mod file_systems;
mod locked;
mod submission;

use std::sync::{LazyLock, RwLockReadGuard};

use super::{BED, Bed};
use crate::support::cluster::Cluster;

/// REST submission is off. Each node has two GPUs, and the queue `etl` runs on the nodes with the label `fast`.
const SETTINGS: [&str; 16] = [
    "yarn.webapp.enable-rest-app-submissions=false",
    "yarn.resource-types=yarn.io/gpu,scratch",
    "yarn.resource-types.scratch.units=G",
    "yarn.nodemanager.resource-type.yarn.io/gpu=2",
    "yarn.nodemanager.resource-type.scratch=10G",
    "yarn.scheduler.capacity.resource-calculator=org.apache.hadoop.yarn.util.resource.DominantResourceCalculator",
    "yarn.scheduler.capacity.maximum-am-resource-percent=1",
    "yarn.nodemanager.resource.cpu-vcores=32",
    "yarn.node-labels.enabled=true",
    "yarn.node-labels.fs-store.root-dir=file://${hadoop.tmp.dir}/labels",
    "yarn.scheduler.capacity.root.accessible-node-labels.fast.capacity=100",
    "yarn.scheduler.capacity.root.etl.accessible-node-labels=fast",
    "yarn.scheduler.capacity.root.etl.accessible-node-labels.fast.capacity=100",
    "yarn.scheduler.capacity.root.etl.default-node-label-expression=fast",
    "dfs.namenode.acls.enabled=true",
    "dfs.ls.limit=3",
];

static SITE: Bed = Bed::new(LazyLock::new(|| {
    let cluster = Cluster::start(&["--gateways"], &SETTINGS)?;
    cluster.shell(&format!(
        "yarn rmadmin -addToClusterNodeLabels fast; yarn rmadmin -replaceLabelsOnNode {}=fast",
        cluster.node(3)
    ));
    Ok(cluster)
}));

fn shared() -> (&'static Cluster, RwLockReadGuard<'static, ()>) {
    BED.set(&SITE);
    super::shared()
}
