//! Staying with a pool while its master is replaced.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use tokio::time::sleep;

use super::connect::Context;
use super::print;
use super::start::Start;
use crate::client::{Client, ClientError};
use crate::cluster::{Found, Lookup, Site};
use crate::daemon;
use crate::model::{JobId, JobView, ProviderKind};
use crate::retry::poll_pause;

const MIN_PAUSE: Duration = Duration::from_millis(100);
/// A new master is usually there by then, with no need to speak of it.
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
}

impl Context {
    /// For a question about jobs, which a pool's history can answer too.
    pub(super) async fn line(&self) -> Result<Line<'_>> {
        let lookup = self.lookup_patiently().await?;
        if let Lookup::Missing { site, .. } = &lookup
            && let Some(client) = self.history(site, &self.pool).await?
        {
            let (pool, client) = (self.pool.clone(), Rc::new(client).into());
            return Ok(Line { context: self, pool, client, is_history: true.into(), restarts: false });
        }
        Ok(Line::to(self.require(lookup).await?, self))
    }

    /// A local pool has its history on this machine, even where a cluster is configured.
    async fn history(&self, site: &Site, pool: &str) -> Result<Option<Client>> {
        let local = self.pools.site(&self.pools.sources.load()?.0, ProviderKind::Local).await?;
        for site in [site, &local] {
            if let Some(address) = daemon::serve_history(site, pool).await? {
                return Ok(Some(Client::new(address)?));
            }
        }
        Ok(None)
    }
}

impl<'a> Line<'a> {
    pub(super) fn to(found: Found, context: &'a Context) -> Self {
        let (pool, client) = (found.view.name, Rc::new(found.client).into());
        Self { context, pool, client, is_history: false.into(), restarts: false }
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
            while !is_refusal(&error) && !self.find_again(&client).await {
                outage.pause(&error).await?;
            }
        }
    }

    /// An error if only the history is left and the job is unfinished, so that waiting is no use.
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
        let (client, is_history) = match self.context.pools.find(&self.pool).await {
            Ok(Lookup::Found(found)) => (Some(found.client), false),
            Ok(Lookup::Missing { silent: Some(_), .. }) if self.restarts => {
                (self.context.start(&Start::FOR_ONE_JOB).await.ok().map(|found| found.client), false)
            }
            Ok(Lookup::Missing { site, silent: None }) => {
                (self.context.history(&site, &self.pool).await.ok().flatten(), true)
            }
            _ => (None, false),
        };
        let Some(client) = client else { return lost.pool().await.is_ok() };
        self.client.replace(client.into());
        self.is_history.set(is_history);
        true
    }
}

/// A time without a master that serves.
pub(super) struct Outage {
    since: Instant,
    patience: Duration,
    is_announced: bool,
}

impl Outage {
    /// A command waits as long as the pool's workers would by its own settings.
    pub(super) fn begin(context: &Context) -> Self {
        Self { since: Instant::now(), patience: context.settings_or_defaults().master_timeout, is_announced: false }
    }

    /// Waits a little, unless it has been long enough.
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

fn is_passing(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(ClientError::Unreachable { .. } | ClientError::NotNow(_)))
}

fn is_refusal(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(ClientError::NotNow(_)))
}
