//! What a report comes to, in a word and in a line.

use memsampler_facts::SECOND;
use memsampler_facts::contents::ELIDED;
use memsampler_facts::units::{self, size};
use memsampler_recording::schema::{Ledger, Owner, Root};

use super::evidence::Evidence;
use super::finding::{Finding, MIB};
use super::forecast::Forecast;
use super::gc_heap::last_state;
use super::series::{self, signed};
use super::unexplained::Unexplained;

/// A process must be watched for this long before it is called healthy.
pub(super) const LONG_ENOUGH: u64 = 9 * SECOND;
/// Less than this is not worth a mention.
const NOTABLE: i64 = 8 * MIB;

/// What a report comes to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    /// There are findings.
    Problem,
    /// It was watched for long enough, and nothing is wrong.
    Healthy,
    /// Memory grew or is large, and no rule explains it.
    Unexplained,
    /// There is no telling yet.
    TooShort,
}

impl Verdict {
    /// As reports name it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Problem => "problem",
            Self::Healthy => "healthy",
            Self::Unexplained => "unexplained",
            Self::TooShort => "too-short",
        }
    }
}

/// The verdict and its words.
pub(super) fn of(
    evidence: &Evidence<'_>,
    findings: &[Finding],
    unexplained: Option<&Unexplained>,
) -> (Verdict, String) {
    let view = evidence.view;
    let is_snapshot = view.recording.header.is_snapshot;
    if !findings.is_empty() {
        (Verdict::Problem, format!("Problem: {}.", units::plural(findings.len(), "finding")))
    } else if let Some(unexplained) = unexplained {
        (Verdict::Unexplained, format!("Unexplained: {}", unexplained.summary))
    } else if view.was_oom_killed() {
        (Verdict::Unexplained, "Unexplained: no finding explains the kill.".to_owned())
    } else if let Some(note) = view.no_gc_events_note() {
        (Verdict::TooShort, format!("Cannot tell: {note}."))
    } else if let Some(fact) = main_holder(evidence).or_else(|| main_owner(evidence)).filter(|_| is_snapshot) {
        (Verdict::Unexplained, format!("Unexplained: {fact} One look cannot tell whether that is a leak."))
    } else if let Some(unread) = unread_contents(evidence).filter(|_| is_snapshot) {
        (Verdict::Unexplained, format!("Unexplained: {} of the heaps could not be read.", size(unread)))
    } else if let Some(room) = room_in_gc_heap(evidence).filter(|_| is_snapshot) {
        let fact = format!("the GC keeps {} free for new objects, which is no leak", size(room));
        (Verdict::TooShort, format!("Cannot tell yet: {fact}. One look cannot show whether it needs that much."))
    } else if is_snapshot || view.is_pprof() {
        (Verdict::TooShort, "Cannot tell yet: nothing is wrong at one look, which cannot show what grows.".to_owned())
    } else if view.length() < LONG_ENOUGH {
        (Verdict::TooShort, format!("Cannot tell yet: {} is too short to show a trend.", units::time(view.length())))
    } else {
        let reason: String = harmless_growth(evidence).into_iter().chain(growth_beside_it(evidence)).collect();
        (
            Verdict::Healthy,
            format!("Healthy: nothing kept growing in {}. No findings.{reason}", units::time(view.length())),
        )
    }
}

/// What the headline would have said if there were no findings.
pub(super) fn remark(
    evidence: &Evidence<'_>,
    findings: &[Finding],
    unexplained: Option<&Unexplained>,
) -> Option<String> {
    let holder = || main_holder(evidence).filter(|_| evidence.view.recording.header.is_snapshot);
    unexplained.map(|rest| rest.summary.clone()).or_else(holder).filter(|_| !findings.is_empty())
}

/// The holder that has most of the process's own memory, as a sentence.
fn main_holder(evidence: &Evidence<'_>) -> Option<String> {
    let own = own_memory(evidence.view.ledgers().last()?);
    // Rows that were too small to keep their paths have no one holder.
    let named = evidence.piles.held().filter(|pile| pile.key.0 != Root::Unknown && pile.key.1 != ELIDED);
    let pile = named.max_by_key(|pile| pile.bytes())?;
    let subject = pile.subject().filter(|_| pile.bytes() >= NOTABLE.max(own / 3))?;
    Some(format!("{} holds {}, mostly in {}.", subject.root_name(), size(pile.bytes()), subject.type_name))
}

/// The owner outside the heaps that has most of the process's own memory, as a sentence.
fn main_owner(evidence: &Evidence<'_>) -> Option<String> {
    let ledger = evidence.view.ledgers().last()?;
    let resident = |owner| signed(ledger.holding(owner).needed_resident());
    let owners = [Owner::Unknown, Owner::OtherMmap, Owner::ThreadStacks, Owner::RuntimeCode];
    let owner = owners.into_iter().find(|&owner| resident(owner) >= NOTABLE.max(own_memory(ledger) / 2))?;
    let bytes = size(resident(owner));
    let code_units = last_state(evidence.view).and_then(|heap| heap.code_units).zip(evidence.view.runtime().code_units);
    Some(match (owner, code_units) {
        (Owner::ThreadStacks, _) => format!("the stacks of {} take {bytes}.", units::plural(ledger.threads, "thread")),
        (Owner::RuntimeCode, Some((count, kind))) => {
            format!("the code and types of {} {} take {bytes}.", units::count(count), kind.plural)
        }
        (Owner::RuntimeCode, None) => format!("generated code takes {bytes}."),
        _ => format!("{bytes} is in anonymous mappings that belong to no known heap."),
    })
}

