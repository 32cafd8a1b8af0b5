//! How Mitten starts more of itself: masters, workers and slots are all this one binary.

use std::os::unix::process::CommandExt;
use std::process::Command;

/// The first argument of every such process. It is no command for users.
pub(crate) const INTERNAL: &str = "internal";
/// This very binary, even if its file has been replaced since it started.
pub(crate) const THIS_PROGRAM: &str = "/proc/self/exe";

pub(crate) fn this_program(role: &str) -> Command {
    let mut command = Command::new(THIS_PROGRAM);
    command.arg0("mitten").args([INTERNAL, role]);
    command
}

/// The same for a YARN container, in which the binary is localized as `mitten`.
pub(crate) fn container_command(role_and_arguments: &str) -> String {
    format!("exec ./mitten {INTERNAL} {role_and_arguments} 1><LOG_DIR>/stdout 2><LOG_DIR>/stderr")
}
