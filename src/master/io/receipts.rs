//! Telling workers which of their reports they need keep no longer.

use std::collections::VecDeque;

use tokio::sync::{mpsc, oneshot, watch};

use super::orders::Queue;
use super::{Message, Running};
use crate::master::core::{Core, OutputMark};
use crate::staging::journal::{Journal, Receipt};
use crate::wire::Order;

/// How much a connection has passed on to the master.
#[derive(Clone, Copy, Default)]
pub(super) struct Heard {
    pub(super) reports: u64,
    pub(super) bytes: u64,
}

#[derive(Default)]
pub(super) struct Receipts {
    /// These connections get no answer while output comes faster than it can be moved to files.
    asking: Vec<oneshot::Sender<Answer>>,
    /// The receipts that wait for floods' files.
    promised: VecDeque<(OutputMark, oneshot::Sender<Receipt>)>,
}

enum Answer {
    Now(Receipt),
    Later(oneshot::Receiver<Receipt>),
}

impl Receipts {
    /// The journal must have been handed every entry so far.
    pub(super) fn issue(&mut self, core: &Core, journal: &Journal) {
        let covered = self.promised.iter().take_while(|(mark, _)| core.covers(*mark)).count();
        for (_, connection) in self.promised.drain(..covered) {
            drop(connection.send(journal.flush()));
        }
        if self.asking.is_empty() || core.history().output.is_backed_up() || journal.health().is_err() {
            return;
        }
        let mark = core.output_mark();
        for connection in self.asking.drain(..) {
            let answer = if core.covers(mark) {
                Answer::Now(journal.flush())
            } else {
                let (promise, receipt) = oneshot::channel();
                self.promised.push_back((mark, promise));
                Answer::Later(receipt)
            };
            drop(connection.send(answer));
        }
    }
}

/// Serves one connection. The master takes messages in order, so a receipt that is asked for now covers all that was heard.
pub(super) async fn acknowledge(
    inbox: mpsc::Sender<Message>,
    mut news: watch::Receiver<Heard>,
    queue: Queue,
) -> Option<()> {
    let mut before = Heard::default();
    loop {
        let heard = *news.wait_for(|heard| heard.reports > before.reports).await.ok()?;
        let (reply, answer) = oneshot::channel();
        inbox.send(Message::Call(Box::new(|master: &mut Running| master.receipts.asking.push(reply)))).await.ok()?;
        let reports = heard.reports - before.reports;
        match answer.await.ok()? {
            Answer::Now(receipt) => confirm(receipt, reports, &queue).await?,
            // The worker goes on meanwhile, or no file would ever fill. A receipt covers all earlier ones, so it is no
            // matter in which order they reach the worker.
            Answer::Later(receipt) => {
                queue.urge(&Order::Taken(heard.bytes - before.bytes))?;
                let queue = queue.clone();
                tokio::spawn(async move { confirm(receipt.await.ok()?, reports, &queue).await });
            }
        }
        before = heard;
    }
}

async fn confirm(receipt: Receipt, reports: u64, queue: &Queue) -> Option<()> {
    receipt.granted_at_last().await;
    queue.urge(&Order::Saved(reports))
}
