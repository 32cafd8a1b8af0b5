//! Starting, finding and stopping pools.

mod background;
mod find;
mod home;
mod secrets;
mod site;
mod yarn;

use serde::{Deserialize, Serialize};

pub(crate) use self::background::start_in_background;
pub(crate) use self::find::{Found, Lookup, Pools};
pub(crate) use self::home::{Bookmark, Home};
pub(crate) use self::site::Site;
pub(crate) use self::yarn::{BLUEPRINT_ALIAS, Launcher};
use crate::hadoop::login::kerberos::Keytab;
use crate::hadoop::resource_manager::RemoteFile;
use crate::model::{ProviderKind, Secret};
use crate::settings::Deployed;
use crate::tls::KeyPair;

/// All that a new master is told. It holds a secret, so it travels as a YARN credential or in a pipe.
#[derive(Serialize, Deserialize)]
pub(crate) struct Blueprint {
    pub(crate) pool: String,
    pub(crate) provider: ProviderKind,
    pub(crate) site: Site,
    pub(crate) deployed: Deployed,
    pub(crate) token: Secret,
    /// On a cluster, the staged binary.
    pub(crate) binary: Option<RemoteFile>,
    /// Whether the pool stops by itself once idle.
    pub(crate) until_idle: bool,
    pub(crate) keytab: Option<Keytab>,
    pub(crate) has_tls: bool,
    /// With none, each master makes its own.
    pub(crate) key_pair: Option<KeyPair>,
}
