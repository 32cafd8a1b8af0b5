//! What DIGEST-MD5 does to each later message: a checksum under `integrity`, and a cipher too under `privacy`.

use cbc::cipher::inout::InOutBuf;
use cbc::cipher::{BlockModeDecrypt, BlockModeEncrypt, KeyIvInit, StreamCipher};
use des::TdesEde2;
use hmac::{Hmac, KeyInit, Mac};
use md5::{Digest, Md5};
use rc4::Rc4;

use super::SaslError;

/// The most that one message wraps. It leaves room for the trailer within the 64 KiB that a peer takes.
pub(in crate::hadoop) const MAX_WRAPPED_BYTES: usize = 60 << 10;
const MAC_BYTES: usize = 10;
const BLOCK_BYTES: usize = 8;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Cipher {
    TripleDes,
    Rc4,
}

pub(in crate::hadoop) struct Layer {
    sent: Direction,
    received: Direction,
    ciphers: Option<Box<Ciphers>>,
}

struct Direction {
    key: [u8; 16],
    count: u32,
}

/// Each cipher keeps its state from one message to the next.
enum Ciphers {
    TripleDes(cbc::Encryptor<TdesEde2>, cbc::Decryptor<TdesEde2>),
    Rc4(Rc4, Rc4),
}

impl Layer {
    /// `ways` are the directions of what is sent and of what is received, as the RFC spells them.
    pub(super) fn new(session: &[u8], cipher: Option<Cipher>, ways: [&str; 2]) -> Option<Self> {
        let derive = |text: String| <[u8; 16]>::from(Md5::new_with_prefix(session).chain_update(text).finalize());
        let signing = |way| Direction {
            key: derive(format!("Digest session key to {way} signing key magic constant")),
            count: 0,
        };
        let [ours, theirs] = ways.map(|way| derive(format!("Digest H(A1) to {way} sealing key magic constant")));
        let ciphers = match cipher {
            None => None,
            Some(Cipher::Rc4) => {
                Some(Ciphers::Rc4(Rc4::new_from_slice(&ours).ok()?, Rc4::new_from_slice(&theirs).ok()?))
            }
            Some(Cipher::TripleDes) => Some(Ciphers::TripleDes(
                cbc::Encryptor::new_from_slices(&des_keys(ours), &ours[8..]).ok()?,
                cbc::Decryptor::new_from_slices(&des_keys(theirs), &theirs[8..]).ok()?,
            )),
        };
        Some(Self { sent: signing(ways[0]), received: signing(ways[1]), ciphers: ciphers.map(Box::new) })
    }

    pub(in crate::hadoop) fn wrap(&mut self, message: &[u8]) -> Result<Vec<u8>, SaslError> {
        let (mac, trailer) = self.sent.next(message)?;
        let mut wrapped = message.to_vec();
        if matches!(self.ciphers.as_deref(), Some(Ciphers::TripleDes(..))) {
            let padding = BLOCK_BYTES - (message.len() + MAC_BYTES) % BLOCK_BYTES;
            wrapped.resize(message.len() + padding, padding as u8);
        }
        wrapped.extend(&mac.finalize().into_bytes()[..MAC_BYTES]);
        match self.ciphers.as_deref_mut() {
            Some(Ciphers::TripleDes(ours, _)) => {
                ours.encrypt_blocks_inout(InOutBuf::from(&mut *wrapped).into_chunks().0)
            }
            Some(Ciphers::Rc4(ours, _)) => ours.apply_keystream(&mut wrapped),
            None => {}
        }
        wrapped.extend(trailer);
        Ok(wrapped)
    }

    pub(in crate::hadoop) fn unwrap(&mut self, wrapped: &[u8]) -> Result<Vec<u8>, SaslError> {
        let (body, trailer) = wrapped.split_last_chunk().ok_or(SaslError::Forged)?;
        let mut body = body.to_vec();
        match self.ciphers.as_deref_mut() {
            Some(Ciphers::TripleDes(_, theirs)) => {
                theirs.decrypt_blocks_inout(InOutBuf::from(&mut *body).into_chunks().0)
            }
            Some(Ciphers::Rc4(_, theirs)) => theirs.apply_keystream(&mut body),
            None => {}
        }
        let proof = body.split_off(body.len().checked_sub(MAC_BYTES).ok_or(SaslError::Forged)?);
        if matches!(self.ciphers.as_deref(), Some(Ciphers::TripleDes(..))) {
            body.truncate(body.len().saturating_sub(body.last().copied().unwrap_or(0).into()));
        }
        let (mac, expected) = self.received.next(&body)?;
        if mac.verify_truncated_left(&proof).is_ok() && *trailer == expected {
            Ok(body)
        } else {
            Err(SaslError::Forged)
        }
    }
}

impl Direction {
    /// The checksum of the next message, and the type and number that end it.
    fn next(&mut self, message: &[u8]) -> Result<(Hmac<Md5>, [u8; 6]), SaslError> {
        let [a, b, c, d] = self.count.to_be_bytes();
        self.count = self.count.wrapping_add(1);
        let mac = Hmac::new_from_slice(&self.key).map_err(|_| SaslError::Forged)?;
        Ok((mac.chain_update([a, b, c, d]).chain_update(message), [0, 1, a, b, c, d]))
    }
}

/// Spreads the key's first 112 bits, seven to a byte, since DES ignores each byte's last bit.
fn des_keys(key: [u8; 16]) -> [u8; 16] {
    std::array::from_fn(|index| (u128::from_be_bytes(key) >> (120 - 7 * index)) as u8)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fuzz::damaged;

    #[test]
    fn messages_arrive_whole_and_in_order_or_not_at_all() {
        for cipher in [None, Some(Cipher::Rc4), Some(Cipher::TripleDes)] {
            let side = |ways| Layer::new(b"session", cipher, ways).unwrap();
            let (mut client, mut server) = (side(["up", "down"]), side(["down", "up"]));
            let wrapped = Vec::from_iter((0..20).map(|length| client.wrap(&vec![7; length]).unwrap()));
            assert!((0..20).all(|length| server.unwrap(&wrapped[length]) == Ok(vec![7; length])));
            assert_eq!(wrapped[19].starts_with(&[7; 19]), cipher.is_none());
            assert_eq!(server.unwrap(&wrapped[19]), Err(SaslError::Forged));
            let first = side(["up", "down"]).wrap(b"a message").unwrap();
            assert!(damaged(&first, 500).all(|other| other == first || side(["down", "up"]).unwrap(&other).is_err()));
        }
    }
}
