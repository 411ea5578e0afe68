//! What the other threads send to the one that records.

use std::sync::mpsc::{self, Receiver, Sender, SyncSender};
use std::time::Duration;

use memsampler_capture::Notice;
use memsampler_census::Reading;

use crate::collector::Batch;
use crate::member::MemberId;

/// When this many wait, the collector waits too, and the ring counts what it then drops.
const CAPACITY: usize = 128;

pub(crate) enum Message {
    /// With the time up to which the ring has been emptied.
    Batches(Vec<(MemberId, Batch)>, u64),
    Reading(MemberId, Box<Reading>),
    /// The collector has ended.
    Closed,
}

/// Something for one process.
pub(crate) enum Delivery {
    Batch(Batch),
    Reading(Box<Reading>),
    Notice(Notice),
}

pub(crate) struct Inbox {
    messages: (SyncSender<Message>, Receiver<Message>),
    /// A governor must never wait. It sends three of these for each burst.
    notices: Sender<(MemberId, Notice)>,
    notified: Receiver<(MemberId, Notice)>,
    pub(crate) complete_until: u64,
    pub(crate) is_closed: bool,
}

impl Inbox {
    pub(crate) fn new() -> Self {
        let (notices, notified) = mpsc::channel();
        Self { messages: mpsc::sync_channel(CAPACITY), notices, notified, complete_until: 0, is_closed: false }
    }

    pub(crate) fn sender(&self) -> SyncSender<Message> {
        self.messages.0.clone()
    }

    pub(crate) fn notifier(&self, id: MemberId) -> impl Fn(Notice) + Send + use<> {
        let sender = self.notices.clone();
        move |notice| drop(sender.send((id, notice)))
    }

    /// Waits up to `timeout` for a message, and hands on what it and some more hold.
    pub(crate) fn receive(&mut self, timeout: Duration, mut deliver: impl FnMut(MemberId, Delivery)) {
        let first = self.messages.1.recv_timeout(timeout).ok();
        for message in first.into_iter().chain(self.messages.1.try_iter().take(64)) {
            match message {
                Message::Batches(batches, until) => {
                    self.complete_until = self.complete_until.max(until);
                    batches.into_iter().for_each(|(id, batch)| deliver(id, Delivery::Batch(batch)));
                }
                Message::Reading(id, reading) => deliver(id, Delivery::Reading(reading)),
                Message::Closed => self.is_closed = true,
            }
        }
        self.notified.try_iter().for_each(|(id, notice)| deliver(id, Delivery::Notice(notice)));
    }
}
