//! The counts that the class library keeps in static fields.

use crate::jvm::hotspot::heap::classes;
use crate::jvm::hotspot::heap::collector::Collector;
use crate::jvm::hotspot::heap::jvm::Jvm;
use crate::jvm::hotspot::heap::loaders::{BITS, CLEANER_FACTORY, Loaders, NIO_UTIL, VM};
use crate::jvm::hotspot::heap::oops::Oops;
use crate::jvm::hotspot::memory::Memory;

/// A larger count was read from an object that has just moved.
const MAX_COUNT: u64 = 1 << 46;

pub(super) struct Statics<'a> {
    jvm: Jvm<'a>,
    oops: Oops,
    loaders: &'a Loaders,
}

impl<'a> Statics<'a> {
    pub fn new(jvm: Jvm<'a>, collector: Collector, loaders: &'a Loaders) -> Option<Self> {
        loaders.classes()?;
        Some(Self { jvm, oops: Oops::new(jvm, collector)?, loaders })
    }

    /// The address of the last field of `path`, which begins with a static field of `class`.
    fn locate(&self, class: &str, path: &[&str]) -> Option<u64> {
        let class = self.loaders.library_class(class)?;
        let (first, rest) = path.split_first()?;
        let mirror = classes::mirror(self.jvm, &self.oops, class)?;
        let mut place = mirror.checked_add(classes::offset_of(self.jvm, class, first)?)?;
        for field in rest {
            let object = self.oops.field(self.jvm.memory, place)?;
            let class = self.oops.class_of(self.jvm.memory, object)?;
            place = object.checked_add(classes::offset_of(self.jvm, class, field)?)?;
        }
        Some(place)
    }

    fn long(&self, class: &str, path: &[&str]) -> Option<u64> {
        self.jvm.memory.word(self.locate(class, path)?, 0).filter(|&count| count < MAX_COUNT)
    }

    /// The bytes of all direct buffers that have not been freed.
    pub fn direct_bytes(&self) -> Option<u64> {
        match self.loaders.library_class(BITS) {
            Some(_) => self.long(BITS, &["RESERVED_MEMORY", "value"]),
            None => Some(0),
        }
    }

    /// The objects in the queues of the finalizer and of the class library's own cleaner.
    pub fn awaiting_finalizer(&self) -> Option<u64> {
        let finalizers = self.jvm.memory.count(self.locate(VM, &["finalRefCount"])?, 0)?;
        let cleaners = self.long(CLEANER_FACTORY, &["commonCleaner", "impl", "queue", "queueLength"]);
        Some(finalizers + cleaners.unwrap_or(0))
    }

    /// The size of the largest direct buffer that a thread keeps for its I/O, if there is a limit above zero.
    pub fn max_cached_buffer(&self) -> Option<u64> {
        self.long(NIO_UTIL, &["MAX_CACHED_BUFFER_SIZE"]).filter(|&bytes| bytes > 0)
    }
}
