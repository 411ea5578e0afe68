//! The header and the kinds of block that all versions of the format share.

use crate::api::cursor::Cursor;

/// What a stream says about itself.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Trace {
    /// When it began, in ticks.
    pub start: u64,
    /// Never zero.
    pub ticks_per_second: u64,
    /// 4 or 8.
    pub pointer_size: usize,
    /// The pid that the traced process itself sees. It is 0 if the trace may have any number of processes.
    pub pid: u32,
    /// Whether it has the layout of version 6, as opposed to that of versions 4 and 5.
    pub is_version_6: bool,
}

pub(super) enum BlockKind {
    Events,
    Metadata,
    Stacks,
    SequencePoint,
    Threads,
    RemovedThreads,
    Unknown,
}

/// The fields with which the header of every version begins.
pub(super) fn parse_clock(fields: &mut Cursor) -> Option<Trace> {
    const CALENDAR_TIME: usize = 16;
    let trace = Trace {
        start: fields.skip(CALENDAR_TIME)?.u64()?,
        ticks_per_second: fields.u64()?,
        pointer_size: fields.u32()? as usize,
        pid: 0,
        is_version_6: false,
    };
    (trace.ticks_per_second != 0 && matches!(trace.pointer_size, 4 | 8)).then_some(trace)
}
