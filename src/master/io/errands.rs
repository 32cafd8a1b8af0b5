//! One try at what a stage needs of storage.

use std::sync::Arc;

use tokio::sync::Semaphore;

use super::{Identity, aside, input};
use crate::master::core::{Errand, ErrandError, Finding, Work};
use crate::retry::MayPass;
use crate::storage::commit::{Folder, Writer};
use crate::storage::{Locator, StorageError};

/// The number of errands is bounded, since each takes up to 16 connections.
static AT_ONCE: Semaphore = Semaphore::const_new(64);

pub(super) async fn run(identity: Arc<Identity>, errand: Errand) -> Result<Finding, ErrandError> {
    let _turn = AT_ONCE.acquire().await;
    let outcome = aside(async move { try_once(&identity.systems, errand).await }).await;
    outcome.unwrap_or_else(|error| Err(ErrandError { may_pass: true, cause: error.to_string() }))
}

pub(crate) async fn try_once(systems: &dyn Locator, errand: Errand) -> Result<Finding, ErrandError> {
    let outcome = call_storage(systems, errand).await;
    outcome.map_err(|error| ErrandError { may_pass: error.may_pass(), cause: error.to_string() })
}

async fn call_storage(systems: &dyn Locator, Errand { job, work, .. }: Errand) -> Result<Finding, StorageError> {
    match work {
        Work::LookUp { input, division, replaced } => {
            input::divide(systems, &input, division, &replaced).await.map(|(splits, _)| Finding::Splits(splits))
        }
        Work::Folder { location, writer, step } => {
            let (storage, path) = systems.open(&location)?;
            let folder = Folder { storage: &*storage, path: &path };
            folder
                .take(&step, &Writer { job, name: writer, home_with_trash: systems.home_with_trash() })
                .await
                .map(Finding::Folder)
        }
    }
}
