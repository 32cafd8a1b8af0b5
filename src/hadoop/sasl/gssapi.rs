//! SASL GSSAPI (RFC 4752), by which a Kerberos login reaches a daemon's RPC port.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::{Protection, SaslError};
use crate::hadoop::login::kerberos::Context;

/// The largest message that this side takes, as three bytes.
const MAX_RECEIVED: [u8; 3] = [1, 0, 0];

/// Who a daemon must be, as the cluster's files say.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ServerPrincipal {
    pub(crate) key: String,
    /// The principal's name, which may have `_HOST` in it.
    pub(crate) name: Option<String>,
    /// A glob, which takes the place of the name.
    pub(crate) pattern: Option<String>,
}

/// The client's half of one exchange and, once that is over, what protects each later message.
pub(in crate::hadoop) struct Session {
    context: Context,
    least: Protection,
    agreed: Option<Protection>,
}

impl ServerPrincipal {
    /// The server names its own principal, which must not be just any that the KDC knows. Returns the one to ask the
    /// KDC for. It has no realm if the files give none.
    pub(in crate::hadoop) async fn check(&self, service: &str, host: &str, peer: IpAddr) -> Result<String, SaslError> {
        let (key, claimed) = (&self.key, format!("{service}/{host}"));
        let split =
            |text: &str| text.split_once('@').map_or((text.to_owned(), None), |(a, b)| (a.into(), Some(b.to_owned())));
        let wrong = |expected: String| SaslError::Principal { claimed: claimed.clone(), expected };
        if let Some(pattern) = &self.pattern {
            let (local, _) = split(pattern);
            // Hadoop's globs have `{a,b}`, which this library's lack.
            let alternatives =
                match local.split_once('{').and_then(|(start, rest)| Some((start, rest.split_once('}')?))) {
                    Some((start, (choices, end))) => {
                        choices.split(',').map(|choice| format!("{start}{choice}{end}")).collect()
                    }
                    None => vec![local],
                };
            let fits = |glob: &String| glob::Pattern::new(glob).is_ok_and(|glob| glob.matches(&claimed));
            return if alternatives.iter().any(fits) {
                Ok(claimed)
            } else {
                Err(wrong(format!("{key}.pattern is {pattern}")))
            };
        }
        let name = self.name.as_ref().ok_or_else(|| wrong(format!("{key} is not set")))?;
        let (local, realm) = split(name);
        let is_this_host =
            async || tokio::net::lookup_host((host, 0)).await.is_ok_and(|mut all| all.any(|it| it.ip() == peer));
        match local == claimed || (local.replace("_HOST", host) == claimed && is_this_host().await) {
            true => Ok(realm.map_or(claimed.clone(), |realm| format!("{claimed}@{realm}"))),
            false => Err(wrong(format!("{key} is {name}, and it is at {peer}"))),
        }
    }
}

impl Session {
    /// Also returns the first message.
    pub(in crate::hadoop) async fn begin(server: String, least: Protection) -> Result<(Self, Vec<u8>), SaslError> {
        let (context, token) = Context::begin_mutual(server).await?;
        Ok((Self { context, least, agreed: None }, token))
    }

    /// The server first proves who it is, and then offers its levels of protection, of which the best is taken.
    pub(in crate::hadoop) fn answer(&mut self, challenge: &[u8]) -> Result<Vec<u8>, SaslError> {
        if !self.context.is_established() {
            return Ok(self.context.step(challenge)?);
        }
        let offered = self.context.unwrap(challenge)?.0.first().copied().unwrap_or(0);
        let levels = Protection::ALL.into_iter().filter(|(level, ..)| offered & 1 << *level as u8 != 0);
        let names = Vec::from_iter(levels.clone().map(|(.., name)| name)).join(",");
        let best = levels.map(|(level, ..)| level).find(|level| *level >= self.least);
        let best = *self.agreed.insert(best.ok_or(SaslError::Protection(names, self.least))?);
        Ok(self.context.wrap(&[&[1 << best as u8][..], &MAX_RECEIVED].concat(), false)?)
    }

    /// Once the server has said that all is well. Returns itself if later messages must pass through it.
    pub(in crate::hadoop) fn conclude(self) -> Result<Option<Self>, SaslError> {
        Ok((self.agreed.ok_or(SaslError::Impostor)? > Protection::Authentication).then_some(self))
    }

    pub(super) fn wrap(&mut self, message: &[u8]) -> Result<Vec<u8>, SaslError> {
        Ok(self.context.wrap(message, self.agreed == Some(Protection::Privacy))?)
    }

    pub(super) fn unwrap(&mut self, wrapped: &[u8]) -> Result<Vec<u8>, SaslError> {
        match self.context.unwrap(wrapped) {
            Ok((message, was_sealed)) if was_sealed || self.agreed != Some(Protection::Privacy) => Ok(message),
            _ => Err(SaslError::Forged),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_server_must_be_the_principal_that_the_files_name() {
        for (name, pattern, service, host, accepted) in [
            ("rm/_HOST@R", "", "rm", "127.0.0.1", Some("rm/127.0.0.1@R")),
            ("rm/_HOST@R", "", "rm", "127.0.0.2", None),
            ("rm/_HOST@R", "", "nm", "127.0.0.1", None),
            ("rm/shared", "", "rm", "shared", Some("rm/shared")),
            ("", "{rm,yarn}/*@R", "yarn", "any", Some("yarn/any")),
            ("nm/any", "rm/*", "nm", "any", None),
            ("", "", "rm", "127.0.0.1", None),
        ] {
            let [name, pattern] = [name, pattern].map(|text| Some(text.to_owned()).filter(|text| !text.is_empty()));
            let expected = ServerPrincipal { key: "key".into(), name, pattern };
            assert_eq!(
                expected.check(service, host, [127, 0, 0, 1].into()).await.ok().as_deref(),
                accepted,
                "{expected:?}"
            );
        }
    }
}
