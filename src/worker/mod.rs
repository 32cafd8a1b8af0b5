//! The long-lived process in a container. It dials the master and hands each task to a [`slot`].

mod cleanup;
mod folder;
mod link;
mod memory;
pub(crate) mod slot;
mod slots;
mod task;

use std::io;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::time::{Instant, MissedTickBehavior, interval};

use self::slots::Slots;
use crate::model::{Secret, WorkerId};
use crate::wire::{self, Order, handshake};

/// After so long without a task, all slots but one are ended: YARN charges the container for each.
const SPARE_SLOT_LIFETIME: Duration = Duration::from_secs(1);

/// Serves a master until it closes the connection. Tasks run in folders below the current one.
pub(crate) async fn run(master: &str, id: WorkerId, key: &Secret) -> io::Result<()> {
    // If a slot is killed, what it ran becomes ours to end.
    nix::sys::prctl::set_child_subreaper(true)?;
    let mut slots = Slots::start(std::env::current_dir()?.join("tasks"))?;
    let outcome = serve(master, id, key, &mut slots).await;
    slots.close();
    outcome
}

async fn serve(master: &str, id: WorkerId, key: &Secret, slots: &mut Slots) -> io::Result<()> {
    let stream = TcpStream::connect(master).await?;
    stream.set_nodelay(true)?;
    let mut master = handshake::introduce(stream, id, key).await?;
    // It ticks only while there is something to do, so an idle worker never wakes.
    let mut ticks = interval(memory::CHECK_INTERVAL);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut last_report = Instant::now();
    loop {
        let report = tokio::select! {
            _ = ticks.tick(), if slots.is_busy() || slots.has_spares() => {
                if slots.is_busy() {
                    slots.check_memory();
                } else if last_report.elapsed() >= SPARE_SLOT_LIFETIME {
                    slots.keep(1);
                }
                None
            }
            order = wire::receive(&mut master) => match order {
                Ok(Order::Launch(launch)) => {
                    // A tick that fell due while nothing ran would only delay this task.
                    if !slots.is_busy() {
                        ticks.reset();
                    }
                    slots.launch(launch).await
                }
                Ok(Order::Kill(attempt)) => slots.kill(attempt).await,
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(()),
                Err(error) => return Err(error),
            },
            report = slots.next_report() => report,
        };
        if let Some(report) = report {
            wire::send(&mut master, &report).await?;
            last_report = Instant::now();
        }
    }
}
