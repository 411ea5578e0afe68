//! Measures CPython's heap for the census.

use memsampler_facts::AddrRange;
use memsampler_facts::heaps::GcState;
use memsampler_facts::ledger::Owner;
use memsampler_heapgraph::sink::{HeapSink, Walk};
use memsampler_process::{FileId, Mapping, TargetView};

use super::arenas::{self, Arena, ArenaTables};
use super::image::{Image, LIBRARY_PREFIX, TITLE};
use super::interpreter::Interpreter;
use super::layout::Layout;
use super::locals;
use super::walk::Walker;
use crate::api::heap::{HeapInspector, Measurement, Region};
use crate::api::search::Search;
use crate::api::words::{ResidentPart, merged};

const UNKNOWN_OBJECTS: &str = "The objects of this build of Python have a layout that is not known.";
const UNKNOWN_FRAMES: &str = "The frames of this build of Python could not be read, so local variables have no names.";

#[derive(Default)]
pub(super) struct PythonInspector {
    /// The file and the address of each mapping of code that could have been the interpreter's.
    candidates: Vec<(FileId, u64)>,
    python: Option<Python>,
}

impl HeapInspector for PythonInspector {
    fn measure(&mut self, target: &TargetView<'_>) -> Option<Measurement> {
        let may_be_python = |mapping: &&Mapping| {
            mapping.executable && (target.is_program(mapping) || mapping.file_name().starts_with(LIBRARY_PREFIX))
        };
        let code = target.mappings.iter().filter(may_be_python);
        let candidates: Vec<_> = code.clone().map(|mapping| (mapping.file, mapping.start)).collect();
        if candidates != self.candidates {
            let python = code.into_iter().find_map(|mapping| Image::open(target, mapping)).map(Python::new);
            *self = Self { candidates, python };
        }
        Some(self.python.as_mut()?.measure(target))
    }

    fn walk(&mut self, target: &TargetView<'_>, sink: &mut dyn HeapSink) -> Walk {
        self.python.as_mut().map(|python| python.walk(target, sink)).unwrap_or_default()
    }

    fn inspect_block(&mut self, target: &TargetView<'_>, block: AddrRange, bytes: &[u8], sink: &mut dyn HeapSink) {
        if let Some(python) = &mut self.python {
            python.inspect_block(target, block, bytes, sink);
        }
    }
}

/// One CPython, and what has been found in it.
pub(super) struct Python {
    image: Image,
    /// There are none with `PYTHONMALLOC=malloc` or in a free-threaded build. The objects then count as malloc's.
    tables: Search<ArenaTables>,
    interpreter: Search<Interpreter>,
    /// That of the walk since the last measurement, if there was one.
    walker: Option<Walker>,
}

impl Python {
    pub fn new(image: Image) -> Self {
        Self { image, tables: Search::default(), interpreter: Search::default(), walker: None }
    }

    pub fn measure(&mut self, target: &TargetView<'_>) -> Measurement {
        self.walker = None;
        self.interpreter.get_or_try(|| Interpreter::find(&ResidentPart(target), self.image.runtime));
        // The table may move between the reading of a variable and that of the table.
        self.tables.get_or_try(|| (0..2).find_map(|_| ArenaTables::find(target, &self.image.data)));
        let arenas = self.arenas(target);
        let ranges = merged(arenas.iter().map(|arena| arena.range.clone()).collect());
        let region = Region { ranges, owner: Owner::GcHeap, part: None, is_certain: true };
        Measurement { regions: vec![region], state: self.state(target, &arenas), ..Measurement::default() }
    }

    /// Code in C holds references that cannot be told from stale words, so the walk never claims to know the garbage.
    pub fn walk(&mut self, target: &TargetView<'_>, sink: &mut dyn HeapSink) -> Walk {
        let Some(layout) = Layout::find(target.memory, &self.image) else {
            return Walk { notes: vec![UNKNOWN_OBJECTS.to_owned()], ..Walk::default() };
        };
        let threads = self.interpreter.get().map(|interpreter| interpreter.threads(target.memory));
        let has_frames = threads.is_some_and(|threads| locals::add_roots(target.memory, &layout, &threads, sink));
        let arenas = self.arenas(target);
        let walker = self.walker.insert(Walker::new(layout, &arenas));
        walker.walk_pools(target, &arenas, sink);
        let notes = (!has_frames).then(|| UNKNOWN_FRAMES.to_owned()).into_iter().collect();
        Walk { unread: walker.unread, notes, ..Walk::default() }
    }

    pub fn inspect_block(&mut self, target: &TargetView<'_>, block: AddrRange, bytes: &[u8], sink: &mut dyn HeapSink) {
        if let Some(walker) = &mut self.walker {
            walker.inspect_block(target, block, bytes, sink);
        }
    }

    fn arenas(&self, target: &TargetView<'_>) -> Vec<Arena> {
        let Some(tables) = self.tables.get() else { return Vec::new() };
        let arenas = tables.read(target.memory);
        if arenas.is_empty() { tables.read(target.memory) } else { arenas }
    }

    fn state(&self, target: &TargetView<'_>, arenas: &[Arena]) -> Option<GcState> {
        let committed = arenas.iter().map(|arena| arena.range.end - arena.range.start).sum();
        let used = arenas::used_bytes(target, arenas)?.min(committed);
        let touched: u64 = arenas.iter().map(|arena| arena.pools.end - arena.pools.start).sum();
        let collections = self.interpreter.get().and_then(|interpreter| interpreter.collections(target.memory));
        Some(GcState {
            runtime: TITLE.to_owned(),
            collector: "reference counts, pymalloc".to_owned(),
            used,
            committed,
            live: Some(used),
            gaps: Some(touched.saturating_sub(used)),
            collections: collections.as_ref().map(|collections| collections.all),
            full_collections: collections.map(|collections| collections.full),
            ..GcState::default()
        })
    }
}
