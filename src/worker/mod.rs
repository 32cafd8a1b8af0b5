//! The long-lived process in a container. It dials the master and hands each task to a [`slot`].

mod application;
mod cleanup;
mod folder;
mod link;
mod memory;
pub(crate) mod slot;
mod slots;
mod task;

use std::io;
use std::pin::pin;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep, timeout, timeout_at};

pub(crate) use self::application::attend;
use self::slots::Slots;
use crate::model::{Secret, WorkerId};
use crate::wire::{self, Order, Report, handshake};

const JOIN_TIMEOUT: Duration = Duration::from_secs(30);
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
    let joining = async {
        let stream = TcpStream::connect(master).await?;
        stream.set_nodelay(true)?;
        handshake::introduce(stream, id, key).await
    };
    let mut master = timeout(JOIN_TIMEOUT, joining).await??;
    // Each ping moves it on.
    let mut silence = pin!(sleep(JOIN_TIMEOUT));
    let cut_off = || io::Error::new(io::ErrorKind::TimedOut, "it was silent for mitten.worker.master-timeout");
    // It ticks only while there is something to check, so an idle worker wakes only for pings.
    let mut ticks = interval(memory::CHECK_INTERVAL);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut last_busy = Instant::now();
    loop {
        let was_busy = slots.is_busy();
        let report = tokio::select! {
            order = wire::receive(&mut master) => match order {
                Ok(Order::Launch(launch)) => slots.launch(launch).await,
                Ok(Order::Kill(attempt)) => slots.kill(attempt).await,
                Ok(Order::Ping(patience)) => {
                    silence.set(sleep(patience));
                    Some(Report::Alive)
                }
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(()),
                Err(error) => return Err(error),
            },
            report = slots.next_report() => report,
            _ = ticks.tick(), if was_busy || slots.has_spares() => {
                if was_busy {
                    slots.check_memory();
                } else if last_busy.elapsed() >= SPARE_SLOT_LIFETIME {
                    slots.keep(1);
                }
                slots.bury_unresponsive()
            }
            () = &mut silence => return Err(cut_off()),
        };
        if was_busy {
            last_busy = Instant::now();
        } else if slots.is_busy() {
            // A tick that fell due while nothing ran would only get in this task's way.
            ticks.reset();
        }
        if let Some(report) = report {
            timeout_at(silence.deadline(), wire::send(&mut master, &report)).await.map_err(|_| cut_off())??;
        }
    }
}
