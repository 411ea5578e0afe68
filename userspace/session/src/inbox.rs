//! What the other threads send to the session.

use std::sync::mpsc::{self, Receiver, Sender, SyncSender};
use std::time::Duration;

use memsampler_capture::Notice;
use memsampler_census::Reading;
use memsampler_facts::Change;

use crate::Sink;
use crate::collector::Batch;
use crate::pipeline::Pipeline;

/// When this many wait, the collector waits too, and the ring counts what it then drops.
const CAPACITY: usize = 128;

pub(crate) enum Message {
    Batch(Batch),
    Reading(Box<Reading>),
    /// The collector has ended.
    Closed,
}

/// What cannot wait its turn in the queue.
#[derive(Default)]
pub(crate) struct News {
    pub(crate) executed: bool,
    pub(crate) loaded_allocator: bool,
    pub(crate) rss: Option<u64>,
}

pub(crate) struct Inbox {
    messages: (SyncSender<Message>, Receiver<Message>),
    /// The governor must never wait. It sends three of these for each burst.
    notices: (Sender<Notice>, Receiver<Notice>),
    pub(crate) complete_until: u64,
    pub(crate) is_closed: bool,
}

impl Inbox {
    pub(crate) fn new() -> Self {
        Self { messages: mpsc::sync_channel(CAPACITY), notices: mpsc::channel(), complete_until: 0, is_closed: false }
    }

    pub(crate) fn sender(&self) -> SyncSender<Message> {
        self.messages.0.clone()
    }

    pub(crate) fn notifier(&self) -> impl Fn(Notice) + Send + 'static {
        let sender = self.notices.0.clone();
        move |notice| drop(sender.send(notice))
    }

    /// Waits up to `timeout` for a message, and hands it and some more to `pipeline`.
    pub(crate) fn receive(&mut self, timeout: Duration, pipeline: &mut Pipeline, sink: &mut impl Sink) -> News {
        let mut news = News::default();
        let first = self.messages.1.recv_timeout(timeout).ok();
        for message in first.into_iter().chain(self.messages.1.try_iter().take(64)) {
            match message {
                Message::Batch(batch) => {
                    self.complete_until = self.complete_until.max(batch.complete_until);
                    news.executed |= batch.changes.iter().any(|(_, change, _)| *change == Change::Executed);
                    news.loaded_allocator |=
                        batch.images.iter().any(|image| memsampler_allocators::is_allocator(&image.mapping));
                    pipeline.add_batch(batch);
                }
                Message::Reading(reading) => {
                    news.rss = Some(reading.rss());
                    pipeline.add_reading(reading);
                }
                Message::Closed => self.is_closed = true,
            }
        }
        self.notices.1.try_iter().for_each(|notice| pipeline.add_notice(notice, sink));
        news
    }
}
