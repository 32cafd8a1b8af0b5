//! Hadoop's token file, in which YARN hands a container its tokens and secrets.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use bytes::{Buf, BufMut};
use prost::Message;

use super::proto::ipc::{CredentialsProto, Token};

/// The variable that names a container's token file.
pub(crate) const FILE_VARIABLE: &str = "HADOOP_TOKEN_FILE_LOCATION";
const MAGIC: &[u8] = b"HDTS";

#[derive(Default, PartialEq)]
pub(crate) struct Credentials {
    pub(crate) tokens: Vec<(String, Token)>,
    pub(crate) secrets: BTreeMap<String, Vec<u8>>,
}

impl Credentials {
    /// The credentials of the container that this process runs in.
    pub(crate) fn of_container() -> io::Result<Self> {
        let path = std::env::var_os(FILE_VARIABLE)
            .ok_or_else(|| io::Error::other(format!("{FILE_VARIABLE} is not set: this is not a YARN container")))?;
        Self::read(path.as_ref())
    }

    pub(super) fn read(path: &Path) -> io::Result<Self> {
        Self::decode(&std::fs::read(path)?).ok_or_else(|| io::Error::other("the container's token file is damaged"))
    }

    pub(crate) fn token_of_kind(&self, kind: &str) -> Option<&Token> {
        self.tokens.iter().map(|(_, token)| token).find(|token| token.kind == kind)
    }

    /// Reads version 0 (Writable) or 1 (protobuf).
    fn decode(file: &[u8]) -> Option<Self> {
        let mut input = file.strip_prefix(MAGIC)?;
        let mut credentials = Self::default();
        match input.try_get_u8().ok()? {
            0 => {
                for _ in 0..get_length(&mut input)? {
                    credentials.tokens.push((get_text(&mut input)?, get_token(&mut input)?));
                }
                for _ in 0..get_length(&mut input)? {
                    credentials.secrets.insert(get_text(&mut input)?, get_bytes(&mut input)?);
                }
            }
            1 => {
                let proto = CredentialsProto::decode_length_delimited(input).ok()?;
                credentials
                    .tokens
                    .extend(proto.tokens.into_iter().filter_map(|entry| Some((entry.alias, entry.token?))));
                credentials
                    .secrets
                    .extend(proto.secrets.into_iter().filter_map(|entry| Some((entry.alias, entry.secret?))));
            }
            _ => return None,
        }
        Some(credentials)
    }

    /// Writes version 0, which every Hadoop reads.
    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut output = [MAGIC, &[0]].concat();
        put_length(&mut output, self.tokens.len());
        for (alias, token) in &self.tokens {
            put_bytes(&mut output, alias.as_bytes());
            put_token(&mut output, token);
        }
        put_length(&mut output, self.secrets.len());
        for (alias, secret) in &self.secrets {
            put_bytes(&mut output, alias.as_bytes());
            put_bytes(&mut output, secret);
        }
        output
    }
}

/// A token's form in a URL or in JSON.
impl Token {
    pub(super) fn from_url_string(text: &str) -> Option<Self> {
        get_token(&mut &*BASE64_URL_SAFE_NO_PAD.decode(text.trim_end_matches('=')).ok()?)
    }

    pub(crate) fn to_url_string(&self) -> String {
        let mut bytes = Vec::new();
        put_token(&mut bytes, self);
        BASE64_URL_SAFE_NO_PAD.encode(bytes)
    }
}

fn get_token(input: &mut &[u8]) -> Option<Token> {
    Some(Token {
        identifier: get_bytes(input)?,
        password: get_bytes(input)?,
        kind: get_text(input)?,
        service: get_text(input)?,
    })
}

fn put_token(output: &mut Vec<u8>, Token { identifier, password, kind, service }: &Token) {
    for field in [identifier, password, kind.as_bytes(), service.as_bytes()].iter() {
        put_bytes(output, field);
    }
}

/// Hadoop's vlong: one byte up to 127, else a marker of -112 minus the width, then big-endian bytes.
pub(super) fn get_number(input: &mut &[u8]) -> Option<u64> {
    match input.try_get_i8().ok()? {
        small @ 0.. => Some(small as u64),
        marker @ -120..=-113 => input.try_get_uint((-112 - marker) as usize).ok(),
        _ => None,
    }
}

fn get_length(input: &mut &[u8]) -> Option<usize> {
    get_number(input)?.try_into().ok()
}

pub(crate) fn put_length(output: &mut Vec<u8>, length: usize) {
    if length > 127 {
        let width = length.ilog2() / 8 + 1;
        output.put_i8(-112 - width as i8);
        output.put_uint(length as u64, width as usize);
    } else {
        output.put_u8(length as u8);
    }
}

pub(super) fn get_bytes(input: &mut &[u8]) -> Option<Vec<u8>> {
    let length = get_length(input)?;
    input.split_off(..length).map(<[u8]>::to_vec)
}

fn get_text(input: &mut &[u8]) -> Option<String> {
    String::from_utf8(get_bytes(input)?).ok()
}

fn put_bytes(output: &mut Vec<u8>, bytes: &[u8]) {
    put_length(output, bytes.len());
    output.extend_from_slice(bytes);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fuzz::{assert_mixed, damaged};

    #[test]
    fn lengths_are_hadoops_vints() {
        for (length, bytes) in
            [(127, &[0x7f][..]), (128, &[0x8f, 0x80]), (256, &[0x8e, 1, 0]), (70_000, &[0x8d, 1, 0x11, 0x70])]
        {
            let mut written = Vec::new();
            put_length(&mut written, length);
            assert_eq!(written, bytes);
            assert_eq!(get_length(&mut &*bytes), Some(length));
        }
    }

    #[test]
    fn a_file_reads_back_whole_and_a_damaged_one_may_be_refused() {
        let token =
            Token { identifier: vec![1; 300], password: vec![2; 20], kind: "KIND".into(), service: String::new() };
        let credentials =
            Credentials { tokens: vec![(String::new(), token)], secrets: [("key".into(), vec![3; 130])].into() };
        let file = credentials.encode();
        assert!(Credentials::decode(&file) == Some(credentials));
        assert!((0..file.len()).all(|length| Credentials::decode(&file[..length]).is_none()));
        assert_mixed(damaged(&file, 5000).map(|file| Credentials::decode(&file).is_some()));
    }
}
