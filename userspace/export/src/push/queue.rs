//! The windows that wait to be encoded, and the thread that takes them.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::time::Duration;

use memsampler_recording::Recording;

/// The limit on waiting windows. It is large, since the windows of all processes may come at once.
const MAX_BYTES: usize = 128 << 20;

/// Estimates the memory that a window takes.
pub fn memory_of(window: &Recording) -> usize {
    let intervals = window.processes.values().flat_map(|record| &record.intervals);
    let rows: usize = intervals.flat_map(|interval| &interval.changes).map(|changes| changes.values.len() + 8).sum();
    let looks = window.processes.values().flat_map(|record| &record.contents);
    4096 + 44 * rows + 200 * window.tables.frames().len() + 400 * looks.map(|look| look.rows.len()).sum::<usize>()
}

/// The windows that were queued and are not yet spooled.
#[derive(Default)]
struct Pending {
    windows: AtomicU64,
    bytes: AtomicUsize,
}

pub(super) struct Queue {
    windows: Sender<Arc<Recording>>,
    /// This channel disconnects when the thread ends.
    ended: Receiver<()>,
    pending: Arc<Pending>,
}

impl Queue {
    pub(super) fn start(work: impl Fn(&Recording) + Send + 'static) -> std::io::Result<Self> {
        let (windows, incoming) = mpsc::channel::<Arc<Recording>>();
        let (alive, ended) = mpsc::channel();
        let pending = Arc::<Pending>::default();
        let thread_pending = pending.clone();
        std::thread::Builder::new().name("encode".into()).spawn(move || {
            let _alive: Sender<()> = alive;
            for window in incoming {
                work(&window);
                thread_pending.bytes.fetch_sub(memory_of(&window), Relaxed);
                thread_pending.windows.fetch_sub(1, Relaxed);
            }
        })?;
        Ok(Self { windows, ended, pending })
    }

    /// Queues `window` without waiting, and returns whether it fitted.
    pub(super) fn offer(&self, window: Arc<Recording>) -> bool {
        let fits = self.pending.bytes.load(Relaxed) < MAX_BYTES;
        if fits {
            self.pending.bytes.fetch_add(memory_of(&window), Relaxed);
            self.pending.windows.fetch_add(1, Relaxed);
            // If the thread has failed, `finish` counts this window as not done.
            let _ = self.windows.send(window);
        }
        fits
    }

    pub(super) fn has_failed(&self) -> bool {
        self.ended.try_recv() == Err(TryRecvError::Disconnected)
    }

    /// Waits for the thread for at most `timeout`, and returns the number of windows that are not done.
    pub(super) fn finish(self, timeout: Duration) -> u64 {
        drop(self.windows);
        let _ = self.ended.recv_timeout(timeout);
        self.pending.windows.load(Relaxed)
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
