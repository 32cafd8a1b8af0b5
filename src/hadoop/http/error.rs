//! How a call to one of Hadoop's HTTP services fails.

use reqwest::StatusCode;

use super::Daemon;
use crate::hadoop::login::kerberos::KerberosError;
use crate::hadoop::rpc::RpcError;
use crate::hadoop::sasl::SaslError;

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
    #[error("over RPC, the {service:?} at {address}: {cause}")]
    Rpc { service: Daemon, address: String, cause: RpcError },
    #[error("{0}; and {1}")]
    Neither(Box<Self>, Box<Self>),
    #[error("the ResourceManager's web port takes you for {taken_for}, not for {user}")]
    Mistaken { user: String, taken_for: String },
    #[error("the {service:?} has issued no delegation token: is Kerberos on there?")]
    NoToken { service: Daemon },
    #[error("cannot read the file to upload: {0}")]
    Source(std::io::Error),
    #[error("cannot set up HTTP: {0}")]
    Setup(std::io::Error),
}

impl crate::retry::MayPass for HttpError {
    fn may_pass(&self) -> bool {
        matches!(self, Self::Unreachable { .. } | Self::Rpc { cause: RpcError::Io(_), .. } | Self::Neither(..))
    }
}

impl HttpError {
    /// Whether the same call may well succeed in a while, with nobody's help.
    pub(crate) fn is_passing(&self) -> bool {
        match self {
            Self::Unreachable { .. } | Self::Kerberos { cause: KerberosError::Unreachable(_), .. } => true,
            Self::Refused { exception, .. } => exception == "SafeModeException",
            Self::Rpc { cause, .. } => cause.may_pass(),
            Self::Neither(rest, rpc) => rest.is_passing() || rpc.is_passing(),
            _ => false,
        }
    }

    pub(crate) fn is_not_found(&self) -> bool {
        match self {
            Self::Rpc { cause: RpcError::Remote { class, .. }, .. } => class == "ApplicationNotFoundException",
            _ => matches!(self, Self::Refused { status: StatusCode::NOT_FOUND, .. }),
        }
    }

    /// Whether the error is about access to the web port, and not about what was asked. RPC may then serve instead.
    pub(in crate::hadoop) fn bars_the_web_port(&self) -> bool {
        match self {
            Self::Refused { status, .. } => [401, 403, 405, 501].contains(&status.as_u16()),
            Self::Kerberos { cause, .. } => matches!(cause, KerberosError::UnknownServer(_)),
            _ => matches!(
                self,
                Self::Unreachable { .. } | Self::Login { .. } | Self::Mistaken { .. } | Self::Malformed { .. }
            ),
        }
    }

    pub(in crate::hadoop) fn is_an_answer_over_rpc(&self) -> bool {
        matches!(self, Self::Rpc { cause: cause @ RpcError::Remote { .. }, .. } if !cause.may_pass())
    }

    pub(in crate::hadoop) fn lacks_a_ticket(&self) -> bool {
        match self {
            Self::Kerberos { cause, .. } | Self::Rpc { cause: RpcError::Sasl(SaslError::Kerberos(cause)), .. } => {
                matches!(cause, KerberosError::NoTicket(_) | KerberosError::Expired(_) | KerberosError::Library(_))
            }
            _ => false,
        }
    }
}
