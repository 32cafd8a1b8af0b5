//! The files that a pool's settings name on the machine where it is started, and that its master needs.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use crate::hadoop::login::kerberos::Keytab;
use crate::hadoop::login::trust::certificates_in;
use crate::settings::Security;
use crate::tls::{KeyPair, Server};

impl Security {
    pub(crate) fn read_keytab(&self) -> Result<Option<Keytab>> {
        let read_one = |(path, principal): &(String, String)| {
            Ok(Keytab { principal: principal.clone(), contents: read(path, "mitten.security.keytab")? })
        };
        self.keytab.as_ref().map(read_one).transpose()
    }

    /// The key and the certificate are tried here, where a fault can be reported at once.
    pub(crate) fn read_key_pair(&self) -> Result<Option<KeyPair>> {
        let Some((certificate, key)) = &self.certificate else { return Ok(None) };
        let pair = KeyPair {
            certificates: certificates_in(&read(certificate, "mitten.security.tls.certificate")?),
            key: String::from_utf8_lossy(&read(key, "mitten.security.tls.key")?).into_owned().into(),
        };
        Server::new(pair.clone()).with_context(|| format!("{certificate} and {key} cannot be used for TLS"))?;
        Ok(Some(pair))
    }
}

fn read(path: impl AsRef<Path>, key: &str) -> Result<Vec<u8>> {
    fs::read(&path).with_context(|| format!("cannot read {}, which {key} names", path.as_ref().display()))
}
