//! S3 in a build without that feature. No bucket can be opened.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Result, Storage, StorageError};
use crate::hadoop::s3a::S3Access;

/// It is encoded as in a full build, so that the master of one can have the workers of the other.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Buckets {
    access: S3Access,
}

impl Buckets {
    pub(crate) fn new(access: S3Access) -> Self {
        Self { access }
    }

    pub(crate) fn open(&self, prefix: &str, _name: &str) -> Result<Arc<dyn Storage>> {
        let advice = "use one from `cargo install` or `cargo run`";
        Err(StorageError::NoAccess(format!("{prefix:.100} is on S3, which this build of Mitten lacks: {advice}")))
    }
}
