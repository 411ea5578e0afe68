//! This process's ring, and each thread's lane in it.

use std::cell::Cell;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::time::Duration;

use crate::format::{MAGIC, MAX_DEPTH, Ring};
use crate::system;
use crate::writer::{NEVER, Writer};

static RING: OnceLock<Option<&'static Ring>> = OnceLock::new();
/// The pid of the process that began to create the ring.
static CREATOR_PID: AtomicU32 = AtomicU32::new(0);
/// Whether this is a forked child that could not create a ring of its own, and so still maps its parent's.
static IS_INHERITED: AtomicBool = AtomicBool::new(false);

struct LeaveAtExit;

impl Drop for LeaveAtExit {
    fn drop(&mut self) {
        if let Some(writer) = WRITER.take() {
            writer.leave(crate::clock::now);
        }
    }
}

thread_local! {
    // It has no destructor, so that reaching it takes no check.
    pub(crate) static WRITER: Cell<Option<Writer<'static>>> = const { Cell::new(None) };
    static HAS_REQUESTED_LANE: Cell<bool> = const { Cell::new(false) };
    static AT_EXIT: LeaveAtExit = const { LeaveAtExit };
    /// A copy of the lane's state and open spans from just before a fork, since the parent goes on to change the
    /// originals.
    static AT_FORK: Cell<(u64, [u64; MAX_DEPTH])> = const { Cell::new((0, [0; MAX_DEPTH])) };
}

pub(crate) fn ring() -> Option<&'static Ring> {
    let make = || {
        let ring = system::map_ring().filter(|_| system::on_fork(before_fork, in_child))?;
        publish(ring);
        wait_for_launcher(ring);
        Some(ring)
    };
    let is_forked = || {
        CREATOR_PID.compare_exchange(0, std::process::id(), SeqCst, SeqCst).is_err_and(|pid| pid != std::process::id())
    };
    // A child that was forked while another thread made the ring would wait for that thread for ever.
    let ring = RING.get().or_else(|| (!is_forked()).then(|| RING.get_or_init(make)))?;
    ring.filter(|_| !IS_INHERITED.load(Relaxed))
}

#[cold]
pub(crate) fn take_lane() -> Option<Writer<'static>> {
    if !HAS_REQUESTED_LANE.replace(true) && AT_EXIT.try_with(|_| ()).is_ok() {
        WRITER.set(ring()?.take_lane(system::thread_id()));
    }
    WRITER.get()
}

fn publish(ring: &Ring) {
    ring.header.pid.store(std::process::id().into(), Relaxed);
    ring.header.magic.store(MAGIC, Release);
}

/// Under `memsampler -- COMMAND` the first spans count too, at the price of a short wait.
fn wait_for_launcher(ring: &Ring) {
    let launcher = std::env::var("MEMSAMPLER_LAUNCHER").ok().and_then(|pid| pid.parse().ok());
    if launcher == Some(std::os::unix::process::parent_id()) {
        (0..2000)
            .take_while(|_| ring.header.listen_until.load(Relaxed) == 0)
            .for_each(|_| std::thread::sleep(Duration::from_millis(1)));
    }
}

extern "C" fn before_fork() {
    if let Some(Writer { lane, .. }) = WRITER.get() {
        AT_FORK.set((lane.state.load(Relaxed), lane.open.each_ref().map(|entry| entry.load(Relaxed))));
    }
}

/// The child gets a ring of its own at the same address, with its types and this thread's open spans.
extern "C" fn in_child() {
    let Some(&Some(ring)) = RING.get().filter(|_| !IS_INHERITED.load(Relaxed)) else { return };
    let copy = |(to, from): (&AtomicU64, &AtomicU64)| to.store(from.load(Acquire), Relaxed);
    let copy_types = |fresh: &Ring| {
        copy((&fresh.header.types, &ring.header.types));
        for (to, from) in fresh.types.iter().zip(&ring.types).take(fresh.header.types.load(Relaxed) as usize) {
            copy((&to.length, &from.length));
            to.text.iter().zip(&from.text).for_each(copy);
        }
    };
    if !system::replace_ring(ring, copy_types) {
        IS_INHERITED.store(true, Relaxed);
        WRITER.set(None);
        return;
    }
    if let Some(Writer { lane, .. }) = WRITER.get() {
        let (state, open) = AT_FORK.get();
        for (slot, entry) in lane.open.iter().zip(open) {
            slot.store(entry, Relaxed);
        }
        lane.state.store(state, Relaxed);
        lane.recorded.store(NEVER, Relaxed);
        lane.thread.store(std::process::id().into(), Relaxed);
        let index = ring.lanes.iter().take_while(|other| !std::ptr::eq(*other, lane)).count();
        ring.header.lanes.store(index as u64 + 1, Relaxed);
    }
    publish(ring);
}

#[cfg(test)]
mod tests {
    use super::*;

    /// No other test of this crate may make the ring.
    #[test]
    fn a_child_does_not_wait_for_a_ring_that_its_parent_was_making() {
        CREATOR_PID.store(std::os::unix::process::parent_id().max(1), SeqCst);
        assert!(ring().is_none() && RING.get().is_none());
        CREATOR_PID.store(0, SeqCst);
        assert!(ring().is_some());
    }
}
