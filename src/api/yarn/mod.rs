//! The ResourceManager's own application routes, so that a script written for YARN runs warm.
//! Every job is an application here, and the two ids are the same number.

mod applications;
mod cluster;
mod filter;
mod form;
mod report;
mod submission;

use axum::Router;
use axum::routing::{get, post};

pub(super) use self::form::with_hadoops_errors;
use crate::master::Handle;

pub(super) const BASE: &str = "/ws/v1/cluster";

/// As in Hadoop, a path may end in a slash.
pub(super) fn routes() -> Router<Handle> {
    let routes = [
        ("", get(cluster::info)),
        ("/info", get(cluster::info)),
        ("/metrics", get(cluster::metrics)),
        ("/scheduler", get(cluster::scheduler)),
        ("/nodes", get(cluster::nodes)),
        ("/nodes/{id}", get(cluster::node)),
        ("/apps", get(applications::list).post(applications::submit)),
        ("/apps/new-application", post(applications::reserve)),
        ("/apps/{id}", get(applications::show)),
        ("/apps/{id}/appattempts", get(applications::attempts)),
        ("/apps/{id}/state", get(applications::state).put(applications::kill)),
        ("/apps/{id}/priority", get(applications::priority).put(applications::reprioritise)),
        ("/apps/{id}/queue", get(applications::queue).put(applications::relocate)),
    ];
    routes.into_iter().fold(Router::new(), |router, (path, methods)| {
        router.route(&format!("{BASE}{path}"), methods.clone()).route(&format!("{BASE}{path}/"), methods)
    })
}
