//! `finalizer-blocked`: the finalizer thread makes no progress.

use memsampler_facts::{MILLISECOND, SECOND, units};
use memsampler_recording::schema::{Event, Owner};

use super::finding::{Confidence, Finding, Kind};
use super::growth;
use crate::culprit::Attribution;
use crate::groups::Group;
use crate::view::View;

/// For how many nanoseconds, up to its latest sample, the finalizer thread has made no progress.
struct Stall {
    /// It was asleep and never ran.
    asleep: u64,
    /// It was inside the same finalizer, whether it ran or not.
    in_finalizer: u64,
}

pub(super) fn find(view: &View<'_>) -> Option<Finding> {
    let samples = samples_of_current_run(view);
    let latest = *samples.first()?;
    let culprit = Group::of_stack(latest.stack);
    let (confidence, observed, what) = judge(view, &stall(view, &samples)?, culprit.culprit(view.tables))?;
    let rise = |owner| growth::rise(&growth::footprint(view, owner), view.from, view.to);
    let bytes = rise(Owner::GcHeap) + rise(Owner::MallocInUse);
    let waiting = view.collections().map(|gc| gc.finalizable_objects).fold(0, u64::saturating_add);
    let summary = format!(
        "The finalizer thread {what}. There is only one, so no object with a finalizer is freed, nor its native memory."
    );
    let evidence = vec![("thread", f64::from(latest.tid)), ("objects_queued", waiting as f64)];
    let finding = Finding::new(Kind::FinalizerBlocked, view, bytes, summary, view.gc_advice()?.finalizer_blocked);
    Some(Finding { confidence, observed, evidence, culprit: Some(culprit), ..finding })
}

/// The samples of the finalizer thread since it was last idle or finished a run, latest first.
fn samples_of_current_run<'a>(view: &View<'a>) -> Vec<&'a Event> {
    let timeline = &view.record.timeline;
    let finished_runs = timeline.finalizer_runs.iter().filter(|run| run.finished.is_some() && run.time <= view.to);
    let last_end = finished_runs.map(|run| run.time).max();
    let is_sample =
        |event: &&Event| event.provider.is_empty() && event.name == Event::FINALIZER_SEEN && event.time <= view.to;
    let samples = timeline.events.iter().rev().filter(is_sample);
    samples.take_while(|sample| sample.stack != 0 && last_end.is_none_or(|end| sample.time > end)).collect()
}

fn field(sample: &Event, key: &str) -> Option<i64> {
    sample.fields.iter().find(|field| field.key == key)?.number
}

fn stall(view: &View<'_>, samples: &[&Event]) -> Option<Stall> {
    let latest = samples.first()?;
    let duration_of = |holds: &dyn Fn(&Event) -> bool| {
        let earliest = samples.iter().take_while(|sample| holds(sample)).last();
        earliest.map_or(0, |earliest| latest.time.saturating_sub(earliest.time))
    };
    let finalizer_of = |sample: &Event| Attribution::of(view.tables, sample.stack).outermost_own();
    let finalizer = finalizer_of(latest);
    Some(Stall {
        asleep: duration_of(&|sample| {
            field(sample, "runs") == field(latest, "runs") && field(sample, "asleep") == Some(1)
        }),
        in_finalizer: duration_of(&|sample| finalizer_of(sample) == finalizer),
    })
}

/// The confidence, the duration and the words for a stall in `method`, if it is long enough to report.
fn judge(view: &View<'_>, stall: &Stall, method: &str) -> Option<(Confidence, u64, String)> {
    let &Stall { asleep, in_finalizer } = stall;
    if view.recording.header.is_snapshot {
        let confidence = if asleep == in_finalizer { Confidence::Medium } else { Confidence::Low };
        let what = format!("was inside {method} at each of three looks");
        (in_finalizer >= 250 * MILLISECOND).then_some((confidence, in_finalizer, what))
    } else if asleep >= 3 * SECOND / 2 {
        let confidence = if asleep >= 4 * SECOND { Confidence::of_level(view) } else { Confidence::Medium };
        Some((confidence, asleep, format!("has been blocked in {method} for at least {}", units::time(asleep))))
    } else if in_finalizer >= 3 * SECOND {
        let what = format!("has been in {method} for {}, looping or too slow to keep up", units::time(in_finalizer));
        Some((Confidence::Medium, in_finalizer, what))
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::findings::finding::MIB;
    use crate::synthetic::*;

    const STACK: [&str; 2] = ["System.Threading.Monitor.Enter()", "Shop.Session.Finalize()"];

    #[test]
    fn a_sleeping_finalizer_is_charged_with_the_growth() {
        let recording = Synthetic::new(".NET 8.0.15").grows(Owner::GcHeap, MIB).finalizer_seen(&STACK, &[70, 75, 80]);
        let found = recording.expect(Kind::FinalizerBlocked, 80 * MIB, Some("Shop.Session.Finalize()"));
        assert_eq!((found.confidence, found.observed), (Confidence::High, 10 * SECOND));
    }

    #[test]
    fn it_comes_before_the_leaks_that_it_may_explain() {
        let recording =
            Synthetic::new(".NET 8.0.15").leaks(&["Shop.Feed.Zip()"], MIB).finalizer_seen(&STACK, &[70, 80]);
        let found = recording.findings();
        assert_eq!(recording.kinds(), [Kind::FinalizerBlocked, Kind::NativeLeak]);
        assert!(found[1].advice.contains("blocked finalizer"));
    }

    #[test]
    fn a_thread_that_has_since_been_idle_is_healthy() {
        let recording = Synthetic::new(".NET 8.0.15").finalizer_seen(&STACK, &[60, 70]).finalizer_seen(&[], &[80]);
        assert_eq!(recording.kinds(), []);
    }
}
