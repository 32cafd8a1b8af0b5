//! A pool's master. `core` decides everything and is pure; `io` carries out what it decides.
//!
//! The rest of the program reaches a master through its [`Handle`].

mod core;
mod io;
#[cfg(test)]
mod simulator;

pub(crate) use self::core::{Accession, Census, JobFilter, Mode, Phase, Rejection, Report, Submission, Views};
pub(crate) use self::io::{Changes, Exchange, Handle, Identity, Master, Offer, Renewal, Setup, aside, close_journal};
pub(crate) use crate::history::LogSelector;
