//! Reads a `.nettrace` file with the handlers of the live sessions.

use std::io::Read;
use std::sync::Arc;

use memsampler_facts::runtime::RuntimeFact;
use memsampler_process::{Cgroup, Process, keyed_number, machine_memory};

use super::allocations::LiveAllocations;
use super::code::{CodeReporter, LiveCode};
use super::events::{LiveEvents, SESSION_PROVIDER};
use super::gc::LiveCollections;
use super::rundown::{self, Listing};
use super::session::Handler;
use super::{GC_KEYWORD, RUNTIME_PROVIDER, heap, locate};
use crate::clock::Clock;
use crate::cursor::Cursor;
use crate::nettrace::{Error, Event, Reader};
use crate::queue::Queue;

const RUNTIME_INFORMATION: u32 = 187;
/// These have no payloads that can be decoded. The second samples threads whether they run or not.
const UNREAD_PROVIDERS: [&str; 2] = ["Microsoft-Windows-DotNETRuntimePrivate", "Microsoft-DotNETCore-SampleProfiler"];

/// The facts in a trace, a block at a time. Their times are nanoseconds on the traced machine's clock.
pub struct Replay<R> {
    reader: Reader<R>,
    lost: u64,
    handlers: Handlers,
}

struct Handlers {
    queue: Arc<Queue>,
    code: LiveCode,
    collections: LiveCollections,
    allocations: LiveAllocations,
    events: LiveEvents,
    rundown: Listing,
    heap: heap::Collector,
    command: String,
    has_gc_events: bool,
    sorted_until: u64,
    latest: u64,
}

impl<R: Read> Replay<R> {
    /// Reads the trace's header.
    pub fn new(input: R) -> Result<Self, Error> {
        Self::within(input, free_memory() / 2)
    }

    /// `room` is for a walk of the heap.
    pub(super) fn within(input: R, room: u64) -> Result<Self, Error> {
        // It is emptied after every block.
        let queue = Arc::new(Queue::new(8 * crate::queue::CAPACITY));
        let reporter = Arc::new(CodeReporter::new(Arc::clone(&queue), false));
        let handlers = Handlers {
            code: LiveCode::new(Arc::clone(&reporter)),
            collections: LiveCollections::new(Arc::clone(&queue)),
            allocations: LiveAllocations::new(Arc::clone(&queue)),
            events: LiveEvents::new(Arc::clone(&queue)),
            rundown: Listing { reporter, summary: Arc::default() },
            heap: heap::Collector::within(room),
            queue,
            command: String::new(),
            has_gc_events: false,
            sorted_until: 0,
            latest: 0,
        };
        Ok(Self { reader: Reader::new(input)?, lost: 0, handlers })
    }

    /// When the trace began.
    pub fn start(&self) -> u64 {
        Clock::default().convert(self.reader.trace().start, self.reader.trace().ticks_per_second)
    }

    /// The time of the latest event so far.
    pub fn latest(&self) -> u64 {
        self.handlers.latest
    }

    /// No event that is still to come is older than this.
    pub fn sorted_until(&self) -> u64 {
        self.handlers.sorted_until
    }

    /// The traced process's pid, and its command line if that has come.
    pub fn process(&self) -> (u32, &str) {
        (self.reader.trace().pid, &self.handlers.command)
    }

    /// Reads one block, and says whether there may be another.
    pub fn advance(&mut self) -> Result<bool, Error> {
        let (trace, has_block) = (self.reader.trace(), self.reader.next_block()?);
        while let Some(event) = self.reader.next_event()? {
            let time = Clock::default().convert(event.timestamp, trace.ticks_per_second);
            self.handlers.event(&event, time, trace.pointer_size);
        }
        let lost = self.reader.lost_events() - std::mem::replace(&mut self.lost, self.reader.lost_events());
        if lost > 0 {
            self.handlers.queue.count_lost(lost);
            self.handlers.heap.lost(lost);
        }
        Ok(has_block)
    }

    /// The facts since the last call.
    pub fn drain(&self) -> Vec<RuntimeFact> {
        self.handlers.queue.drain()
    }

    /// The last facts, and the snapshot of the heap if the trace holds one.
    pub fn finish(mut self) -> (Vec<RuntimeFact>, Option<heap::Snapshot>) {
        self.handlers.code.caught_up();
        self.handlers.collections.caught_up();
        self.handlers.allocations.caught_up();
        (self.drain(), self.handlers.heap.finish())
    }
}

impl Handlers {
    fn event(&mut self, event: &Event, time: u64, pointer_size: usize) {
        self.latest = self.latest.max(time);
        if event.is_sorted {
            self.sorted_until = time;
        }
        match event.metadata.provider.as_str() {
            RUNTIME_PROVIDER => {
                if event.metadata.keywords & GC_KEYWORD != 0 && !std::mem::replace(&mut self.has_gc_events, true) {
                    self.queue.push(RuntimeFact::CollectionsFollowed);
                }
                self.code.event(event, time, pointer_size);
                self.collections.event(event, time, pointer_size);
                self.allocations.event(event, time, pointer_size);
                self.heap.add(event, time, pointer_size);
            }
            rundown::PROVIDER if event.metadata.event_id == RUNTIME_INFORMATION => {
                runtime_name(event.payload).into_iter().for_each(|name| self.queue.push(RuntimeFact::Identified(name)));
            }
            rundown::PROVIDER => self.rundown.event(event, time, pointer_size),
            SESSION_PROVIDER => {
                self.command = crate::printable(Cursor::new(event.payload).string().unwrap_or_default())
            }
            provider if UNREAD_PROVIDERS.contains(&provider) => {}
            _ => self.events.event(event, time, pointer_size),
        }
    }
}

/// What is left to memsampler, on the machine and in its cgroup.
fn free_memory() -> u64 {
    let machine = std::fs::read_to_string("/proc/meminfo").ok().and_then(|text| keyed_number(&text, "MemAvailable"));
    let group = Process::open(std::process::id()).ok().and_then(|own| Cgroup::tightest_of(&own)?.room());
    machine.unwrap_or_else(machine_memory).min(group.unwrap_or(u64::MAX))
}

/// The version numbers in the event are those of the files, so the runtime's path is asked first.
fn runtime_name(payload: &[u8]) -> Option<String> {
    let mut fields = Cursor::new(payload);
    let (major, minor) = (fields.skip(4)?.u16()?, fields.u16()?);
    let _command = fields.skip(17)?.string()?;
    let path = fields.skip(16)?.string()?.replace('\\', "/");
    let version = locate::version_in_path(&path).map_or_else(|| format!("{major}.{minor}"), str::to_owned);
    Some(crate::printable(format!(".NET {version}")))
}
