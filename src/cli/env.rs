//! `mitten pool env`: what a script needs to reach a pool.

use std::collections::BTreeMap;
use std::fs;

use anyhow::Result;

use super::connect::{CERTIFICATE_VARIABLE, Context, variable};
use super::print;
use crate::cluster::{Found, Lookup};

/// In a bundle of certificates, this line follows the pool's own.
pub(super) const DIVIDER: &str = "# Other authorities\n";

/// The pool is looked up by its name first, so that the exports can replace variables that have gone stale.
pub(super) async fn print_exports(context: &Context, may_start: bool) -> Result<()> {
    let found = match context.pools.find(&context.pool).await {
        Ok(Lookup::Found(found)) => found,
        _ if may_start => context.connect_or_start().await?,
        _ => context.connect().await?,
    };
    print_as_exports(context.json, variables(context, &found)?)
}

pub(super) fn print_as_exports(json: bool, variables: Vec<(&str, String)>) -> Result<()> {
    let export = |(name, value): &(&str, String)| Ok(format!("export {name}={}", shlex::try_quote(value)?));
    let exports = variables.iter().map(export).collect::<Result<Vec<_>>>()?.join("\n");
    print::either(json, &BTreeMap::from_iter(variables), |_| exports)
}

pub(super) fn variables(context: &Context, found: &Found) -> Result<Vec<(&'static str, String)>> {
    let address = &found.client.address;
    let mut variables = vec![("MITTEN_URL", address.url.clone()), ("MITTEN_TOKEN", address.token.expose().into())];
    if let Some(certificates) = &address.certificates {
        let bundle = format!("{certificates}{DIVIDER}{}", other_authorities());
        let path = context.pools.home.save_certificates(&found.view.name, &bundle)?;
        variables.extend([CERTIFICATE_VARIABLE, "CURL_CA_BUNDLE"].map(|name| (name, path.display().to_string())));
    }
    Ok(variables)
}

/// The certificates that curl has trusted so far, and must go on trusting.
fn other_authorities() -> String {
    if let Some(bundle) = variable("CURL_CA_BUNDLE").and_then(|path| fs::read_to_string(path).ok()) {
        return bundle.rsplit(DIVIDER).next().unwrap_or_default().into();
    }
    let system = rustls_native_certs::load_native_certs().certs;
    pem::encode_many(&Vec::from_iter(
        system.iter().map(|certificate| pem::Pem::new("CERTIFICATE", certificate.to_vec())),
    ))
}
