//! The figures in an isolate's `Heap`. Each is found from a neighbour that has a shape of its own, since the sizes of
//! the fields between them depend on the compiler, the processor and the C library.

use memsampler_facts::AddrRange;
use memsampler_process::TargetMemory;

use super::release::Release;
use crate::v8::words::{WORD, read_words, strong, word_at};

/// Enough to reach the text of the latest collections.
const HEAP_WORDS: usize = 400;
/// The fields that configure a heap lie within this many words of its start.
const SETTINGS_WORDS: usize = 40;
/// An isolate has its `Heap` within this many bytes of its start.
const MAX_HEAP_OFFSET: u64 = 256 << 10;
/// The length of the ring in which V8 notes the pages that it unmapped.
const UNMAPPED_RING: usize = 128;
/// How far the counts of collections lie before that ring.
const COUNTS_BEFORE_RING: usize = 4;
const MIN_LIMIT: u64 = 1 << 20;
const MAX_SIZE: u64 = 1 << 44;

/// One isolate: the main thread's, or a worker's.
#[derive(Debug, Clone)]
pub(super) struct Isolate {
    pub address: u64,
    pub heap: u64,
    /// The start of its `Heap`, which points to its spaces.
    pub fields: Vec<u64>,
    /// What allocates for its thread, from V8 12 on.
    pub allocator: u64,
    /// The address of `undefined`.
    pub undefined: u64,
    pub max_old: u64,
    pub max_semi_space: u64,
    pub external: Option<u64>,
    /// The size of the old generation after the last mark-compact.
    pub live: Option<u64>,
    /// Where the collector's state and its counts are.
    state_address: u64,
    counts_address: u64,
}

/// How far an isolate's collector has come. While this stays the same, no object moves.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Progress {
    pub collections: u32,
    pub full_collections: u32,
    pub is_collecting: bool,
}

impl Isolate {
    pub fn read(memory: &dyn TargetMemory, release: &Release, heap: u64) -> Option<Self> {
        let fields = read_words(memory, heap, HEAP_WORDS)?;
        let own = (0..SETTINGS_WORDS).find(|&at| (1..MAX_HEAP_OFFSET).contains(&heap.wrapping_sub(fields[at])))?;
        let limit = (own + 1..SETTINGS_WORDS).find(|&at| is_old_limit(&fields[at..]))?;
        let (counts, lists) = find_counts(&fields)?;
        let has_had_full_collection = fields[counts] as u32 > 0;
        let address_of = |index: usize| heap.checked_add(index as u64 * WORD);
        Some(Self {
            address: fields[own],
            heap,
            allocator: fields[own + 1],
            undefined: strong(fields[lists + 2])?,
            max_old: fields[limit],
            max_semi_space: fields[limit.checked_sub(release.semi_space_before_limit)?],
            external: external(&fields[..own]),
            live: live(&fields[lists..], release).filter(|_| has_had_full_collection),
            state_address: address_of(counts.checked_sub(release.state_before_counts)?)?,
            counts_address: address_of(counts)?,
            fields: fields[..counts].to_vec(),
        })
    }

    /// The part of the isolate that has its table of roots and its builtins.
    pub fn tables(&self) -> AddrRange {
        self.address..self.heap
    }

    pub fn progress(&self, memory: &dyn TargetMemory) -> Option<Progress> {
        let counts = word_at(memory, self.counts_address, 0)?;
        Some(Progress {
            collections: (counts >> 32) as u32,
            full_collections: counts as u32,
            is_collecting: memory.u32_at(self.state_address)? != 0,
        })
    }
}

/// The limit of the old generation is followed by a minimum, by the limit that includes the embedder's memory, which
/// is twice as large, and by its own first value.
fn is_old_limit(words: &[u64]) -> bool {
    let &[limit, _, global_limit, first_limit, ..] = words else { return false };
    (MIN_LIMIT..MAX_SIZE).contains(&limit) && global_limit == 2 * limit && (MIN_LIMIT..=limit).contains(&first_limit)
}

/// The indices of the counts of collections, and of the heads of four weak lists.
///
/// The last two of those are `undefined` except while finalizers are due. Two limits and the ring lie before them.
fn find_counts(fields: &[u64]) -> Option<(usize, usize)> {
    let distance = COUNTS_BEFORE_RING + UNMAPPED_RING + 2;
    (distance..fields.len() - 4).find_map(|lists| {
        let counts = lists - distance;
        let has_lists = [0, 2, 3].iter().all(|list| strong(fields[lists + list]).is_some());
        let has_limits = fields[lists - 2..lists].iter().all(|limit| (1..MAX_SIZE).contains(limit));
        let ring_position = fields[counts + COUNTS_BEFORE_RING - 1] as u32;
        let has_counts = fields[counts] as u32 <= (fields[counts] >> 32) as u32;
        let is_match = has_lists && has_limits && has_counts && (ring_position as usize) < UNMAPPED_RING;
        (is_match && fields[lists + 2] == fields[lists + 3]).then_some((counts, lists))
    })
}

/// The total of external memory is followed by the size that starts a collection, and by its own lowest value.
fn external(words: &[u64]) -> Option<u64> {
    let &[total, trigger, lowest] = words.last_chunk()?;
    (lowest <= total && lowest < trigger && total < MAX_SIZE).then_some(total)
}

/// V8 always keeps the last lines that `--trace-gc` would print. Shortly before them it has a count of all that was
/// ever put in the old generation, and then the part of that which survived.
fn live(fields: &[u64], release: &Release) -> Option<u64> {
    let is_text = |word: &u64| word.to_ne_bytes().iter().all(|byte| matches!(byte, b' '..=b'~' | b'\n'));
    let trace = fields.windows(4).position(|words| words.iter().all(is_text))?;
    let &[ever, live] = fields.get(trace.checked_sub(release.live_before_trace + 1)?..)?.first_chunk()?;
    (0 < live && live <= ever && live < MAX_SIZE && live.is_multiple_of(WORD)).then_some(live)
}
