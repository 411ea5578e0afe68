//! The methods that a runtime has reported, by address.

use std::collections::BTreeMap;

use memsampler_facts::AddrRange;
use memsampler_facts::runtime::{Code, CodeLines, CodePart};
use memsampler_unwind::Image;
use rustc_hash::FxHashMap;

use crate::file_key::file_key;
use crate::jit::precompiled::FunctionTable;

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
    listing: Option<Listing>,
}

/// What is known of a method that comes from a file.
#[derive(Clone, Copy)]
struct Listing {
    /// The latest time at which the method can have been loaded.
    until: u64,
    weight: u32,
}

impl Method {
    fn new(code: Code) -> Self {
        let is_emitted = code.is_dynamic && !code.is_stub && code.time > 0;
        let Code { size, name, is_stub, time: loaded, .. } = code;
        Self { size, name: name.into(), is_stub, is_emitted, loaded, lines: None, listing: None }
    }

    pub(crate) fn listed(code: Code, parts: Box<[CodePart]>, until: u64, weight: usize) -> Self {
        let lines = (!parts.is_empty()).then(|| Box::new(CodeLines { time: code.time, start: code.start, parts }));
        Self { lines, listing: Some(Listing { until, weight: weight as u32 }), ..Self::new(code) }
    }

    pub(crate) fn moved(mut self, start: u64, until: u64) -> Self {
        if let Some(lines) = &mut self.lines {
            lines.start = start;
        }
        if let Some(listing) = &mut self.listing {
            listing.until = until;
        }
        self
    }

    pub(crate) fn known_range(&self, start: u64) -> AddrRange {
        start..start.saturating_add(self.size.unwrap_or(1).max(1).into())
    }

    fn weight(&self) -> usize {
        self.listing.map_or(self.name.len(), |listing| listing.weight as usize) + 96
    }
}

#[derive(Default)]
pub(crate) struct Methods {
    by_start: BTreeMap<u64, Method>,
    function_tables: FxHashMap<usize, Option<FunctionTable>>,
    name_bytes: usize,
    line_bytes: usize,
    pub(crate) complete: bool,
    pub(crate) emitted: u32,
    pub(crate) overflowed: u64,
}

impl Methods {
    /// Forgets everything except the count of what did not fit.
    pub(crate) fn clear(&mut self) {
        *self = Self { overflowed: self.overflowed, ..Self::default() };
    }

    /// Returns the addresses that the method may cover, and those of the methods that it replaced.
    pub(crate) fn insert(&mut self, code: Code) -> (AddrRange, Vec<AddrRange>) {
        let known_size = self.by_start.get(&code.start).filter(|old| *old.name == code.name).and_then(|old| old.size);
        let start = code.start;
        let method = Method::new(Code { size: code.size.or(known_size), ..code });
        let range = method.known_range(start);
        let reach = if method.size.is_some() { range } else { start..start.saturating_add(MAX_GUESSED_SIZE) };
        (reach, self.put(start, method))
    }

    /// Returns the addresses of the methods that it replaced.
    pub(crate) fn put(&mut self, start: u64, method: Method) -> Vec<AddrRange> {
        let replaced = self.remove_within(&method.known_range(start), |_| true);
        if self.name_bytes < MAX_NAME_BYTES {
            self.name_bytes += method.weight();
            self.emitted += u32::from(method.is_emitted);
            self.by_start.insert(start, method);
        } else {
            self.overflowed += 1;
            self.complete = false;
        }
        replaced
    }

    /// Whether an equal method is there already. A runtime may list its code twice, or in two files.
    pub(crate) fn has(&self, start: u64, method: &Method) -> bool {
        let source = |method: &Method| method.lines.as_ref().map(|lines| lines.parts.clone());
        let known = self.by_start.get(&start);
        known.is_some_and(|old| old.size == method.size && old.name == method.name && source(old) == source(method))
    }

    /// Removes what files had listed in `range` by `time`, and returns its addresses.
    pub(crate) fn remove_listed(&mut self, range: &AddrRange, time: u64) -> Vec<AddrRange> {
        self.remove_within(range, |method| method.listing.is_some_and(|listing| listing.until <= time))
    }

    fn remove_within(&mut self, range: &AddrRange, test: impl Fn(&Method) -> bool) -> Vec<AddrRange> {
        let overlapping = self
            .by_start
            .range(..range.end)
            .rev()
            .take_while(|(start, old)| old.known_range(**start).end > range.start);
        let starts: Vec<u64> = overlapping.filter(|(_, old)| test(old)).map(|(&start, _)| start).collect();
        starts.into_iter().filter_map(|start| self.remove(start)).collect()
    }

    /// Returns the method's addresses, unless it is gone or has its lines already.
    pub(crate) fn add_lines(&mut self, lines: CodeLines) -> Option<AddrRange> {
        let method = self.by_start.get_mut(&lines.start);
        let method = method
            .filter(|method| method.loaded == lines.time && method.lines.is_none() && method.listing.is_none())?;
        if self.line_bytes >= MAX_LINE_BYTES {
            self.overflowed += 1;
            return None;
        }
        self.line_bytes += lines.weight();
        let range = method.known_range(lines.start);
        method.lines = Some(Box::new(lines));
        Some(range)
    }

    pub(crate) fn remove(&mut self, start: u64) -> Option<AddrRange> {
        Some(self.take(start)?.known_range(start))
    }

    pub(crate) fn take(&mut self, start: u64) -> Option<Method> {
        let method = self.by_start.remove(&start)?;
        self.name_bytes -= method.weight();
        // The lines of a listed method are part of its weight.
        self.line_bytes -= method.lines.as_ref().filter(|_| method.listing.is_none()).map_or(0, |lines| lines.weight());
        self.emitted -= u32::from(method.is_emitted);
        Some(method)
    }

    /// The method at `address`, and whether that is certain.
    pub(crate) fn find(&mut self, address: u64, image: Option<&Image>) -> Option<(&Method, bool)> {
        let (&start, method) = self.by_start.range(..=address).next_back()?;
        if method.size.is_some() {
            return method.known_range(start).contains(&address).then_some((method, true));
        }
        if address - start >= MAX_GUESSED_SIZE || image.is_some_and(|image| !image.mapping.contains(start)) {
            return None;
        }
        let in_one_function = image.is_some_and(|image| {
            let table = self.function_tables.entry(file_key(image)).or_insert_with(|| FunctionTable::read(&image.file));
            table
                .as_ref()
                .is_some_and(|table| table.same_function(image.file_offset(start), image.file_offset(address)))
        });
        // Exception handlers follow their method as functions of their own, and so does a method that went unreported.
        (in_one_function || self.complete).then_some((method, in_one_function))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Catalog, ProcessCode};

    #[test]
    fn names_and_lines_past_the_limit_are_counted_also_after_an_exec() {
        let mut code = ProcessCode::default();
        let catalog = &mut Catalog::default();
        let method =
            |start| Code { time: 1, start, size: Some(8), name: "f".into(), is_stub: false, is_dynamic: false };
        code.methods.name_bytes = MAX_NAME_BYTES - 1;
        code.methods.line_bytes = MAX_LINE_BYTES;
        [0, 8].into_iter().for_each(|start| code.load(catalog, method(start)));
        code.add_lines(catalog, CodeLines { time: 1, start: 0, parts: [].into() });
        assert!(code.methods.find(0, None).unwrap().0.lines.is_none() && code.methods.find(8, None).is_none());
        code.unload_all();
        assert_eq!(code.overflowed(), 2);
    }
}
