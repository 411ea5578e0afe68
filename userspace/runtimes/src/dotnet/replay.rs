//! Reads a `.nettrace` file with the handlers of the live sessions.

mod processes;
mod system;

use std::io::Read;
use std::sync::Arc;

use memsampler_facts::runtime::RuntimeFact;
use memsampler_facts::text::printable;
use memsampler_process::{Cgroup, Process, machine_memory, meminfo};

use super::allocations::LiveAllocations;
use super::code::{CodeReporter, LiveCode};
use super::events::{LiveEvents, SESSION_PROVIDER};
use super::gc::LiveCollections;
use super::providers::{GC_KEYWORD, RUNTIME_PROVIDER};
use super::rundown::listing::{self, Listing};
use super::session::Handler;
use super::{heap, locate};
use crate::api::clock::Clock;
use crate::api::cursor::Cursor;
use crate::api::heap::Snapshot;
use crate::api::queue::Queue;
use crate::api::trace::{TraceFormat, TraceReader};
use crate::dotnet::nettrace::{Error, Event, Reader};
use system::SystemEvents;

const RUNTIME_INFORMATION: u32 = 187;
/// The ids of a collection's start and end, and of an allocation tick. They are matched by id because `dotnet-trace
/// collect-linux` gives no keywords.
const GC_EVENTS: [u32; 3] = [1, 2, 10];
/// Reading pauses when the queue is a quarter full. The rest is room for facts that the handlers have held back and
/// then release all at once.
const QUEUE_BYTES: usize = 64 << 20;
/// Providers that are skipped, because their payloads cannot be decoded. The sample profiler also samples threads that
/// are not running.
const UNREAD_PROVIDERS: [&str; 2] = ["Microsoft-Windows-DotNETRuntimePrivate", "Microsoft-DotNETCore-SampleProfiler"];

pub(super) const FORMAT: TraceFormat = TraceFormat {
    name: "nettrace",
    runtime: ".NET",
    signature: b"Nettrace",
    // From version 6 on, four zeros follow the signature.
    long_signatures: &[b"Nettrace\x14\0\0\0!Fast", b"Nettrace\0\0\0\0"],
    has_many_processes: |start| start.starts_with(b"Nettrace\0\0\0\0"),
    list_processes: processes::traced_processes,
    open,
    supported_versions: "memsampler reads versions 4 to 6, which dotnet-trace writes",
    no_processes: "it has no events of a .NET process; record it again with `--profile gc-verbose`",
    needs_a_file: "a trace of version 6 is read twice, so it cannot come from a pipe; save it to a file",
};

fn open<'a>(input: Box<dyn Read + 'a>, pid: Option<u32>) -> Result<Box<dyn TraceReader + 'a>, Error> {
    let mut replay = Replay::new(input)?;
    replay.pid = pid.unwrap_or(replay.pid);
    Ok(Box::new(replay))
}

pub(super) struct Replay<R> {
    reader: Reader<R>,
    pid: u32,
    lost: u64,
    is_inside_block: bool,
    system: SystemEvents,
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
    unread_samples: u64,
    sorted_until: u64,
    latest: u64,
}

impl<R: Read> Replay<R> {
    /// Reads the trace's header.
    pub fn new(input: R) -> Result<Self, Error> {
        Self::within(input, free_memory() / 2)
    }

    /// Like `new`, with `heap_bytes` as the memory budget for a heap walk in the trace.
    pub(super) fn within(input: R, heap_bytes: u64) -> Result<Self, Error> {
        let queue = Arc::new(Queue::new(QUEUE_BYTES));
        let reporter = Arc::new(CodeReporter::new(Arc::clone(&queue), false));
        let handlers = Handlers {
            code: LiveCode::new(Arc::clone(&reporter)),
            collections: LiveCollections::new(Arc::clone(&queue)),
            allocations: LiveAllocations::new(Arc::clone(&queue)),
            events: LiveEvents::new(Arc::clone(&queue)),
            rundown: Listing { reporter, summary: Arc::default() },
            heap: heap::Collector::within(heap_bytes),
            queue,
            command: String::new(),
            has_gc_events: false,
            unread_samples: 0,
            sorted_until: 0,
            latest: 0,
        };
        let reader = Reader::new(input)?;
        let pid = reader.trace().pid;
        Ok(Self { reader, pid, lost: 0, is_inside_block: false, system: SystemEvents::default(), handlers })
    }

