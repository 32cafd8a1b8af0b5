//! The commands on pools.

use anyhow::{Result, bail, ensure};
use serde_json::json;

use super::args::StartFlags;
use super::connect::Context;
use super::start::Start;
use super::{jobs, print};
use crate::cluster::{self, Lookup};
use crate::model::{Host, PoolView, ProfileView, ProviderKind, QueueList, QueueView, WorkerList, WorkerView};
use crate::{daemon, log};

pub(super) async fn start(mut context: Context, flags: StartFlags) -> Result<()> {
    let StartFlags { provider, unmanaged: is_unmanaged, queue, priority, tags, dry_run, fresh, timeout } = flags;
    ensure!(
        !is_unmanaged || provider.is_none_or(|kind| kind == ProviderKind::Yarn),
        "--unmanaged is for the yarn provider"
    );
    let provider = provider.or(is_unmanaged.then_some(ProviderKind::Yarn));
    let keys = [("queue", queue), ("priority", priority.map(|priority| priority.to_string())), ("tags", tags)];
    let given: Vec<_> =
        keys.into_iter().filter_map(|(name, value)| Some((format!("mitten.yarn.{name}"), value?))).collect();
    let has_yarn_flags = !given.is_empty();
    context.pools.sources.overrides.extend(given);
    if dry_run {
        let (blueprint, settings) = context.blueprint(provider, false).await?;
        let site = blueprint.site.clone();
        let yaml = blueprint.cluster().manifests(&context.pool_at(&site), blueprint, &settings).await?;
        return print::either(context.json, &json!({"yaml": yaml}), |_| yaml.clone());
    }
    let mut how = Start { provider, is_unmanaged, timeout, until_idle: false, remembered: None };
    if !fresh
        && context.pools.sources.conf_dir.is_none()
        && let Some(last) = context.recall(provider).await?
    {
        context.pools.sources = context.pools.sources.clone().over(last.deployed.sources);
        how.remembered = Some((last.provider, last.is_unmanaged));
    }
    let view = context.start(&how).await?.view;
    if has_yarn_flags && matches!(view.provider, ProviderKind::Local | ProviderKind::Kubernetes) {
        print::note(&format!(
            "--queue, --priority and --tags are for a YARN application, and this pool is {}",
            if view.provider == ProviderKind::Local { "local" } else { "on Kubernetes" }
        ));
    }
    let application = view.application_id.as_ref().map_or_else(|| "on this machine".into(), |id| format!("as {id}"));
    print::either(context.json, &view, |view| format!("the pool {} runs {application}, at {}", view.name, view.url))
}

pub(super) async fn serve(context: &Context, provider: ProviderKind) -> Result<()> {
    let (cluster, (mut blueprint, settings)) = (cluster::of(provider), context.blueprint(Some(provider), false).await?);
    let site = blueprint.site.clone();
    if !cluster.runs_masters()
        && let Lookup::Found(found) = context.pools.find_from(&context.pool, async { Ok(site.clone()) }).await?
    {
        bail!("the pool {} is already running, at {}", context.pool, found.view.url);
    }
    cluster.prepare(&context.pool_at(&site), &mut blueprint, &settings).await?;
    if cluster.runs_masters() {
        log::to_bounded_stderr()
    } else {
        log::to_stderr()
    }
    daemon::run(blueprint, |_| Ok(())).await
}

pub(super) async fn status(context: &Context) -> Result<()> {
    let view = context.require(context.lookup().await?).await?.view;
    for it in view.delegation.iter().flat_map(|it| &it.warning) {
        print::to_stderr(format_args!("warning: {it}"));
    }
    print::either(context.json, &view, |view| {
        let fields = [
            ("name", Some(view.name.clone())),
            ("state", Some(view.state.to_string())),
            ("provider", Some(view.provider.to_string())),
            ("application", view.application_id.clone()),
            ("url", Some(view.url.clone())),
            ("user", Some(view.user.clone())),
            ("started", Some(jobs::time(view.started_at))),
            ("tokens expire", view.delegation.as_ref().map(|tokens| jobs::time(tokens.expires_at))),
            ("unfinished jobs", Some(view.unfinished_jobs.to_string())),
            (
                "drained hosts",
                (!view.drained_hosts.is_empty())
                    .then(|| Vec::from_iter(view.drained_hosts.iter().map(Host::as_str)).join(", ")),
            ),
        ];
        let overrides = view.overrides.iter().flatten().map(|(key, value)| ("-D", Some(format!("{key}={value}"))));
        let row = |profile: &ProfileView| {
            let ProfileView {
                busy_workers,
                idle_workers,
                coming_workers,
                min_workers,
                max_workers,
                min_idle_workers,
                ..
            } = profile;
            let [busy, idle, coming, least, most, reserve] =
                [busy_workers, idle_workers, coming_workers, min_workers, max_workers, min_idle_workers]
                    .map(usize::to_string);
            [profile.name.clone(), profile.size.to_string(), busy, idle, coming, least, most, reserve]
        };
        let profiles = print::table(
            &["PROFILE", "WORKER", "BUSY", "IDLE", "COMING", "MIN", "MAX", "RESERVE"],
            view.profiles.iter().map(row),
        );
        format!("{}\n\n{profiles}", print::fields(fields.into_iter().chain(overrides)))
    })
}

pub(super) async fn list(context: &Context) -> Result<()> {
    let mut pools = Vec::new();
    for name in context.pools.names().await? {
        if let Lookup::Found(found) = context.pools.find(&name).await? {
            pools.push(found.view);
        }
    }
    let row = |view: &PoolView| {
        [
            view.name.clone(),
            view.state.to_string(),
            view.provider.to_string(),
            view.url.clone(),
            view.application_id.clone().unwrap_or_default(),
        ]
    };
    let table = print::table(&["NAME", "STATE", "PROVIDER", "URL", "APPLICATION"], pools.iter().map(row));
    print::either(context.json, &json!({"pools": pools, "next": null}), |_| table)
}

pub(super) async fn workers(context: &Context) -> Result<()> {
    let list: WorkerList = context.client().await?.get("/v1/workers", &[]).await?;
    let row = |worker: &WorkerView| {
        [
            worker.id.clone(),
            worker.host.to_string(),
            worker.rack.to_string(),
            worker.profile.clone(),
            worker.state.to_string(),
            match worker.warm_memory_mb {
                0 => worker.used.to_string(),
                warm => format!("{}; {warm} MB kept warm", worker.used),
            },
        ]
    };
    print::either(context.json, &list, |list| {
        print::table(&["ID", "HOST", "RACK", "PROFILE", "STATE", "USED"], list.workers.iter().map(row))
    })
}

pub(super) async fn queues(context: &Context) -> Result<()> {
    let list: QueueList = context.client().await?.get("/v1/queues", &[]).await?;
    let row = |queue: &QueueView| {
        let resting = queue.jobs_in_backoff.iter().take(3).map(ToString::to_string).collect::<Vec<_>>().join(" ");
        let more =
            queue.jobs_in_backoff.len().checked_sub(3).filter(|more| *more > 0).map(|more| format!(" and {more} more"));
        let work = [
            queue.used.to_string(),
            queue.unfinished_jobs.to_string(),
            queue.pending_tasks.to_string(),
            resting + &more.unwrap_or_default(),
        ];
        print::queue_row(&queue.summary).into_iter().chain(work)
    };
    let header = [&print::QUEUE_HEADER[..], &["USED", "JOBS", "PENDING TASKS", "IN BACKOFF"]].concat();
    print::either(context.json, &list, |list| print::table(&header, list.queues.iter().map(row)))
}
