//! Those who wait for a job's messages.

use std::collections::BTreeMap;

use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};

use super::{Handle, Running};
use crate::master::core::Rejection;
use crate::model::{Cursor, JobId, Message, Party, TaskCaller, User};

/// Each party has one at most. A reader is woken by the end of its channel, so also by the next reader of its mailbox.
#[derive(Default)]
pub(super) struct Readers(BTreeMap<(JobId, Party), oneshot::Sender<()>>);

pub(crate) struct Exchange {
    pub(crate) job: JobId,
    pub(crate) user: User,
    pub(crate) task: Option<TaskCaller>,
    pub(crate) outgoing: Vec<Message>,
    /// `None` for a caller that only sends. Otherwise how far it has read, if it has, and until when it waits.
    pub(crate) reading: Option<(Option<Cursor>, Instant)>,
}

type Read = (Vec<Message>, Cursor);

impl Readers {
    pub(super) fn wake(&mut self, job: JobId, party: Party) {
        self.0.remove(&(job, party));
    }

    pub(super) fn wake_all(&mut self) {
        self.0.clear();
    }
}

impl Handle {
    /// A reader whose cursor is not this master's is answered at once, so that it learns of that.
    pub(crate) async fn exchange(&self, exchange: Exchange) -> Result<Option<Read>, Rejection> {
        let Exchange { job, user, task, outgoing, reading } = exchange;
        let (seen, sender, is_leaving) = (reading.and_then(|(seen, _)| seen), user.clone(), self.is_leaving());
        let first_look = move |master: &mut Running| {
            let party = (job, master.core.party_of(job, &sender, task)?);
            let read = reading.map(|_| master.core.read_mail(party, seen));
            master.core.send_mail(party, outgoing)?;
            let has_no_news =
                read.as_ref().is_some_and(|(messages, cursor)| messages.is_empty() && seen == Some(*cursor));
            let arrival = (has_no_news && !is_leaving).then(|| {
                let (waker, arrival) = oneshot::channel();
                master.readers.0.insert(party, waker);
                arrival
            });
            Ok::<_, Rejection>((read, arrival))
        };
        let (read, arrival) = self.run(first_look).await??;
        let Some((arrival, (_, until))) = arrival.zip(reading) else { return Ok(read) };
        drop(timeout_at(until, arrival).await);
        self.call(move |core| Ok(Some(core.read_mail((job, core.party_of(job, &user, task)?), seen)))).await?
    }
}
