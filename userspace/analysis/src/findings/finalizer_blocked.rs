//! `finalizer-blocked`: the finalizer thread makes no progress.

use memsampler_facts::{MILLISECOND, SECOND, units};
use memsampler_recording::schema::{Content, Event, Owner, Root};

use super::evidence::Evidence;
use super::finding::{Confidence, Finding, Kind, bytes_of};
use super::growth::Growth;
use super::series;
use crate::culprit::Attribution;
use crate::groups::Group;
use crate::view::View;

const FEWEST_QUEUED: i64 = 100;

/// For how many nanoseconds, up to its latest sample, the finalizer thread has made no progress.
struct Stall {
    /// It was asleep and never ran.
    asleep: u64,
    /// It was inside the same finalizer, whether it ran or not.
    in_finalizer: u64,
}

pub(super) fn find(evidence: &Evidence<'_>, earlier: &[Finding]) -> Vec<Finding> {
    Vec::from_iter(by_stack(evidence, earlier).or_else(|| by_queue(evidence, earlier)))
}

fn by_stack(evidence: &Evidence<'_>, earlier: &[Finding]) -> Option<Finding> {
    let view = evidence.view;
    let samples = samples_of_current_run(view);
    let latest = *samples.first()?;
    let culprit = Group::of_stack(latest.stack);
    let (confidence, observed, what) = judge(view, &stall(view, &samples)?, culprit.culprit(view.tables))?;
    let finding = report(evidence, earlier, &what)?;
    let waiting = view.collections().map(|gc| gc.finalizable_objects).fold(0, u64::saturating_add);
    let evidence = vec![("thread", f64::from(latest.tid)), ("objects_queued", waiting as f64)];
    Some(Finding { confidence, observed, evidence, culprit: Some(culprit), ..finding })
}

/// Where the thread's stack is not sampled, its queue shows that it does not keep up.
fn by_queue(evidence: &Evidence<'_>, earlier: &[Finding]) -> Option<Finding> {
    let queued = series::of_gc_heaps(evidence.view, |heap| heap.awaiting_finalizer);
    let growth = Growth::lasting(&queued).filter(|growth| growth.amount >= FEWEST_QUEUED)?;
    let what = format!("is blocked or too slow: its queue grew by {}", units::plural(growth.amount, "object"));
    let finding = report(evidence, earlier, &what)?;
    Some(Finding { evidence: vec![("objects_queued", queued.last()?.1 as f64)], ..finding })
}

/// All growth of the heaps may be waiting for the thread, except what a look shows to be alive.
fn report(evidence: &Evidence<'_>, earlier: &[Finding], what: &str) -> Option<Finding> {
    let view = evidence.view;
    let claim = |owner| {
        let is_alive =
            |row: &Content| row.owner() == owner && !matches!(row.root(), Root::Garbage | Root::FinalizerQueue);
        let alive =
            if evidence.piles.knows_garbage() { series::change_since(&evidence.piles.sizes(is_alive), 0) } else { 0 };
        (owner, (evidence.unclaimed(owner, view.from, earlier) - alive.max(0)).max(0))
    };
    let claims = vec![claim(Owner::GcHeap), claim(Owner::MallocInUse)];
    let queue = evidence.piles.with_root(Root::FinalizerQueue);
    let bytes =
        if view.recording.header.is_snapshot { queue.map_or(0, |pile| pile.bytes()) } else { bytes_of(&claims) };
    let summary = format!(
        "The finalizer thread {what}. There is only one, so no object with a finalizer is freed, nor its native memory."
    );
    let finding = Finding::new(Kind::FinalizerBlocked, view, bytes, summary, view.runtime().finalizers?.blocked);
    Some(Finding { claims, subject: queue.and_then(|pile| pile.subject()), ..finding })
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
    fn what_waits_for_it_is_no_second_finding() {
        let recording =
            Synthetic::new(".NET 8.0.15").leaks(&["Shop.Feed.Zip()"], MIB).finalizer_seen(&STACK, &[70, 80]);
        recording.expect(Kind::FinalizerBlocked, 80 * MIB, Some("Shop.Session.Finalize()"));
    }

    #[test]
    fn a_queue_that_keeps_growing_shows_it_too() {
        let recording = Synthetic::new("OpenJDK 21").gc_heap(|heap, second| {
            heap.awaiting_finalizer = Some(100 * second as u64);
            heap.used = second as u64 * (1 << 20);
        });
        recording.expect(Kind::FinalizerBlocked, 80 * MIB, None);
    }

    #[test]
    fn a_thread_that_has_since_been_idle_is_healthy() {
        let recording = Synthetic::new(".NET 8.0.15").finalizer_seen(&STACK, &[60, 70]).finalizer_seen(&[], &[80]);
        assert_eq!(recording.kinds(), []);
    }
}
