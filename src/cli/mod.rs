//! The commands. Each parses, calls the client or the launcher, and prints.

mod anchor;
mod args;
mod choice;
mod config;
mod connect;
mod drain;
mod env;
mod files;
mod follow;
mod fs;
mod gateway;
mod hadoop_keys;
mod internal;
mod java;
mod job_file;
mod jobs;
mod logs;
mod pack;
mod pool;
mod print;
mod progress;
mod recall;
mod relay;
mod run;
mod spark;
mod start;
mod stop;
mod submit;
mod tasks;
mod timeline;
mod tokens;
mod upgrade;
mod usage;
mod with;

use std::io;
use std::process::ExitCode;

use anyhow::Result;
use clap::CommandFactory;
use futures_util::future::LocalBoxFuture;

use self::args::{Cli, Command, ConfigCommand, PoolCommand};
use self::connect::Context;
use crate::model::{EXIT_MITTEN, JobChange};
use crate::process::INTERNAL;

/// What a shell reports for a program that wrote to a closed pipe.
const EXIT_BROKEN_PIPE: i32 = 141;

/// Runs the `mitten` command with this process's arguments.
pub fn main() -> ExitCode {
    let outcome = match std::env::args_os().nth(1) {
        Some(first) if first == INTERNAL => internal::run(),
        _ => match Cli::from_arguments() {
            Ok(cli) => block_on(apart(|| dispatch(cli))),
            Err(usage) => usage.print().map(|()| if usage.use_stderr() { EXIT_MITTEN } else { 0 }).map_err(Into::into),
        },
    };
    crate::log::flush();
    let code = outcome.unwrap_or_else(|error| match error.downcast_ref::<io::Error>() {
        Some(error) if error.kind() == io::ErrorKind::BrokenPipe => EXIT_BROKEN_PIPE,
        _ => {
            print::to_stderr(format_args!("error: {error:#}"));
            EXIT_MITTEN
        }
    });
    ExitCode::from(u8::try_from(code).unwrap_or(u8::MAX))
}

/// Every Mitten process has one thread for its tasks: none does enough work to pay for waking another.
fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    // The future is boxed, or each copy of it would touch new pages of the stack.
    let outcome = runtime.block_on(Box::pin(work));
    runtime.shutdown_background();
    outcome
}

/// Makes a future in a frame of its own, and keeps it on the heap. Otherwise it would count in its caller's frame and
/// state even when it is not needed, and each page of those costs `mitten run` a fault.
#[inline(never)]
fn apart<'a, Work: Future + 'a>(make: impl FnOnce() -> Work) -> LocalBoxFuture<'a, Work::Output> {
    Box::pin(make())
}

/// Returns the exit code.
async fn dispatch(cli: Cli) -> Result<i32> {
    let context = Context::new(cli.global, !matches!(cli.command, Command::Pool(_) | Command::Serve { .. }))?;
    let done = match cli.command {
        Command::Run { flags, parameters, job_file, command } => {
            let draft = context.draft_of(&flags, job_file, parameters, command).await?;
            return run::follow(&context, &draft).await;
        }
        Command::Mapreduce { steps, flags } => return apart(|| run::run(&context, &flags, steps.into())).await,
        Command::SparkSubmit { words } => return apart(|| spark::submit(context, words)).await,
        Command::With { flags, command } => return apart(|| with::run(context, flags, command)).await,
        Command::Retry { job, wait, flags } => return apart(|| submit::retry(&context, job, &flags, wait)).await,
        Command::Tasks { job, failed } => apart(|| tasks::list(&context, job, failed)).await,
        Command::Fs(command) => apart(|| fs::run(&context, command)).await,
        Command::Wait(choice) => return apart(|| choice::wait(&context, choice)).await,
        Command::Config(ConfigCommand::Check) => return config::check(&context),
        Command::Config(ConfigCommand::Get { key }) => config::get(&context, &key),
        Command::Submit { flags, parameters, file, command } => {
            submit::leave(&context, &context.draft_of(&flags, file, parameters, command).await?).await
        }
        Command::Jobs(filter) => apart(|| jobs::list(&context, filter)).await,
        Command::Status { job } => apart(|| jobs::status(&context, job)).await,
        Command::Logs(flags) => apart(|| logs::logs(&context, flags)).await,
        Command::Kill(choice) => return apart(|| choice::kill(&context, choice)).await,
        Command::Why { job } => apart(|| jobs::why(&context, job)).await,
        Command::Priority { job, priority } => {
            jobs::change(&context, job, JobChange { priority: Some(priority), queue: None }).await
        }
        Command::Move { job, queue } => {
            jobs::change(&context, job, JobChange { priority: None, queue: Some(queue) }).await
        }
        Command::Queues => apart(|| pool::queues(&context)).await,
        Command::Workers => apart(|| pool::workers(&context)).await,
        Command::Timeline(flags) => apart(|| timeline::show(&context, flags)).await,
        Command::Usage(flags) => apart(|| usage::show(&context, flags)).await,
        Command::Drain(flags) => apart(|| drain::drain(&context, flags)).await,
        Command::Gateway { listen } => apart(|| gateway::run(&context, &listen)).await,
        Command::Pool(PoolCommand::Upgrade) => apart(|| upgrade::upgrade(context)).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "mitten", &mut script);
            print::line(String::from_utf8_lossy(&script))
        }
        Command::Serve { provider } => apart(|| pool::serve(&context, provider)).await,
        Command::Pool(PoolCommand::Start(flags)) => apart(|| pool::start(context, flags)).await,
        Command::Pool(PoolCommand::Status) => apart(|| pool::status(&context)).await,
        Command::Pool(PoolCommand::List) => apart(|| pool::list(&context)).await,
        Command::Pool(PoolCommand::Env { start }) => apart(|| env::print_exports(&context, start)).await,
        Command::Pool(PoolCommand::Renew) => apart(|| tokens::renew(&context)).await,
        Command::Token(command) => apart(|| tokens::manage(&context, command)).await,
        Command::Pool(PoolCommand::Reload { unset }) => apart(|| config::reload(&context, &unset)).await,
        Command::Pool(PoolCommand::Stop { now, timeout }) => apart(|| stop::stop(&context, now, timeout)).await,
        Command::Pool(PoolCommand::Resume) => apart(|| stop::resume(&context)).await,
    };
    done.map(|()| 0)
}
