//! Passwords that `hadoop credential` keeps in a JCEKS file, which no tool of Java's or Hadoop's prints.

use std::path::Path;

use bytes::Buf;
use cbc::cipher::inout::InOutBuf;
use cbc::cipher::{BlockModeDecrypt, KeyIvInit};
use des::TdesEde3;
use md5::{Digest, Md5};

use crate::hadoop::conf::{Configuration, value};

const PROVIDERS_KEY: &str = "hadoop.security.credential.provider.path";
const PASSWORD_FILE_KEY: &str = "hadoop.security.credstore.java-keystore-provider.password-file";
const MAX_ROUNDS: u32 = 5_000_000;

/// Reads a password from the first provider that has it. The error says why a provider could not be read.
pub(in crate::hadoop) fn password(
    alias: &str,
    conf: &Configuration,
    conf_dir: &Path,
) -> Result<Option<String>, String> {
    let setting = |key| conf.get_trimmed(key).map_err(|fault| fault.to_string());
    let in_file = setting(PASSWORD_FILE_KEY)?.and_then(|name| std::fs::read_to_string(conf_dir.join(name)).ok());
    let own = std::env::var("HADOOP_CREDSTORE_PASSWORD").ok().or(in_file.map(|text| text.trim().into()));
    let mut outcome = Ok(None);
    for provider in value::list(&setting(PROVIDERS_KEY)?.unwrap_or_default()) {
        let path = ["jceks://file", "localjceks://file"].iter().find_map(|start| provider.strip_prefix(start));
        let read = || {
            let store = std::fs::read(path.ok_or("only a JCEKS file on this machine can be read")?);
            let store = store.map_err(|error| error.to_string())?;
            let unseal = |entry| {
                unseal(entry, own.as_deref().unwrap_or("none")).ok_or("its password is not HADOOP_CREDSTORE_PASSWORD")
            };
            Ok::<_, String>(entry_in(&store, alias).map(unseal).transpose()?)
        };
        match read() {
            Ok(Some(found)) => return Ok(Some(found)),
            Ok(None) => {}
            Err(problem) => outcome = Err(format!("{provider}: {problem}")),
        }
    }
    outcome
}

/// A secret's entry is the tag 3, its alias, a time, and a serialized Java object.
fn entry_in<'a>(store: &'a [u8], alias: &str) -> Option<&'a [u8]> {
    let head =
        [&3_u32.to_be_bytes()[..], &(alias.len() as u16).to_be_bytes(), alias.to_lowercase().as_bytes()].concat();
    store.get(memchr::memmem::find(store, &head)? + head.len()..)
}

/// The object has two arrays of bytes: the cipher's salt and rounds in DER, and the sealed key.
fn unseal(entry: &[u8], password: &str) -> Option<String> {
    let (parameters, rest) = first_array(entry)?;
    // The second array only refers to the class of the first.
    let mut sealed = counted(rest.get(6..)?)?.0.to_vec();
    let read =
        |der: yasna::BERReader<'_, '_>| der.read_sequence(|it| Ok((it.next().read_bytes()?, it.next().read_u32()?)));
    let (salt, rounds) =
        yasna::parse_der(parameters, read).ok().filter(|(salt, rounds)| salt.len() == 8 && *rounds <= MAX_ROUNDS)?;
    let derive = |half: &[u8]| {
        (0..rounds).fold(half.to_vec(), |sum, _| Md5::new_with_prefix(sum).chain_update(password).finalize().to_vec())
    };
    let secret = Vec::from_iter(salt.chunks(4).flat_map(derive));
    let mut cipher = cbc::Decryptor::<TdesEde3>::new_from_slices(secret.get(..24)?, secret.get(24..)?).ok()?;
    cipher.decrypt_blocks_inout(InOutBuf::from(&mut *sealed).into_chunks().0);
    String::from_utf8(first_array(&sealed)?.0.into()).ok()
}

/// With what follows it. Its class is described by the name `[B`, a version of 8 bytes, and 5 more.
fn first_array(object: &[u8]) -> Option<(&[u8], &[u8])> {
    const START: &[u8] = b"\x75\x72\x00\x02[B";
    counted(object.get(memchr::memmem::find(object, START)? + START.len() + 13..)?)
}

fn counted(mut bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let length = bytes.try_get_u32().ok()?;
    bytes.split_at_checked(length as usize)
}
