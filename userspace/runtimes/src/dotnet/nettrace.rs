//! A streaming reader of the nettrace format, versions 4 to 6, in which .NET sends its events.
//!
//! The specifications are `NetTraceFormat_v5.md` and `NetTraceFormat.md`, in `src/TraceEvent/EventPipe` of
//! <https://github.com/microsoft/perfview>.
//!
//! ```no_run
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let mut reader = memsampler_runtimes::nettrace::Reader::new(std::fs::File::open("app.nettrace")?)?;
//! while reader.next_block()? {
//!     while let Some(event) = reader.next_event()? {
//!         println!("{} {}", event.metadata.provider, event.metadata.event_id);
//!     }
//! }
//! # Ok(())
//! # }
//! ```

mod format;
mod framing;
mod header;
mod payload;
mod sequence;
mod tables;
#[cfg(test)]
mod tests;
mod threads;
mod version_6;
#[cfg(test)]
pub(crate) mod writer;

use std::io::Read;

use memsampler_facts::RangeMap;
use memsampler_facts::runtime::Callsite;

use crate::api::cursor::Cursor;
pub use crate::api::trace::{Error, ErrorKind};
use format::BlockKind;
pub use format::Trace;
use framing::Framing;
use header::Records;
pub use payload::Layout;
use sequence::Sequences;
pub use tables::Metadata;
use tables::{MetadataTable, StackTable};
use threads::{Thread, ThreadTable};

/// One event, borrowed from the reader.
#[derive(Debug, Clone, Copy)]
pub struct Event<'a> {
    /// Its type.
    pub metadata: &'a Metadata,
    /// When it happened, in ticks.
    pub timestamp: u64,
    /// The process that it describes.
    pub pid: u32,
    /// The thread that it describes, as the traced process numbers it.
    pub thread: u64,
    /// Whether no later event of the stream is older. Otherwise events are in order only within a thread.
    pub is_sorted: bool,
    /// Its packed fields.
    pub payload: &'a [u8],
    /// Identifies the event's metadata. Unlike a metadata id, it is never reused within the stream.
    pub(crate) type_number: usize,
    stack_id: u32,
    stacks: &'a StackTable,
    pointer_size: usize,
    /// Where the process has native code, if the stack has such frames.
    native_code: Option<&'a RangeMap<()>>,
}

impl<'a> Event<'a> {
    /// Leaves the frames in `native_code` out of the stack. This is for stacks that the kernel took, since those of the
    /// runtime have only managed frames.
    pub(crate) fn without_frames_in(self, native_code: &'a RangeMap<()>) -> Self {
        Self { native_code: Some(native_code), ..self }
    }

    fn all_frames(&self) -> impl Iterator<Item = u64> + use<'a> {
        let mut frames = Cursor::new(self.stacks.get(self.stack_id));
        let size = self.pointer_size;
        std::iter::from_fn(move || frames.pointer(size))
    }

    /// The addresses of its managed frames, leaf first. Empty if no stack was taken.
    pub fn stack(&self) -> impl Iterator<Item = u64> + use<'a> {
        let native_code = self.native_code;
        self.all_frames().filter(move |&address| native_code.is_none_or(|code| code.get(address).is_none()))
    }

    /// Its thread and its stack.
    pub fn callsite(&self) -> Callsite {
        /// The runtime records at most this many frames.
        const MAX_FRAMES: usize = 100;
        let stack: Vec<u64> = self.stack().take(MAX_FRAMES).collect();
        // Every thread starts in native code, so a stack with such frames that ends elsewhere was cut off.
        let is_cut_off =
            self.native_code.is_some_and(|code| self.all_frames().last().is_some_and(|root| code.get(root).is_none()));
        Callsite { thread: self.thread as u32, is_whole: stack.len() < MAX_FRAMES && !is_cut_off, stack }
    }
}

/// Holds one block at a time and never reads ahead, so that a live stream's events come out as they arrive.
pub struct Reader<R> {
    framing: Framing<R>,
    trace: Trace,
    block: Vec<u8>,
    block_offset: u64,
    events: Option<Records>,
    metadata: MetadataTable,
    stacks: StackTable,
    sequences: Sequences,
    threads: ThreadTable,
}

impl<R: Read> Reader<R> {
    /// Reads the stream's header.
    pub fn new(input: R) -> Result<Self, Error> {
        let mut framing = Framing::new(input);
        let trace = framing.read_trace()?;
        Ok(Self {
            framing,
            trace,
            block: Vec::new(),
            block_offset: 0,
            events: None,
            metadata: MetadataTable::default(),
            stacks: StackTable::default(),
            sequences: Sequences::default(),
            threads: ThreadTable::default(),
        })
    }

