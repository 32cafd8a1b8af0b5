//! A connection to a DataNode, in the clear or under the protection that its cluster demands.

use std::io;

use aes::{Aes128, Aes192, Aes256};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::{Buf, BufMut, BytesMut};
use ctr::Ctr128BE;
use ctr::cipher::{KeyIvInit, StreamCipher};
use prost::Message;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::hadoop::proto::hdfs::{CipherOption, EncryptionKey, SaslStep};
use crate::hadoop::proto::ipc::Token;
use crate::hadoop::sasl::{Answer, Identity, Layer, MAX_WRAPPED_BYTES, Protection};

const SASL_FOLLOWS: [u8; 4] = [0xde, 0xad, 0xbe, 0xef];
const MAX_REPLY_BYTES: usize = 128 << 10;

pub(super) type Keystream = Box<dyn FnMut(&mut [u8]) + Send + Sync>;

pub(super) struct Channel {
    stream: TcpStream,
    cover: Cover,
    /// The bytes as they came, and the same bytes once they are unwrapped.
    raw: BytesMut,
    plain: BytesMut,
}

enum Cover {
    None,
    Sasl(Layer),
    /// One keystream for sending, and one for receiving.
    Aes(Keystream, Keystream),
}

impl EncryptionKey {
    pub(super) fn identity(&self) -> Identity {
        let user = format!("{} {} {}", self.id, self.pool, BASE64_STANDARD.encode(&self.nonce));
        Identity { user, password: BASE64_STANDARD.encode(&self.key) }
    }
}

impl Channel {
    pub(super) async fn connect(address: &str) -> io::Result<Self> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        Ok(Self { stream, cover: Cover::None, raw: BytesMut::new(), plain: BytesMut::new() })
    }

    /// Logs in with the cluster's key under `dfs.encrypt.data.transfer`, and otherwise with the block's token.
    pub(super) async fn protect(
        &mut self,
        key: Option<&EncryptionKey>,
        token: &Token,
        least: Protection,
    ) -> io::Result<()> {
        let (identity, least) = key.map_or_else(|| (token.into(), least), |key| (key.identity(), Protection::Privacy));
        self.send(&SASL_FOLLOWS).await?;
        let challenge = self.step(SaslStep::default()).await?.payload;
        let answer = Answer::new(&challenge, &identity, "hdfs/0", least)?;
        // A DataNode accepts this offer if its dfs.encrypt.data.transfer.cipher.suites says so.
        let ciphers = vec![CipherOption { suite: CipherOption::AES, ..CipherOption::default() }];
        let outcome =
            self.step(SaslStep { payload: answer.response.clone().into(), ciphers, ..SaslStep::default() }).await?;
        self.cover = match (answer.verify(&outcome.payload)?, outcome.ciphers.first()) {
            (None, _) => Cover::None,
            (Some(layer), None) => Cover::Sasl(layer),
            (Some(mut layer), Some(chosen)) => Cover::Aes(
                keystream(&layer.unwrap(chosen.inward_key())?, chosen.inward_iv())?,
                keystream(&layer.unwrap(chosen.outward_key())?, chosen.outward_iv())?,
            ),
        };
        Ok(())
    }

    async fn step(&mut self, step: SaslStep) -> io::Result<SaslStep> {
        self.send(&step.encode_length_delimited_to_vec()).await?;
        match self.receive().await? {
            reply @ SaslStep { status: 0, .. } => Ok(reply),
            SaslStep { message, .. } => {
                Err(io::Error::other(format!("a DataNode refused the login: {}", message.unwrap_or_default())))
            }
        }
    }

    pub(super) async fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        if matches!(self.cover, Cover::None) {
            return self.stream.write_all(bytes).await;
        }
        // The bytes go piece by piece, since a slow cipher would otherwise hold up the process's one thread.
        for piece in bytes.chunks(MAX_WRAPPED_BYTES) {
            let mut covered = Vec::new();
            if let Cover::Sasl(layer) = &mut self.cover {
                let wrapped = layer.wrap(piece)?;
                covered.put_u32(wrapped.len() as u32);
                covered.extend(wrapped);
            } else if let Cover::Aes(outward, _) = &mut self.cover {
                covered.extend(piece);
                outward(&mut covered);
            }
            self.stream.write_all(&covered).await?;
            if piece.len() == MAX_WRAPPED_BYTES {
                tokio::task::yield_now().await;
            }
        }
        Ok(())
    }

    pub(super) async fn receive<Reply: Message + Default>(&mut self) -> io::Result<Reply> {
        loop {
            let mut unread = &self.plain[..];
            match prost::decode_length_delimiter(&mut unread) {
                Ok(length) if length <= unread.len() => {
                    let frame = self.plain.split_to(self.plain.len() - unread.len() + length);
                    return Ok(Reply::decode_length_delimited(frame)?);
                }
                _ if self.plain.len() + self.raw.len() > MAX_REPLY_BYTES => {
                    return Err(io::ErrorKind::InvalidData.into());
                }
                _ if self.stream.read_buf(&mut self.raw).await? == 0 => {
                    return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "a DataNode closed the connection"));
                }
                _ => self.uncover()?,
            }
        }
    }

    fn uncover(&mut self) -> io::Result<()> {
        match &mut self.cover {
            Cover::Sasl(layer) => {
                while let Some(length) =
                    (&self.raw[..]).try_get_u32().ok().filter(|it| *it as usize + 4 <= self.raw.len())
                {
                    self.plain.extend(layer.unwrap(&self.raw.split_to(length as usize + 4)[4..])?);
                }
                return Ok(());
            }
            Cover::Aes(_, inward) => inward(&mut self.raw),
            Cover::None => {}
        }
        self.plain.extend_from_slice(&self.raw.split());
        Ok(())
    }
}

pub(super) fn keystream(key: &[u8], iv: &[u8]) -> io::Result<Keystream> {
    fn of<C: KeyIvInit + StreamCipher + Send + Sync + 'static>(key: &[u8], iv: &[u8]) -> Option<Keystream> {
        let mut cipher = C::new_from_slices(key, iv).ok()?;
        Some(Box::new(move |bytes| cipher.apply_keystream(bytes)))
    }
    let sizes = [of::<Ctr128BE<Aes128>>, of::<Ctr128BE<Aes192>>, of::<Ctr128BE<Aes256>>];
    sizes
        .iter()
        .find_map(|of| of(key, iv))
        .ok_or_else(|| io::Error::other("the cluster gave a key that is not for AES"))
}
