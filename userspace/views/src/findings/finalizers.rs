//! `finalizer-blocked` and `finalizer-backlog`.

use memsampler_facts::{MILLISECOND, SECOND};
use memsampler_recording::schema::{Event, Owner};

use super::growth::{self, Growth};
use super::leaks::Suspect;
use super::{Confidence, Finding, Kind, MIB};
use crate::culprit::{Blame, Group};
use crate::units;
use crate::view::View;

const SMALLEST_BACKLOG: i64 = 8 * MIB;
/// Framework types that keep their native memory in a SafeHandle, which has a finalizer.
const HANDLE_OWNERS: [&str; 12] = [
    "System.IO.Compression.",
    "System.Security.Cryptography.",
    "System.Net.Security.",
    "System.Net.Quic.",
    "System.Globalization.CompareInfo.",
    "Microsoft.Win32.SafeHandles.",
    "Microsoft.Data.Sqlite.",
    "Interop.Crypto.",
    "Interop.Ssl.",
    "Interop.ZLib.",
    "Interop.Brotli.",
    "SkiaSharp.",
];
pub(super) const DISPOSE: &str = "Dispose the object that this method creates, with `using`. The GC does not see native memory, \
                                  so it is in no hurry to run the finalizer.";

pub(super) fn is_behind_a_handle(blame: &Blame<'_>) -> bool {
    blame.passes_through(&HANDLE_OWNERS)
}

/// Whether the next GC might free these blocks, for all that is known.
pub(super) fn may_await_a_gc(view: &View<'_>, blame: &Blame<'_>, since: u64) -> bool {
    let can_have_acted = |end: u64| end > since.saturating_add(SECOND) && end.saturating_add(SECOND / 2) < view.to;
    view.record.process.has_gc_events
        && is_behind_a_handle(blame)
        && !view.collections().any(|gc| can_have_acted(gc.end))
}

/// `growth` is the suspect's, if it grows steadily.
pub(super) fn backlog(view: &View<'_>, suspect: &Suspect, growth: Option<Growth>) -> Option<Finding> {
    let blame = Blame::of(view.tables, suspect.group.stack());
    let highest = suspect.levels.iter().map(|point| point.1).max()?;
    if suspect.finalized >= SMALLEST_BACKLOG && highest >= SMALLEST_BACKLOG && suspect.finalized >= suspect.live() / 8 {
        let [highest_text, finalized] = [highest, suspect.finalized].map(units::size);
        let summary = format!(
            "Up to {highest_text} from {} waited for a GC, and only finalizers freed it ({finalized} so far).",
            blame.culprit()
        );
        let finding = Finding::new(Kind::FinalizerBacklog, view, highest, summary, DISPOSE);
        let confidence = Confidence::of_level(view);
        return Some(Finding { confidence, evidence: vec![("finalized_bytes", suspect.finalized as f64)], ..finding });
    }
    let growth = growth.filter(|growth| may_await_a_gc(view, &blame, growth.since))?;
    let summary = format!(
        "{} has left {} in objects that only Dispose or a finalizer frees, and no GC has run. If nothing refers to them, \
         the next GC frees it; if something does, this is a leak.",
        blame.culprit(),
        growth.describe()
    );
    Some(Finding {
        confidence: Confidence::Medium,
        ..Finding::growing(Kind::FinalizerBacklog, view, growth, summary, DISPOSE)
    })
}

fn field(look: &Event, key: &str) -> Option<i64> {
    look.fields.iter().find(|field| field.key == key)?.number
}

pub(super) fn blocked(view: &View<'_>) -> Option<Finding> {
    let timeline = &view.record.timeline;
    let last_end = timeline
        .finalizer_runs
        .iter()
        .filter(|run| run.finished.is_some() && run.time <= view.to)
        .map(|run| run.time)
        .max();
    let is_look =
        |event: &&Event| event.provider.is_empty() && event.name == Event::FINALIZER_SEEN && event.time <= view.to;
    let looks = timeline.events.iter().rev().filter(is_look);
    let looks: Vec<&Event> =
        looks.take_while(|look| look.stack != 0 && last_end.is_none_or(|end| look.time > end)).collect();
    let last = *looks.first()?;
    let blame = Blame::of(view.tables, last.stack);
    let unmoved =
        looks.iter().take_while(|look| field(look, "runs") == field(last, "runs") && field(look, "asleep") == Some(1));
    let asleep_for = unmoved.last().map_or(0, |first| last.time.saturating_sub(first.time));
    let same_method =
        looks.iter().take_while(|look| Blame::of(view.tables, look.stack).outermost_own() == blame.outermost_own());
    let inside_for = last.time.saturating_sub(same_method.last()?.time);

    let method = blame.culprit();
    let (confidence, observed, what) = match (view.recording.header.is_snapshot, asleep_for, inside_for) {
        (true, _, length) if length >= 250 * MILLISECOND => {
            let confidence = if asleep_for == length { Confidence::Medium } else { Confidence::Low };
            (confidence, length, format!("was inside {method} at each of three looks"))
        }
        (false, length, _) if length >= 3 * SECOND / 2 => {
            let confidence =
                if length >= 4 * SECOND && !view.is_cold_start() { Confidence::High } else { Confidence::Medium };
            (confidence, length, format!("has been blocked in {method} for at least {}", units::time(length)))
        }
        (false, _, length) if length >= 3 * SECOND => (
            Confidence::Medium,
            length,
            format!("has been in {method} for {}, looping or too slow to keep up", units::time(length)),
        ),
        _ => return None,
    };
    let rise = |points: Vec<growth::Point>| {
        (growth::level(&points, view.to) - growth::level(&points, view.from)).max(0.0) as i64
    };
    let bytes = rise(growth::footprint(view, Owner::GcHeap)) + rise(growth::footprint(view, Owner::MallocInUse));
    let waiting = view.collections().map(|gc| gc.finalizable_objects).fold(0, u64::saturating_add);
    let summary = format!(
        "The finalizer thread {what}. There is only one, so no object with a finalizer is freed, nor its native memory."
    );
    let advice = "A finalizer must never lock, wait or do I/O. Move that work to Dispose, and dispose the object. \
                  Until the thread goes on, only a restart frees the memory.";
    let evidence = vec![("thread", f64::from(last.tid)), ("objects_queued", waiting as f64)];
    let finding = Finding::new(Kind::FinalizerBlocked, view, bytes, summary, advice);
    Some(Finding { confidence, observed, evidence, culprit: Some(Group::of_stack(last.stack)), ..finding })
}
