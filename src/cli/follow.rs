//! Staying with a pool while its master is replaced.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use tokio::time::sleep;

use super::connect::Context;
use super::{apart, print};
use crate::client::{Client, ClientError};
use crate::cluster::{Found, Lookup, Site};
use crate::daemon;
use crate::history::History;
use crate::model::{Address, JobId, JobView, ProviderKind};
use crate::retry::poll_pause;

const MIN_PAUSE: Duration = Duration::from_millis(100);
/// A new master is usually there within this time, so the user is not told of a shorter outage.
const QUIET: Duration = Duration::from_secs(5);
const LONG_WELL: Duration = Duration::from_secs(45);

/// The pool's present master or, once it has stopped, its history.
pub(super) struct Line<'a> {
    context: &'a Context,
    pool: String,
    client: RefCell<Rc<Client>>,
    is_history: Cell<bool>,
    /// Whether this command started the pool, and so starts it again if its master dies.
    restarts: bool,
    /// Whether it has a user's own token, which it must not trade for the owner's by finding the pool anew.
    keeps_token: bool,
}

impl Context {
    /// Opens a line for a question about jobs, which a stopped pool's history can answer too.
    pub(super) async fn line(&self) -> Result<Line<'_>> {
        self.line_if(has_jobs).await
    }

    /// Opens a line for a question that a stopped pool's history can answer if it `has_answers`.
    pub(super) async fn line_if(&self, has_answers: fn(&History) -> bool) -> Result<Line<'_>> {
        let lookup = self.lookup_patiently().await?;
        if let Lookup::Missing { site, .. } = &lookup
            && let Some(client) = self.history(site, &self.pool, has_answers).await?
        {
            let (pool, client) = (self.pool.clone(), Rc::new(client).into());
            return Ok(Line {
                context: self,
                pool,
                client,
                is_history: true.into(),
                restarts: false,
                keeps_token: false,
            });
        }
        Ok(Line::to(self.require(lookup).await?, self))
    }

    /// A local pool has its history on this machine, even where a cluster is configured.
    async fn history(&self, site: &Site, pool: &str, has_answers: fn(&History) -> bool) -> Result<Option<Client>> {
        let local = self.pools.site(&self.pools.sources.load()?.0, ProviderKind::Local).await?;
        for site in [site, &local] {
            if let Some(address) = apart(|| daemon::serve_history(site, pool, has_answers)).await? {
                return Ok(Some(Client::new(address)?));
            }
        }
        Ok(None)
    }
}

impl<'a> Line<'a> {
    pub(super) fn to(found: Found, context: &'a Context) -> Self {
        let keeps_token = found.view.caller.as_ref().is_some_and(|caller| *caller != found.view.user);
        let (pool, client) = (found.view.name, Rc::new(found.client).into());
        Self { context, pool, client, is_history: false.into(), restarts: false, keeps_token }
    }

    pub(super) fn restarting(self) -> Self {
        Self { restarts: true, ..self }
    }

    pub(super) fn client(&self) -> Rc<Client> {
        self.client.borrow().clone()
    }

    /// Makes a request that is safe to repeat, again and again until some master has answered it.
    pub(super) async fn ask<T>(&self, mut request: impl AsyncFnMut(&Client) -> Result<T>) -> Result<T> {
        let mut outage: Option<(String, Outage)> = None;
        loop {
            let (client, asked_at) = (self.client(), Instant::now());
            let outcome = tokio::select! {
                outcome = request(&client) => outcome,
                error = client.silence() => Err(error.into()),
            };
            let error = match outcome {
                Err(error) if is_passing(&error) && !self.is_history.get() => error,
                outcome => return outcome,
            };
            // Another master's failure is another outage. So is the break of a stream that had long been well.
            let (_, outage) = match &mut outage {
                Some(same) if same.0 == client.address.url && asked_at.elapsed() < LONG_WELL => same,
                other => other.insert((client.address.url.clone(), Outage::begin(self.context))),
            };
            outage.pause(&error).await?;
            while !is_refusal(&error) && !apart(|| self.find_again(&client)).await {
                outage.pause(&error).await?;
            }
        }
    }

    /// Fails if the pool has stopped and the job is unfinished, since waiting would then be of no use.
    pub(super) async fn ensure_it_can_end(&self, id: JobId) -> Result<()> {
        if self.is_history.get() && !self.client().job(id).await?.state.has_ended() {
            bail!("job {id} is unfinished, and {}", self.absence());
        }
        Ok(())
    }

    /// Says so if unfinished jobs are shown as the journal last had them.
    pub(super) fn note_if_stale<'j>(&self, jobs: impl IntoIterator<Item = &'j JobView>) {
        if self.is_history.get() && jobs.into_iter().any(|job| !job.state.has_ended()) {
            print::note(&self.absence());
        }
    }

    fn absence(&self) -> String {
        format!("the pool {} is not running: `mitten pool start` resumes its jobs", self.pool)
    }

    /// Returns whether there is someone to ask.
    async fn find_again(&self, lost: &Client) -> bool {
        if lost.is_through_gateway() {
            return true;
        }
        let (client, is_history) = match self.context.pools.find(&self.pool).await {
            Ok(Lookup::Found(found)) if self.keeps_token => {
                (Client::new(Address { token: lost.address.token.clone(), ..found.client.address }).ok(), false)
            }
            Ok(Lookup::Found(found)) => (Some(found.client), false),
            Ok(Lookup::Missing { silent: Some(_), .. }) if self.restarts => {
                (self.context.start_for_one_job().await.ok().map(|found| found.client), false)
            }
            Ok(Lookup::Missing { site, silent: None }) => {
                (self.context.history(&site, &self.pool, has_jobs).await.ok().flatten(), true)
            }
            _ => (None, false),
        };
        let Some(client) = client else { return !lost.pool().await.is_err_and(|error| error.is_passing()) };
        self.client.replace(client.into());
        self.is_history.set(is_history);
        true
    }
}

/// A time in which no master serves the pool.
pub(super) struct Outage {
    since: Instant,
    patience: Duration,
    is_announced: bool,
}

impl Outage {
    /// A command waits for as long as `mitten.worker.master-timeout` says in the command's own settings.
    pub(super) fn begin(context: &Context) -> Self {
        Self { since: Instant::now(), patience: context.settings_or_defaults().master_timeout, is_announced: false }
    }

    /// Waits a little, or fails if the outage has lasted too long.
    pub(super) async fn pause(&mut self, cause: &impl std::fmt::Display) -> Result<()> {
        let patience = humantime::format_duration(self.patience);
        if self.since.elapsed() >= self.patience {
            bail!("{cause}; gave up after {patience}, which is mitten.worker.master-timeout");
        }
        if self.since.elapsed() >= QUIET && !std::mem::replace(&mut self.is_announced, true) {
            print::note(&format!("{cause}; waiting up to {patience} for the pool"));
        }
        sleep(poll_pause(self.since).max(MIN_PAUSE)).await;
        Ok(())
    }
}

fn has_jobs(history: &History) -> bool {
    !history.jobs.is_empty()
}

fn is_passing(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(ClientError::is_passing)
}

fn is_refusal(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(ClientError::NotNow(_)))
}
