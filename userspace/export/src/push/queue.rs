//! The windows that wait to be encoded, and the thread that takes them.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::time::Duration;

use memsampler_recording::Recording;

/// Every process's window may come at once.
const MAX_BYTES: usize = 128 << 20;

/// About the memory that a window takes.
pub fn memory_of(window: &Recording) -> usize {
    let intervals = window.processes.values().flat_map(|record| &record.intervals);
    let rows: usize = intervals.flat_map(|interval| &interval.changes).map(|changes| changes.values.len() + 8).sum();
    4096 + 44 * rows + 200 * window.tables.frames().len()
}

/// What has been taken and is not done yet.
#[derive(Default)]
struct Load {
    windows: AtomicU64,
    bytes: AtomicUsize,
}

pub(super) struct Queue {
    windows: Sender<Arc<Recording>>,
    /// Disconnects when the thread ends.
    ended: Receiver<()>,
    load: Arc<Load>,
}

impl Queue {
    pub(super) fn start(work: impl Fn(&Recording) + Send + 'static) -> std::io::Result<Self> {
        let (windows, incoming) = mpsc::channel::<Arc<Recording>>();
        let (alive, ended) = mpsc::channel();
        let load = Arc::<Load>::default();
        let left = load.clone();
        std::thread::Builder::new().name("encode".into()).spawn(move || {
            let _alive: Sender<()> = alive;
            for window in incoming {
                work(&window);
                left.bytes.fetch_sub(memory_of(&window), Relaxed);
                left.windows.fetch_sub(1, Relaxed);
            }
        })?;
        Ok(Self { windows, ended, load })
    }

    /// Says whether there was room. It never waits.
    pub(super) fn offer(&self, window: Arc<Recording>) -> bool {
        let has_room = self.load.bytes.load(Relaxed) < MAX_BYTES;
        if has_room {
            self.load.bytes.fetch_add(memory_of(&window), Relaxed);
            self.load.windows.fetch_add(1, Relaxed);
            // If the thread has failed, it is among those that `finish` counts.
            let _ = self.windows.send(window);
        }
        has_room
    }

    pub(super) fn has_failed(&self) -> bool {
        self.ended.try_recv() == Err(TryRecvError::Disconnected)
    }

    /// Gives the number of windows that are not done after `patience`.
    pub(super) fn finish(self, patience: Duration) -> u64 {
        drop(self.windows);
        let _ = self.ended.recv_timeout(patience);
        self.load.windows.load(Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use memsampler_recording::schema::{Definitions, Frame};

    use super::*;

    #[test]
    fn large_windows_fill_it_sooner() {
        let mut window = Recording::default();
        window.tables.extend(Definitions { frames: vec![Frame::default(); 10_000], ..Default::default() }).unwrap();
        let window = Arc::new(window);
        let (_release, held) = mpsc::channel::<()>();
        let queue = Queue::start(move |_| _ = held.recv()).unwrap();
        let taken = (0..100).filter(|_| queue.offer(window.clone())).count();
        assert_eq!((taken, queue.has_failed(), queue.finish(Duration::ZERO)), (67, false, 67));
    }

    #[test]
    fn the_failure_of_its_thread_shows_and_is_counted() {
        let queue = Queue::start(|_| panic!("a bug")).unwrap();
        queue.offer(Arc::default());
        queue.ended.recv().unwrap_err();
        queue.offer(Arc::default());
        assert_eq!((queue.has_failed(), queue.finish(Duration::ZERO)), (true, 2));
    }
}
