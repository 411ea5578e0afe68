//! The channel from the other threads to the one that builds the recordings.

use std::sync::mpsc::{self, Receiver, Sender, SyncSender};
use std::time::Duration;

use memsampler_capture::Notice;

use super::input::Input;
use crate::sink::MemberId;

/// When this many batches wait, the ring's reader waits too, and the ring counts what it then drops.
const CAPACITY: usize = 128;
const BATCHES_AT_ONCE: usize = 64;

/// Inputs that are sent together.
#[derive(Default)]
pub(crate) struct Batch {
    pub(crate) inputs: Vec<(MemberId, Vec<Input>)>,
    /// The time up to which the ring has been emptied, or 0 if the batch is not from the ring.
    pub(crate) complete_until: u64,
    /// Whether the ring's reader has ended.
    pub(crate) is_last: bool,
}

pub(crate) struct Inbox {
    batch_sender: SyncSender<Batch>,
    batches: Receiver<Batch>,
    /// The threads that keep the budget must never wait, so this channel has no bound. They send three notices a burst.
    notice_sender: Sender<(MemberId, Notice)>,
    notices: Receiver<(MemberId, Notice)>,
    pub(crate) complete_until: u64,
    /// The ring's reader ends before the inbox is dropped only if it has failed.
    pub(crate) has_reader_failed: bool,
}

impl Inbox {
    pub(crate) fn new() -> Self {
        let (batch_sender, batches) = mpsc::sync_channel(CAPACITY);
        let (notice_sender, notices) = mpsc::channel();
        Self { batch_sender, batches, notice_sender, notices, complete_until: 0, has_reader_failed: false }
    }

    pub(crate) fn sender(&self) -> SyncSender<Batch> {
        self.batch_sender.clone()
    }

    pub(crate) fn notifier(&self, id: MemberId) -> impl Fn(Notice) + Send + Sync + use<> {
        let sender = self.notice_sender.clone();
        move |notice| _ = sender.send((id, notice))
    }

    /// Waits up to `timeout` for a batch, and gives its inputs and those of the batches behind it.
    pub(crate) fn receive(&mut self, timeout: Duration) -> Vec<(MemberId, Vec<Input>)> {
        let mut inputs = Vec::new();
        let first = self.batches.recv_timeout(timeout).ok();
        for batch in first.into_iter().chain(self.batches.try_iter().take(BATCHES_AT_ONCE)) {
            self.complete_until = self.complete_until.max(batch.complete_until);
            self.has_reader_failed |= batch.is_last;
            inputs.extend(batch.inputs);
        }
        inputs.extend(self.notices.try_iter().map(|(id, notice)| (id, vec![Input::Notice(notice)])));
        inputs
    }
}
