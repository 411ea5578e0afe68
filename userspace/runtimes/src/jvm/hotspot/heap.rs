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
mod usage;
mod walk;
mod zgc;

use memsampler_heapgraph::sink::{HeapSink, Walk};
use memsampler_process::{CachedMemory, Mapping, TargetView};

use crate::api::heap::{HeapInspector, Measurement};
use crate::jvm::hotspot::tables::Exports;
use crate::jvm::hotspot::vm::is_libjvm;
use collector::Collector;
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
        let Some(known) = &self.known else { return Walk::default() };
        walk::walk(Jvm::new(&known.description, target.memory), &known.state, target, sink)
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
        Measurement { regions, state, unread: None }
    }
}

/// Runs the readers of the heap on `bytes`, as if they were the target's memory.
#[cfg(any(test, fuzzing))]
pub fn fuzz(bytes: &[u8]) {
    let target = TargetView::of_fake(&bytes, &[], &[]);
    Known::new(Description::made_up(bytes)).measure(&target);
}
