//! The delegation tokens that this process presents.
//!
//! A master holds its own, and replaces them as they age. Any other process reads a token file whenever it
//! needs one, since its worker rewrites that.

use std::path::PathBuf;
use std::sync::LazyLock;

use tokio::sync::watch;
use url::Url;

use super::delegation::Delegation;
use crate::hadoop::credentials::{Credentials, FILE_VARIABLE};
use crate::hadoop::http::origin;
use crate::hadoop::proto::ipc::Token;

pub(crate) static KEYRING: LazyLock<watch::Sender<Keyring>> = LazyLock::new(|| {
    watch::Sender::new(Keyring { file: std::env::var_os(FILE_VARIABLE).map(Into::into), ..Keyring::default() })
});

#[derive(Default)]
pub(crate) struct Keyring {
    /// A token file, whose tokens come before those that are `held`.
    pub(crate) file: Option<PathBuf>,
    pub(crate) held: Vec<Delegation>,
    /// Why the last try to replace the tokens failed.
    pub(crate) trouble: Option<String>,
}

impl Keyring {
    pub(crate) fn holding(held: Vec<Delegation>) -> Self {
        Self { held, ..Self::default() }
    }

    /// For a master, which reads no token file. Any tokens that it has from before an upgrade are the newer ones.
    pub(crate) fn begin_with(&mut self, tokens: Vec<Delegation>) {
        *self = Self::holding(if self.held.is_empty() { tokens } else { std::mem::take(&mut self.held) });
    }

    /// Returns only a token that came from these very daemons, since a job may name any host as a file system.
    pub(in crate::hadoop) fn token_for(&self, addresses: &[Url]) -> Option<Token> {
        let is_theirs = |audience: &str| addresses.iter().any(|address| origin(address) == audience);
        let in_file = self.file.iter().flat_map(|file| Credentials::read(file).ok()).flat_map(|file| file.tokens);
        let held = self.held.iter().map(|held| (held.audience.clone(), held.token.clone()));
        in_file.chain(held).find(|(alias, _)| is_theirs(alias)).map(|(_, token)| token)
    }

    /// Of a new token and the one that it would replace, this keeps the one that lives longer.
    pub(crate) fn offer(&mut self, tokens: Vec<Delegation>) {
        for held in &mut self.held {
            let better = tokens.iter().find(|it| it.token.kind == held.token.kind && it.audience == held.audience);
            if let Some(better) = better.filter(|it| it.expires_ms > held.expires_ms) {
                held.clone_from(better);
            }
        }
    }

    pub(crate) fn first_to_expire(&self) -> Option<&Delegation> {
        self.held.iter().min_by_key(|held| held.expires_ms)
    }

    /// What workers and tasks may have: nothing for YARN. Each token has its service as a second alias. Java's
    /// input formats look for that, and otherwise ask for a new token, which only a Kerberos login may.
    pub(crate) fn for_workers(&self) -> Credentials {
        let held = self.held.iter().filter(|held| held.is_for_storage());
        let tokens =
            held.flat_map(|it| [&it.audience, &it.token.service].map(|alias| (alias.clone(), it.token.clone())));
        Credentials { tokens: tokens.collect(), ..Credentials::default() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_goes_only_to_its_own_daemons_and_only_a_longer_lived_one_replaces_it() {
        let token = |expires_ms| Delegation {
            audience: "https://nn2:9871".into(),
            token: Token { password: vec![expires_ms as u8], ..Token::default() },
            issued_ms: 0,
            expires_ms,
            is_lent: false,
        };
        let mut keyring = Keyring::holding(vec![token(5)]);
        for expires_ms in [7, 6] {
            keyring.offer(vec![token(expires_ms)]);
        }
        let password = |urls: [&str; 2]| keyring.token_for(&urls.map(|url| url.parse().unwrap())).map(|it| it.password);
        assert_eq!(password(["https://nn1:9871", "https://nn2:9871/"]), Some(vec![7]));
        assert_eq!(password(["http://nn2:9871", "https://other:9871"]), None);
    }

    #[test]
    fn tasks_find_a_token_for_hdfs_under_its_service_too_and_none_for_yarn() {
        let held =
            [("HDFS_DELEGATION_TOKEN", "ha-hdfs:prod"), ("RM_DELEGATION_TOKEN", "rm:8032")].map(|(kind, service)| {
                let token = Token { kind: kind.into(), service: service.into(), ..Token::default() };
                Delegation {
                    audience: "https://master:9871".into(),
                    token,
                    issued_ms: 0,
                    expires_ms: 1,
                    is_lent: false,
                }
            });
        let aliases = Keyring::holding(held.into()).for_workers().tokens.into_iter().map(|(alias, _)| alias);
        assert_eq!(Vec::from_iter(aliases), ["https://master:9871", "ha-hdfs:prod"]);
    }
}
