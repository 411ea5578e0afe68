//! What memsampler has inside its targets. The signal handler can take it out at any time.

use std::ops::Deref;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use anyhow::Result;
use memsampler_allocators::heaps::{BlockChecker, BlockState, HeapId};
use memsampler_capture::{Followed, Watchpoint};
use memsampler_facts::Change;
use memsampler_facts::runtime::RuntimeFact;
use memsampler_model::BlockToCheck;
use memsampler_process::{Process, lock, now};
use memsampler_runtimes::heap;
use memsampler_runtimes::watcher::Watcher;

use crate::ingest::input::Input;
use crate::request::Request;

/// After this the attach goes on without the runtime's names, which still count when they come.
pub(crate) const RUNDOWN_WAIT: Duration = Duration::from_secs(30);
const RUNTIME_TICK: Duration = Duration::from_millis(2);

/// The hooks, probes and runtime streams in one process.
pub(crate) struct Attachment {
    pub(crate) process: Arc<Process>,
    /// Locked while the watcher or the hooks are being made or ended, since neither can be suspended just then.
    transition: Mutex<()>,
    watcher: Mutex<Option<Watcher>>,
    hooks: Mutex<Option<Followed>>,
    are_probes_stopped: AtomicBool,
    pub(crate) snapshots: heap::Control,
}

/// Detaches when it is dropped, though other threads may still share the attachment.
pub(crate) struct AttachmentGuard(pub(crate) Arc<Attachment>);

impl Deref for AttachmentGuard {
    type Target = Attachment;

    fn deref(&self) -> &Attachment {
        &self.0
    }
}

impl Drop for AttachmentGuard {
    fn drop(&mut self) {
        self.remove_hooks();
        lock(&self.watcher).take();
    }
}

/// All that acts inside any target, and so must be suspended before memsampler lets itself be stopped.
#[derive(Default)]
pub struct Attachments(Mutex<Vec<Weak<Attachment>>>);

impl Attachments {
    /// The new attachment has nothing in the process yet.
    pub(crate) fn add(&self, process: Arc<Process>) -> AttachmentGuard {
        let attachment = Arc::new(Attachment {
            process,
            transition: Mutex::default(),
            watcher: Mutex::default(),
            hooks: Mutex::default(),
            are_probes_stopped: false.into(),
            snapshots: heap::Control::default(),
        });
        let mut list = lock(&self.0);
        list.retain(|other| other.strong_count() > 0);
        list.push(Arc::downgrade(&attachment));
        AttachmentGuard(attachment)
    }

    /// The latest attachment that was made with this very handle.
    pub(crate) fn of(&self, process: &Arc<Process>) -> Option<Arc<Attachment>> {
        lock(&self.0).iter().rev().filter_map(Weak::upgrade).find(|one| Arc::ptr_eq(&one.process, process))
    }

    /// Takes everything out of the targets that needs a running memsampler, calls `stop`, and puts it back.
    pub fn while_suspended(&self, stop: impl FnOnce()) {
        let list = lock(&self.0);
        let all: Vec<Arc<Attachment>> = list.iter().filter_map(Weak::upgrade).collect();
        // First, since closing any other stream during a snapshot forces one more collection.
        all.iter().for_each(|one| one.snapshots.suspend());
        let _transitions: Vec<_> = all.iter().map(|one| lock(&one.transition)).collect();
        let locked: Vec<_> = all.iter().map(|one| (lock(&one.watcher), lock(&one.hooks), one)).collect();
        let watchers: Vec<&Watcher> = locked.iter().filter_map(|(watcher, ..)| watcher.as_ref()).collect();
        let hooked: Vec<&Followed> = locked.iter().filter_map(|(_, hooks, _)| hooks.as_ref()).collect();
        let probed = locked.iter().filter(|(.., one)| !one.are_probes_stopped.load(Ordering::Relaxed));
        let probed: Vec<&Followed> = probed.filter_map(|(_, hooks, _)| hooks.as_ref()).collect();

        watchers.iter().for_each(|watcher| watcher.suspend());
        hooked.iter().for_each(|hooks| hooks.set_hooks_paused(true));
        set_probes_paused(&probed, true);
        stop();
        hooked.iter().for_each(|hooks| hooks.set_hooks_paused(false));
        set_probes_paused(&probed, false);
        watchers.iter().for_each(|watcher| watcher.resume());
        all.iter().for_each(|one| one.snapshots.resume());
    }
}

/// Each process waits tens of milliseconds for the kernel, so they wait side by side.
fn set_probes_paused(all: &[&Followed], is_paused: bool) {
    std::thread::scope(|scope| {
        for hooks in all {
            let work = move || hooks.set_probes_paused(is_paused);
            if std::thread::Builder::new().spawn_scoped(scope, work).is_err() {
                work();
            }
        }
    });
}

