//! The thread that empties the kernel's ring. It ends when the inbox is dropped.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender, SyncSender};
use std::time::Duration;

use anyhow::Result;
use memsampler_capture::{Capture, Event, Reader, ThreadReader};
use memsampler_process::isolation::SharedThread;
use memsampler_process::{Process, now};
use rustc_hash::{FxHashMap, FxHashSet};

use super::finalizer::FinalizerSampler;
use super::inbox::Batch;
use super::input::Input;
use super::stack_walker::{SetRecipe, StackWalker};
use crate::pace::Pace;
use crate::sink::MemberId;

/// A batch is full with this many events.
const BATCH_EVENTS: usize = 512;
/// After this long without an event, the reader waits at least [`QUIET_WAIT`] at a time.
const QUIET_AFTER: u64 = memsampler_facts::SECOND / 2;
const QUIET_WAIT: Duration = Duration::from_millis(250);
/// Where quiet members are skipped, the walker of a process without events is asked for inputs this often.
const SWEEP_PERIOD: u64 = memsampler_facts::SECOND;

pub(crate) const READER_FAILED: &str = "the thread that reads the kernel's events has failed; please report this";

enum Command {
    Add { id: MemberId, pid: u32, walker: Box<StackWalker> },
    Remove { pid: u32 },
}

/// A handle on the thread.
#[derive(Clone)]
pub(crate) struct RingReader(Sender<Command>);

impl RingReader {
    pub(crate) fn start(capture: Arc<Capture>, pace: Pace, output: SyncSender<Batch>) -> Result<Self> {
        let (sender, commands) = mpsc::channel();
        let (started, outcome) = mpsc::channel();
        std::thread::Builder::new().name("ring".into()).spawn(move || {
            let walkers = RefCell::new(Walkers::new(commands));
            match capture.reader(|event| walkers.borrow_mut().add(event)) {
                Ok(reader) => {
                    let _ = started.send(Ok(()));
                    read_ring(&capture, &reader, &walkers, pace, &output);
                }
                Err(error) => _ = started.send(Err(error)),
            }
        })?;
        outcome.recv()??;
        Ok(Self(sender))
    }

    /// It must come before the process's first event. The process's code is opened here and now, since a short command
    /// can be gone before the thread next wakes.
    pub(crate) fn add(
        &self,
        id: MemberId,
        process: Arc<Process>,
        finalizer: Option<FinalizerSampler>,
        set_recipe: SetRecipe,
    ) {
        // The files that it opens are for the shared threads.
        let _shared = SharedThread::enter();
        let pid = process.pid();
        let walker = Box::new(StackWalker::new(process, finalizer, set_recipe));
        let _ = self.0.send(Command::Add { id, pid, walker });
    }

    pub(crate) fn remove(&self, pid: u32) {
        let _ = self.0.send(Command::Remove { pid });
    }
}

/// Sends the last batch when it is dropped, so that a panic in a parser does not leave the fleet waiting.
struct EndGuard<'a>(&'a SyncSender<Batch>);

impl Drop for EndGuard<'_> {
    fn drop(&mut self) {
        let _ = self.0.send(Batch { is_last: true, ..Batch::default() });
    }
}

fn read_ring(
    capture: &Capture,
    reader: &Reader<'_>,
    walkers: &RefCell<Walkers>,
    pace: Pace,
    output: &SyncSender<Batch>,
) {
    let _guard = EndGuard(output);
    let _shared = SharedThread::enter();
    memsampler_process::raise_priority();
    let mut sent_at = 0;
    let mut swept_at = 0;
    let mut woken_at = now();
    loop {
        walkers.borrow_mut().take_commands();
        let started_at = now();
        let is_empty = reader.read();
        let mut walkers = walkers.borrow_mut();
        if started_at >= sent_at + pace.batch_period || walkers.unsent_events >= BATCH_EVENTS {
            sent_at = started_at;
            if !pace.skips_quiet_members || started_at >= swept_at + SWEEP_PERIOD {
                swept_at = started_at;
                walkers.include_all();
            }
            let inputs = walkers.take_inputs(capture.are_mappings_sampled());
            let complete_until = if is_empty { started_at } else { walkers.latest_event };
            if output.send(Batch { inputs, complete_until, is_last: false }).is_err() {
                return;
            }
        }
        let is_quiet = started_at > walkers.latest_event.max(woken_at) + QUIET_AFTER;
        if is_empty && reader.wait(if is_quiet { pace.idle_wait.max(QUIET_WAIT) } else { pace.idle_wait }) {
            woken_at = now();
        }
    }
}

/// The thread's state: a walker for each process.
struct Walkers {
    commands: Receiver<Command>,
    by_pid: FxHashMap<u32, (MemberId, StackWalker)>,
    /// The processes whose walkers are asked for the next batch.
    included: FxHashSet<u32>,
    thread_reader: Option<ThreadReader>,
    unsent_events: usize,
    /// The time of the latest event.
    latest_event: u64,
}

impl Walkers {
    fn new(commands: Receiver<Command>) -> Self {
        Self {
            commands,
            by_pid: FxHashMap::default(),
            included: FxHashSet::default(),
            thread_reader: None,
            unsent_events: 0,
            latest_event: 0,
        }
    }

    fn take_commands(&mut self) {
        for command in self.commands.try_iter() {
            match command {
                Command::Add { id, pid, walker } => {
                    // An earlier process with this pid may have been removed since the walker was made.
                    walker.publish_recipe();
                    self.by_pid.insert(pid, (id, *walker));
                    self.included.insert(pid);
                }
                Command::Remove { pid } => {
                    if let Some((_, walker)) = self.by_pid.remove(&pid) {
                        walker.withdraw_recipe();
                    }
                }
            }
        }
    }

    fn add(&mut self, event: Event<'_>) {
        self.unsent_events += 1;
        self.latest_event = event.time;
        if !self.by_pid.contains_key(&event.pid) {
            self.take_commands();
        }
        if let Some((_, walker)) = self.by_pid.get_mut(&event.pid) {
            self.included.insert(event.pid);
            walker.add(event);
        }
    }

    fn include_all(&mut self) {
        self.included.extend(self.by_pid.keys());
    }

    /// `rechecks_code` says that mappings of code may have gone unseen.
    fn take_inputs(&mut self, rechecks_code: bool) -> Vec<(MemberId, Vec<Input>)> {
        self.unsent_events = 0;
        let time = now();
        let take = |pid| {
            let (id, walker) = self.by_pid.get_mut(&pid)?;
            if rechecks_code {
                walker.recheck_code();
            }
            Some((*id, walker.take_inputs(time, &mut self.thread_reader)))
        };
        self.included.drain().filter_map(take).filter(|(_, inputs)| !inputs.is_empty()).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn the_code_of_a_process_is_known_though_it_exits_before_the_thread_wakes() {
        let mut child = Command::new("cat").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        // Its echo shows that the exec is over.
        child.stdin.as_mut().unwrap().write_all(b"x").unwrap();
        child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        let process = Arc::new(Process::open(child.id()).unwrap());
        let program = std::fs::read_link(process.proc_path("exe")).unwrap();

        let (sender, commands) = mpsc::channel();
        RingReader(sender).add(MemberId::default(), process, None, Box::new(drop));
        child.wait().unwrap();

        let mut walkers = Walkers::new(commands);
        walkers.take_commands();
        let has_program = |input: &Input| matches!(input, Input::Images(images) if images.iter().any(|image| program.to_str() == Some(&image.mapping.name)));
        assert!(walkers.take_inputs(false)[0].1.iter().any(has_program));
    }
}
