//! Objects and references in columns: 24 bytes for an object, and 8 for a reference.

use crate::index::Index;

/// The bytes that an object needs at the peak of the analysis, which adds an index, a queue and a path to its columns.
const BYTES_PER_OBJECT: u64 = 48;
const BYTES_PER_REFERENCE: u64 = 8;
const BYTES_PER_ROOT: u64 = 32;
/// Keeps the numbers of objects and of references within 32 bits.
const MAX_BYTES: u64 = 30 << 30;

/// What keeps an object alive from outside the heap. An earlier kind has the first claim on an object.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Root {
    /// A static field, by its number in [`crate::Description::fields`].
    Static(u32),
    /// A handle that also stops the object from moving.
    PinnedHandle,
    /// A strong handle. It comes before the stacks, since those change from one moment to the next.
    Handle,
    /// A local variable or a register.
    Stack,
    /// Something of the runtime's own.
    Other,
    /// The object is dead, and waits for its finalizer to run.
    FinalizerQueue,
}

/// A heap. Objects and their references arrive as two streams, either of which may run ahead or end early.
pub struct Graph {
    pub(crate) addresses: Vec<u64>,
    pub(crate) sizes: Vec<u64>,
    pub(crate) types: Vec<u32>,
    /// Where each object's share of `references` ends.
    reference_ends: Vec<u32>,
    references: Vec<u64>,
    pub(crate) roots: Vec<(Root, u64)>,
    dependents: Vec<(u64, u64)>,
    declared_references: u64,
    bytes_left: u64,
    is_full: bool,
}

impl Default for Graph {
    fn default() -> Self {
        Self::within(MAX_BYTES)
    }
}

impl Graph {
    /// A graph that stops growing when it and its analysis would need more than about `bytes`.
    pub fn within(bytes: u64) -> Self {
        Self {
            addresses: Vec::new(),
            sizes: Vec::new(),
            types: Vec::new(),
            reference_ends: Vec::new(),
            references: Vec::new(),
            roots: Vec::new(),
            dependents: Vec::new(),
            declared_references: 0,
            bytes_left: bytes.min(MAX_BYTES),
            is_full: false,
        }
    }

    /// Adds an object, which owns the next `references` of those that [`Self::add_reference`] is given.
    pub fn add_object(&mut self, address: u64, size: u64, type_number: u32, references: u64) {
        if self.reserve(BYTES_PER_OBJECT) {
            self.declared_references = self.declared_references.saturating_add(references);
            self.addresses.push(address);
            self.sizes.push(size);
            self.types.push(type_number);
            self.reference_ends.push(u32::try_from(self.declared_references).unwrap_or(u32::MAX));
        }
    }

    /// Adds the next reference. One to an address that has no object leads nowhere.
    pub fn add_reference(&mut self, target: u64) {
        if self.reserve(BYTES_PER_REFERENCE) {
            self.references.push(target);
        }
    }

    /// Adds a strong root. Weak ones do not belong here.
    pub fn add_root(&mut self, root: Root, target: u64) {
        if self.reserve(BYTES_PER_ROOT) {
            self.roots.push((root, target));
        }
    }

    /// Adds a dependent handle, which keeps `value` alive for as long as `key` is.
    pub fn add_dependent(&mut self, key: u64, value: u64) {
        if self.reserve(BYTES_PER_ROOT) {
            self.dependents.push((key, value));
        }
    }

    /// Whether anything was left out for lack of memory.
    pub fn is_full(&self) -> bool {
        self.is_full
    }

    /// Whether the objects own exactly the references that were added.
    pub fn is_balanced(&self) -> bool {
        self.declared_references == self.references.len() as u64
    }

    /// Turns each address in a reference or a dependent handle into the number of its object, or `u64::MAX`. Doing all
    /// of them in one pass lets their cache misses overlap.
    pub(crate) fn resolve_references(&mut self, index: &Index) {
        for targets in self.references.chunks_mut(Index::BATCH) {
            index.find_each(targets);
        }
        for pair in &mut self.dependents {
            let mut objects = [pair.0, pair.1];
            index.find_each(&mut objects);
            *pair = objects.into();
        }
        self.dependents.sort_by_key(|&(key, _)| key);
    }

    pub(crate) fn dependents_of(&self, object: u32) -> impl Iterator<Item = u32> {
        let pairs = &self.dependents[self.dependents.partition_point(|&(key, _)| key < u64::from(object))..];
        pairs
            .iter()
            .take_while(move |&&(key, _)| key == u64::from(object))
            .filter_map(|&(_, value)| value.try_into().ok())
    }

    pub(crate) fn references_of(&self, object: u32) -> &[u64] {
        let end_of = |object: u32| (self.reference_ends[object as usize] as usize).min(self.references.len());
        &self.references[object.checked_sub(1).map_or(0, end_of)..end_of(object)]
    }

    /// Takes `bytes` from the limit, and says whether they fit. After one refusal everything is refused, since a gap
    /// would give references to the wrong objects.
    fn reserve(&mut self, bytes: u64) -> bool {
        self.is_full |= bytes > self.bytes_left;
        self.bytes_left = self.bytes_left.saturating_sub(bytes);
        !self.is_full
    }
}
