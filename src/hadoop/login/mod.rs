//! Who a process is to its cluster, and how it proves that: by a name, by Kerberos, or by delegation tokens.
//!
//! A process acts as one user for all its life, and GSSAPI's credentials are the process's anyway. So what
//! is secret is held once, in `kerberos` and `keyring`, and a [`Caller`] can be stored and sent.

pub(super) mod credential_store;
pub(crate) mod delegation;
#[allow(unsafe_code)]
mod gssapi;
pub(crate) mod issuers;
pub(crate) mod kerberos;
pub(crate) mod keyring;
pub(crate) mod trust;
pub(super) mod verifier;

use serde::{Deserialize, Serialize};

use super::sasl::Protection;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Caller {
    /// The user's short name.
    pub(crate) user: String,
    /// The authorities that vouch for the cluster's certificates, as PEM. If there are none, the system's are used.
    #[serde(default)]
    pub(crate) authorities: String,
    /// Why the cluster's trust store is not among the authorities, as the end of a sentence.
    #[serde(default)]
    pub(crate) trust_trouble: String,
    /// Whether the Kerberos login is a gateway's, which acts for the user.
    #[serde(default)]
    pub(crate) is_proxied: bool,
    /// The weakest protection that is accepted.
    #[serde(default)]
    pub(crate) rpc_protection: Protection,
}
