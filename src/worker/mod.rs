//! The long-lived process in a container. It dials the master and hands each task to a [`slot`].

mod attempt;
mod census;
mod cut_off;
mod devices;
mod environment;
mod folder;
mod hadoop_shuffle;
mod job_folders;
mod link;
mod memory;
mod outbox;
mod process;
mod reaper;
mod shuffle_server;
pub(crate) mod slot;
mod slots;
mod status_lines;
mod token_file;
mod uplink;
mod warm;

use std::io;
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, MissedTickBehavior, interval};

use self::cut_off::CutOff;
use self::devices::Devices;
use self::job_folders::JobFolders;
use self::outbox::{Outbox, Room};
use self::shuffle_server::ShuffleServer;
use self::slots::Slots;
use self::uplink::Uplink;
use crate::model::WorkerId;
use crate::process::raise_open_files;
use crate::process::tree::TASKS_FOLDER;
use crate::staging::Briefing;
use crate::task;
use crate::wire::{Ended, Order, Report};

/// This file is in the worker's folder, and tells tasks where the master is.
const MASTER_FILE: &str = "master.json";
/// After so long without a task, all slots but one are ended: YARN charges the container for each.
const SPARE_SLOT_LIFETIME: Duration = Duration::from_secs(1);

/// Serves its pool until it is dismissed or cut off. Tasks run in folders below the current one.
pub(crate) async fn run(id: WorkerId, briefing: &Briefing) -> io::Result<()> {
    // If a slot is killed, what it ran becomes ours to end.
    nix::sys::prctl::set_child_subreaper(true)?;
    let folder = std::env::current_dir()?;
    raise_open_files();
    let cut_off = CutOff::create(&folder, uplink::FIRST_PATIENCE)?;
    let token_file = briefing.is_kerberized.then(|| folder.join(task::TOKEN_FILE));
    let devices = Devices::new(&folder, briefing.device_locks.as_deref());
    let mut slots = Slots::start(folder.join(TASKS_FOLDER), token_file, devices)?;
    let shuffle = ShuffleServer::new(folder.clone(), briefing.contact.pin.is_some());
    let (outbox, (sender, orders)) = (watch::Sender::default(), mpsc::unbounded_channel());
    let uplink = Uplink::new(id, briefing, &outbox, (&shuffle, JobFolders::new(folder.clone())), sender, cut_off);
    let outcome = tokio::select! {
        biased;
        outcome = uplink.run() => outcome,
        () = work(&mut slots, orders, &outbox, &shuffle) => Ok(()),
    };
    slots.close();
    task::remove_all(&folder);
    outcome
}

/// Runs the slots, and goes on whether or not there is a master.
async fn work(
    slots: &mut Slots,
    mut orders: mpsc::UnboundedReceiver<Order>,
    outbox: &watch::Sender<Outbox>,
    shuffle: &ShuffleServer,
) {
    // The timer ticks only while there is something to check, so an idle worker wakes only for pings.
    let mut ticks = interval(memory::CHECK_INTERVAL);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let (mut last_busy, mut news) = (Instant::now(), outbox.subscribe());
    loop {
        let (was_busy, room) = (slots.is_busy(), news.borrow_and_update().room());
        let report = tokio::select! {
            order = orders.recv() => match order {
                Some(Order::Launch(launch)) => slots.launch(launch).await,
                Some(Order::Fill(launch, _)) => slots.fill(launch).await,
                Some(Order::Kill(attempt)) => slots.kill(attempt).await,
                Some(_) => None,
                None => return,
            },
            report = slots.next_report(room) => report,
            _ = news.changed(), if room != Room::ForAll => None,
            _ = ticks.tick(), if was_busy || slots.has_spares() => {
                if was_busy {
                    slots.check_memory();
                } else if last_busy.elapsed() >= SPARE_SLOT_LIFETIME {
                    slots.end_spares();
                }
                slots.bury_unresponsive()
            }
        };
        if was_busy {
            last_busy = Instant::now();
        } else if slots.is_busy() {
            // A tick that fell due while nothing ran would only get in this task's way.
            ticks.reset();
        }
        // Warm processes are reported before an attempt's end, so that the next task is sent to the process that it
        // leaves.
        outbox.send_if_modified(|outbox| outbox.note_warm(slots.warm()));
        if let Some(mut report) = report {
            if let Report::Ended(Ended { kept_at: kept_at @ Some(_), .. }) = &mut report {
                *kept_at = shuffle.address();
            }
            outbox.send_modify(|outbox| outbox.add(report));
        }
    }
}
