//! The commands on the cluster's files.

use clap::Subcommand;

#[derive(Subcommand)]
#[command(defer = true)]
pub(in crate::cli) enum FsCommand {
    /// List the files that match, and what is in the folders that do
    Ls {
        /// [default: your home on the cluster]
        #[arg(value_name = "GLOB")]
        globs: Vec<String>,
    },
    /// Print the files that --input would take, one after the other
    Cat {
        #[arg(required = true, value_name = "GLOB")]
        globs: Vec<String>,
    },
    /// Copy files and folders to this machine
    Get {
        /// Replace files that are there already
        #[arg(short, long)]
        force: bool,
        #[arg(required = true, value_name = "GLOB")]
        globs: Vec<String>,
        /// A folder to copy them into, or a new name for the only one
        target: String,
    },
    /// Copy files and folders of this machine to the cluster
    Put {
        /// Replace files that are there already
        #[arg(short, long)]
        force: bool,
        /// A path or a glob, or - for standard input
        #[arg(required = true, value_name = "PATH")]
        sources: Vec<String>,
        /// A folder to copy them into, or a new name for the only one
        target: String,
    },
}
