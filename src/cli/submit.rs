//! From flags and files to a job that a pool has taken.

use std::path::PathBuf;

use anyhow::{Context as _, Result, ensure};

use super::anchor::anchor_locations;
use super::args::{JobFlags, Parameters};
use super::connect::Context;
use super::files::{self, Upload};
use super::follow::Line;
use super::{hadoop_keys, job_file, print, run};
use crate::client::{Client, ClientError};
use crate::cluster::{Found, Lookup, Site};
use crate::model::{Command, JobId, JobSpec, JobView, Secret, Tasks};
use crate::settings::is_pool_key;

/// A job that is ready to be sent.
pub(super) struct Draft {
    pub(super) spec: JobSpec,
    /// If this is set, the draft is a retry of that job, and `spec` has only what is to change.
    retried: Option<JobId>,
    uploads: Vec<Upload>,
    key: String,
}

pub(super) async fn leave(context: &Context, draft: &Draft) -> Result<()> {
    let (_, job) = context.submit(draft).await?;
    print::either(context.json, &job, |job| job.id.to_string())
}

/// Returns the exit code.
pub(super) async fn retry(context: &Context, id: JobId, flags: &JobFlags, waits: bool) -> Result<i32> {
    let draft = Draft { retried: Some(id), ..context.gather(flags, JobSpec::default()).await? };
    if waits { run::follow(context, &draft).await } else { leave(context, &draft).await.map(|()| 0) }
}

/// Each submission gets an idempotency key, so that it can be made again if its answer is lost.
fn new_key() -> Result<String> {
    Ok(Secret::generate()?.expose().into())
}

impl Draft {
    async fn send(&self, client: &Client) -> Result<JobView> {
        for upload in &self.uploads {
            upload.send(client).await?;
        }
        Ok(match self.retried {
            Some(id) => client.retry(id, &self.spec, &self.key).await?,
            None => client.submit(&self.spec, &self.key).await?,
        })
    }
}

impl Context {
    /// With no pool and no cluster, it starts a local pool that ends by itself.
    pub(super) async fn connect_or_start(&self) -> Result<Found> {
        match self.lookup_patiently().await? {
            Lookup::Missing { site, .. } if site.is_local() => self.start_for_one_job().await,
            lookup => self.require(lookup).await,
        }
    }

    /// Makes a draft from a job file, or else from a command.
    pub(super) async fn draft_of(
        &self,
        flags: &JobFlags,
        file: Option<PathBuf>,
        Parameters { values }: Parameters,
        command: Vec<String>,
    ) -> Result<Draft> {
        let Some(path) = file else {
            ensure!(values.is_empty(), "--set is for a job file: give a command its variables with --env");
            return self.draft(flags, JobSpec { command: Command::Words(command), ..JobSpec::default() }).await;
        };
        let (job, uploads) =
            job_file::read(&path, values, &self.pools.home).with_context(|| path.display().to_string())?;
        let mut draft = self.draft(flags, job).await?;
        draft.uploads.extend(uploads);
        Ok(draft)
    }

    pub(super) async fn draft(&self, flags: &JobFlags, job: JobSpec) -> Result<Draft> {
        let draft = self.gather(flags, job).await?;
        Ok(Draft { spec: draft.spec.validated()?, ..draft })
    }

    /// Adds all that the flags and `-D` say to the job, without checking the result.
    async fn gather(&self, flags: &JobFlags, job: JobSpec) -> Result<Draft> {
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
        Ok(Draft { spec, retried: None, uploads, key: flags.idempotency_key.clone().map_or_else(new_key, Ok)? })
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
        let line = Line::to(self.start_for_one_job().await?, self).restarting();
        send(&line).await.map(|job| (line, job))
    }

    /// Whether a site is that of the local pool that a submission starts by itself.
    async fn would_start_at(&self, site: Option<&Site>) -> bool {
        site.is_some_and(Site::is_local) && self.pools.configured_site().await.ok().as_ref() == site
    }
}
