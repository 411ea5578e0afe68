//! Names from files that list code, such as perf maps. An entry comes late, and its time is known only to lie between
//! two reads of the file.
//!
//! So a frame gets a name only if that code was at its address whenever the frame was seen, and a frame that a late entry
//! shows to be misnamed gets the right name or none.

#[cfg(test)]
mod tests;

use memsampler_facts::runtime::{CodeChange, CodeUpdate};
use memsampler_facts::{AddrRange, Change};

use crate::catalog::Catalog;
use crate::jit::methods::Method;
use crate::jit::process_code::{Naming, ProcessCode};

impl ProcessCode {
    /// Applies an entry of a perf map or a jitdump, also to the frames that have been seen since it was written.
    pub fn learn(&mut self, catalog: &mut Catalog, update: CodeUpdate) {
        let weight = update.change.weight();
        let CodeUpdate { since, until, change } = update;
        let (mut removed, added) = match change {
            CodeChange::Listed(code, parts) => {
                (Vec::new(), Some((code.start, Method::listed(code, parts, until, weight))))
            }
            CodeChange::Moved { from, to } => {
                let method = self.methods.take(from.start);
                let old = method.as_ref().map(|method| method.known_range(from.start));
                let mut removed = self.methods.remove_listed(&from, u64::MAX);
                let is_known = old.as_ref() == Some(&from);
                removed.extend(old);
                if !is_known {
                    removed
                        .extend(self.methods.remove_listed(&(to..to.saturating_add(from.end - from.start)), u64::MAX));
                }
                (removed, method.filter(|_| is_known).map(|method| (to, method.moved(to, until))))
            }
            CodeChange::Gone(range) => (self.methods.remove_listed(&range, u64::MAX), None),
        };
        let added = added.filter(|(start, method)| !self.methods.has(*start, method));
        let added_range = added.map(|(start, method)| {
            let range = method.known_range(start);
            removed.extend(self.methods.put(start, method));
            range
        });
        for range in &removed {
            self.reused.add(range.clone(), until);
        }
        for range in removed.into_iter().chain(added_range) {
            self.update_frames(catalog, range, since);
        }
    }

    /// Forgets listed code whose memory is gone, since no file says so.
    pub fn follow(&mut self, time: u64, change: &Change) {
        if let Change::Unmapped(range) = change {
            for old in self.methods.remove_listed(range, time) {
                self.forget_frames(old, |frame| frame.is_certain);
            }
        }
    }

    /// Corrects the frames in `range`, whose code changed no earlier than `since`.
    fn update_frames(&mut self, catalog: &mut Catalog, range: AddrRange, since: u64) {
        let addresses: Vec<u64> = self.managed_frames.range(range).map(|(&address, _)| address).collect();
        for address in addresses {
            let Some(mut known) = self.managed_frames.remove(&address).filter(|known| known.last_seen >= since) else {
                continue;
            };
            if known.first_seen >= since.max(self.reused.until(address).unwrap_or(0)) {
                let (frame, naming) = self.describe_managed(catalog, known.raw);
                let is_certain = naming == Naming::Certain;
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
