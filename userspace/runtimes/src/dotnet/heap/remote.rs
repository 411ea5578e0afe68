//! Makes a live runtime walk its heap.
//!
//! A session that forces a collection starts to stream only after that collection, so the whole walk would pile up in
//! the target. So there are two sessions: one receives the events and is drained during the walk, and the other only
//! forces the collection.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use memsampler_facts::text::printable;
use memsampler_process::{Process, lock};

use super::collector::Collector;
use super::declarations::Declarations;
use super::error::{Error, ensure_running, explain};
use super::walk::{EVENTS, GC_START};
use crate::api::clock::Clock;
use crate::api::heap::{self, Control, HeapReader, Snapshot};
use crate::dotnet::commands::{self, Provider, Tracing};
use crate::dotnet::identity;
use crate::dotnet::ipc::{self, Client, Command};
use crate::dotnet::locate::{self, Threads};
use crate::dotnet::nettrace::Event;
use crate::dotnet::providers::{GC_KEYWORD, RUNTIME_PROVIDER};
use crate::dotnet::session::{Handler, Session};

/// The keywords for collections, types, the walk, generations and moves, and the names of types.
const WALK: u64 = GC_KEYWORD | 0x8_0000 | 0x10_0000 | 0x40_0000 | 0x100_0000;
/// While any session has this keyword, each session that starts or stops forces a collection.
const FORCE: u64 = 0x80_0000;
const INFORMATIONAL: u32 = 4;

const REPLY_TIMEOUT: Duration = Duration::from_secs(10);
/// The timeout for commands that are answered only after a collection or a dump. It must suffice for any size of heap.
const COLLECTION_TIMEOUT: Duration = Duration::from_secs(1800);
/// The longest wait before the forcing session is stopped. Stopping it causes a second walk, and the first should be
/// out of the buffer by then.
const DRAIN: Duration = Duration::from_secs(2);
/// This is longer than for other sessions. Reading stalls while the graph's tables are being reallocated, and if the
/// runtime gave up then, the target would have been paused for nothing.
const WRITE_TIMEOUT: Duration = Duration::from_secs(2);

struct CollectorHandler(Arc<Mutex<Collector>>);

impl Handler for CollectorHandler {
    fn event(&mut self, event: &Event, time: u64, pointer_size: usize) {
        lock(&self.0).add(event, time, pointer_size);
    }

    fn lost(&mut self, events: u64) {
        lock(&self.0).lost(events);
    }
}

struct Discard;

impl Handler for Discard {
    fn event(&mut self, _event: &Event, _time: u64, _pointer_size: usize) {}

    fn lost(&mut self, _events: u64) {}
}

/// The runtime of a live process.
struct Remote {
    process: Arc<Process>,
    control: Control,
    client: Client,
    version: String,
}

/// Finds the runtime and asks for its version, which costs it nothing.
pub(crate) fn open(process: &Arc<Process>, control: &Control) -> Result<Option<Box<dyn HeapReader>>, heap::Error> {
    let explain = |error| explain(process, error);
    if !Threads::read(process).has_finalizer {
        return if locate::mapped_runtime(process).is_some() { Err(explain(Error::Starting)) } else { Ok(None) };
    }
    ensure_running(process)?;
    // This only waits out a suspension, since asking for the version starts no session.
    drop(control.enter().ok_or(Error::Cancelled)?);
    let client = locate::listening(process, &control.connections, true).ok_or_else(|| explain(Error::NoSocket))?;
    let client = client.with_timeout(REPLY_TIMEOUT);
    let version = printable(commands::runtime_version(&client).map_err(|error| explain(error.into()))?);
    let client = client.with_timeout(COLLECTION_TIMEOUT);
    Ok(Some(Box::new(Remote { process: Arc::clone(process), control: control.clone(), client, version })))
}

impl HeapReader for Remote {
    fn name(&self) -> String {
        identity::name(&self.version)
    }

    /// Runtimes before .NET 10 force one more collection as the session stops.
    fn forced_collections(&self) -> u32 {
        if identity::major_version(&self.version) >= 10 { 1 } else { 2 }
    }

