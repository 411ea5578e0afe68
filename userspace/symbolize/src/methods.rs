//! The methods that a runtime has reported, by address.

use std::collections::BTreeMap;

use memsampler_facts::Span;
use memsampler_facts::runtime::{Code, CodeLines};
use memsampler_process::FileId;
use memsampler_unwind::Image;
use rustc_hash::FxHashMap;

use crate::precompiled::FunctionTable;

const MAX_NAME_BYTES: usize = 128 << 20;
const MAX_LINE_BYTES: usize = 64 << 20;
/// How far a method of unknown size is taken to reach at most.
const MAX_GUESSED_SIZE: u64 = 64 << 10;

pub(crate) struct Method {
    size: Option<u32>,
    pub(crate) name: Box<str>,
    pub(crate) is_stub: bool,
    is_emitted: bool,
    loaded: u64,
    pub(crate) lines: Option<Box<CodeLines>>,
}

impl Method {
    fn known_span(&self, start: u64) -> Span {
        start..start.saturating_add(self.size.unwrap_or(1).max(1).into())
    }

    fn weight(&self) -> usize {
        self.name.len() + 80
    }
}

#[derive(Default)]
pub(crate) struct Methods {
    by_start: BTreeMap<u64, Method>,
    function_tables: FxHashMap<FileId, Option<FunctionTable>>,
    name_bytes: usize,
    line_bytes: usize,
    pub(crate) complete: bool,
    pub(crate) emitted: u32,
    pub(crate) overflowed: u64,
}

impl Methods {
    /// Returns the addresses that the method may cover, and those of the methods that it replaced.
    pub(crate) fn insert(&mut self, code: Code) -> (Span, Vec<Span>) {
        let known_size = self.by_start.get(&code.start).filter(|old| *old.name == code.name).and_then(|old| old.size);
        let method = Method {
            size: code.size.or(known_size),
            name: code.name.into(),
            is_stub: code.is_stub,
            is_emitted: code.is_dynamic && !code.is_stub && code.time > 0,
            loaded: code.time,
            lines: None,
        };
        let span = method.known_span(code.start);
        let overlapping =
            self.by_start.range(..span.end).rev().take_while(|(start, old)| old.known_span(**start).end > span.start);
        let overlapping: Vec<u64> = overlapping.map(|(&start, _)| start).collect();
        let replaced = overlapping.into_iter().filter_map(|start| self.remove(start)).collect();
        let reach = if method.size.is_some() { span } else { span.start..span.start.saturating_add(MAX_GUESSED_SIZE) };
        if self.name_bytes < MAX_NAME_BYTES {
            self.name_bytes += method.weight();
            self.emitted += u32::from(method.is_emitted);
            self.by_start.insert(code.start, method);
        } else {
            (self.overflowed, self.complete) = (self.overflowed + 1, false);
        }
        (reach, replaced)
    }

    /// Returns the method's addresses, unless it is gone or has its lines already.
    pub(crate) fn add_lines(&mut self, lines: CodeLines) -> Option<Span> {
        let method = self.by_start.get_mut(&lines.start);
        let method = method.filter(|method| method.loaded == lines.time && method.lines.is_none())?;
        if self.line_bytes >= MAX_LINE_BYTES {
            self.overflowed += 1;
            return None;
        }
        self.line_bytes += lines.weight();
        let span = method.known_span(lines.start);
        method.lines = Some(Box::new(lines));
        Some(span)
    }

    pub(crate) fn remove(&mut self, start: u64) -> Option<Span> {
        let method = self.by_start.remove(&start)?;
        self.name_bytes -= method.weight();
        self.line_bytes -= method.lines.as_ref().map_or(0, |lines| lines.weight());
        self.emitted -= u32::from(method.is_emitted);
        Some(method.known_span(start))
    }

    /// The method at `address`, and whether that is certain.
    pub(crate) fn find(&mut self, address: u64, image: Option<&Image>) -> Option<(&Method, bool)> {
        let (&start, method) = self.by_start.range(..=address).next_back()?;
        if method.size.is_some() {
            return method.known_span(start).contains(&address).then_some((method, true));
        }
        if address - start >= MAX_GUESSED_SIZE || image.is_some_and(|image| !image.mapping.contains(start)) {
            return None;
        }
        let in_one_function = image.is_some_and(|image| {
            let table =
                self.function_tables.entry(image.mapping.file).or_insert_with(|| FunctionTable::read(&image.file));
            table
                .as_ref()
                .is_some_and(|table| table.same_function(image.file_offset(start), image.file_offset(address)))
        });
        // Exception handlers follow their method as functions of their own, and so does a method that went unreported.
        (in_one_function || self.complete).then_some((method, in_one_function))
    }
}
