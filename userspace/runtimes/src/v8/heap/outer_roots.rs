//! The roots that lie outside an isolate's pages: its handles, its tables and its thread's stack.

use memsampler_facts::AddrRange;
use memsampler_facts::contents::Root;
use memsampler_heapgraph::sink::HeapSink;
use memsampler_process::{TargetMemory, TargetView};

use super::handles::Handles;
use super::isolate::Isolate;
use crate::v8::words::{WORD, read_words, strong};

/// Where an isolate has the lowest address that its stack may reach.
const STACK_LIMIT: usize = 2;
/// The frames of running code lie below the last one that V8 has noted. This is room for about a hundred.
const UNNOTED_FRAMES: u64 = 16 << 10;
const MAX_STACK: u64 = 64 << 20;

/// The objects that each kind of root leads to.
pub(super) struct OuterRoots {
    /// `None` if the handles could not be read.
    pub handles: Option<Vec<u64>>,
    tables: Vec<u64>,
    stack: Vec<u64>,
}

impl OuterRoots {
    pub fn read(target: &TargetView<'_>, isolate: &Isolate, handles: Option<&Handles>) -> Self {
        let tables = words_in(target.memory, isolate.tables());
        let stack = javascript_frames(target, &tables).map(|frames| words_in(target.memory, frames));
        Self {
            handles: handles.and_then(|handles| handles.strong_targets(target.memory)),
            tables: tables.into_iter().filter_map(strong).collect(),
            stack: stack.into_iter().flatten().filter_map(strong).collect(),
        }
    }

    pub fn report(&self, sink: &mut dyn HeapSink) {
        self.handles.iter().flatten().for_each(|&object| sink.root(Root::Handle, "", object));
        self.tables.iter().for_each(|&object| sink.root(Root::Runtime, "", object));
        self.stack.iter().for_each(|&object| sink.root(Root::Thread, "", object));
    }
}

fn words_in(memory: &dyn TargetMemory, range: AddrRange) -> Vec<u64> {
    read_words(memory, range.start, ((range.end - range.start) / WORD) as usize).unwrap_or_default()
}

/// The part of the stack that JavaScript uses. An isolate points into its stack only while it runs some, so what an
/// idle thread has left there keeps no garbage alive.
fn javascript_frames(target: &TargetView<'_>, tables: &[u64]) -> Option<AddrRange> {
    let limit = *tables.get(STACK_LIMIT)?;
    // The main thread's stack has not grown as far as its limit.
    let stack = target.mappings.get(target.mappings.partition_point(|mapping| mapping.end <= limit))?;
    let is_frame = |word: &u64| (1..MAX_STACK).contains(&word.wrapping_sub(limit)) && stack.contains(*word);
    let noted = || tables.iter().copied().filter(is_frame).map(|frame| frame & !(WORD - 1));
    let lowest = noted().min()?;
    let highest = noted().max().filter(|&highest| highest > lowest)?;
    Some(lowest.saturating_sub(UNNOTED_FRAMES)..highest)
}
