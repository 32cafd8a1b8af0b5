//! `/metrics`: what the master has counted, and gauges that are read off its state on each scrape.

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use prometheus::{Gauge, GaugeVec, Opts, Registry, TextEncoder};

use super::problem::ApiError;
use crate::master::Handle;
use crate::metrics::{METRICS, add};
use crate::model::{PoolView, QueueView, ResourceKind};

type QueueGauge = (&'static str, &'static str, fn(&QueueView) -> f64);

const QUEUE_GAUGES: [QueueGauge; 8] = [
    ("guaranteed_ratio", "Its guaranteed share of the pool.", |it| it.summary.absolute_capacity / 100.0),
    ("maximum_ratio", "Its maximum share of the pool.", |it| it.summary.absolute_maximum_capacity / 100.0),
    ("used_ratio", "The share of the pool that its tasks have booked.", |it| it.absolute_used_capacity / 100.0),
    ("used_memory_bytes", "The memory that its tasks have booked.", |it| (it.used.memory_mb << 20) as f64),
    ("used_vcores", "The vcores that its tasks have booked.", |it| it.used.vcores as f64),
    ("unfinished_jobs", "Its pending and running jobs.", |it| it.unfinished_jobs.into()),
    ("pending_tasks", "Its tasks that wait for room.", |it| it.pending_tasks as f64),
    ("jobs_in_backoff", "Its jobs that are being skipped.", |it| it.jobs_in_backoff.len() as f64),
];

/// Metrics for Prometheus
#[utoipa::path(get, path = "/metrics", responses((status = OK, body = String, content_type = "text/plain")))]
pub(super) async fn scrape(State(master): State<Handle>) -> Result<impl IntoResponse, ApiError> {
    let (pool, queues) = (master.pool().await?, master.ask(|views| views.queues()).await?);
    let text = gauges(&pool, &queues, master.is_journal_well().await?)
        .and_then(|gauges| TextEncoder.encode_to_string(&[METRICS.registry.gather(), gauges.gather()].concat()))
        .map_err(|error| ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, error))?;
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text))
}

fn gauges(pool: &PoolView, queues: &[QueueView], is_journal_well: bool) -> prometheus::Result<Registry> {
    let registry = Registry::new_custom(Some("mitten".into()), None)?;
    let gauge = |name: &str, help: &str| add(&registry, Gauge::new(name, help));
    let family = |name: &str, help: &str, labels: &[&str]| add(&registry, GaugeVec::new(Opts::new(name, help), labels));
    gauge("start_time_seconds", "When this master started.")?.set(pool.started_at.millis() as f64 / 1000.0);
    gauge("journal_up", "1 while the journal can be written.")?.set(u8::from(is_journal_well).into());
    family("build_info", "The pool and its release.", &["pool", "version"])?
        .with_label_values(&[&pool.name, &pool.version])
        .set(1.0);
    if let Some(tokens) = &pool.delegation {
        gauge("delegation_expiry_time_seconds", "When the pool's first delegation token expires.")?
            .set(tokens.expires_at.millis() as f64 / 1000.0);
        gauge("delegation_expiring", "1 once the pool's first delegation token is about to expire.")?
            .set(u8::from(tokens.warning.is_some()).into());
    }
    for (name, help, value) in QUEUE_GAUGES {
        let all = family(&format!("queue_{name}"), help, &["queue"])?;
        for queue in queues {
            all.with_label_values(&[&queue.summary.path]).set(value(queue));
        }
    }
    let further =
        family("queue_used_resources", "What its tasks have booked beside memory and vcores.", &["queue", "resource"])?;
    for queue in queues {
        for kind in ResourceKind::all() {
            further.with_label_values(&[&queue.summary.path, kind.name()]).set(queue.used.others[kind.place()].into());
        }
    }
    let workers = family("workers", "The workers that are held or asked for.", &["profile", "state"])?;
    let most = family("max_workers", "The bound on a profile's size.", &["profile"])?;
    for profile in &pool.profiles {
        for (state, count) in
            [("coming", profile.coming_workers), ("busy", profile.busy_workers), ("idle", profile.idle_workers)]
        {
            workers.with_label_values(&[&profile.name, state]).set(count as f64);
        }
        most.with_label_values(&[&profile.name]).set(profile.max_workers as f64);
    }
    Ok(registry)
}
