//! What a master tells the build that its process becomes, and how that gets there.
//!
//! Every later release must read what this one writes. The process runs `mitten internal master-takeover DESCRIPTOR`.
//! That descriptor has the [`Handover`] as JSON, and standard input is the master's listening socket.

use std::fs::File;
use std::net::TcpListener;
use std::os::fd::{AsFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::cluster::Blueprint;
use crate::hadoop::login::delegation::Delegation;
use crate::hadoop::resource_manager::RemoteFile;
use crate::log;
use crate::process::{INTERNAL, Nameless};
use crate::settings::Deployed;

pub(crate) const TAKEOVER: &str = "master-takeover";
/// In this role, a build reads a [`Handover`] on standard input, and only says whether it could go on from there.
pub(crate) const REHEARSAL: &str = "master-rehearsal";

#[derive(Serialize, Deserialize)]
pub(super) struct Handover {
    /// The blueprint of the build that leaves. It has the settings that only a start can change.
    pub(super) blueprint: Blueprint,
    /// The settings of the last reload.
    pub(super) deployed: Deployed,
    /// On a cluster, the new binary.
    pub(super) staged: Option<RemoteFile>,
    /// The protocol that the pool's workers speak.
    pub(super) protocol: u32,
    pub(super) provider: Value,
    pub(super) tokens: Vec<Delegation>,
    pub(super) is_log_bounded: bool,
    /// The descriptor of the binary that leaves, which the process becomes again if the new one cannot start.
    pub(super) former: Option<RawFd>,
    /// Why the new build failed. It is set only when the process goes back to the old build.
    pub(super) failure: Option<String>,
}

/// What a master's start takes from the build before.
pub(super) struct Inheritance {
    pub(super) listener: TcpListener,
    pub(super) deployed: Deployed,
    pub(super) provider: Value,
    pub(super) failure: Option<String>,
}

/// Turns this process into `program`, and so returns only with an error.
pub(super) fn pass(handover: &Value, socket: &OwnedFd, program: &Nameless) -> Result<()> {
    let file = Nameless::with(handover.to_string().as_bytes())?;
    let mut command = program.command([INTERNAL, TAKEOVER, &file.bequeath()?.to_string()]);
    log::flush();
    Err(command.stdin(socket.try_clone()?).exec().into())
}

/// The handover stays JSON, so that it can go back with the very fields that it came with.
pub(super) fn receive(descriptor: RawFd) -> Result<(Value, OwnedFd)> {
    let socket = std::io::stdin().as_fd().try_clone_to_owned()?;
    nix::unistd::dup2_stdin(File::open("/dev/null")?)?;
    Ok((serde_json::from_str(&Nameless::inherit(descriptor)?.read()?)?, socket))
}