    /// What the header says.
    pub fn trace(&self) -> Trace {
        self.trace
    }

    /// Where the current block's contents begin.
    pub fn offset(&self) -> u64 {
        self.block_offset
    }

    /// How many events the writer has dropped so far, going by the gaps in each thread's numbering.
    pub fn lost_events(&self) -> u64 {
        self.sequences.lost()
    }

    /// Reads the next block, which may hold no events. False at the stream's end mark.
    pub fn next_block(&mut self) -> Result<bool, Error> {
        self.events = None;
        let is_version_6 = self.trace.is_version_6;
        let block = if is_version_6 {
            self.framing.read_block(&mut self.block)?
        } else {
            self.framing.read_object(&mut self.block)?
        };
        let Some((kind, offset)) = block else { return Ok(false) };
        self.block_offset = offset;
        let at_block = |kind| Error { offset, kind };
        match kind {
            BlockKind::Events => self.events = Some(Records::new(&self.block, is_version_6).map_err(at_block)?),
            BlockKind::Metadata if is_version_6 => {
                version_6::add_metadata(&self.block, &mut self.metadata).map_err(at_block)?
            }
            BlockKind::Metadata => self.read_metadata()?,
            BlockKind::Stacks => self.stacks.add_block(&self.block).map_err(at_block)?,
            BlockKind::SequencePoint => {
                self.stacks.clear();
                let read =
                    if is_version_6 { self.read_sequence_point() } else { self.sequences.add_point(&self.block) };
                read.ok_or(at_block(ErrorKind::Damaged("sequence point")))?;
            }
            BlockKind::Threads => self.threads.add_block(&self.block).map_err(at_block)?,
            BlockKind::RemovedThreads => self.remove_threads().ok_or(at_block(ErrorKind::Damaged("thread block")))?,
            BlockKind::Unknown => {}
        }
        Ok(true)
    }

    /// The next event of the current block.
    pub fn next_event(&mut self) -> Result<Option<Event<'_>>, Error> {
        let Some(records) = &mut self.events else { return Ok(None) };
        let offset = self.block_offset + records.position() as u64;
        let at_event = |kind| Error { offset, kind };
        let Some((header, payload)) = records.next(&self.block).map_err(at_event)? else { return Ok(None) };
        let metadata = self.metadata.get(header.metadata_id);
        let (metadata, type_number) = metadata.ok_or_else(|| at_event(ErrorKind::Damaged("event type")))?;
        let thread = match self.trace.is_version_6 {
            true => self.threads.get(header.thread).ok_or_else(|| at_event(ErrorKind::Damaged("thread index")))?,
            false => Thread { pid: None, id: header.thread },
        };
        self.sequences.add_event(header.capture_thread, header.sequence);
        Ok(Some(Event {
            metadata,
            timestamp: header.timestamp,
            pid: thread.pid.unwrap_or(self.trace.pid),
            thread: thread.id,
            is_sorted: header.is_sorted,
            payload,
            type_number: *type_number,
            stack_id: header.stack_id,
            stacks: &self.stacks,
            pointer_size: self.trace.pointer_size,
            native_code: None,
        }))
    }

    /// Reads a sequence point of version 6, which can also invalidate all thread indices and metadata ids.
    fn read_sequence_point(&mut self) -> Option<()> {
        const CLEARS_THREADS: u32 = 1;
        const CLEARS_METADATA: u32 = 2;
        let mut fields = Cursor::new(&self.block);
        let _timestamp = fields.u64()?;
        let flags = fields.u32()?;
        for _ in 0..fields.u32()? {
            self.sequences.count_up_to(fields.varint()?, fields.varint()? as u32);
        }
        if flags & CLEARS_THREADS != 0 {
            self.threads = ThreadTable::default();
            self.sequences.forget_threads();
        }
        if flags & CLEARS_METADATA != 0 {
            self.metadata.clear();
        }
        Some(())
    }

    fn remove_threads(&mut self) -> Option<()> {
        let mut fields = Cursor::new(&self.block);
        while !fields.rest().is_empty() {
            let index = fields.varint()?;
            self.sequences.count_up_to(index, fields.varint()? as u32);
            self.threads.remove(index);
        }
        Some(())
    }

    fn read_metadata(&mut self) -> Result<(), Error> {
        let mut records = Records::new(&self.block, false).map_err(|kind| Error { offset: self.block_offset, kind })?;
        loop {
            let offset = self.block_offset + records.position() as u64;
            let at_record = |kind| Error { offset, kind };
            let Some((_, payload)) = records.next(&self.block).map_err(at_record)? else { return Ok(()) };
            self.metadata.add(payload).map_err(at_record)?;
        }
    }
}
