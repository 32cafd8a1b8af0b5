//! An ApplicationMaster cannot register twice, so one that is upgraded goes on with the same conversation.
//!
//! A heartbeat may be under way at that moment. The ResourceManager then repeats its reply to the next one, whatever
//! that asks, so the new build's first heartbeat asks for nothing.

use prost::Message;
use serde::{Deserialize, Serialize};

use super::ledger::Ledger;
use crate::hadoop::allocator::Allocator;
use crate::hadoop::proto::ipc::Token;
use crate::hadoop::proto::yarn::RegisterResponse;

/// A later build reads this, so a new field needs a default.
#[derive(Serialize, Deserialize)]
pub(super) struct Handover {
    token: Token,
    response_id: i32,
    /// What registering would answer now, encoded.
    registration: Vec<u8>,
    blacklist: Vec<String>,
}

impl Handover {
    pub(super) fn of(ledger: &Ledger, token: Token) -> Self {
        let (registration, blacklist) = (ledger.as_registration().encode_to_vec(), ledger.penalties.listing());
        Self { token, response_id: ledger.response_id, registration, blacklist }
    }

    pub(super) fn resume(self, allocator: &mut Allocator) -> Result<Ledger, prost::DecodeError> {
        let mut ledger = Ledger::default();
        ledger.note_registration(RegisterResponse::decode(&self.registration[..])?);
        ledger.penalties.set_listing(self.blacklist);
        ledger.response_id = self.response_id;
        allocator.resume(self.token, self.response_id);
        Ok(ledger)
    }
}
