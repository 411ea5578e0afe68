//! Forked processes that copy the pages which they shared with their parent.
//!
//! Their RSS stays the same while the service's total grows. That is no leak, since it ends when every page has been
//! copied. It is a finding only if it goes on, and the rest of the copies would not fit.

use memsampler_facts::units::size;
use memsampler_recording::schema::{Event, Ledger};

use super::finding::{Finding, Kind, MIB};
use super::series::signed;
use crate::view::View;

/// Every forked process copies a few megabytes, as its stack and its allocator's lists are written to.
const NOTABLE: i64 = 8 * MIB;
const ADVICE: &str = "Write less to what was loaded before the fork: reference counts and a collector's marks are writes \
                      too. Keep large data in flat buffers or in shared memory, or run fewer workers.";

/// What one process or several have copied.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Unsharing {
    /// The bytes that were shared at the start, and have become private.
    pub copied: i64,
    /// The part of those from the last third of the time.
    lately: i64,
    /// The bytes that are still shared, which is the most that can follow.
    still_shared: i64,
}

impl Unsharing {
    /// For a process whose parent is alive. A parent's exit also leaves its child alone with their pages.
    pub(crate) fn of(view: &View<'_>) -> Self {
        let execs = view.record.timeline.events.iter().filter(|event| event.name == Event::EXEC);
        let executed_at = execs.map(|event| event.time).filter(|&time| time <= view.to).max().unwrap_or(0);
        let ledgers = view.ledgers();
        let since = |time: u64| ledgers.iter().find(|ledger| ledger.time >= time.max(executed_at));
        let (Some(first), Some(last)) = (since(0), ledgers.last()) else { return Self::default() };
        let recent = since(view.to - view.length() / 3).unwrap_or(last);
        Self { copied: copied(first, last), lately: copied(recent, last), still_shared: signed(last.copy_on_write) }
    }

    /// Whether it is worth a mention.
    pub fn is_notable(&self) -> bool {
        self.copied >= NOTABLE
    }

    pub(crate) fn plus(self, other: Self) -> Self {
        Self {
            copied: self.copied.saturating_add(other.copied),
            lately: self.lately.saturating_add(other.lately),
            still_shared: self.still_shared.saturating_add(other.still_shared),
        }
    }

    /// In sentences. `largest` is the process that has copied most.
    pub(crate) fn describe(&self, largest: u32) -> String {
        format!(
            "Forked processes have copied {} of the pages that they shared with their parent (copy-on-write), the most \
             in pid {largest}. That unsharing is no leak, and can add at most {} more.",
            size(self.copied),
            size(self.still_shared)
        )
    }
}

/// Pages that were freed are no longer shared either, and new ones are private too. Only a copy does both.
fn copied(before: &Ledger, after: &Ledger) -> i64 {
    let no_longer_shared = before.copy_on_write.saturating_sub(after.copy_on_write);
    signed(no_longer_shared.min(after.private().saturating_sub(before.private())))
}

/// `view` is of the whole service, and `pids` are those that copy, the one with the most first.
pub(crate) fn find(view: &View<'_>, all: Unsharing, pids: Vec<u32>) -> Option<Finding> {
    let last = view.ledgers().last()?;
    let below_limit = last.cgroup.as_ref().and_then(|group| {
        let needed = group.usage.saturating_sub(group.page_cache);
        Some(group.limit?.saturating_sub(needed))
    });
    let room = signed(below_limit.or((last.machine_memory > 0).then_some(last.machine_available))?);
    let goes_on = all.is_notable() && all.lately >= all.copied / 10;
    let summary = format!("{} There is room for only {}.", all.describe(*pids.first()?), size(room));
    (goes_on && all.still_shared > room)
        .then(|| Finding { pids, ..Finding::new(Kind::CopyOnWrite, view, all.copied, summary, ADVICE) })
}
