//! A session's hold on its target, which the signal handler can loosen at any time.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use anyhow::Result;
use memsampler_capture::Followed;
use memsampler_process::{Process, lock};
use memsampler_runtimes::{Watcher, heap};

use crate::Sink;
use crate::pipeline::Pipeline;

/// What acts inside the target, and so must end before memsampler lets itself be stopped.
#[derive(Default)]
pub struct Hold {
    /// Held while either of the others is being made or ended, and so is out of reach.
    transition: Mutex<()>,
    watcher: Mutex<Option<Watcher>>,
    followed: Mutex<Option<Followed>>,
    has_given_up_malloc: AtomicBool,
    pub(crate) heap: heap::Control,
    /// The holds on the members of a fleet.
    members: Mutex<Vec<Weak<Hold>>>,
}

/// Each waits tens of milliseconds for the kernel, so they wait side by side.
fn set_paused(all: &[&Followed], paused: bool) {
    std::thread::scope(|scope| {
        for followed in all {
            let work = move || followed.set_probes_paused(paused);
            if std::thread::Builder::new().spawn_scoped(scope, work).is_err() {
                work();
            }
        }
    });
}

impl Hold {
    /// A hold that is released along with this one.
    pub(crate) fn for_member(&self) -> HoldGuard {
        let hold = Arc::default();
        let mut members = lock(&self.members);
        members.retain(|member| member.strong_count() > 0);
        members.push(Arc::downgrade(&hold));
        HoldGuard(hold)
    }

    /// Takes everything out of the target that needs a running memsampler, calls `stop`, and puts it back.
    pub fn while_released(&self, stop: impl FnOnce()) {
        // First, since closing any other stream during a snapshot forces one more collection.
        self.heap.suspend();
        let list = lock(&self.members);
        let members: Vec<Arc<Self>> = list.iter().filter_map(Weak::upgrade).collect();
        let holds = || members.iter().map(|member| &**member).chain([self]);
        let _transitions: Vec<_> = holds().map(|hold| lock(&hold.transition)).collect();
        let locked: Vec<_> = holds().map(|hold| (lock(&hold.watcher), lock(&hold.followed), hold)).collect();
        let watchers = || locked.iter().filter_map(|(watcher, ..)| watcher.as_ref());
        let probed = locked.iter().filter(|(.., hold)| !hold.has_given_up_malloc.load(Ordering::Relaxed));
        let probed: Vec<&Followed> = probed.filter_map(|(_, followed, _)| followed.as_ref()).collect();
        watchers().for_each(Watcher::suspend);
        let followed = || locked.iter().filter_map(|(_, followed, _)| followed.as_ref());
        followed().for_each(|followed| followed.set_hooks_paused(true));
        set_paused(&probed, true);
        stop();
        followed().for_each(|followed| followed.set_hooks_paused(false));
        set_paused(&probed, false);
        watchers().for_each(Watcher::resume);
        self.heap.resume();
    }

    /// Takes the malloc probes off for good.
    pub(crate) fn give_up_malloc(&self) {
        self.followed(|followed| {
            self.has_given_up_malloc.store(true, Ordering::Relaxed);
            followed.set_probes_paused(true);
        });
    }

    pub(crate) fn start_watcher(&self, process: &Arc<Process>, wanted: memsampler_runtimes::Options) {
        let _transition = lock(&self.transition);
        *lock(&self.watcher) = Some(Watcher::start(process.clone(), wanted));
    }

    /// Leaves the session free to go on meanwhile.
    pub(crate) fn finish_watcher(&self) {
        let _transition = lock(&self.transition);
        let mut watcher = lock(&self.watcher).take();
        watcher.iter_mut().for_each(Watcher::finish);
        *lock(&self.watcher) = watcher;
    }

    pub(crate) fn follow(&self, start: impl FnOnce() -> Result<Followed>) -> Result<()> {
        let _transition = lock(&self.transition);
        *lock(&self.followed) = Some(start()?);
        Ok(())
    }

    pub(crate) fn unfollow(&self) {
        let _transition = lock(&self.transition);
        let followed = lock(&self.followed).take();
        drop(followed);
    }

    pub(crate) fn wait_for_runtime(
        &self,
        timeout: Duration,
        pipeline: &mut Pipeline,
        stop: impl Fn() -> bool,
        sink: &mut impl Sink,
    ) {
        let start = Instant::now();
        loop {
            let is_ready = self.watcher(|watcher| watcher.is_ready());
            pipeline.add_runtime_facts(self.watcher(|watcher| watcher.drain()), sink);
            if is_ready || start.elapsed() > timeout || stop() {
                return;
            }
            std::thread::sleep(Duration::from_millis(3));
        }
    }

    pub(crate) fn watcher<T: Default>(&self, action: impl FnOnce(&mut Watcher) -> T) -> T {
        lock(&self.watcher).as_mut().map(action).unwrap_or_default()
    }

    pub(crate) fn followed<T: Default>(&self, action: impl FnOnce(&Followed) -> T) -> T {
        lock(&self.followed).as_ref().map(action).unwrap_or_default()
    }
}

/// Ends the hold on every way out, though the signal handler keeps its share.
pub(crate) struct HoldGuard(pub(crate) Arc<Hold>);

impl Drop for HoldGuard {
    fn drop(&mut self) {
        self.0.unfollow();
        lock(&self.0.watcher).take();
    }
}
