//! The authorities that vouch for a cluster with a private CA. The client reads them, and they travel with the
//! pool, so the nodes need no set-up.

use std::path::Path;
use std::process::{Command, Stdio};

use super::credential_store;
use crate::hadoop::conf::{Configuration, Finding, Origin};

/// As PEM: those of the trust store that `ssl-client.xml` names or, if that gives none, of `SSL_CERT_FILE`.
/// With neither it is empty, which leaves each machine to its system's. Also returns why the store gave none.
pub(crate) fn authorities(site: &Configuration, conf_dir: Option<&Path>) -> Result<(String, Option<String>), Finding> {
    let stored = conf_dir.map_or(Ok(String::new()), |folder| of_trust_store(site, folder));
    let (stored, trouble) = stored.map_or_else(|trouble| (String::new(), Some(trouble)), |stored| (stored, None));
    let Some(path) = std::env::var_os("SSL_CERT_FILE").filter(|path| stored.is_empty() && !path.is_empty()) else {
        return Ok((stored, trouble));
    };
    let unreadable =
        |error| Finding { origin: Origin::named("SSL_CERT_FILE"), message: format!("cannot be read: {error}") };
    std::fs::read(path).map(|bytes| (certificates_in(&bytes), trouble)).map_err(unreadable)
}

fn of_trust_store(site: &Configuration, folder: &Path) -> Result<String, String> {
    const PASSWORD: &str = "ssl.client.truststore.password";
    let name = site.get_trimmed("hadoop.ssl.client.conf").ok().flatten().unwrap_or_else(|| "ssl-client.xml".into());
    let (mut conf, file) = (site.clone(), folder.join(name));
    if file.exists() {
        conf.load(&file, |_| true).map_err(|fault| fault.to_string())?;
    }
    let setting = |key| conf.get(key).map_err(|fault| fault.to_string());
    let Some(store) = setting("ssl.client.truststore.location")?.filter(|path| !path.trim().is_empty()) else {
        return Ok(String::new());
    };
    // Java's stores come in four formats, and Java's own tool reads them all.
    let in_java_home = std::env::var_os("JAVA_HOME").map(|home| Path::new(&home).join("bin/keytool"));
    let mut keytool = Command::new(in_java_home.filter(|path| path.exists()).unwrap_or_else(|| "keytool".into()));
    keytool.args(["-list", "-rfc", "-keystore", store.trim()]).stdin(Stdio::null());
    let provided = credential_store::password(PASSWORD, &conf, folder);
    let password = provided.clone().ok().flatten().or(setting(PASSWORD)?);
    if let Some(password) = &password {
        keytool.args(["-storepass:env", "PASSWORD"]).env("PASSWORD", password);
    }
    let output =
        keytool.output().map_err(|error| format!("keytool cannot be run ({error}), so {store} was not read"))?;
    let certificates = certificates_in(&output.stdout);
    match (provided, String::from_utf8_lossy(&output.stdout).lines().find(|line| line.starts_with("keytool error"))) {
        _ if !certificates.is_empty() => Ok(certificates),
        (Err(problem), _) if password.is_none() => {
            Err(format!("the password of {store} cannot be read from {problem}"))
        }
        (_, Some(complaint)) => Err(format!("{store} was not read: {complaint}")),
        _ if password.is_none() => Err(format!("{store} shows no certificate without {PASSWORD}, which is not set")),
        _ => Err(format!("{store} has no certificate")),
    }
}

/// Returns only the certificates, without the text between them and without any key.
pub(crate) fn certificates_in(text: &[u8]) -> String {
    let blocks = pem::parse_many(text).unwrap_or_default().into_iter();
    pem::encode_many(&Vec::from_iter(blocks.filter(|block| block.tag() == "CERTIFICATE")))
}
