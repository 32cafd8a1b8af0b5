//! What a master counts as it goes, for Prometheus. What it can read off its state is in `api::metrics`.

use std::sync::LazyLock;

use prometheus::core::Collector;
use prometheus::{Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, Opts, Registry};

/// The buckets range from a warm start to a long wait in a queue.
const SECONDS: [f64; 14] = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0, 120.0, 600.0, 3600.0];

#[expect(clippy::expect_used, reason = "only a name in this file can make it fail")]
pub(crate) static METRICS: LazyLock<Metrics> = LazyLock::new(|| Metrics::new().expect("the names are valid"));

pub(crate) struct Metrics {
    pub(crate) registry: Registry,
    pub(crate) jobs_submitted: IntCounterVec,
    pub(crate) jobs_ended: IntCounterVec,
    pub(crate) job_starts: IntCounterVec,
    pub(crate) job_wait: HistogramVec,
    pub(crate) attempts_started: IntCounterVec,
    pub(crate) attempts_ended: IntCounterVec,
    pub(crate) backoffs: IntCounter,
    pub(crate) worker_start: Histogram,
    pub(crate) provider_errors: IntCounterVec,
    pub(crate) journal_write: Histogram,
    pub(crate) journal_bytes: IntCounter,
    pub(crate) journal_errors: IntCounter,
}

#[derive(Clone, Copy)]
pub(crate) enum ProviderError {
    WorkerStart,
    WorkerLost,
    ResourceManager,
    Kubernetes,
}

impl ProviderError {
    const LABELS: [&str; 4] = ["worker_start", "worker_lost", "resource_manager", "kubernetes"];

    pub(crate) fn count(self) {
        METRICS.provider_errors.with_label_values(&[Self::LABELS[self as usize]]).inc();
    }
}

impl Metrics {
    fn new() -> prometheus::Result<Self> {
        let registry = Registry::new_custom(Some("mitten".into()), None)?;
        let counter = |name: &str, help: &str| add(&registry, IntCounter::new(name, help));
        // A series that is there from the start shows its first rise.
        let counters = |name: &str, help: &str, label: &str, values: &[&str]| {
            let all = add(&registry, IntCounterVec::new(Opts::new(name, help), &[label]));
            all.inspect(|all| {
                for value in values {
                    all.with_label_values(&[value]);
                }
            })
        };
        let timed = |name: &str, help: &str| HistogramOpts::new(name, help).buckets(SECONDS.into());
        let histogram = |name, help| add(&registry, Histogram::with_opts(timed(name, help)));
        let wait = timed("job_wait_seconds", "From a job's submission to the launch of its first task.");
        Ok(Self {
            jobs_submitted: counters("jobs_submitted_total", "Jobs that were taken.", "queue", &[])?,
            jobs_ended: counters("jobs_ended_total", "Jobs that ended.", "state", &["succeeded", "failed", "killed"])?,
            job_starts: counters(
                "job_starts_total",
                "Jobs that started: cold if they had to wait for a new worker.",
                "start",
                &["warm", "cold"],
            )?,
            job_wait: add(&registry, HistogramVec::new(wait, &["queue", "start"]))?,
            attempts_started: counters(
                "attempts_started_total",
                "Attempts, by how near they ran to where their tasks preferred.",
                "locality",
                &["host", "rack", "any", "none"],
            )?,
            attempts_ended: counters(
                "attempts_ended_total",
                "Attempts that ended.",
                "state",
                &["succeeded", "failed", "killed", "lost", "preempted"],
            )?,
            backoffs: counter("backoffs_total", "Times that a job went into backoff.")?,
            worker_start: histogram("worker_start_seconds", "From asking for a container until its worker is ready.")?,
            provider_errors: counters(
                "provider_errors_total",
                "Workers that did not start or were lost, and failed calls to the ResourceManager.",
                "kind",
                &ProviderError::LABELS,
            )?,
            journal_write: histogram("journal_write_seconds", "The time to save one batch of the journal.")?,
            journal_bytes: counter("journal_written_bytes_total", "Entries that were saved.")?,
            journal_errors: counter("journal_errors_total", "Failed tries to save a batch.")?,
            registry,
        })
    }
}

pub(crate) fn add<C: Collector + Clone + 'static>(
    registry: &Registry,
    collector: prometheus::Result<C>,
) -> prometheus::Result<C> {
    let collector = collector?;
    registry.register(Box::new(collector.clone())).map(|()| collector)
}
