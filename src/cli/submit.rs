//! From flags and files to a job that a pool has taken.

use std::path::PathBuf;

use anyhow::{Context as _, Result, ensure};

use super::anchor::anchor_locations;
use super::args::JobFlags;
use super::connect::Context;
use super::files::{self, Upload};
use super::follow::Line;
use super::start::Start;
use super::{hadoop_keys, print};
use crate::client::{Client, ClientError};
use crate::cluster::{Found, Lookup, Site};
use crate::model::{Command, JobId, JobSpec, JobView, Secret, Tasks, from_json};
use crate::settings::is_pool_key;

/// A job that is ready to be sent.
pub(super) struct Draft {
    pub(super) spec: JobSpec,
    uploads: Vec<Upload>,
    key: String,
}

pub(super) async fn submit(
    context: &Context,
    flags: &JobFlags,
    file: Option<PathBuf>,
    command: Vec<String>,
) -> Result<()> {
    let read = |path: &PathBuf| {
        let bytes = files::read(path).context("cannot read this job file (a command goes after --)")?;
        anyhow::Ok(from_json(&bytes)?)
    };
    let job = match &file {
        Some(path) => read(path).with_context(|| path.display().to_string())?,
        None => JobSpec { command: Command::Words(command), ..JobSpec::default() },
    };
    submit_and_leave(context, flags, job).await
}

pub(super) async fn submit_and_leave(context: &Context, flags: &JobFlags, job: JobSpec) -> Result<()> {
    let (_, job) = context.submit(&context.draft(flags, job).await?).await?;
    print::either(context.json, &job, |job| job.id.to_string())
}

pub(super) async fn retry(context: &Context, id: JobId) -> Result<()> {
    let line = context.connect_or_start().await?;
    let key = new_key()?;
    let job = Line::to(line, context).ask(async |client| Ok(client.retry(id, &key).await?)).await?;
    print::either(context.json, &job, |job| job.id.to_string())
}

/// With a key of its own, a submission whose answer was lost can be made again.
fn new_key() -> Result<String> {
    Ok(Secret::generate()?.expose().into())
}

impl Draft {
    async fn send(&self, client: &Client) -> Result<JobView> {
        for upload in &self.uploads {
            upload.send(client).await?;
        }
        Ok(client.submit(&self.spec, &self.key).await?)
    }
}

impl Context {
    /// With no pool and no cluster, it starts a local pool that ends by itself.
    pub(super) async fn connect_or_start(&self) -> Result<Found> {
        match self.lookup_patiently().await? {
            Lookup::Missing { site, .. } if site.is_local() => self.start(&Start::FOR_ONE_JOB).await,
            lookup => self.require(lookup).await,
        }
    }

    pub(super) async fn draft(&self, flags: &JobFlags, job: JobSpec) -> Result<Draft> {
        let (mut spec, mut uploads) = (flags.apply(job), Vec::new());
        if let Some(path) = &flags.each_line {
            spec.tasks = Tasks::Each(files::tasks_by_line(path).with_context(|| path.display().to_string())?);
        }
        for (arguments, unpack) in [(&flags.files, false), (&flags.archives, true)] {
            for argument in arguments.iter().flat_map(|argument| files::split_list(argument)) {
                let (file, upload) = files::attach(argument, unpack, &self.pools.home)?;
                spec.files.push(file);
                uploads.extend(upload);
            }
        }
        let sources = &self.pools.sources;
        if sources.overrides.iter().any(|(key, _)| !is_pool_key(key)) {
            hadoop_keys::apply(sources.overrides.iter().map(|(key, _)| &**key), &sources.load()?.0, &mut spec)?;
        }
        anchor_locations(&mut spec, self).await?;
        Ok(Draft { spec: spec.validated()?, uploads, key: flags.idempotency_key.clone().map_or_else(new_key, Ok)? })
    }

    /// With no pool and no cluster, first starts a local pool that ends by itself.
    pub(super) async fn submit(&self, draft: &Draft) -> Result<(Line<'_>, JobView)> {
        let send = async |line: &Line<'_>| line.ask(async |client| draft.send(client).await).await;
        let found = match self.lookup_patiently().await? {
            Lookup::Missing { site, .. } if site.is_local() => None,
            lookup => Some(self.require(lookup).await?),
        };
        if let Some(found) = found {
            let outcome = draft.send(&found.client).await;
            match outcome.as_ref().map_err(|error| error.downcast_ref::<ClientError>()) {
                // The pool's idle time-out may end at this very moment: cron's period often equals it.
                Err(Some(error)) if error.is_unavailable() && self.would_start_at(found.site.as_ref()).await => {
                    ensure!(found.client.pool().await.ok().is_none_or(|view| view.is_making_way()), "{error}");
                }
                Err(Some(error)) if error.is_passing() => {
                    let line = Line::to(found, self);
                    return send(&line).await.map(|job| (line, job));
                }
                _ => return Ok((Line::to(found, self), outcome?)),
            }
        }
        let line = Line::to(self.start(&Start::FOR_ONE_JOB).await?, self).restarting();
        send(&line).await.map(|job| (line, job))
    }

    /// Whether a site is that of the local pool that a submission starts by itself.
    async fn would_start_at(&self, site: Option<&Site>) -> bool {
        site.is_some_and(Site::is_local) && self.pools.configured_site().await.ok().as_ref() == site
    }
}
