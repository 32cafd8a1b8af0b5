//! Messages between the holder of a job's lease and its tasks, which the master only passes on.

use std::fmt;
use std::str::FromStr;

use bytes::{Buf, BufMut, Bytes};

/// A reply with messages has this header. The next request names its value, to say that they have arrived.
pub(crate) const CURSOR_HEADER: &str = "mitten-cursor";

/// An attempt of the job or, with the attempt 0, the holder of its lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Party {
    pub(crate) task: u32,
    pub(crate) attempt: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Message {
    /// In a request the addressee, and in a reply the sender.
    pub(crate) party: Party,
    /// Whether this is the master's notice that the attempt has ended, and how.
    pub(crate) is_notice: bool,
    pub(crate) bytes: Bytes,
}

/// How far a party has read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Cursor {
    /// The epoch of the master. The next master has none of this one's messages.
    pub(crate) epoch: u32,
    pub(crate) count: u64,
}

impl Party {
    pub(crate) const HOLDER: Self = Self { task: 0, attempt: 0 };
}

impl Message {
    const HEADER_BYTES: usize = 13;

    pub(crate) fn encode_all(messages: &[Self]) -> Vec<u8> {
        let mut body = Vec::with_capacity(messages.iter().map(|it| Self::HEADER_BYTES + it.bytes.len()).sum());
        for Self { party, is_notice, bytes } in messages {
            body.put_u8((*is_notice).into());
            for number in [party.task, party.attempt, bytes.len() as u32] {
                body.put_u32(number);
            }
            body.put_slice(bytes);
        }
        body
    }

    /// `None` unless the body is at most so many whole messages, none of which poses as a notice.
    pub(crate) fn decode_all(mut body: &[u8], most: usize) -> Option<Vec<Self>> {
        let mut messages = Vec::new();
        while !body.is_empty() {
            let mut header = body.split_off(..Self::HEADER_BYTES)?;
            if header.get_u8() != 0 || messages.len() == most {
                return None;
            }
            let party = Party { task: header.get_u32(), attempt: header.get_u32() };
            let bytes = Bytes::copy_from_slice(body.split_off(..header.get_u32() as usize)?);
            messages.push(Self { party, is_notice: false, bytes });
        }
        Some(messages)
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.epoch, self.count)
    }
}

impl FromStr for Cursor {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let (epoch, count) = text.split_once('.').ok_or(())?;
        Ok(Self { epoch: epoch.parse().map_err(drop)?, count: count.parse().map_err(drop)? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fuzz::{assert_mixed, damaged};

    #[test]
    fn a_damaged_body_is_read_or_refused() {
        let messages = ["", "text"].map(|text| Message { party: Party::HOLDER, is_notice: false, bytes: text.into() });
        let body = Message::encode_all(&messages);
        assert_eq!([Message::decode_all(&body, 2), Message::decode_all(&body, 1)], [Some(messages.to_vec()), None]);
        assert_mixed(damaged(&body, 2000).map(|body| Message::decode_all(&body, 2).is_some()));
    }
}
