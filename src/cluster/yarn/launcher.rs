//! A pool's YARN application, over REST: submitting it, watching it start, and seeing it end.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use tokio::time::sleep;

use crate::cluster::{Blueprint, Pool, Site};
use crate::hadoop::login::delegation::Renewer;
use crate::hadoop::node_manager;
use crate::hadoop::resource_manager::{
    Application, ApplicationOptions, NewApplication, RemoteFile, ResourceManager, Submission,
};
use crate::model::{Address, Resources};
use crate::process;
use crate::retry::poll_pause;
use crate::settings::Settings;
use crate::staging::Staging;

/// The name of the [`Blueprint`] among the master's credentials.
pub(super) const BLUEPRINT_ALIAS: &str = "mitten.blueprint";
const APPLICATION_TYPE: &str = "MITTEN";
const MASTER_MEMORY_MB: u64 = 1024;
/// Until then, being ACCEPTED needs no explaining.
const PATIENCE: Duration = Duration::from_secs(3);
const END_TIMEOUT: Duration = Duration::from_secs(30);

pub(in crate::cluster) struct Launcher<'a> {
    pool: &'a str,
    site: &'a Site,
    rest: ResourceManager,
    staging: Staging,
    progress: &'a dyn Fn(&str),
}

impl<'a> Launcher<'a> {
    pub(in crate::cluster) fn new(&Pool { name: pool, site, progress, .. }: &Pool<'a>) -> Result<Self> {
        Ok(Self { pool, site, rest: site.resource_manager()?, staging: site.open_staging()?, progress })
    }

    /// The pool's application, in whatever state short of ended. Of several, the first to start.
    pub(in crate::cluster) async fn live_application(&self) -> Result<Option<Application>> {
        let name = self.site.application_name(self.pool);
        let own = self.rest.live_applications(APPLICATION_TYPE, &name).await?.into_iter();
        Ok(own.min_by_key(|application| (application.started_time, application.id.clone())))
    }

    /// Submits the application unless it exists, and returns once its master takes jobs.
    pub(in crate::cluster) async fn start(
        &self,
        blueprint: Blueprint,
        settings: &Settings,
        timeout: Duration,
    ) -> Result<Address> {
        let id = match self.live_application().await? {
            Some(application) => application.id,
            None => self.submit(blueprint, settings).await?,
        };
        self.await_master(&id, &settings.startup.application, timeout).await
    }

    /// Checks that the cluster can hold the pool's workers, and stages the binary for them. YARN
    /// states its limits only along with a new application's id, which is returned too.
    pub(in crate::cluster) async fn prepare(&self, settings: &Settings) -> Result<(NewApplication, RemoteFile)> {
        let new = self.rest.new_application().await?;
        let largest = Resources::new(new.maximum_resource_capability.memory, new.maximum_resource_capability.v_cores);
        if let Some(profile) = settings.policy.profiles.iter().find(|profile| !profile.size.fits_in(largest)) {
            bail!(
                "the profile {} needs containers of {}, but the cluster's largest have {largest}",
                profile.name,
                profile.size
            );
        }
        let binary = std::fs::read(process::THIS_PROGRAM).context("cannot read this program's own file")?;
        let uploading = || (self.progress)(&format!("uploading the binary to {}", self.site.staging.url));
        // A master's successor is fetched with the application's first token, which may be long dead.
        Ok((new, self.staging.stage_binary(binary.into(), self.site.kerberos.is_some(), uploading).await?))
    }