    fn snapshot(&self, target_bytes: u64, own_bytes: u64) -> Result<Snapshot, heap::Error> {
        ensure_running(&self.process)?;
        let collector = Arc::new(Mutex::new(Collector::within(own_bytes)));
        let sessions = self.control.enter().ok_or(Error::Cancelled)?;
        let generation = self.control.connections.generation();
        let outcome = self.walk(target_bytes, &collector);
        // The analysis takes long, and must not hold off a suspension.
        drop(sessions);
        let collector = std::mem::take(&mut *lock(&collector));
        collector
            .finish_with(&Declarations::read(&self.process))
            .ok_or_else(|| self.failure(generation, outcome.err().map_or(Error::NoWalk, Error::from)))
    }

    fn dump(&self, path: &str) -> Result<(), heap::Error> {
        const CREATE_DUMP: Command = Command(1, 1);
        const DUMP_WITH_HEAP: u32 = 2;
        ensure_running(&self.process)?;
        let generation = self.control.enter().map(|_| self.control.connections.generation()).ok_or(Error::Cancelled)?;
        // createdump treats the name as a template, so `%` must be escaped.
        let name = commands::counted_string(&path.replace('%', "%%"));
        let is_verbose = 0u32;
        let payload = [&name[..], &DUMP_WITH_HEAP.to_le_bytes(), &is_verbose.to_le_bytes()].concat();
        match self.client.request(CREATE_DUMP, &payload) {
            Ok(_) => Ok(()),
            Err(ipc::Error::Refused(code)) => Err(Error::DumpFailed(code).into()),
            Err(error) => Err(self.failure(generation, error.into())),
        }
    }
}

impl Remote {
    fn walk(&self, buffer: u64, collector: &Arc<Mutex<Collector>>) -> Result<(), ipc::Error> {
        self.reset()?;
        let megabytes = u32::try_from(buffer >> 20).unwrap_or(u32::MAX).max(1);
        let listening = self.start(WALK, EVENTS, megabytes, CollectorHandler(Arc::clone(collector)))?;
        // The forcing session gets events too, so that the runtime's write fails and ends it if memsampler is killed
        // before stopping it.
        let forcing = self.start(FORCE | GC_KEYWORD, &[GC_START], 1, Discard).map(|forcing| {
            if self.forced_collections() > 1 {
                self.wait(DRAIN, || lock(collector).is_over() || listening.outcome().is_some());
            }
            self.finish(forcing);
        });
        self.finish(listening);
        forcing.and_then(|()| self.reset())
    }

    /// Starts and stops an empty session, which makes the runtime reevaluate its keywords. Before .NET 10, the keywords
    /// of a stopped session stay in effect until then: the runtime keeps tracking survivors, and remembers which types
    /// it has named, so it would not name them again.
    fn reset(&self) -> Result<(), ipc::Error> {
        self.start(0, &[GC_START], 1, Discard).map(|session| self.finish(session))
    }

    fn start(
        &self,
        keywords: u64,
        events: &'static [u32],
        buffer_megabytes: u32,
        handler: impl Handler,
    ) -> Result<Session, ipc::Error> {
        let providers = &[Provider { name: RUNTIME_PROVIDER, keywords, level: INFORMATIONAL, events }];
        let tracing =
            Tracing { providers, stacks: false, buffer_megabytes, rundown_keywords: 0, write_timeout: WRITE_TIMEOUT };
        Session::start(&self.client, &tracing, Clock::of(&self.process), handler)
    }

    fn finish(&self, mut session: Session) {
        session.stop();
        self.wait(COLLECTION_TIMEOUT, || session.outcome().is_some());
    }

    /// Waits until `is_done`, the timeout or the target's exit. Waiting for the end of a stream is not enough, because
    /// a forked child of a dead target may hold it open.
    fn wait(&self, timeout: Duration, is_done: impl Fn() -> bool) {
        let start = Instant::now();
        while !is_done() && start.elapsed() < timeout && !self.process.wait_for_exit(Duration::from_millis(2)) {}
    }

    fn failure(&self, generation: Option<u64>, error: Error) -> heap::Error {
        if self.control.connections.generation() == generation {
            explain(&self.process, error)
        } else {
            Error::Cancelled.into()
        }
    }
}
