//! How the reader of a runtime's heap reports what it finds.

use memsampler_facts::AddrRange;
use memsampler_facts::contents::Root;

/// A type, as [`HeapSink::type_id`] numbers it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TypeId(pub u32);

/// Takes the objects and roots of a runtime's heap, in any order.
///
/// A pointer may lead into the middle of an object, or to a block from malloc, or nowhere. Names must be those of
/// types and variables, and never the program's data.
pub trait HeapSink {
    /// The number of the type with this name. The reader should remember it, since this hashes the name.
    fn type_id(&mut self, name: &str) -> TypeId;

    /// Says that nothing runs when an object of this type dies, so that it cannot free native memory. A runtime that
    /// cannot tell never calls this.
    fn lacks_finalizer(&mut self, _type_id: TypeId) {}

    /// Adds an object, live or dead, with its strong references.
    ///
    /// The sink itself looks for the addresses of native blocks in the object's other fields.
    fn object(&mut self, address: u64, size: u64, type_id: TypeId, references: &[u64]);

    /// Says that the block from malloc at or around `address` is an object, or the contents of the runtime's buffer.
    /// Only `references` are then followed from it to find holders.
    fn object_in_malloc(&mut self, address: u64, type_id: TypeId, references: &[u64]);

    /// Adds a strong root. `name` is the variable as the source spells it, or nothing.
    fn root(&mut self, kind: Root, name: &str, target: u64);

    /// Adds a strong root for the word at `variable` in a program's own data, which the sink names by its symbol.
    fn global(&mut self, _variable: u64, target: u64) {
        self.root(Root::Global, "", target);
    }

    /// Makes a root of each word in `range` that points to something, as for a stack that the runtime manages.
    fn root_range(&mut self, kind: Root, name: &str, range: AddrRange);

    /// Keeps `value` alive for as long as `key` is.
    fn dependent(&mut self, key: u64, value: u64);

    /// Says that the runtime sampled the birth of the object at `address`, which stands for `bytes`. `stack` has
    /// return addresses, leaf first.
    fn birth(&mut self, address: u64, bytes: u64, stack: &[u64]);

    /// Whether the walk should end now. The reader asks after each megabyte or so, and says how many more bytes it
    /// has covered.
    fn should_stop(&mut self, walked: u64) -> bool;
}

/// How a walk of a runtime's heap went.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Walk {
    /// The bytes of objects that it could not read.
    pub unread: u64,
    /// Whether a collection moved or freed old objects meanwhile, so that another walk would be better.
    pub is_torn: bool,
    /// Whether it has all roots and references, so that an object which no root leads to is dead.
    pub knows_garbage: bool,
    /// What the user must know about the result, each as a sentence.
    pub notes: Vec<String>,
}
