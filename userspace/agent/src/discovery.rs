//! Finds the processes to follow, on a thread of its own, since a read of `/proc` can wait for a stuck process.
//!
//! It lists pids now and then instead of hearing of each fork, so a process that comes and goes costs nothing.

mod labels;
mod listing;
mod messages;
mod program;
mod roster;

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::Result;
pub use listing::cgroup_folder;
use memsampler_process::thread_cpu_time;
pub(crate) use messages::{News, Order};
pub use program::runtime_names;
use roster::Roster;

use crate::settings::Selection;

const SHORTEST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// A pause is at least this many times as long as the listing took: 0.1% of a core.
const REST: u32 = 1000;

/// The thread ends when this is dropped.
pub(crate) struct Discovery {
    orders: Sender<Order>,
    /// The cap on followed processes bounds it.
    pub(crate) news: Receiver<News>,
    thread: JoinHandle<()>,
}

fn search(mut roster: Roster, orders: &Receiver<Order>) {
    loop {
        let listed_at = Instant::now();
        let before = thread_cpu_time();
        let pids = listing::pids(&roster.selection.cgroups);
        let pause = (Duration::from_nanos(thread_cpu_time() - before) * REST).max(roster.selection.min_age / 2);
        roster.update(&pids, listed_at);
        let next = Instant::now() + pause.clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        loop {
            match orders.recv_timeout(next.saturating_duration_since(Instant::now())) {
                Ok(order) => {
                    let is_urgent = matches!(order, Order::Select(_));
                    roster.obey(order);
                    if is_urgent {
                        break;
                    }
                }
                Err(RecvTimeoutError::Timeout) => break,
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }
}

impl Discovery {
    pub(crate) fn start(selection: Selection) -> Result<Self> {
        let (orders, inbox) = mpsc::channel();
        let (outbox, news) = mpsc::channel();
        let thread = crate::thread::spawn("discovery", move || search(Roster::new(selection, outbox), &inbox))?;
        Ok(Self { orders, news, thread })
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.thread.is_finished()
    }

    pub(crate) fn tell(&self, order: Order) {
        let _ = self.orders.send(order);
    }
}
