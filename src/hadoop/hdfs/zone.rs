//! In an encryption zone, the client encrypts each file with a key that only the KMS can unwrap.

use std::io;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use reqwest::Method;
use serde_json::json;
use url::Url;

use super::channel::{Keystream, keystream};
use crate::hadoop::http::{Daemon, Service};
use crate::hadoop::login::Caller;
use crate::hadoop::proto::hdfs::{CipherOption, FileEncryption};

pub(super) async fn cipher_of(file: &FileEncryption, key_servers: &[Url], caller: &Caller) -> io::Result<Keystream> {
    if file.suite != CipherOption::AES {
        return Err(io::Error::other("the encryption zone's cipher is not AES"));
    }
    let (iv, material) = (BASE64_STANDARD.encode(&file.iv), BASE64_STANDARD.encode(&file.key));
    let (path, body) = (
        ["v1", "keyversion", &file.zone_key_version, "_eek"],
        json!({"name": file.zone_key, "iv": iv, "material": material}),
    );
    let unwrapping = async {
        let kms = Service::new(Daemon::KeyServer, key_servers.into(), caller)?;
        let reply = kms.request(Method::POST, &path, &[("eek_op", "decrypt")]).json(&body).send().await?;
        reply.read(|json| BASE64_URL_SAFE_NO_PAD.decode(json["material"].as_str()?).ok())
    };
    keystream(&unwrapping.await.map_err(io::Error::other)?, &file.iv)
}
