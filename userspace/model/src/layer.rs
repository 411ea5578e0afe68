//! One metric's ranges, kept in step with the book.

use memsampler_facts::{AddrRange, RangeMap};
use memsampler_recording::schema::Metric;
use rustc_hash::FxHashMap;

use crate::book::{Amount, Book, Charge};

/// Moves whose second half was lost would otherwise pile up.
const MAX_IN_TRANSIT: usize = 4096;

pub(crate) struct Layer {
    metric: Metric,
    pub(crate) ranges: RangeMap<Charge>,
    in_transit: FxHashMap<u64, Vec<(AddrRange, Charge)>>,
}

impl Layer {
    pub(crate) fn new(metric: Metric) -> Self {
        Self { metric, ranges: RangeMap::default(), in_transit: FxHashMap::default() }
    }

    /// Charges all of `span`, and credits whoever held any of it.
    pub(crate) fn charge(&mut self, book: &mut Book, span: &AddrRange, charge: Charge) {
        self.release(book, span);
        self.fill(book, span, charge);
    }

    /// Charges the parts of `span` that nobody holds, and returns their bytes.
    pub(crate) fn fill(&mut self, book: &mut Book, span: &AddrRange, charge: Charge) -> u64 {
        let mut bytes = 0;
        for gap in self.ranges.gaps(span) {
            bytes += gap.end - gap.start;
            book.post(self.metric, charge, Amount::of_span(&gap));
            self.ranges.insert(gap, charge);
        }
        bytes
    }

    pub(crate) fn release(&mut self, book: &mut Book, span: &AddrRange) -> Vec<(AddrRange, Charge)> {
        let released = self.ranges.take(span);
        released.iter().for_each(|(piece, charge)| book.post(self.metric, *charge, -Amount::of_span(piece)));
        released
    }

    /// Sets `parts` aside until they are placed. With `copy`, they also stay.
    pub(crate) fn lift(&mut self, book: &mut Book, from: u64, parts: &[AddrRange], copy: bool) {
        let pieces: Vec<(AddrRange, Charge)> = parts.iter().flat_map(|part| self.release(book, part)).collect();
        if copy {
            pieces.iter().for_each(|(piece, charge)| self.charge(book, piece, *charge));
        }
        if self.in_transit.len() >= MAX_IN_TRANSIT {
            self.in_transit.clear();
        }
        self.in_transit.insert(from, pieces);
    }

    /// Puts what was lifted at `from` in place of whatever is in `span`. It keeps its stacks.
    pub(crate) fn place(&mut self, book: &mut Book, from: u64, span: &AddrRange) {
        self.release(book, span);
        for (piece, charge) in self.in_transit.remove(&from).unwrap_or_default() {
            self.fill(book, &(piece.start - from + span.start..piece.end - from + span.start), charge);
        }
    }
}
