//! The commands on pools.

use anyhow::{Result, bail, ensure};
use serde_json::json;

use super::args::StartFlags;
use super::connect::Context;
use super::start::Start;
use super::{jobs, print};
use crate::client::ClientError;
use crate::cluster::{self, Lookup, Site};
use crate::model::Address;
use crate::model::{PoolView, ProfileView, ProviderKind, QueueList, QueueView, WorkerList, WorkerView};
use crate::{daemon, log};

pub(super) async fn start(mut context: Context, flags: StartFlags) -> Result<()> {
    let StartFlags { provider, unmanaged: is_unmanaged, queue, priority, tags, dry_run, timeout } = flags;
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
    let view = context.start(&Start { provider, is_unmanaged, timeout, until_idle: false }).await?.view;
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

pub(super) async fn stop(context: &Context, now: bool) -> Result<()> {
    let lookup = if now { context.lookup().await? } else { context.lookup_patiently().await? };
    let (pool, was_running) = match lookup {
        Lookup::Found(found) => {
            if found.view.unfinished_jobs > 0 && !now {
                print::note(&format!(
                    "waiting for {} unfinished jobs; `mitten pool stop --now` kills them",
                    found.view.unfinished_jobs
                ));
            }
            match found.client.stop(now).await {
                // Its successor does not know that the pool was to stop.
                Err(ClientError::Unreachable { .. }) => return Box::pin(stop(context, now)).await,
                outcome => outcome?,
            }
            if let Some((site, id)) = found.site.as_ref().zip(found.view.application_id.as_ref()) {
                // A bookmark leads to the master with no login.
                if let Ok((conf, _)) = context.pools.sources.load() {
                    site.take_credentials(&conf).await?;
                }
                site.cluster().await_end(&context.pool_at(site), id).await?;
            }
            context.pools.home.remove_bookmark(&found.view.name, &found.client.address);
            (found.view.name, true)
        }
        Lookup::Missing { site, silent } => {
            (context.pool.clone(), clear_away(context, &site, silent.map(|(address, _)| address), now).await?)
        }
    };
    let text = if was_running { "has stopped" } else { "is not running" };
    print::either(context.json, &json!({"name": pool, "state": "stopped"}), |_| format!("the pool {pool} {text}"))
}

/// Ends what is left of a pool whose master does not answer. Returns whether it had an application.
async fn clear_away(context: &Context, site: &Site, published: Option<Address>, now: bool) -> Result<bool> {
    let (target, mut had_application) = (context.pool_at(site), false);
    for kind in cluster::KINDS {
        had_application |= cluster::of(kind).end_master(&target, now).await?;
    }
    context.pools.home.remove_bookmark_at(&context.pool, site);
    let (pool, staging) = (&context.pool, site.open_staging()?);
    if let Some(address) = published {
        staging.withdraw(pool, &address).await?;
        context.pools.home.remove_bookmark(pool, &address);
    }
    let end_workers = async {
        for kind in cluster::KINDS {
            cluster::of(kind).end_workers(&target).await?;
        }
        Ok(())
    };
    match daemon::close_dead_pool(site, pool, context.settings_or_defaults(), now, end_workers).await {
        Ok(0) => {}
        Ok(jobs) if now => print::note(&format!("{jobs} unfinished jobs were killed")),
        Ok(jobs) => print::note(&format!(
            "{jobs} unfinished jobs wait for `mitten pool start`; `mitten pool stop --now` kills them"
        )),
        Err(error) if site.kubernetes.is_none() => return Err(error),
        // There, a user needs no way to staging for anything else.
        Err(error) if now => bail!("the pool's objects are gone, but any unfinished jobs were not killed: {error:#}"),
        Err(error) => print::note(&format!("any unfinished jobs wait for `mitten pool start`: {error:#}")),
    }
    Ok(had_application)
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
        ];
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
        format!("{}\n\n{profiles}", print::fields(fields))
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
