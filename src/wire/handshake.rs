//! How a worker and its master prove to each other that they hold the pool's key, without sending it.
//! A reducer and the worker that it fetches from do the same, with their job's key.

use std::io;

use hmac::{Hmac, KeyInit, Mac};
use serde::{Deserialize, Serialize};
use sha2::Sha256;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::codec::Framed;

use super::{codec, receive, send};
use crate::model::Secret;

/// The first byte of a worker's first frame. No HTTP request starts with it, so one port serves both.
pub(crate) const FIRST_BYTE: u8 = 0;
/// A stranger can make either side buffer no more than this.
const MAX_HANDSHAKE_BYTES: usize = 256;

type Nonce = [u8; 16];
type Proof = [u8; 32];

#[derive(Serialize, Deserialize)]
struct Hello {
    /// A worker's id, or a job's.
    name: u64,
    nonce: Nonce,
}

/// The worker's side. The master says nothing more until it has the proof, so no bytes are left over.
pub(crate) async fn introduce<Io: AsyncRead + AsyncWrite + Unpin>(io: Io, name: u64, key: &Secret) -> io::Result<()> {
    let mut frames = Framed::new(io, codec(MAX_HANDSHAKE_BYTES));
    let hello = Hello { name, nonce: nonce()? };
    send(&mut frames, &hello).await?;
    let (challenge, proof): (Nonce, Proof) = receive(&mut frames).await?;
    verify(mac(key, "master", &hello, &challenge)?, &proof)?;
    send(&mut frames, &sign(mac(key, "worker", &hello, &challenge)?)).await
}

/// The master's side. A worker says nothing more until it gets an order, so no bytes are left over.
pub(crate) async fn greet<Io: AsyncRead + AsyncWrite + Unpin>(
    io: &mut Io,
    key_for: impl FnOnce(u64) -> Option<Secret>,
) -> io::Result<u64> {
    let mut frames = Framed::new(io, codec(MAX_HANDSHAKE_BYTES));
    let hello: Hello = receive(&mut frames).await?;
    let (key, challenge) = (&key_for(hello.name).ok_or(io::ErrorKind::PermissionDenied)?, nonce()?);
    send(&mut frames, &(challenge, sign(mac(key, "master", &hello, &challenge)?))).await?;
    verify(mac(key, "worker", &hello, &challenge)?, &receive(&mut frames).await?)?;
    Ok(hello.name)
}

/// The role keeps one side's proof from serving as the other's.
fn mac(key: &Secret, role: &str, hello: &Hello, challenge: &Nonce) -> io::Result<Hmac<Sha256>> {
    let mac = Hmac::new_from_slice(key.expose().as_bytes()).map_err(io::Error::other)?;
    Ok(mac.chain_update(role).chain_update(hello.name.to_be_bytes()).chain_update(hello.nonce).chain_update(challenge))
}

fn sign(mac: Hmac<Sha256>) -> Proof {
    mac.finalize().into_bytes().into()
}

fn verify(mac: Hmac<Sha256>, proof: &Proof) -> io::Result<()> {
    mac.verify_slice(proof)
        .map_err(|_| io::Error::new(io::ErrorKind::PermissionDenied, "the peer does not hold the pool's key"))
}

fn nonce() -> io::Result<Nonce> {
    let mut nonce = Nonce::default();
    getrandom::fill(&mut nonce).map_err(io::Error::other)?;
    Ok(nonce)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(text: &str) -> Secret {
        text.to_owned().into()
    }

    #[tokio::test]
    async fn holders_of_one_key_accept_each_other() {
        let (worker, mut master) = tokio::io::duplex(1024);
        let key = key("one");
        let (introduced, greeted) = tokio::join!(introduce(worker, 7, &key), greet(&mut master, |_| Some(key.clone())));
        assert!(introduced.is_ok());
        assert_eq!(greeted.unwrap(), 7);
    }

    #[tokio::test]
    async fn a_worker_refuses_a_master_with_another_key() {
        let (worker, mut master) = tokio::io::duplex(1024);
        let (own, other) = (key("one"), key("two"));
        let (introduced, greeted) = tokio::join!(introduce(worker, 7, &own), greet(&mut master, |_| Some(other)));
        assert_eq!(introduced.err().unwrap().kind(), io::ErrorKind::PermissionDenied);
        assert!(greeted.is_err());
    }

    #[tokio::test]
    async fn a_master_refuses_its_own_proof_played_back() {
        let (stranger, mut master) = tokio::io::duplex(1024);
        let mut frames = Framed::new(stranger, codec(MAX_HANDSHAKE_BYTES));
        let play_back = async {
            send(&mut frames, &Hello { name: 7, nonce: [1; 16] }).await.unwrap();
            let (_, proof): (Nonce, Proof) = receive(&mut frames).await.unwrap();
            send(&mut frames, &proof).await.unwrap();
        };
        let key = key("one");
        let ((), greeted) = tokio::join!(play_back, greet(&mut master, |_| Some(key.clone())));
        assert_eq!(greeted.unwrap_err().kind(), io::ErrorKind::PermissionDenied);
    }
}