impl Attachment {
    pub(crate) fn start_watcher(&self, options: memsampler_runtimes::Options) {
        let _transition = lock(&self.transition);
        *lock(&self.watcher) = Some(Watcher::start(self.process.clone(), options));
    }

    /// Waits until the runtime has sent its first names, while `keep_waiting` says so and the process lives.
    pub(crate) fn wait_for_runtime(&self, timeout: Duration, mut keep_waiting: impl FnMut() -> bool) {
        let start = Instant::now();
        while !self.with_watcher(Watcher::is_ready)
            && start.elapsed() < timeout
            && keep_waiting()
            && !self.process.has_exited()
        {
            std::thread::sleep(RUNTIME_TICK);
        }
    }

    pub(crate) fn take_runtime_facts(&self) -> Vec<RuntimeFact> {
        self.with_watcher(Watcher::drain)
    }

    /// The watcher is out of its lock meanwhile, so that the recording does not wait for it.
    pub(crate) fn finish_watcher(&self) {
        let _transition = lock(&self.transition);
        let mut watcher = lock(&self.watcher).take();
        if let Some(watcher) = &mut watcher {
            watcher.finish();
        }
        *lock(&self.watcher) = watcher;
    }

    pub(crate) fn install_hooks(&self, install: impl FnOnce() -> Result<Followed>) -> Result<()> {
        let _transition = lock(&self.transition);
        *lock(&self.hooks) = Some(install()?);
        Ok(())
    }

    /// Gives the kernel side's last counts, if there were hooks.
    pub(crate) fn remove_hooks(&self) -> Option<Input> {
        let _transition = lock(&self.transition);
        let hooks = lock(&self.hooks).take();
        hooks.map(|hooks| Input::Losses(hooks.losses()))
    }

    /// Looks for the allocator again, and waits up to `timeout` for the new probes.
    pub(crate) fn relocate_probes(&self, timeout: Duration) {
        self.with_hooks(|hooks| hooks.relocate(timeout));
    }

    /// Puts the allocator probes on or takes them off, without waiting for that.
    pub(crate) fn set_probed(&self, is_probed: bool) {
        if let Some(hooks) = lock(&self.hooks).as_mut() {
            self.are_probes_stopped.store(!is_probed, Ordering::Relaxed);
            hooks.set_probed(is_probed);
        }
    }

    /// Reports some writes to the counter at `address`, for as long as the result is kept.
    pub(crate) fn watch(&self, address: u64) -> Option<Watchpoint> {
        self.with_hooks(|hooks| hooks.watch(address))
    }

    /// Does what the recording asks for, and gives the answer.
    pub(crate) fn serve(&self, request: Request) -> Vec<Input> {
        match request {
            Request::RestartRuntime { executed_at } => self.with_watcher(|watcher| watcher.restart_from(executed_at)),
            Request::DetectRuntime => self.with_watcher(Watcher::look_again),
            Request::RelocateProbes => self.relocate_probes(Duration::ZERO),
            Request::StopProbes => self.with_hooks(|hooks| {
                self.are_probes_stopped.store(true, Ordering::Relaxed);
                hooks.set_probes_paused(true);
            }),
            Request::SyncBlocks { time, live, forgotten } => {
                return self.with_hooks(|hooks| {
                    hooks.update_blocks(time, live, &forgotten);
                    vec![Input::Losses(hooks.losses())]
                });
            }
            Request::CheckBlocks { heap, blocks } => return self.check_blocks(heap, blocks),
            Request::AimProbes(aim) => self.with_hooks(|hooks| hooks.aim(aim)),
            Request::ProbeStackWalks => self.with_hooks(Followed::want_stack_walks),
        }
        Vec::new()
    }

    /// The answers bear the present time, so that they wait their turn behind any free that was seen.
    fn check_blocks(&self, heap: HeapId, blocks: Vec<BlockToCheck>) -> Vec<Input> {
        let Some(checker) = BlockChecker::open(&self.process, heap) else { return Vec::new() };
        let changes = blocks.into_iter().filter_map(|BlockToCheck { address, size, born, is_candidate }| match checker
            .state(address, size)
        {
            BlockState::Freed => Some(Change::FoundFreed { address, born }),
            BlockState::MaybeLive if is_candidate => {
                Some(Change::Inspected { address, born_by: born, fingerprint: checker.fingerprint(address) })
            }
            _ => None,
        });
        changes.map(|change| Input::Change { time: now(), change, caller: None }).collect()
    }

    fn with_watcher<T: Default>(&self, action: impl FnOnce(&Watcher) -> T) -> T {
        lock(&self.watcher).as_ref().map(action).unwrap_or_default()
    }

    fn with_hooks<T: Default>(&self, action: impl FnOnce(&Followed) -> T) -> T {
        lock(&self.hooks).as_ref().map(action).unwrap_or_default()
    }
}
