//! What a view knows of the process, beside its stacks.

use memsampler_facts::SECOND;
use memsampler_recording::schema::{Collection, Holding, Ledger, Metric, Owner};

use crate::culprit;
use crate::view::{Row, View};

/// The parts of the GC heap, in the order of a collection's sizes.
pub(crate) const GENERATIONS: [&str; 5] = ["gen0", "gen1", "gen2", "large", "pinned"];
/// A process younger than this is still loading, compiling and filling its pools.
const WARM_UP: u64 = 60 * SECOND;

/// What all owners have together.
pub(crate) fn total(ledger: &Ledger) -> Holding {
    let sum = |field: fn(&Holding) -> u64| ledger.holdings.iter().map(field).fold(0, u64::saturating_add);
    Holding {
        owner: 0,
        reserved: sum(|one| one.reserved),
        committed: sum(|one| one.committed),
        resident: ledger.rss,
        swap: sum(|one| one.swap),
        huge: sum(|one| one.huge),
        lazy_free: ledger.lazy_free(),
        hugetlb: sum(|one| one.hugetlb),
    }
}

impl<'a> View<'a> {
    pub(crate) fn has_exited(&self) -> bool {
        self.record.process.exited.is_some_and(|exited| exited <= self.to)
    }

    pub(crate) fn was_oom_killed(&self) -> bool {
        self.has_exited() && self.record.process.oom_killed
    }

    /// Nanoseconds in the range.
    pub(crate) fn length(&self) -> u64 {
        self.to.saturating_sub(self.from)
    }

    /// From the last one before the range to the last one in it.
    pub(crate) fn ledgers(&self) -> &'a [Ledger] {
        let until = |time| self.record.ledgers.partition_point(|ledger| ledger.time <= time);
        self.record.ledgers.get(until(self.from).saturating_sub(1)..until(self.to)).unwrap_or_default()
    }

    pub(crate) fn collections(&self) -> impl Iterator<Item = &'a Collection> + use<'a> {
        let range = self.from..=self.to;
        self.record.timeline.collections.iter().filter(move |gc| range.contains(&gc.end))
    }

    pub(crate) fn setting(&self, key: &str) -> Option<&'a str> {
        self.record.process.settings.iter().find(|setting| setting.key == key).map(|setting| setting.text.as_str())
    }

    pub(crate) fn is_cold_start(&self) -> bool {
        self.record.process.age.saturating_add(self.to) < WARM_UP
    }

    /// Nanoseconds until the cgroup is full, at `rate` bytes a second. The kernel drops cached files first.
    pub(crate) fn time_to_limit(&self, rate: f64) -> Option<u64> {
        if self.was_oom_killed() {
            return None;
        }
        let last = self.ledgers().last()?;
        let group = last.cgroup.as_ref()?;
        let droppable = group.page_cache.saturating_add(last.lazy_free());
        let room = group.limit?.saturating_sub(group.usage.saturating_sub(droppable));
        (rate > 0.0).then(|| (room as f64 / rate * SECOND as f64) as u64)
    }

    pub(crate) fn label_of(&self, row: &Row, key: &str) -> Option<&'a str> {
        self.tables.labels(row.labels).iter().find(|label| label.key == key).map(|label| label.text.as_str())
    }

    /// The rows of `gc-live` whose objects have a finalizer.
    pub(crate) fn finalizable(&self, rows: &[Row]) -> Vec<Row> {
        rows.iter().filter(|row| self.label_of(row, "finalizable") == Some("yes")).copied().collect()
    }

    /// The pages that `owner` gained, whether the query shows them or not.
    pub(crate) fn pages_of(&self, owner: Owner) -> Vec<Row> {
        let rows = self.all_rows(Metric::Resident).iter();
        rows.filter(|row| self.label_of(row, "owner") == Some(owner.label()) && culprit::is_new(self.tables, row))
            .copied()
            .collect()
    }

    /// Whether some frees go past the shim, so that a block which looks live may not be.
    pub(crate) fn frees_escape(&self) -> bool {
        self.is_shim() && self.record.quality.missed_frees > self.record.quality.lost_events
    }

    pub(crate) fn is_shim(&self) -> bool {
        self.recording.header.malloc_mode == "shim"
    }
}
