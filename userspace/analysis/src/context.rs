//! What a view knows of the process, beside its stacks.

use memsampler_facts::SECOND;
use memsampler_recording::schema::{Collection, Holding, Ledger, Metric, Owner};

use crate::cgroup;
use crate::escape::printable;
use crate::groups;
use crate::rows::Row;
use crate::view::View;

/// The parts of the GC heap, in the order of a collection's sizes.
pub const GENERATIONS: [&str; 5] = ["gen0", "gen1", "gen2", "large", "pinned"];
/// A process younger than this is still loading, compiling and filling its pools.
const WARM_UP: u64 = 60 * SECOND;
const MAX_OTHER_ALLOCATORS: usize = 4;

/// What all owners have together.
pub fn total_holding(ledger: &Ledger) -> Holding {
    let sum = |field: fn(&Holding) -> u64| ledger.holdings.iter().map(field).fold(0, u64::saturating_add);
    Holding {
        owner: 0,
        reserved: sum(|one| one.reserved),
        committed: sum(|one| one.committed),
        resident: ledger.rss,
        proportional: ledger.proportional(),
        swap: sum(|one| one.swap),
        huge: sum(|one| one.huge),
        lazy_free: ledger.lazy_free(),
        hugetlb: sum(|one| one.hugetlb),
    }
}

impl<'a> View<'a> {
    /// Whether the process exited within the range.
    pub fn has_exited(&self) -> bool {
        self.record.process.exited.is_some_and(|exited| exited <= self.to)
    }

    /// Whether the OOM killer took the process within the range.
    pub fn was_oom_killed(&self) -> bool {
        self.has_exited() && self.record.process.oom_killed
    }

    /// Nanoseconds in the range.
    pub fn length(&self) -> u64 {
        self.to.saturating_sub(self.from)
    }

    /// The ledgers from the last one before the range to the last one in it.
    pub fn ledgers(&self) -> &'a [Ledger] {
        let until = |time| self.record.ledgers.partition_point(|ledger| ledger.time <= time);
        self.record.ledgers.get(until(self.from).saturating_sub(1)..until(self.to)).unwrap_or_default()
    }

    /// The garbage collections that ended in the range.
    pub fn collections(&self) -> impl Iterator<Item = &'a Collection> + use<'a> {
        let range = self.from..=self.to;
        self.record.timeline.collections.iter().filter(move |gc| range.contains(&gc.end))
    }

    pub(crate) fn setting(&self, key: &str) -> Option<&'a str> {
        self.record.process.settings.iter().find(|setting| setting.key == key).map(|setting| setting.text.as_str())
    }

    pub(crate) fn is_cold_start(&self) -> bool {
        // A core does not tell the age of its process.
        !self.is_from_core() && self.record.process.age.saturating_add(self.to) < WARM_UP
    }

    /// Whether the process was still warming up when the range began.
    pub(crate) fn began_cold(&self) -> bool {
        self.record.process.age.saturating_add(self.from) < WARM_UP
    }

    /// Nanoseconds until the cgroup is full, at `rate` bytes a second. The kernel drops cached files first.
    pub fn time_to_limit(&self, rate: f64) -> Option<u64> {
        if self.was_oom_killed() {
            return None;
        }
        let last = self.ledgers().last()?;
        let headroom = last.cgroup.as_ref()?.limit?.saturating_sub(cgroup::undroppable(last)?);
        (rate > 0.0).then(|| (headroom as f64 / rate * SECOND as f64) as u64)
    }

    /// The text of the row's label with this key.
    pub fn label_of(&self, row: &Row, key: &str) -> Option<&'a str> {
        self.tables.labels(row.labels).iter().find(|label| label.key == key).map(|label| label.text.as_str())
    }

    /// The rows of `gc-live` whose objects have a finalizer.
    pub fn finalizable(&self, rows: &[Row]) -> Vec<Row> {
        rows.iter().filter(|row| self.label_of(row, "finalizable") == Some("yes")).copied().collect()
    }

    /// The pages that `owner` gained, whether the query shows them or not.
    pub(crate) fn pages_of(&self, owner: Owner) -> Vec<Row> {
        let rows = self.all_rows(Metric::Resident).iter();
        rows.filter(|row| self.label_of(row, "owner") == Some(owner.label()) && groups::is_new(self.tables, row))
            .copied()
            .collect()
    }

    /// Whether some frees bypass the shim, so that a block which looks live may not be.
    pub fn frees_bypass_shim(&self) -> bool {
        self.is_shim() && self.record.quality.missed_frees > self.record.quality.lost_events
    }

    /// Whether malloc was watched with such gaps that live blocks are only candidates.
    pub(crate) fn has_partial_coverage(&self) -> bool {
        self.coverage.is_partial(self.length())
    }

    /// The names of the allocators whose heaps cannot be read, joined by `and`.
    pub fn other_allocators(&self) -> Option<String> {
        let found = self.ledgers().last().into_iter().flat_map(|ledger| &ledger.other_allocators);
        let mut names: Vec<_> = found.take(MAX_OTHER_ALLOCATORS).map(|name| printable(name)).collect();
        names.extend(self.setting("--alloc-fn").map(|_| "the custom allocator".into()));
        (!names.is_empty()).then(|| names.join(" and "))
    }

    pub(crate) fn is_shim(&self) -> bool {
        self.recording.header.malloc_mode == "shim"
    }
}

/// The difference between two sizes.
pub fn delta(before: u64, after: u64) -> i64 {
    (after as i64).saturating_sub(before as i64)
}
