//! Divides the area of a page into objects, and reports each with its strong references.

use memsampler_facts::contents::Root;
use memsampler_heapgraph::sink::{HeapSink, TypeId};
use rustc_hash::FxHashSet;

use super::hubs::Hubs;
use super::pages::page_of;
use super::types::{Shape, Types};
use crate::v8::layout::{Kind, Layout};
use crate::v8::objects::TABLE_HEADER;
use crate::v8::words::{WORD, strong};

/// Machine code has its references in this many words at its start. Those among its instructions are weak.
const CODE_HEADER: usize = 5;

/// Reports the objects of one isolate.
pub(super) struct Parser<'a> {
    pub layout: &'a Layout,
    pub types: Types<'a>,
    pub hubs: Hubs<'a>,
    pub sink: &'a mut dyn HeapSink,
    pub buffer_contents: TypeId,
    /// The pages into which references are left out.
    pub ignored_pages: FxHashSet<u64>,
    /// Those of the present object.
    pub references: Vec<u64>,
}

impl Parser<'_> {
    /// Reports the objects in `words`, which lie at `start`. Returns the bytes that were neither objects nor gaps.
    pub fn objects(&mut self, start: u64, words: &[u64], is_code: bool) -> u64 {
        let mut unread = 0;
        let mut at = 0;
        while at < words.len() {
            let rest = &words[at..];
            let Some((shape, length)) = self.first_object(rest, is_code) else {
                // A dead object may have outlived its map, and a background thread has an allocation area too.
                unread += if rest[0] == 0 { 0 } else { WORD };
                at += 1;
                continue;
            };
            if !shape.kind.is_free() {
                self.object(start + at as u64 * WORD, length as u64 * WORD, &shape, &rest[..length]);
            }
            at += length;
        }
        unread
    }

    /// The shape of the object that starts `words`, and its length in words.
    fn first_object(&mut self, words: &[u64], is_code: bool) -> Option<(Shape, usize)> {
        let shape = self.shape(words[0], is_code)?;
        let size = if shape.size > 0 { Some(shape.size) } else { shape.kind.size(*words.get(1)?) };
        let length = match size {
            Some(size) => usize::try_from(size / WORD).ok()?,
            // The remaining kinds hold no strong reference to a map, so the next such word starts the next object.
            None => (1..words.len()).find(|&at| self.shape(words[at], is_code).is_some()).unwrap_or(words.len()),
        };
        (1..=words.len()).contains(&length).then_some((shape, length))
    }

    fn shape(&mut self, word: u64, is_code: bool) -> Option<Shape> {
        let shape = self.types.shape(word, self.sink)?;
        (!is_code || matches!(shape.kind, Kind::MachineCode | Kind::Free(_))).then_some(shape)
    }

    /// Reports one object. `words` may lack those of its words that are not references, unless their places matter.
    pub fn object(&mut self, address: u64, size: u64, shape: &Shape, words: &[u64]) {
        self.references.clear();
        let unnamed_words = self.hubs.report_if_hub(address, shape.kind, words, self.sink);
        self.gather_references(shape.kind, &words[..unnamed_words.unwrap_or(words.len())]);
        if unnamed_words.is_some() {
            self.sink.root(Root::Runtime, "", address);
            self.references.drain(..).for_each(|target| self.sink.root(Root::Runtime, "", target));
        }
        let type_id = self.types.type_of(shape, words, self.sink);
        self.sink.object(address, size, type_id, &self.references);
    }

    fn gather_references(&mut self, kind: Kind, words: &[u64]) {
        let up_to = |end: usize| &words[..end.min(words.len())];
        match kind {
            Kind::Text(_) | Kind::Numbers(_) => {}
            // The second word is a hash and a length.
            Kind::String => self.refer_to(words.get(2..).unwrap_or_default()),
            Kind::MachineCode => self.refer_to(up_to(CODE_HEADER)),
            // Its last tagged word is the weak link to the next one.
            Kind::NativeContext => self.refer_to(up_to(words.len().saturating_sub(2))),
            Kind::WithWeakFields(first, count) => {
                self.refer_to(up_to(first));
                self.refer_to(words.get(first + count..).unwrap_or_default());
            }
            Kind::Ephemerons => self.report_ephemerons(words),
            Kind::ArrayBuffer => {
                self.refer_to(words);
                if let Some(&contents) = words.get(self.layout.backing_store).filter(|&&contents| contents != 0) {
                    self.sink.object_in_malloc(contents, self.buffer_contents, &[]);
                    self.references.push(contents);
                }
            }
            _ => self.refer_to(words),
        }
    }

    fn refer_to(&mut self, words: &[u64]) {
        for target in words.iter().filter_map(|&word| strong(word)) {
            if !self.ignored_pages.contains(&page_of(target)) {
                self.references.push(target);
            }
        }
    }

    fn report_ephemerons(&mut self, words: &[u64]) {
        let followed = |word| strong(word).filter(|&target| !self.ignored_pages.contains(&page_of(target)));
        for &[key, value] in words.get(TABLE_HEADER..).unwrap_or_default().as_chunks().0 {
            if let Some((key, value)) = followed(key).zip(followed(value)) {
                self.sink.dependent(key, value);
            }
        }
    }
}
