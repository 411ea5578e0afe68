//! The thread that looks after a process's malloc probes or its shim. It never waits for the rest of memsampler.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

pub use crate::budget::Coverage;

/// Without uprobe sessions each site is a link, and the kernel closes those of all processes one at a time.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// What the overhead budget can take off for a while.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Hook {
    /// The allocator probes.
    Malloc,
    /// The hooks on system calls.
    Mappings,
    /// The perf events for page faults.
    PageFaults,
}

/// News from the hooks and probes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Notice {
    /// From this time on, this much is seen.
    Coverage(u64, Coverage),
    /// This has cost more than its budget for the first time.
    Overrun(Hook),
    /// One line for the user.
    Warning(String),
}

pub(crate) type Notify = Arc<dyn Fn(Notice) + Send + Sync>;

pub(crate) enum Order {
    /// The sender is dropped when that has been done.
    Relocate(Sender<()>),
    /// The process is spending, or has forked.
    Wake,
    /// The sender is dropped when that has been done.
    Pause(bool, Sender<()>),
    Stop,
}

/// What the thread is to do in one round.
#[derive(Default)]
pub(crate) struct Turn {
    pub(crate) is_paused: bool,
    pub(crate) must_relocate: bool,
    awaited: Vec<Sender<()>>,
}

impl Turn {
    /// Ends the last round, waits for an order or for `pause`, and says whether there is another round.
    pub(crate) fn wait(&mut self, orders: &Receiver<Order>, pause: Duration) -> bool {
        self.must_relocate = false;
        self.awaited = Vec::new();
        let first = match orders.recv_timeout(pause) {
            Err(RecvTimeoutError::Disconnected) => return false,
            first => first.ok(),
        };
        // One round serves all, or a program that loads many libraries would hold up a pause or the end.
        for order in first.into_iter().chain(orders.try_iter()) {
            match order {
                Order::Stop => return false,
                Order::Pause(is_paused, done) => {
                    self.is_paused = is_paused;
                    self.awaited.push(done);
                }
                Order::Relocate(done) => {
                    self.must_relocate = true;
                    self.awaited.push(done);
                }
                Order::Wake => {}
            }
        }
        true
    }
}

pub(crate) struct Governor {
    pub(crate) orders: Sender<Order>,
    thread: Option<JoinHandle<()>>,
}

impl Governor {
    pub(crate) fn spawn(run: impl FnOnce(&Receiver<Order>) + Send + 'static) -> std::io::Result<Self> {
        let (orders, inbox) = mpsc::channel();
        let thread = std::thread::Builder::new().name("governor".into()).spawn(move || {
            memsampler_process::raise_priority();
            run(&inbox);
        })?;
        Ok(Self { orders, thread: Some(thread) })
    }

    /// Waits up to `timeout` until that has been done.
    pub(crate) fn relocate(&self, timeout: Duration) {
        let (done, wait) = mpsc::channel();
        let _ = self.orders.send(Order::Relocate(done));
        let _ = wait.recv_timeout(timeout);
    }

    pub(crate) fn set_paused(&self, paused: bool) {
        let (done, wait) = mpsc::channel();
        let _ = self.orders.send(Order::Pause(paused, done));
        let _ = wait.recv_timeout(LONGEST_PAUSE);
    }
}

impl Drop for Governor {
    fn drop(&mut self) {
        let _ = self.orders.send(Order::Stop);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_does_not_wait_behind_other_orders() {
        let (sender, orders) = mpsc::channel();
        let (done, wait) = mpsc::channel();
        let mut turn = Turn::default();
        [Order::Relocate(done.clone()), Order::Relocate(done.clone()), Order::Pause(true, done)]
            .into_iter()
            .for_each(|order| sender.send(order).unwrap());
        assert!(turn.wait(&orders, Duration::ZERO) && turn.is_paused && turn.must_relocate);
        assert_eq!(wait.try_recv(), Err(mpsc::TryRecvError::Empty));
        assert!(turn.wait(&orders, Duration::ZERO) && turn.is_paused && !turn.must_relocate);
        assert_eq!(wait.try_recv(), Err(mpsc::TryRecvError::Disconnected));
    }
}