    /// Handles the events of the current block. Returns true if it paused early because the queue is backlogged: unlike
    /// a live stream, a file can wait, so nothing needs to be dropped.
    fn read_events(&mut self) -> Result<bool, Error> {
        let trace = self.reader.trace();
        while let Some(mut event) = self.reader.next_event()? {
            let time = Clock::default().convert(event.timestamp, trace.ticks_per_second);
            self.handlers.note_time(time, event.is_sorted);
            if event.pid != self.pid {
                continue;
            }
            if event.metadata.provider == system::PROVIDER {
                self.system.event(&event, time, &self.handlers.queue);
            }
            if !self.system.native_code.is_empty() {
                event = event.without_frames_in(&self.system.native_code);
            }
            self.handlers.event(&event, time, trace.pointer_size);
            if self.handlers.queue.is_backlogged() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

impl<R: Read> TraceReader for Replay<R> {
    fn offset(&self) -> u64 {
        self.reader.offset()
    }

    fn start(&self) -> u64 {
        Clock::default().convert(self.reader.trace().start, self.reader.trace().ticks_per_second)
    }

    fn latest(&self) -> u64 {
        self.handlers.latest
    }

    fn sorted_until(&self) -> u64 {
        self.handlers.sorted_until
    }

    fn pid(&self) -> u32 {
        self.pid
    }

    /// The command line may be from any operating system.
    fn program_name(&self) -> &str {
        let words = self.handlers.command.split_whitespace();
        let mut files = words.filter_map(|word| word.trim_matches('"').rsplit(['/', '\\']).next());
        files.clone().find_map(|file| file.strip_suffix(".dll")).or(files.next()).unwrap_or("unknown")
    }

    fn advance(&mut self) -> Result<bool, Error> {
        let has_block = self.is_inside_block || self.reader.next_block()?;
        self.is_inside_block = self.read_events()?;
        let lost = self.reader.lost_events() - std::mem::replace(&mut self.lost, self.reader.lost_events());
        if lost > 0 {
            self.handlers.queue.count_lost(lost);
            self.handlers.heap.lost(lost);
        }
        Ok(has_block)
    }

    fn drain(&self) -> Vec<RuntimeFact> {
        self.handlers.queue.drain()
    }

    fn finish(mut self: Box<Self>) -> (Vec<RuntimeFact>, Option<Snapshot>) {
        self.handlers.code.caught_up();
        self.handlers.collections.caught_up();
        self.handlers.allocations.caught_up();
        if let samples @ 1.. = self.handlers.unread_samples {
            let warning =
                format!("the trace's CPU samples and context switches ({samples}) are not read; PerfView shows them");
            self.handlers.queue.push(RuntimeFact::Warning(warning));
        }
        (self.drain(), self.handlers.heap.finish())
    }
}

impl Handlers {
    fn note_time(&mut self, time: u64, is_sorted: bool) {
        self.latest = self.latest.max(time);
        if is_sorted {
            self.sorted_until = time;
        }
    }

    fn event(&mut self, event: &Event, time: u64, pointer_size: usize) {
        match event.metadata.provider.as_str() {
            RUNTIME_PROVIDER => {
                let is_of_gc =
                    event.metadata.keywords & GC_KEYWORD != 0 || GC_EVENTS.contains(&event.metadata.event_id);
                if is_of_gc && !std::mem::replace(&mut self.has_gc_events, true) {
                    self.queue.push(RuntimeFact::CollectionsFollowed);
                }
                self.code.event(event, time, pointer_size);
                self.collections.event(event, time, pointer_size);
                self.allocations.event(event, time, pointer_size);
                self.heap.add(event, time, pointer_size);
            }
            listing::PROVIDER if event.metadata.event_id == RUNTIME_INFORMATION => {
                if let Some(name) = runtime_name(event.payload) {
                    self.queue.push(RuntimeFact::Identified(name));
                }
            }
            listing::PROVIDER => self.rundown.event(event, time, pointer_size),
            SESSION_PROVIDER => self.command = printable(Cursor::new(event.payload).string().unwrap_or_default()),
            system::PROVIDER => {
                if let Some(name) = system::process_name(event) {
                    self.command = name;
                }
            }
            system::SAMPLE_PROVIDER => self.unread_samples += 1,
            provider if UNREAD_PROVIDERS.contains(&provider) => {}
            _ => self.events.event(event, time, pointer_size),
        }
    }
}

/// The memory that is available to memsampler, both on the machine and in its cgroup.
fn free_memory() -> u64 {
    let machine = meminfo().ok().and_then(|memory| memory.mem_available);
    let group =
        Process::open(std::process::id()).ok().and_then(|own| Cgroup::tightest(&Cgroup::all_of(&own))?.available());
    machine.unwrap_or_else(machine_memory).min(group.unwrap_or(u64::MAX))
}

/// Names the runtime from its information event. The event's version numbers are file versions, so the version in the
/// runtime's path is preferred.
fn runtime_name(payload: &[u8]) -> Option<String> {
    let mut fields = Cursor::new(payload);
    let major = fields.skip(4)?.u16()?;
    let minor = fields.u16()?;
    let _command = fields.skip(17)?.string()?;
    let path = fields.skip(16)?.string()?.replace('\\', "/");
    let version = locate::version_in_path(&path).map_or_else(|| format!("{major}.{minor}"), str::to_owned);
    Some(printable(format!(".NET {version}")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dotnet::nettrace::writer::{TestEvent, Writer};

    #[test]
    fn one_block_that_stands_for_many_megabytes_is_read_in_pieces_without_loss() {
        const EVENTS: usize = 100_000;
        let mut writer = Writer::new(4);
        writer.events(&vec![TestEvent { provider: "p".repeat(1000), ..TestEvent::default() }; EVENTS]);
        let bytes = writer.finish();
        let mut replay = Replay::new(&bytes[..]).unwrap();
        let mut raised = 0;
        while replay.advance().unwrap() {
            let facts = replay.drain();
            assert!(facts.iter().map(RuntimeFact::weight).sum::<usize>() <= QUEUE_BYTES / 4);
            assert!(facts.iter().all(|fact| matches!(fact, RuntimeFact::Raised(_))));
            raised += facts.len();
        }
        assert_eq!(raised, EVENTS);
    }
}
