//! `finalizer-backlog`: memory waits for a GC to run its finalizers or cleaners.

use memsampler_facts::{SECOND, units};
use memsampler_recording::schema::{Content, Owner, Root};

use super::evidence::Evidence;
use super::finding::{Confidence, Finding, Kind, MIB, Subject, has_any};
use super::growth::Growth;
use super::series::{self, signed};
use super::suspects::Suspect;
use crate::groups::Group;
use crate::view::View;

const SMALLEST: i64 = 8 * MIB;
const ADVICE: &str = "Close each of these objects when it is done with. The GC does not see native memory, so it is in no \
                      hurry to free it.";

pub(super) fn find(evidence: &Evidence<'_>, earlier: &[Finding]) -> Vec<Finding> {
    if has_any(earlier, &[Kind::FinalizerBlocked]) {
        return Vec::new();
    }
    let view = evidence.view;
    let suspects = evidence.suspects.iter().filter(|_| !view.has_partial_coverage());
    let sampled = suspects.filter_map(|suspect| {
        let finding = freed_by_finalizers(view, suspect).or_else(|| awaiting_gc(evidence, suspect))?;
        let subject =
            evidence.fate(&suspect.group).map(|fate| Subject::of(fate.row)).filter(|subject| !subject.is_held());
        let claims = vec![(Owner::MallocInUse, suspect.live().max(1))];
        Some(Finding { culprit: Some(suspect.group.clone()), subject, claims, ..finding })
    });
    let mut found: Vec<Finding> = sampled.collect();
    if found.is_empty() {
        found.extend(looked(evidence));
    }
    let tips = view.runtime().finalizers.map_or(&[][..], |advice| advice.backlog);
    found.into_iter().map(|finding| finding.with_tip(view, tips)).collect()
}

/// Reports a suspect whose blocks only finalizers have freed.
fn freed_by_finalizers(view: &View<'_>, suspect: &Suspect) -> Option<Finding> {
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
        ..Finding::new(Kind::FinalizerBacklog, view, highest, summary, ADVICE)
    })
}

/// Reports a suspect whose blocks pile up behind dead objects, or may do so because no GC has run.
fn awaiting_gc(evidence: &Evidence<'_>, suspect: &Suspect) -> Option<Finding> {
    let view = evidence.view;
    let culprit = suspect.group.culprit(view.tables);
    let fate = evidence.fate(&suspect.group).filter(|_| evidence.piles.knows_garbage());
    if let Some(fate) = fate {
        let growth = suspect.surviving().or_else(|| Growth::overall(&suspect.levels))?;
        let is_backlog = waits(fate.row) && growth.amount >= SMALLEST / 2 && !evidence.is_runtime_work(&suspect.group);
        let summary =
            format!("{culprit} has left {} in objects that are dead, and that no GC has freed yet.", growth.describe());
        return is_backlog.then(|| Finding::growing(Kind::FinalizerBacklog, view, growth, summary, ADVICE));
    }
    let growth = suspect
        .surviving()
        .filter(|growth| growth.amount >= MIB && may_await_gc(view, &suspect.group, growth.since))?;
    let summary = format!(
        "{culprit} has left {} in objects that have a finalizer, and no GC has run. If nothing refers to them, the next \
         GC frees it; if something does, this is a leak.",
        growth.describe()
    );
    let finding = Finding::growing(Kind::FinalizerBacklog, view, growth, summary, ADVICE);
    Some(Finding { confidence: Confidence::Medium, ..finding })
}

/// Whether only a finalizer or a cleaner frees this row. A runtime counts its own buffers, and collects for them.
fn waits(row: &Content) -> bool {
    let is_native = row.owner() == Owner::MallocInUse && !row.is_managed;
    row.fate() == Root::FinalizerQueue || (row.fate() == Root::Garbage && is_native)
}

/// Reports what the last look found behind dead objects.
fn looked(evidence: &Evidence<'_>) -> Option<Finding> {
    let view = evidence.view;
    let sizes = evidence.piles.sizes(waits);
    let bytes = sizes.last()?.1;
    let growth = Growth::of_looks(&sizes).filter(|growth| growth.amount >= SMALLEST);
    let rss = signed(view.ledgers().last()?.needed_rss());
    if growth.is_none() && bytes < (2 * SMALLEST).max(rss / 8) {
        return None;
    }
    let row = evidence.piles.last_look()?.rows.iter().find(|row| waits(row))?;
    let pile = evidence.piles.with_root(row.fate())?;
    let summary = format!(
        "{} belongs to objects that are dead, and waits for a GC and their finalizers. The most is {}.",
        units::size(bytes),
        row.type_name
    );
    let finding = match growth {
        Some(growth) => Finding::growing(Kind::FinalizerBacklog, view, growth, summary, ADVICE),
        None => Finding::new(Kind::FinalizerBacklog, view, bytes, summary, ADVICE),
    };
    Some(Finding {
        culprit: pile.culprits(view).into_iter().next(),
        subject: Some(Subject::of(row)),
        claims: vec![(row.owner(), series::change_since(&sizes, 0).max(0))],
        ..finding
    })
}

/// Whether the next GC might free the blocks that `group` has left from the time `since` on.
pub(super) fn may_await_gc(view: &View<'_>, group: &Group, since: u64) -> bool {
    // A GC at the very start had nothing to free, and the finalizers of one at the very end have yet to run.
    let can_have_freed = |end: u64| end > since.saturating_add(SECOND) && end.saturating_add(SECOND / 2) < view.to;
    view.runtime().finalizers.is_some_and(|advice| {
        view.record.process.has_gc_events
            && group.attribution(view.tables).involves(advice.finalized_types)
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
    fn a_look_tells_dead_owners_from_live_ones_without_a_gc() {
        let leak = || Synthetic::new(".NET 8.0.15").leaks(&STACK, MIB).collections(&[], |_, _| {});
        let dead = leak().held(&[], Some(&STACK), |second| second * MIB);
        dead.expect(Kind::FinalizerBacklog, 80 * MIB, Some("Shop.Feed.Zip()"));
        dead.one_look().expect(Kind::FinalizerBacklog, 80 * MIB, Some("Shop.Feed.Zip()"));
        let live = leak().held(&["Shop.Feed.streams", "GZipStream"], Some(&STACK), |second| second * MIB);
        live.expect(Kind::NativeLeak, 80 * MIB, Some("Shop.Feed.Zip()"));
    }

    #[test]
    fn blocks_that_the_program_frees_are_healthy() {
        let recording = Synthetic::new(".NET 8.0.15")
            .samples(Metric::MallocLive, &STACK, |second| if second % 20 == 0 { -19 * MIB } else { MIB });
        assert_eq!(recording.kinds(), []);
    }
}