/// What the last look could not read, if that is much of the process.
fn unread_contents(evidence: &Evidence<'_>) -> Option<i64> {
    let unread = signed(evidence.view.looks().last()?.unread);
    (unread >= NOTABLE.max(own_memory(evidence.view.ledgers().last()?) / 3)).then_some(unread)
}

/// RSS without the pages of files.
fn own_memory(ledger: &Ledger) -> i64 {
    signed(ledger.needed_rss()) - signed(ledger.holding(Owner::Files).needed_resident())
}

/// The GC heap's resident memory that holds no object, if that is most of the process.
fn room_in_gc_heap(evidence: &Evidence<'_>) -> Option<i64> {
    let ledger = evidence.view.ledgers().last()?;
    let room = signed(ledger.holding(Owner::GcHeap).needed_resident()) - signed(last_state(evidence.view)?.used);
    (room >= NOTABLE.max(signed(ledger.needed_rss()) / 2)).then_some(room)
}

/// A warning, with a space before it, if something else in the cgroup will fill it within a day.
fn growth_beside_it(evidence: &Evidence<'_>) -> Option<String> {
    const DAY: u64 = 86_400 * SECOND;
    let forecast = Forecast::of(evidence.view).filter(|forecast| forecast.time_left.is_some_and(|time| time <= DAY))?;
    Some(format!(" Its cgroup as a whole does grow: {}.", forecast.describe()?))
}

/// Why RSS rose all the same, as a sentence with a space before it.
fn harmless_growth(evidence: &Evidence<'_>) -> Option<String> {
    let view = evidence.view;
    let rises = Owner::ALL.map(|owner| (series::change_since(&series::footprint(view, owner), view.from), owner));
    let (rise, owner) = rises.into_iter().max().filter(|&(rise, _)| rise >= NOTABLE)?;
    let is_garbage = evidence.piles.with_root(Root::Garbage).is_some_and(|pile| pile.change() >= rise / 2);
    let why = match owner {
        Owner::Files | Owner::SharedMemory => "as its pages were first touched",
        _ if is_garbage => "with garbage that the GC has yet to collect",
        _ if !series::troughs(&series::footprint(view, owner)).is_empty() => "and has also fallen again",
        _ => "and did not go on",
    };
    Some(format!(" {} rose by {}, {why}.", owner.name(), size(rise)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::synthetic::*;

    #[test]
    fn one_look_cannot_call_a_process_healthy() {
        let assessment = Synthetic::new("").one_look().assess();
        assert_eq!(assessment.verdict, Verdict::TooShort);
        assert!(assessment.next_steps[0].contains("--duration"));
    }

    #[test]
    fn one_look_names_a_large_owner_outside_the_heaps() {
        for (owner, words) in [(Owner::Unknown, "no known heap"), (Owner::ThreadStacks, "the stacks of")] {
            let assessment = Synthetic::new("").grows(owner, MIB).one_look().assess();
            assert_eq!(assessment.verdict, Verdict::Unexplained);
            assert!(assessment.headline.contains(words), "{}", assessment.headline);
        }
    }

    #[test]
    fn many_small_holders_are_not_taken_for_one() {
        let recording = Synthetic::new("").held(&[ELIDED, "Route"], None, |_| 57 * MIB).one_look();
        assert_eq!(recording.assess().verdict, Verdict::TooShort);
    }

    #[test]
    fn one_look_that_missed_much_does_not_say_that_nothing_is_wrong() {
        let mut recording = Synthetic::new("").held(&["routes", "Route"], None, |_| MIB).one_look();
        recording.record().contents[0].unread = 100 << 20;
        assert_eq!(recording.assess().verdict, Verdict::Unexplained);
    }

    #[test]
    fn one_look_states_the_room_that_a_gc_may_be_about_to_use() {
        let recording = Synthetic::new(".NET 8.0.15").gc_heap(|heap, _| {
            heap.committed = 400 << 20;
            heap.used = 10 << 20;
            heap.budget = Some(400 << 20);
        });
        let headline = recording.one_look().assess().headline;
        assert!(headline.contains("the GC keeps 390 MiB free for new objects"), "{headline}");
    }

    #[test]
    fn a_healthy_process_is_told_why_it_grew() {
        let headline = Synthetic::new("").grows(Owner::Files, MIB).assess().headline;
        assert!(headline.ends_with("files rose by 80.0 MiB, as its pages were first touched."), "{headline}");
    }
}