    /// Returns the application's id.
    async fn submit(&self, mut blueprint: Blueprint, settings: &Settings) -> Result<String> {
        let (new, binary) = self.prepare(settings).await?;
        blueprint.binary = Some(binary.clone());
        let mut tokens = Vec::new();
        if let Some(issuers) = &self.site.kerberos {
            tokens = issuers.hdfs_tokens(&self.site.caller, Renewer::Yarn).await?;
            if blueprint.keytab.is_none() {
                tokens.extend(issuers.yarn_token(&self.site.caller, Renewer::Yarn).await?);
            } else if !binary.is_public && !tokens.is_empty() {
                (self.progress)(&format!(
                    "not everyone can enter {}, so once the first token has expired, YARN can restart the master only on a node that has run this binary",
                    self.site.staging.url
                ));
            }
        }
        let submission = Submission {
            id: &new.application_id,
            name: &self.site.application_name(self.pool),
            kind: APPLICATION_TYPE,
            options: &settings.startup.application,
            keeps_containers: true,
            memory_mb: MASTER_MEMORY_MB.min(new.maximum_resource_capability.memory),
            vcores: 1,
            command: &process::container_command("yarn-master"),
            files: [("mitten", &binary)].into(),
            secrets: [(BLUEPRINT_ALIAS, serde_json::to_vec(&blueprint)?)].into(),
            tokens: &tokens,
        };
        self.rest.submit(&submission).await?;
        (self.progress)(&format!("submitted {}", new.application_id));
        // Someone on another machine may have started the same pool at the same moment.
        match self.live_application().await?.filter(|first| first.id != new.application_id) {
            Some(first) => self.kill(&new.application_id).await.map(|()| first.id),
            None => Ok(new.application_id),
        }
    }

    /// Waits until the master has published its address. At the time-out, the application is killed.
    async fn await_master(&self, id: &str, asked: &ApplicationOptions, timeout: Duration) -> Result<Address> {
        let started = Instant::now();
        let mut last_said = String::new();
        loop {
            let application = self.rest.application(id).await?;
            let (state, diagnostics) = (&application.state, application.gist());
            if application.has_ended() {
                bail!("{id} is {state}: {diagnostics}{}", self.master_stderr(id).await.unwrap_or_default());
            }
            if state == "RUNNING" {
                self.report_clamp(&application, asked);
                let published = self
                    .staging
                    .address(self.pool)
                    .await?
                    .filter(|address| address.application_id.as_deref() == Some(id));
                return published.with_context(|| {
                    format!(
                        "{id} runs, but {} does not have its address; `mitten pool stop` ends it",
                        self.site.staging.url
                    )
                });
            }
            if started.elapsed() >= timeout {
                let stderr = self.master_stderr(id).await.unwrap_or_default();
                self.kill(id).await?;
                bail!(
                    "{id} was still {state} after {}, so it was killed (--timeout waits longer): {diagnostics}{stderr}",
                    humantime::format_duration(timeout)
                );
            }
            if started.elapsed() >= PATIENCE && !diagnostics.is_empty() && diagnostics != last_said {
                (self.progress)(&format!("still {state}: {diagnostics}"));
                last_said = diagnostics;
            }
            sleep(poll_pause(started)).await;
        }
    }

    pub(in crate::cluster) async fn kill(&self, id: &str) -> Result<()> {
        self.rest.kill(id).await?;
        self.await_end(id).await
    }

    /// Waits until the ResourceManager has all the containers back.
    pub(in crate::cluster) async fn await_end(&self, id: &str) -> Result<()> {
        let started = Instant::now();
        loop {
            let application = self.rest.application(id).await?;
            if application.is_gone() {
                return Ok(());
            }
            if started.elapsed() >= END_TIMEOUT {
                bail!("{id} is {} and still has containers; `yarn application -kill {id}` ends it", application.state);
            }
            sleep(poll_pause(started)).await;
        }
    }

    fn report_clamp(&self, application: &Application, asked: &ApplicationOptions) {
        if let Some(asked) = asked.priority.filter(|asked| *asked > application.priority) {
            let got = application.priority;
            (self.progress)(&format!(
                "the cluster clamped the priority from {asked} to {got}: see its yarn.cluster.max-application-priority"
            ));
        }
    }

    async fn master_stderr(&self, id: &str) -> Option<String> {
        let (attempt, node) = self.rest.last_attempt(id).await.ok()??;
        let text = node_manager::log_tail(node, &self.site.caller, &attempt.container_id, "stderr").await.ok()?;
        (!text.is_empty()).then(|| format!("\nthe master's stderr, from {}:\n{text}", attempt.container_id))
    }
}
