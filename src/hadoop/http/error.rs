//! How a call to one of Hadoop's HTTP services fails.

use reqwest::StatusCode;

use super::Daemon;
use crate::hadoop::login::kerberos::KerberosError;

#[derive(Debug, thiserror::Error)]
pub(crate) enum HttpError {
    /// No daemon of the service answered, or only standbys did.
    #[error("cannot reach the {service:?} at {tried}")]
    Unreachable { service: Daemon, tried: String },
    #[error("the {service:?} at {address} demands a login, but not by Kerberos, which is the one that Mitten has")]
    Login { service: Daemon, address: String },
    #[error("cannot log in to the {service:?} at {address}: {cause}")]
    Kerberos { service: Daemon, address: String, cause: KerberosError },
    #[error(
        "the {service:?} no longer takes the pool's delegation token: run `kinit`, and then `mitten pool renew`, or `mitten pool start` if the pool has ended"
    )]
    DeadToken { service: Daemon },
    /// `exception` is the Java class without its package, or empty.
    #[error("the {service:?} answered {status}: {message}")]
    Refused { service: Daemon, status: StatusCode, exception: String, message: String },
    #[error("the answer from {address} is not a {service:?}'s: {problem}")]
    Malformed { service: Daemon, address: String, problem: serde_json::Error },
    #[error("cannot read the file to upload: {0}")]
    Source(std::io::Error),
    #[error("cannot set up HTTP: {0}")]
    Setup(reqwest::Error),
}

impl HttpError {
    /// Whether the same call may well succeed in a while, with nobody's help.
    pub(crate) fn is_passing(&self) -> bool {
        match self {
            Self::Unreachable { .. } | Self::Kerberos { cause: KerberosError::Unreachable(_), .. } => true,
            Self::Refused { exception, .. } => ["SafeModeException", "RetriableException"].contains(&&**exception),
            _ => false,
        }
    }

    pub(crate) fn is_not_found(&self) -> bool {
        matches!(self, Self::Refused { status: StatusCode::NOT_FOUND, .. })
    }
}
