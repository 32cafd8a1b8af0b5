//! A pool's YARN application: submitting it, watching it start, and seeing it end.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use tokio::time::sleep;

use crate::cluster::{Blueprint, Pool, Site};
use crate::hadoop::conf::Origin;
use crate::hadoop::login::delegation::Renewer;
use crate::hadoop::node_manager;
use crate::hadoop::proto::ipc::Token;
use crate::hadoop::proto::yarn::Resource;
use crate::hadoop::resource_manager::{
    Application, ApplicationOptions, NewApplication, RemoteFile, ResourceManager, Route, Submission,
};
use crate::model::{Address, Resources};
use crate::process;
use crate::retry::poll_pause;
use crate::settings::{MASTER_MEMORY_KEY, Settings};
use crate::staging::Staging;

/// The name of the [`Blueprint`] among the master's credentials.
pub(super) const BLUEPRINT_ALIAS: &str = "mitten.blueprint";
const APPLICATION_TYPE: &str = "MITTEN";
/// The user is not told why the application is still ACCEPTED until it has waited this long.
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

    /// Finds the pool's application, in any state short of ended. If there are several, it takes the first to start.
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
            Some(Application { id, is_unmanaged: true, .. }) => bail!(
                "{id} has an unmanaged master that does not answer: `mitten pool start --unmanaged` takes its workers over, \
                 and `mitten pool stop --now` ends it"
            ),
            Some(application) => application.id,
            None => self.submit(blueprint, settings).await?,
        };
        self.await_master(&id, &settings.startup.application, timeout).await
    }

    /// Checks that the cluster can hold the pool's workers, and stages the binary for them. YARN
    /// states its limits only along with a new application's id, which is returned too.
    pub(in crate::cluster) async fn prepare(&self, settings: &Settings) -> Result<(NewApplication, RemoteFile)> {
        let new = self.rest.new_application().await?;
        if let Some(obstacle) = self.rest.fallback() {
            (self.progress)(&format!("using RPC, since REST is closed: {obstacle}"));
        }
        for profile in &settings.policy.profiles {
            check_size(&format!("the profile {}", profile.name), profile.size, &new.largest)?;
        }
        let binary = std::fs::read(process::THIS_PROGRAM).context("cannot read this program's own file")?;
        let place = self.site.binaries();
        let uploading = || (self.progress)(&format!("uploading the binary to {}", place.url));
        // A master's successor is fetched with the application's first token, which may be long dead.
        Ok((
            new,
            self.site.open_binaries()?.stage_binary(binary.into(), self.site.kerberos.is_some(), uploading).await?,
        ))
    }

    /// Returns the application's id.
    async fn submit(&self, mut blueprint: Blueprint, settings: &Settings) -> Result<String> {
        let (new, binary) = self.prepare(settings).await?;
        blueprint.binary = Some(binary.clone());
        let mut tokens = Vec::new();
        if let Some(issuers) = &self.site.kerberos {
            tokens = issuers.storage_tokens(&self.site.caller, Renewer::Yarn).await?;
            if blueprint.keytab.is_none() {
                tokens.extend(issuers.yarn_token(&self.site.caller, Renewer::Yarn).await?);
            } else if !binary.is_public && !tokens.is_empty() {
                (self.progress)(&format!(
                    "not everyone can enter {}, so once the first token has expired, YARN can restart the master only on a node that has run this binary",
                    self.site.binaries().url
                ));
            }
        }
        let mut size = settings.startup.master;
        if blueprint.deployed.conf.origin(MASTER_MEMORY_KEY).is_none()
            && size.memory_mb.cast_signed() > new.largest.memory_mb
        {
            size.memory_mb = new.largest.memory_mb.cast_unsigned();
            blueprint.deployed.conf.set(
                MASTER_MEMORY_KEY,
                &size.memory_mb.max(128).to_string(),
                Origin::named("the cluster"),
            );
        }
        check_size("the master", size, &new.largest)?;
        let command = process::container_command("yarn-master");
        let submission = Submission {
            id: &new.id,
            name: &self.site.application_name(self.pool),
            kind: APPLICATION_TYPE,
            options: &settings.startup.application,
            keeps_containers: true,
            size: Resource::of(size, &new.largest),
            command: Some(&command),
            files: [("mitten", &binary)].into(),
            secrets: [(BLUEPRINT_ALIAS, serde_json::to_vec(&blueprint)?)].into(),
            tokens: &tokens,
        };
        let was_open = self.rest.fallback().is_none();
        self.rest.submit(&submission).await?;
        if let Some(obstacle) = self.rest.fallback().filter(|_| was_open) {
            (self.progress)(&format!("using RPC, since REST is closed: {obstacle}"));
        }
        (self.progress)(&format!("submitted {}", new.id));
        // Someone on another machine may have started the same pool at the same moment.
        match self.live_application().await?.filter(|first| first.id != new.id) {
            Some(first) => self.kill(&new.id).await.map(|()| first.id),
            None => Ok(new.id),
        }
    }

    /// Returns the token with which the master is to register.
    pub(super) async fn submit_unmanaged(
        &self,
        new: &NewApplication,
        settings: &Settings,
        timeout: Duration,
    ) -> Result<Token> {
        ensure!(self.site.route != Route::Rest, "--unmanaged needs RPC, but mitten.yarn.submit is rest");
        // The ResourceManager compares the caller's whole principal with the owner's short name.
        ensure!(
            self.site.kerberos.is_none() || self.site.caller.is_proxied,
            "with Kerberos, YARN gives an unmanaged master's token only to a user for whom a gateway acts: \
             set HADOOP_PROXY_USER, or use --provider rest"
        );
        let (id, started) = (&new.id, Instant::now());
        let submission = Submission {
            id,
            name: &self.site.application_name(self.pool),
            kind: APPLICATION_TYPE,
            options: &settings.startup.application,
            keeps_containers: true,
            size: Resource::default(),
            command: None,
            files: [].into(),
            secrets: [].into(),
            tokens: &[],
        };
        self.rest.submit(&submission).await?;
        (self.progress)(&format!("submitted {id}"));
        if let Some(first) = self.live_application().await?.filter(|first| first.id != *id) {
            bail!("the pool {} has just been started as {}", self.pool, first.id);
        }
        loop {
            match self.rest.unmanaged_application(id).await? {
                (application, Some(token)) => {
                    self.report_clamp(&application, submission.options);
                    return Ok(token);
                }
                (application, None) if application.has_ended() || started.elapsed() >= timeout => {
                    bail!("{id} is {}: {}", application.state, application.gist())
                }
                _ => sleep(poll_pause(started)).await,
            }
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
        let (container, node) = self.rest.last_attempt(id).await.ok()??;
        let text = node_manager::log_tail(node, &self.site.caller, &container, "stderr").await.ok()?;
        (!text.is_empty()).then(|| format!("\nthe master's stderr, from {container}:\n{text}"))
    }
}

fn check_size(whose: &str, size: Resources, largest: &Resource) -> Result<()> {
    for (name, amount) in size.named() {
        match largest.find(name) {
            None => bail!("{whose} needs the resource {name}, which the cluster lacks: see its yarn.resource-types"),
            Some(most) if most.value < amount.into() => {
                bail!("{whose} needs containers with {amount} {name}, but the cluster's largest have {}", most.value)
            }
            Some(_) => {}
        }
    }
    let (basic, most) = (
        size - size.only_others(),
        Resources::new(largest.memory_mb.cast_unsigned(), largest.vcores.unsigned_abs().into()),
    );
    ensure!(basic.fits_in(most), "{whose} needs containers of {basic}, but the cluster's largest have {most}");
    Ok(())
}
