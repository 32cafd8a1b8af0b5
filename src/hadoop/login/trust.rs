//! The authorities that vouch for a cluster with a private CA. The client reads them, and they travel with the
//! pool, so the nodes need no set-up.

use std::path::Path;
use std::process::{Command, Stdio};

use crate::hadoop::conf::{Configuration, Finding, Origin};

/// As PEM: those of the trust store that `ssl-client.xml` names or, if that gives none, of `SSL_CERT_FILE`.
/// With neither it is empty, which leaves each machine to its system's.
pub(crate) fn authorities(hadoop_conf_dir: Option<&Path>) -> Result<String, Finding> {
    let stored = of_trust_store(hadoop_conf_dir)?;
    let Some(path) = std::env::var_os("SSL_CERT_FILE").filter(|path| stored.is_empty() && !path.is_empty()) else {
        return Ok(stored);
    };
    let unreadable =
        |error| Finding { origin: Origin::named("SSL_CERT_FILE"), message: format!("cannot be read: {error}") };
    std::fs::read(path).map(|bytes| certificates_in(&bytes)).map_err(unreadable)
}

fn of_trust_store(hadoop_conf_dir: Option<&Path>) -> Result<String, Finding> {
    let mut conf = Configuration::default();
    let Some(Ok(_)) = hadoop_conf_dir.map(|folder| conf.load(&folder.join("ssl-client.xml"), |_| true)) else {
        return Ok(String::new());
    };
    let Some(store) = conf.get_trimmed("ssl.client.truststore.location")? else { return Ok(String::new()) };
    // Java's stores come in four formats, of which its own tool reads all.
    let in_java_home = std::env::var_os("JAVA_HOME").map(|home| Path::new(&home).join("bin/keytool"));
    let mut keytool = Command::new(in_java_home.filter(|path| path.exists()).unwrap_or_else(|| "keytool".into()));
    keytool.args(["-list", "-rfc", "-keystore", &store]).stdin(Stdio::null());
    if let Some(password) = conf.get("ssl.client.truststore.password")? {
        keytool.args(["-storepass:env", "PASSWORD"]).env("PASSWORD", password);
    }
    Ok(keytool.output().map(|output| certificates_in(&output.stdout)).unwrap_or_default())
}

/// Without the text between them, and without any key.
pub(crate) fn certificates_in(text: &[u8]) -> String {
    let blocks = pem::parse_many(text).unwrap_or_default().into_iter();
    pem::encode_many(&Vec::from_iter(blocks.filter(|block| block.tag() == "CERTIFICATE")))
}
