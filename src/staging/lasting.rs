//! What is kept of a pool outside its folder, so that it outlasts the pool's history.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Staging, StagingError};

#[derive(Clone, Copy)]
pub(crate) enum Lasting {
    /// The settings of the pool's last start or reload.
    Settings,
    /// The usage as it was at the pool's last stop.
    Usage,
}

impl Lasting {
    fn file(self, pool: &str) -> String {
        match self {
            Self::Settings => format!("settings/{pool}.json"),
            Self::Usage => format!("usage/{pool}.json"),
        }
    }
}

impl Staging {
    pub(crate) async fn save(&self, pool: &str, what: Lasting, record: &impl Serialize) -> Result<(), StagingError> {
        self.0.put_record(&what.file(pool), record).await
    }

    pub(crate) async fn recall<T: DeserializeOwned>(
        &self,
        pool: &str,
        what: Lasting,
    ) -> Result<Option<T>, StagingError> {
        self.read(&what.file(pool)).await
    }
}
