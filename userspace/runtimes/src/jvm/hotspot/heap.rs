//! The Java heap from outside: its ranges and totals for each census, and its objects and roots for a look.

mod classes;
mod collector;
mod handles;
mod jvm;
mod loaders;
mod metaspace;
mod oops;
mod perf_data;
mod pools;
mod regions;
mod settings;
mod side_tables;
mod state;
mod statics;
#[cfg(any(test, fuzzing))]
mod synthetic;
mod usage;
mod walk;
mod zgc;

use memsampler_heapgraph::sink::{HeapSink, Walk};
use memsampler_process::{CachedMemory, Mapping, TargetView};

use crate::api::heap::{HeapInspector, Measurement};
use crate::jvm::hotspot::tables::Exports;
use crate::jvm::hotspot::vm::is_libjvm;
use collector::{Collections, Collector};
use jvm::{Description, Jvm};
use loaders::Loaders;
use side_tables::SideTables;
use state::StateReader;

/// This bounds what one census copies of the JVM's own structures.
const MAX_COPIED: u64 = 512 << 20;

/// Reads the heap of the JVM in one target.
#[derive(Default)]
pub struct JavaHeap {
    /// The address of the JVM's library, and its exports if it has those of HotSpot.
    library: Option<(u64, Option<Exports>)>,
    known: Option<Known>,
}

/// What is remembered about a JVM that has started.
struct Known {
    description: Description,
    loaders: Loaders,
    side_tables: SideTables,
    state: StateReader,
}

impl HeapInspector for JavaHeap {
    fn measure(&mut self, target: &TargetView<'_>) -> Option<Measurement> {
        let library = target.mappings.iter().find(|mapping| is_libjvm(mapping) && mapping.offset == 0)?;
        if self.open(target, library).is_none() {
            let unread = "The Java heap was not read, since this JVM does not have HotSpot's tables.";
            return Some(Measurement { unread: Some(unread.to_owned()), ..Measurement::default() });
        }
        self.known.as_mut().map(|known| known.measure(target))
    }

    fn walk(&mut self, target: &TargetView<'_>, sink: &mut dyn HeapSink) -> Walk {
        self.known.as_ref().map(|known| known.walk(target, sink)).unwrap_or_default()
    }
}

impl JavaHeap {
    /// Reads the JVM's tables unless they are known, or it is still starting. Fails if it has none.
    fn open(&mut self, target: &TargetView<'_>, library: &Mapping) -> Option<()> {
        if self.library.as_ref().is_none_or(|(start, _)| *start != library.start) {
            self.library = Some((library.start, Exports::read(target.files, library, target.page_size)));
            self.known = None;
        }
        let exports = self.library.as_ref()?.1.as_ref()?;
        if self.known.is_none() {
            self.known = Description::read(exports, &CachedMemory::new(target.memory, MAX_COPIED)).map(Known::new);
        }
        Some(())
    }
}

impl Known {
    fn new(description: Description) -> Self {
        Self {
            description,
            loaders: Loaders::default(),
            side_tables: SideTables::default(),
            state: StateReader::default(),
        }
    }

    fn measure(&mut self, target: &TargetView<'_>) -> Measurement {
        let cached = CachedMemory::new(target.memory, MAX_COPIED);
        let jvm = Jvm::new(&self.description, &cached);
        self.loaders.update(jvm, target);
        let regions = regions::find(jvm, target, &self.loaders.metaspace, self.side_tables.find(jvm, target));
        let Some(collector) = Collector::of(jvm) else {
            let unread = format!("The heap of {} was not read, since its collector is unknown.", self.description.name);
            return Measurement { regions, state: None, unread: Some(unread) };
        };
        let state = self.state.read(jvm.with(target.memory), collector, &self.loaders, target);
        // Totals that are missing only because of a pause will be back at the next census.
        let is_paused = Collections::read(jvm.with(target.memory)).is_some_and(|collections| collections.is_paused);
        let is_unknown = state.is_none() && !is_paused && usage::spaces(jvm.with(target.memory), collector).is_none();
        let name = &self.description.name;
        let unread = is_unknown.then(|| format!("The heap of {name} was not read, since its layout is unknown."));
        Measurement { regions, state, unread }
    }

    fn walk(&self, target: &TargetView<'_>, sink: &mut dyn HeapSink) -> Walk {
        walk::walk(Jvm::new(&self.description, target.memory), &self.state, target, sink)
    }
}

/// Runs the readers on `bytes` as if they were the target's memory, and then on a made-up JVM that they corrupt.
#[cfg(any(test, fuzzing))]
pub fn fuzz(bytes: &[u8]) {
    let read = |description, target: &TargetView<'_>| {
        let mut known = Known::new(description);
        known.measure(target);
        known.walk(target, &mut synthetic::Listing::default());
    };
    read(Description::made_up(bytes), &TargetView::of_fake(&bytes, &[], &[]));
    let (description, mut memory) = synthetic::Builder::default().build();
    let range = synthetic::MEMORY;
    for &[low, high, length, ref value @ ..] in bytes.as_chunks::<11>().0 {
        let offset = 8 * u64::from(u16::from_le_bytes([low, high])) % (range.end - range.start);
        memory.write(range.start + offset, &value[..=usize::from(length % 8)]);
    }
    read(description, &TargetView::of_fake(&memory, &[], &[]));
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    #[test]
    fn reads_a_jvm_that_is_not_running() {
        let (description, memory) = synthetic::Builder::default().build();
        let target = TargetView::of_fake(&memory, &[], &[]);
        let mut known = Known::new(description);
        let state = known.measure(&target).state.unwrap();
        assert_eq!((state.used, state.committed, state.old, state.budget), (176, 8192, Some(88), Some(2048)));
        assert_eq!((state.collections, state.full_collections, state.code_units), (Some(3), Some(1), Some(3)));
        let mut listing = synthetic::Listing::default();
        let walk = known.walk(&target, &mut listing);
        listing.lines.sort();
        let expected = [
            "3000 32 java.lang.Class [3020]",
            "3020 32 Node[] [3040]",
            "3040 24 Node [4000]",
            "4000 24 Node []",
            "4018 64 byte[] []",
            "Node.all 3020",
        ];
        assert_eq!(listing.lines, expected);
        // It has no threads, so some roots are missing.
        assert_eq!((walk.unread, walk.is_torn, walk.knows_garbage), (0, false, false));
    }

    /// One change to a word of the made-up JVM's structures or objects, as the fuzzer encodes it.
    fn change() -> impl Strategy<Value = Vec<u8>> {
        let word = prop_oneof![4 => 0..220u16, 1 => 1024..1036u16, 1 => 1536..1542u16];
        let value = prop_oneof![0..64u64, (0x200..0xa00u64).prop_map(|word| 8 * word), any::<u64>(), Just(u64::MAX)];
        let length = prop_oneof![Just(7u8), any::<u8>()];
        (word, length, value)
            .prop_map(|(word, length, value)| [&word.to_le_bytes()[..], &[length], &value.to_le_bytes()].concat())
    }

    proptest! {
        #![proptest_config(Config { failure_persistence: None, rng_seed: RngSeed::Fixed(1), ..Config::default() })]

        #[test]
        fn no_corruption_makes_a_reader_panic_or_hang(changes in prop::collection::vec(change(), 1..8)) {
            fuzz(&changes.concat());
        }
    }
}
