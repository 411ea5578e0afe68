//! Names from files that list code. An entry comes late, and its time is known only to lie between two looks at the file.
//!
//! So a frame gets a name only if that code was at its address whenever the frame was seen, and a frame that a late entry
//! shows to be misnamed gets the right name or none.

#[cfg(test)]
mod tests;

use memsampler_facts::runtime::{CodeChange, CodeNews};
use memsampler_facts::{AddrRange, Change};

use crate::catalog::Catalog;
use crate::jit::methods::Method;
use crate::jit::process_code::ProcessCode;

impl ProcessCode {
    /// Applies an entry of a perf map or a jitdump, also to the frames that have been seen since it was written.
    pub fn learn(&mut self, catalog: &mut Catalog, news: CodeNews) {
        let weight = news.change.weight();
        let CodeNews { since, until, change } = news;
        let (mut vacated, arrival) = match change {
            CodeChange::Listed(code, parts) => {
                (Vec::new(), Some((code.start, Method::listed(code, parts, until, weight))))
            }
            CodeChange::Moved { from, to } => {
                let method = self.methods.take(from.start);
                let old = method.as_ref().map(|method| method.known_span(from.start));
                let mut vacated = self.methods.unlist(&from, u64::MAX);
                let is_known = old.as_ref() == Some(&from);
                vacated.extend(old);
                if !is_known {
                    vacated.extend(self.methods.unlist(&(to..to.saturating_add(from.end - from.start)), u64::MAX));
                }
                (vacated, method.filter(|_| is_known).map(|method| (to, method.moved(to, until))))
            }
            CodeChange::Gone(span) => (self.methods.unlist(&span, u64::MAX), None),
        };
        let arrival = arrival.filter(|(start, method)| !self.methods.has(*start, method));
        let taken = arrival.map(|(start, method)| {
            let span = method.known_span(start);
            vacated.extend(self.methods.put(start, method));
            span
        });
        vacated.iter().for_each(|span| self.doubts.add(span.clone(), until));
        vacated.into_iter().chain(taken).for_each(|span| self.revise(catalog, span, since));
    }

    /// Forgets listed code whose memory is gone, since no file says so.
    pub fn follow(&mut self, time: u64, change: &Change) {
        if let Change::Unmapped(span) = change {
            for old in self.methods.unlist(span, time) {
                self.forget_frames(old, |frame| frame.is_certain);
            }
        }
    }

    /// The code in `span` has changed, no earlier than `since`.
    fn revise(&mut self, catalog: &mut Catalog, span: AddrRange, since: u64) {
        let addresses: Vec<u64> = self.managed_frames.range(span).map(|(&address, _)| address).collect();
        for address in addresses {
            let Some(mut known) = self.managed_frames.remove(&address).filter(|known| known.last_seen >= since) else {
                continue;
            };
            if known.first_seen >= since.max(self.doubts.until(address).unwrap_or(0)) {
                let (frame, is_certain) = self.describe_managed(catalog, known.raw);
                if std::mem::replace(&mut known.is_certain, is_certain) || is_certain {
                    catalog.rename(known.id, frame);
                }
                self.managed_frames.insert(address, known);
            } else if known.is_certain {
                let frame = self.nameless(catalog, known.raw);
                catalog.rename(known.id, frame);
            }
        }
    }
}
