//! What has been read of a script's code, and how to tell that it is the code which the kernel side saw.

use std::hash::Hash;

use memsampler_facts::frame_recipe::CodeIdentity;
use memsampler_process::TargetMemory;
use rustc_hash::FxHashMap;

/// A cache is emptied when it holds this much.
const MAX_BYTES: usize = 8 << 20;
const BYTES_PER_ENTRY: usize = 64;

/// The digest that `ebpf/script_frames.h` makes of the code at `address`.
pub(crate) fn digest(memory: &dyn TargetMemory, identity: &CodeIdentity, address: u64) -> Option<u64> {
    let mix = |digest: u64, field: u32| {
        let product = (digest ^ u64::from(field)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        product ^ (product >> 32)
    };
    let mut digest = 0;
    for offset in identity.fields {
        digest = mix(digest, memory.u32_at(address.checked_add(offset.into())?)?);
    }
    let pointer = memory.pointer_at(address, identity.pointer.into())?;
    Some(mix(digest, memory.u32_at(pointer.checked_add(identity.behind_pointer.into())?)?))
}

/// A table of bounded size.
pub(crate) struct Cache<K, V> {
    entries: FxHashMap<K, V>,
    bytes: usize,
}

impl<K, V> Default for Cache<K, V> {
    fn default() -> Self {
        Self { entries: FxHashMap::default(), bytes: 0 }
    }
}

impl<K: Hash + Eq, V> Cache<K, V> {
    pub fn get(&self, key: &K) -> Option<&V> {
        self.entries.get(key)
    }

    /// `bytes` is what the value holds on the heap.
    pub fn insert(&mut self, key: K, value: V, bytes: usize) {
        if self.bytes >= MAX_BYTES {
            *self = Self::default();
        }
        self.bytes += BYTES_PER_ENTRY + bytes;
        self.entries.insert(key, value);
    }
}
