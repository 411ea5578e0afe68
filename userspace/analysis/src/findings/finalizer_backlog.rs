//! `finalizer-backlog`: native memory waits for a GC to run its finalizers.
//!
//! That looks like a leak until a GC has run, so the rule for leaks from malloc asks here about each suspect.

use memsampler_facts::{SECOND, units};

use super::finding::{Confidence, Finding, Kind, MIB};
use super::growth::Growth;
use super::suspects::Suspect;
use crate::culprit::Attribution;
use crate::descriptors::GcAdvice;
use crate::groups::Group;
use crate::view::View;

const SMALLEST: i64 = 8 * MIB;

/// Reports a suspect whose blocks only finalizers have freed.
pub(super) fn freed_by_finalizers(view: &View<'_>, suspect: &Suspect) -> Option<Finding> {
    let highest = suspect.levels.iter().map(|point| point.1).max()?;
    if highest < SMALLEST || suspect.finalized < SMALLEST.max(suspect.live() / 8) {
        return None;
    }
    let summary = format!(
        "Up to {} from {} waited for a GC, and only finalizers freed it ({} so far).",
        units::size(highest),
        suspect.group.culprit(view.tables),
        units::size(suspect.finalized)
    );
    Some(Finding {
        confidence: Confidence::of_level(view),
        evidence: vec![("finalized_bytes", suspect.finalized as f64)],
        ..Finding::new(Kind::FinalizerBacklog, view, highest, summary, view.gc_advice()?.finalizer_backlog)
    })
}

/// Reports a group that grows steadily in objects with finalizers, while no GC runs.
pub(super) fn awaiting_gc(view: &View<'_>, group: &Group, growth: Growth) -> Option<Finding> {
    let gc = pending_gc(view, group, growth.since)?;
    let summary = format!(
        "{} has left {} in objects that only {} or a finalizer frees, and no GC has run. If nothing refers to them, \
         the next GC frees it; if something does, this is a leak.",
        group.culprit(view.tables),
        growth.describe(),
        gc.release_method
    );
    let finding = Finding::growing(Kind::FinalizerBacklog, view, growth, summary, gc.finalizer_backlog);
    Some(Finding { confidence: Confidence::Medium, ..finding })
}

/// The advice on the GC, if its next run might free the blocks that `group` has left from the time `since` on.
pub(super) fn pending_gc(view: &View<'_>, group: &Group, since: u64) -> Option<&'static GcAdvice> {
    // A GC at the very start had nothing to free, and the finalizers of one at the very end have yet to run.
    let can_have_freed = |end: u64| end > since.saturating_add(SECOND) && end.saturating_add(SECOND / 2) < view.to;
    view.gc_advice().filter(|advice| {
        view.record.process.has_gc_events
            && Attribution::of(view.tables, group.stack()).passes_through(advice.finalized_types)
            && !view.collections().any(|gc| can_have_freed(gc.end))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::synthetic::*;

    const STACK: [&str; 3] = ["libc.so.6!malloc", "System.IO.Compression.Deflater..ctor()", "Shop.Feed.Zip()"];

    #[test]
    fn blocks_that_only_finalizers_free_are_a_backlog() {
        let recording = Synthetic::new(".NET 8.0.15")
            .samples(Metric::MallocLive, &STACK, |second| if second % 20 == 0 { -19 * MIB } else { MIB })
            .samples(Metric::MallocFinalized, &STACK, |second| if second % 20 == 0 { 19 * MIB } else { 0 });
        recording.expect(Kind::FinalizerBacklog, 19 * MIB, Some("Shop.Feed.Zip()"));
    }

    #[test]
    fn growth_in_finalizable_objects_is_a_leak_only_once_a_gc_has_run() {
        let with_gcs = |seconds| Synthetic::new(".NET 8.0.15").leaks(&STACK, MIB).collections(seconds, |_, _| {});
        with_gcs(&[]).expect(Kind::FinalizerBacklog, 80 * MIB, Some("Shop.Feed.Zip()"));
        with_gcs(&[40]).expect(Kind::NativeLeak, 80 * MIB, Some("Shop.Feed.Zip()"));
    }

    #[test]
    fn blocks_that_the_program_frees_are_healthy() {
        let recording = Synthetic::new(".NET 8.0.15")
            .samples(Metric::MallocLive, &STACK, |second| if second % 20 == 0 { -19 * MIB } else { MIB });
        assert_eq!(recording.kinds(), []);
    }
}
