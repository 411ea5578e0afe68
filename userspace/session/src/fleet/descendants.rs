//! Follows every process that a command starts, each in a recording of its own.
//!
//! The kernel side reports each fork and exec at once. A thread then holds that process by ptrace, only until its probes
//! are on, so debuggers and sanitizers in the command keep working. The process may get ahead of that thread. The
//! kernel side measures what it maps meanwhile, which is the most that can have leaked unseen.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use memsampler_capture::{Capacity, Capture, FollowOptions, MallocMode, ProcessEvent, ProcessEventReader, Unwatched};
use memsampler_process::{Process, lock};

use super::Fleet;
use super::member::{Member, Stage};
use crate::attach::attachment::{Attachment, Attachments};
use crate::options::Options;
use crate::pace::Pace;
use crate::sink::FleetSink;

/// A held process waits for the fleet's thread, so that one polls often.
const TICK: Duration = Duration::from_millis(4);
const LONGEST_HOLD: Duration = Duration::from_secs(30);
/// Processes that the command has just told to end get this long to do so.
const EXIT_GRACE: Duration = Duration::from_secs(1);
/// Further forks and execs wait their turn.
const MAX_HELD: usize = 256;

/// What the recordings of the descendants do not show.
#[derive(Debug, Clone, Default)]
pub struct Unseen {
    /// What they did before their probes were on.
    pub unwatched: Unwatched,
    /// Those that outlive the command.
    pub still_running: Vec<u32>,
}

/// A process that is held, and where to send its attachment once it is followed.
type Request = (Arc<Process>, Sender<Arc<Attachment>>);

/// How far a process has got on its way into the fleet.
enum Membership {
    None,
    Attaching,
    Attached(Arc<Attachment>),
}

/// What the threads that hold processes share.
struct Holders {
    capture: Arc<Capture>,
    events: Mutex<ProcessEventReader>,
    held: Mutex<HashSet<u32>>,
    requests: Sender<Request>,
    is_over: AtomicBool,
}

/// The descendants of a command, being recorded into a sink.
pub struct Descendants<S> {
    command: Arc<Process>,
    holders: Arc<Holders>,
    fleet_thread: JoinHandle<S>,
}

impl<S: FleetSink + Send + 'static> Descendants<S> {
    /// `command` must not have run yet. It has a session of its own, with `attachments` and `options`.
    pub fn start(command: Arc<Process>, attachments: Arc<Attachments>, options: &Options, sink: S) -> Result<Self> {
        let capture = Arc::new(Capture::load(Capacity::Descendants)?);
        let events = Mutex::new(capture.report_descendants(command.pid())?);
        let (requests, inbox) = mpsc::channel();
        let fleet = Fleet::new(capture.clone(), Pace::MANY, attachments)?;
        let holders = Arc::new(Holders { capture, events, held: Mutex::default(), requests, is_over: false.into() });
        holders.spawn_listener().context("cannot start a thread")?;

        let follow = FollowOptions { malloc: MallocMode::Probe, launched: false, cpu: false, ..options.follow };
        let options = Options { follow, rundown: options.rundown, is_held: true, ..Options::default() };
        let follower = Follower { fleet, options, command: command.clone(), waiting: Vec::new(), sink };
        let shared = holders.clone();
        let thread = std::thread::Builder::new().name("descendants".into());
        let fleet_thread =
            thread.spawn(move || follower.run(&inbox, &shared.is_over)).context("cannot start a thread")?;
        Ok(Self { command, holders, fleet_thread })
    }

    /// Ends every recording, and gives the sink back.
    pub fn finish(self) -> Result<(S, Unseen)> {
        let capture = &self.holders.capture;
        // A recording that ends before its command does is not meant to see anything to its end.
        let living = || if self.command.has_exited() { capture.living_descendants() } else { Vec::new() };
        let start = Instant::now();
        while !living().is_empty() && start.elapsed() < EXIT_GRACE {
            std::thread::sleep(TICK);
        }
        let unseen = Unseen { unwatched: capture.unwatched_descendants(), still_running: living() };
        self.holders.is_over.store(true, Ordering::Relaxed);
        let sink = self.fleet_thread.join().map_err(|_| anyhow!("memsampler failed; please report this"))?;
        Ok((sink, unseen))
    }
}

