//! Walks the heap of one isolate while its thread keeps running.

use memsampler_heapgraph::sink::{HeapSink, Walk};
use memsampler_process::{CachedMemory, TargetMemory};

use super::copy::{CopiedMemory, PageCopies};
use super::handles::Handles;
use super::hubs::Hubs;
use super::isolate::Isolate;
use super::outer_roots::OuterRoots;
use super::pages::{Page, page_of};
use super::parser::Parser;
use super::spaces::{Space, is_code};
use super::survey::{Survey, Surveyor};
use super::types::Types;
use crate::v8::layout::{Kind, Layout};
use crate::v8::objects::Objects;
use crate::v8::words::{WORD, read_words, strong};

/// With growing pauses between them, these outlast a mark-compact of a few hundred megabytes.
const ATTEMPTS: u32 = 16;
/// A large object is read in pieces of this many words.
const PIECE_WORDS: u64 = 1 << 17;
/// Following pointers to maps and names may copy this much beyond a few times the heap.
const MIN_LOOKUP_BYTES: u64 = 256 << 20;
const BUFFER_CONTENTS: &str = "ArrayBuffer contents";

/// Reports the objects and roots of `heap`. Gives `None` if its spaces cannot be read.
pub(super) fn walk(surveyor: &Surveyor<'_>, layout: &Layout, heap: u64, sink: &mut dyn HeapSink) -> Option<Walk> {
    let memory = surveyor.target.memory;
    let handles = Isolate::read(memory, surveyor.release, heap).and_then(|isolate| Handles::find(memory, &isolate));
    let copy = |survey: &Survey| {
        (PageCopies::take(memory, survey), OuterRoots::read(surveyor.target, &survey.isolate, handles.as_ref()))
    };
    let (survey, (copies, outer_roots), is_whole) = surveyor.take(heap, ATTEMPTS, copy)?;
    outer_roots.report(sink);

    let committed: u64 = survey.spaces.iter().map(Space::committed).sum();
    let cached = CachedMemory::new(memory, MIN_LOOKUP_BYTES + 8 * committed);
    let objects = Objects { memory: &CopiedMemory { copies: &copies, rest: &cached }, layout };
    let read_only = surveyor.scanned.iter().filter(|page| page.heap == 0).map(|page| page.range.start);
    let read_only: Vec<u64> = read_only.chain([page_of(survey.isolate.undefined)]).collect();
    let may_hold_maps = survey.spaces.iter().filter(|space| !space.is_young() && !space.is_large());
    let map_pages = may_hold_maps.flat_map(|space| &space.pages).map(|page| page.range.start);
    let parser = Parser {
        layout,
        types: Types::new(objects, map_pages.chain(read_only.iter().copied()).collect()),
        hubs: Hubs::report(objects, outer_roots.handles.as_deref().unwrap_or_default(), sink),
        buffer_contents: sink.type_id(BUFFER_CONTENTS),
        sink,
        // Most fields that are empty hold `undefined` or the hole, which nothing needs to keep.
        ignored_pages: read_only.into_iter().collect(),
        references: Vec::new(),
    };
    let mut walker = Walker { memory, survey: &survey, parser, unread: 0, has_scavenged: false, is_torn: !is_whole };
    let is_complete = walker.all_pages(&copies);
    let has_all_roots = outer_roots.handles.is_some() && !cached.is_exhausted();
    Some(Walk {
        unread: walker.unread,
        is_torn: walker.is_torn,
        knows_garbage: is_complete && has_all_roots && !walker.is_torn && walker.unread <= committed / 50,
        notes: Vec::new(),
    })
}

struct Walker<'a> {
    memory: &'a dyn TargetMemory,
    survey: &'a Survey,
    parser: Parser<'a>,
    unread: u64,
    /// Whether the young objects have moved since they were copied.
    has_scavenged: bool,
    is_torn: bool,
}

impl Walker<'_> {
    /// Returns whether it got to the end.
    fn all_pages(&mut self, copies: &PageCopies) -> bool {
        let spaces = self.survey.spaces.iter();
        let mut pages: Vec<_> = spaces.flat_map(|space| space.filled().iter().map(move |page| (space, page))).collect();
        // The copies come first, while references to young objects are still followed, and then what changes soonest.
        pages.sort_by_key(|(space, page)| (copies.area(page).is_none(), !space.is_young(), !page.refers_to_young));
        for (space, page) in pages {
            let read = if space.is_large() { self.large(page, copies) } else { self.ordinary(space, page, copies) };
            if read.is_none() {
                self.unread += page.allocated;
            }
            if self.parser.sink.should_stop(page.size()) {
                return false;
            }
        }
        true
    }

    fn ordinary(&mut self, space: &Space, page: &Page, copies: &PageCopies) -> Option<()> {
        let fresh;
        let words = match copies.area(page) {
            Some(words) => words,
            None => {
                fresh = self.read_late(page.area.start, page.area_size() / WORD)?;
                &fresh
            }
        };
        let has_unused = (page.area.start..=page.area.end).contains(&space.unused.start);
        let unused = if has_unused { space.unused.clone() } else { page.area.end..page.area.end };
        let index = |address: u64| ((address - page.area.start) / WORD) as usize;
        for part in [page.area.start..unused.start, unused.end..page.area.end] {
            let words = words.get(index(part.start)..index(part.end))?;
            self.unread += self.parser.objects(part.start, words, is_code(space.name));
        }
        Some(())
    }

    /// Of a string only the start is read, and of an array only the references are kept.
    fn large(&mut self, page: &Page, copies: &PageCopies) -> Option<()> {
        let start = page.area.start;
        let length = page.area_size() / WORD;
        let copy = copies.area(page);
        let mut words = copy.map(<[u64]>::to_vec).or_else(|| self.read_late(start, length.min(2)))?;
        let shape = self.parser.types.shape(words[0], self.parser.sink).filter(|shape| !shape.kind.is_free())?;
        let size = shape.kind.size(*words.get(1)?).map_or(page.area_size(), |size| size.min(page.area_size()));
        let wanted = if matches!(shape.kind, Kind::Text(_) | Kind::Numbers(_)) { 2 } else { size / WORD };
        words.truncate(wanted as usize);
        for done in (words.len() as u64..wanted).step_by(PIECE_WORDS as usize) {
            let piece = self.read_late(start + done * WORD, PIECE_WORDS.min(wanted - done))?;
            let is_plain_array = matches!(shape.kind, Kind::Array(_));
            words.extend(piece.into_iter().filter(|&word| !is_plain_array || strong(word).is_some()));
        }
        self.parser.object(start, size, &shape, &words);
        Some(())
    }

    /// Reads what the copy does not have, and notes what the collector has done since.
    fn read_late(&mut self, address: u64, count: u64) -> Option<Vec<u64>> {
        let words = read_words(self.memory, address, count as usize);
        let then = self.survey.progress;
        let now = self.survey.isolate.progress(self.memory);
        self.is_torn |= now.is_none_or(|now| now.full_collections != then.full_collections);
        if now != Some(then) && !std::mem::replace(&mut self.has_scavenged, true) {
            // Such a reference now means another object than the one that the copy has there.
            let moved = self.survey.spaces.iter().filter(|space| space.is_young() && !space.is_large());
            self.parser.ignored_pages.extend(moved.flat_map(|space| &space.pages).map(|page| page.range.start));
        }
        words
    }
}
