//! A session's hold on its target, which the signal handler can loosen at any time.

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
    pub(crate) heap: heap::Control,
    /// The holds on the members of a fleet.
    members: Mutex<Vec<Weak<Hold>>>,
}

fn release_all(holds: &[Weak<Hold>], stop: Box<dyn FnOnce() + '_>) {
    let Some((first, rest)) = holds.split_first() else { return stop() };
    match first.upgrade() {
        Some(hold) => hold.while_released(Box::new(|| release_all(rest, stop)) as Box<dyn FnOnce()>),
        None => release_all(rest, stop),
    }
}

impl Hold {
    /// A hold that is released along with this one.
    pub(crate) fn for_member(&self) -> HoldGuard {
        let (hold, mut members) = (Arc::default(), lock(&self.members));
        members.retain(|member| member.strong_count() > 0);
        members.push(Arc::downgrade(&hold));
        HoldGuard(hold)
    }

    /// Takes everything out of the target that needs a running memsampler, calls `stop`, and puts it back.
    pub fn while_released(&self, stop: impl FnOnce()) {
        // First, since closing any other stream during a snapshot forces one more collection.
        self.heap.suspend();
        let _transition = lock(&self.transition);
        let (watcher, followed) = (lock(&self.watcher), lock(&self.followed));
        watcher.iter().for_each(Watcher::suspend);
        followed.iter().for_each(|followed| followed.set_paused(true));
        let members = lock(&self.members);
        release_all(&members, Box::new(stop));
        followed.iter().for_each(|followed| followed.set_paused(false));
        watcher.iter().for_each(Watcher::resume);
        self.heap.resume();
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
