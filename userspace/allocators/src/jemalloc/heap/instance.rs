//! One copy of jemalloc in a process, and what is remembered of it between readings.

use std::collections::BTreeSet;

use memsampler_facts::AddrRange;

use super::block::Checker;
use super::caches::{self, ThreadList};
use super::extent::Format;
use super::listing::Lister;
use super::locate::StaticData;
use super::measure::{self, Totals};
use super::retry::Retry;
use super::rtree::Rtree;
use super::scan::{self, Scan, Target};
use super::settings::{self, setting};
use crate::heaps::inspector::{BlockListing, Heap};

#[derive(Debug)]
pub(super) struct Instance {
    pub(super) tree: Rtree,
    /// The static data that holds its variables.
    data: AddrRange,
    file: String,
    variable: Option<String>,
    format: Option<Format>,
    /// A heap with few slabs may fit several formats, which then give the same numbers.
    is_format_proven: bool,
    threads: Option<ThreadList>,
    thread_search: Retry,
}

impl Instance {
    pub(super) fn new(target: &Target, tree: Rtree, data: &StaticData) -> Self {
        Self {
            tree,
            data: data.range.clone(),
            file: data.file.file_name().to_owned(),
            variable: settings::variable_name(target.view, data.file.file),
            format: None,
            is_format_proven: false,
            threads: None,
            thread_search: Retry::default(),
        }
    }

    /// Whether its variables are still in `data`. After an exec, another file's may be there.
    pub(super) fn is_in(&self, data: &StaticData) -> bool {
        data.range.start == self.data.start && data.file.file_name() == self.file
    }

    /// Reads its heap, and takes its arenas out of `unclaimed`.
    pub(super) fn read(&mut self, target: &Target, unclaimed: &mut BTreeSet<u64>) -> Heap {
        let memory = &target.memory;
        let unread = Heap { file: self.file.clone(), ..Heap::default() };
        if !self.is_format_proven {
            let found = scan::find_format(target, self.tree);
            self.format = found.map(|(format, _)| format);
            self.is_format_proven = found.is_some_and(|(_, is_proven)| is_proven);
        }
        let Some(format) = self.format else { return unread };
        let mut totals = Totals::default();
        let mut scan = Scan::new(target, self.tree, format);
        let finished = scan.run(|extents| {
            extents.iter().for_each(|extent| totals.add(memory, extent));
            true
        });
        if finished.is_none() {
            return unread;
        }
        unclaimed.retain(|arena| !scan.arenas.contains(arena));

        let cached = self.cached_bytes(target, format);
        let (ranges, usage) = totals.finish(memory, target.base.of_arenas(&scan.arenas), cached);
        let mut settings = scan.first_arena.map(|block| settings::decay_times(memory, block)).unwrap_or_default();
        settings.extend(self.variable.as_ref().map(|name| setting("variable", name)));
        Heap {
            root: Checker { tree: self.tree, format }.encode(),
            ranges,
            arenas: scan.arenas.len() as u32,
            usage: Some(usage),
            settings,
            ..unread
        }
    }

    fn cached_bytes(&mut self, target: &Target, format: Format) -> Option<u64> {
        if self.threads.is_none() && self.thread_search.is_due() {
            self.threads = ThreadList::find(target, format, &caches::pointer_variables(target, self.tree, &self.data));
        }
        let caches = self.threads?.caches(&target.memory, format);
        self.threads = self.threads.filter(|_| caches.is_some());
        self.thread_search = Retry::default();
        Some(measure::cached_bytes(format, &caches?))
    }

    /// Returns whether `visit` wants more.
    pub(super) fn list(
        &self,
        target: &Target,
        listing: &mut BlockListing,
        visit: &mut dyn FnMut(AddrRange) -> bool,
    ) -> bool {
        let Some(format) = self.format else {
            listing.knows_caches = false;
            return true;
        };
        let explicit = caches::explicit(target, format, &caches::pointer_variables(target, self.tree, &self.data));
        Lister::new(target, self.threads, explicit, listing).run(self.tree, format, visit)
    }
}