impl Holders {
    /// Each thread takes one event, and ends when it has let that process go. It starts its successor beforehand, since
    /// the process runs on until it is held.
    fn spawn_listener(self: &Arc<Self>) -> std::io::Result<()> {
        let holders = self.clone();
        let listen = move || {
            memsampler_process::raise_priority();
            let mut has_successor = false;
            while !has_successor && !holders.is_over.load(Ordering::Relaxed) {
                // The successor waits for this lock.
                let events = lock(&holders.events);
                has_successor = holders.spawn_listener().is_ok();
                let event = holders.next_event(&events);
                drop(events);
                if let Some(event) = event {
                    holders.hold(event);
                }
            }
        };
        std::thread::Builder::new().name("hold".into()).spawn(listen).map(drop)
    }

    /// Passes over the exec of a process that is held already: it came before the stop, and so before the probes.
    fn next_event(&self, events: &ProcessEventReader) -> Option<ProcessEvent> {
        while !self.is_over.load(Ordering::Relaxed) {
            if lock(&self.held).len() >= MAX_HELD {
                std::thread::sleep(TICK);
            } else if let Some(event) = events.next(50 * TICK).filter(|event| lock(&self.held).insert(event.pid)) {
                return Some(event);
            }
        }
        None
    }

    fn hold(&self, event: ProcessEvent) {
        let release = || _ = lock(&self.held).remove(&event.pid);
        let Ok(process) = Process::open(event.pid).map(Arc::new) else { return release() };
        memsampler_shim::while_held(&process, |is_held| {
            if is_held && memsampler_allocators::probes::may_load_another(&process) {
                // If this fails, the other allocator's probes go on as soon as it is mapped.
                let _ = memsampler_shim::run_until_linked(&process);
            }
            if let Some(attachment) = self.follow(&process) {
                attachment.relocate_probes(LONGEST_HOLD);
                self.capture.mark_watched(event.pid);
            }
            release();
        });
    }

    /// `None` if the process cannot be followed.
    fn follow(&self, process: &Arc<Process>) -> Option<Arc<Attachment>> {
        let (reply, answer) = mpsc::channel();
        self.requests.send((process.clone(), reply)).ok()?;
        answer.recv_timeout(LONGEST_HOLD).ok()
    }
}

/// The thread that owns the fleet.
struct Follower<S> {
    fleet: Fleet,
    options: Options,
    command: Arc<Process>,
    waiting: Vec<Request>,
    sink: S,
}

impl<S: FleetSink> Follower<S> {
    fn run(mut self, requests: &Receiver<Request>, is_over: &AtomicBool) -> S {
        while !is_over.load(Ordering::Relaxed) {
            for (process, reply) in requests.try_iter() {
                if !self.is_command(&process) && matches!(self.membership(&process), Membership::None) {
                    self.fleet.add(process.clone(), self.options.clone());
                }
                self.waiting.push((process, reply));
            }
            self.answer_waiting();
            self.fleet.poll(TICK, &mut self.sink);
        }
        self.waiting.clear();
        self.fleet.finish(&mut self.sink);
        self.sink
    }

    /// The command has a session of its own, and is never a member of this fleet.
    fn is_command(&self, process: &Process) -> bool {
        self.command.pid() == process.pid() && !self.command.has_exited()
    }

    fn membership(&self, process: &Process) -> Membership {
        if self.is_command(process) {
            return self.fleet.attachments.of(&self.command).map_or(Membership::None, Membership::Attached);
        }
        let is_it = |member: &&Member| member.process().pid() == process.pid() && !member.process().has_exited();
        let Some(member) = self.fleet.members.values().find(is_it) else { return Membership::None };
        match member.stage {
            Stage::Waiting(_) | Stage::Attaching => Membership::Attaching,
            Stage::Attached => Membership::Attached(member.attachment.0.clone()),
            Stage::Detaching | Stage::Draining { .. } | Stage::Looking { .. } => Membership::None,
        }
    }

    fn answer_waiting(&mut self) {
        for (process, reply) in std::mem::take(&mut self.waiting) {
            match self.membership(&process) {
                Membership::Attaching => self.waiting.push((process, reply)),
                Membership::Attached(attachment) => _ = reply.send(attachment),
                // The attach has failed, and the end of `reply` says so.
                Membership::None => {}
            }
        }
    }
}
