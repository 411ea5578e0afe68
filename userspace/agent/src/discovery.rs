//! Finds the processes to follow, on a thread of its own, since a read of `/proc` can wait for a stuck process.
//!
//! It lists pids now and then instead of hearing of each fork, so a process that comes and goes costs nothing.

mod labels;
mod messages;
mod program;
mod tracker;

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::Result;
pub use memsampler_process::cgroup_folder;
use memsampler_process::thread_cpu_time;
pub(crate) use messages::{Command, DiscoveryEvent};
use tracker::ProcessTracker;

use crate::settings::Selection;

const MIN_PAUSE: Duration = Duration::from_millis(200);
const MAX_PAUSE: Duration = Duration::from_secs(10);
/// A pause is at least this many times as long as the listing took, which keeps listings under 0.1% of a core.
const PAUSE_FACTOR: u32 = 1000;

/// The discovery thread, which ends when this is dropped.
pub(crate) struct Discovery {
    commands: Sender<Command>,
    /// This channel is unbounded, but the cap on followed processes limits what can wait in it.
    pub(crate) events: Receiver<DiscoveryEvent>,
    thread: JoinHandle<()>,
}

fn run(mut tracker: ProcessTracker, commands: &Receiver<Command>) {
    loop {
        let listed_at = Instant::now();
        let before = thread_cpu_time();
        let pids = memsampler_process::list_pids(&tracker.selection.cgroups);
        let pause =
            (Duration::from_nanos(thread_cpu_time() - before) * PAUSE_FACTOR).max(tracker.selection.min_age / 2);
        tracker.update(&pids, listed_at);
        let next = Instant::now() + pause.clamp(MIN_PAUSE, MAX_PAUSE);
        loop {
            match commands.recv_timeout(next.saturating_duration_since(Instant::now())) {
                Ok(command) => {
                    let is_urgent = matches!(command, Command::Select(_));
                    tracker.apply(command);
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
        let (commands, command_receiver) = mpsc::channel();
        let (event_sender, events) = mpsc::channel();
        let thread = crate::thread::spawn("discovery", move || {
            run(ProcessTracker::new(selection, event_sender), &command_receiver)
        })?;
        Ok(Self { commands, events, thread })
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.thread.is_finished()
    }

    pub(crate) fn send(&self, command: Command) {
        let _ = self.commands.send(command);
    }
}
