//! The runtime's own heap profile. Each sampled object has a record on its span, which leads to the stack that
//! allocated it, and which goes when the object is freed. See `runtime/mprof.go`.

use memsampler_heapgraph::sink::HeapSink;
use memsampler_process::TargetMemory;

use super::module::Module;
use super::span::Span;
use crate::api::words::{is_address, sparse_words, words_at};

const DEFAULT_RATE: u64 = 512 << 10;
/// The kind of bucket that the heap profile has.
const MEMORY_BUCKET: u64 = 1;
const BUCKET_HEADER_BYTES: u64 = 48;
const MAX_DEPTH: u64 = 1100;
/// An object has at most one record of each kind, but a slot of tiny objects has several.
const MAX_RECORDS_PER_SLOT: u64 = 32;

pub(super) struct Profile {
    /// The mean number of bytes between two samples. It is 0 if the profile is off.
    rate: u64,
}

impl Profile {
    pub fn read(memory: &dyn TargetMemory, module: &Module) -> Self {
        // `MemProfileRate` is the first variable of `nextSample`. Where that is inlined, it follows `mcache0` in the caller.
        let is_plain = |address: &u64| module.plain_data.contains(address) || module.plain_zeros.contains(address);
        let used_by = |function| module.variables_used_by(memory, function).into_iter().filter(is_plain);
        let variable = used_by("runtime.nextSample").next().or_else(|| used_by("runtime.profilealloc").nth(1));
        Self { rate: variable.and_then(|address| memory.u64_at(address)).unwrap_or(DEFAULT_RATE) }
    }

    pub fn is_off(&self) -> bool {
        self.rate == 0
    }

    /// Reports the births of the sampled objects among the sorted `slots` of `span`.
    pub fn report(&self, memory: &dyn TargetMemory, span: &Span, slots: &[u64], sink: &mut dyn HeapSink) {
        if self.is_off() {
            return;
        }
        let mut record = span.specials;
        let mut last_sampled = None;
        for _ in 0..span.slots * MAX_RECORDS_PER_SLOT {
            let Some([next, first, second]) = words_at(memory, record) else { return };
            // From Go 1.24 on the object's offset has a whole word, and the kind has the next. The bucket follows them.
            let is_older = is_address(second);
            let offset = if is_older { first & 0xffff } else { first };
            let bucket = if is_older { second } else { memory.u64_at(record + 24).unwrap_or(0) };
            let slot = offset / span.slot_size;
            if Some(slot) > last_sampled
                && slots.binary_search(&slot).is_ok()
                && let Some((size, stack)) = read_bucket(memory, bucket, span.slot_size)
            {
                sink.birth(span.range.start + slot * span.slot_size, self.weight(size, span.slot_size), &stack);
                last_sampled = Some(slot);
            }
            record = next;
        }
    }

    /// The bytes of slots that one sample stands for, if the runtime counted the object as `size` bytes.
    fn weight(&self, size: u64, slot_size: u64) -> u64 {
        let probability = if self.rate == 1 { 1.0 } else { -(-(size as f64) / self.rate as f64).exp_m1() };
        (slot_size as f64 / probability) as u64
    }
}

/// The size and the stack of the bucket at `address`. The numbers of the kinds of record differ by release, so a
/// record is known by whether it leads to a bucket.
fn read_bucket(memory: &dyn TargetMemory, address: u64, slot_size: u64) -> Option<(u64, Vec<u64>)> {
    let [_, _, kind, _, size, depth] = words_at(memory, address)?;
    let is_sound = kind == MEMORY_BUCKET && (1..=slot_size).contains(&size) && (1..=MAX_DEPTH).contains(&depth);
    is_sound.then(|| (size, sparse_words(memory, address + BUCKET_HEADER_BYTES, depth)))
}
