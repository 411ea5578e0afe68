//! `thread-growth`: the number of threads, or of a runtime's own tasks, keeps growing.

use memsampler_facts::units;
use memsampler_recording::schema::{Content, Metric, Owner, Root};

use super::by_products::{self, first_own, mostly_from};
use super::evidence::Evidence;
use super::finding::{Finding, Kind, MIB, Subject, bytes_of};
use super::growth::Growth;
use super::piles::Pile;
use super::series::{self, Point, signed};
use crate::advice::Clues;
use crate::descriptors::{Countable, OWN_FRAMES};
use crate::groups::{self, Group};
use crate::view::View;

const THREADS: Countable = Countable { plural: "threads", fewest_new: 16, too_many: 1000 };
/// Fewer threads are too many as well, if their stacks are a large part of RSS.
const MANY_THREADS: u64 = 256;
const ADVICE: &str = "Let each thread end, or run the work on a pool. Clients that own a thread, such as for a queue \
                      or a file watcher, must be shared or closed.";
const JOIN_ADVICE: &str = "A thread that has ended keeps its stack until it is joined. Join each thread, or detach it.";

pub(super) fn find(evidence: &Evidence<'_>, earlier: &[Finding]) -> Vec<Finding> {
    let view = evidence.view;
    let threads = series::of_ledgers(view, |ledger| Some(ledger.threads.into()));
    let of_tasks = || {
        let (kind, advice) = view.runtime().tasks?;
        let counts = series::of_gc_heaps(view, |heap| heap.tasks);
        let task = main_task(evidence);
        let starter = task.and_then(|(pile, _)| first_own(view, pile.allocators(view)));
        let mut finding =
            growing(evidence, earlier, kind, &counts, starter).or_else(|| piled_up(evidence, kind, &counts))?;
        if let Some((_, row)) = task {
            finding.summary += &format!(" The most common is {}.", row.type_name);
            finding.subject = Some(Subject { holder: Vec::new(), ..Subject::of(row) });
        }
        Some(Finding { advice: advice.to_owned(), ..finding })
    };
    let of_threads = || {
        let starters = thread_starters(view);
        let clues = Clues { stacks: starters.iter().take(1).map(Group::stack).collect(), names: Vec::new() };
        // Whoever happens to make a pool add a worker is not the reason why its workers are busy.
        let is_pool = starters
            .first()
            .is_some_and(|group| group.attribution(view.tables).involves(OWN_FRAMES.thread_pool_methods));
        let culprit = if is_pool { None } else { first_own(view, starters) };
        let finding =
            growing(evidence, earlier, THREADS, &threads, culprit).or_else(|| piled_up(evidence, THREADS, &threads))?;
        Some(Finding { advice: view.tip(view.runtime().threads, &clues).unwrap_or(ADVICE).to_owned(), ..finding })
    };
    Vec::from_iter(of_tasks().or_else(of_threads).or_else(|| unjoined(evidence, earlier, &threads)))
}

fn growing(
    evidence: &Evidence<'_>,
    earlier: &[Finding],
    kind: Countable,
    counts: &[Point],
    culprit: Option<Group>,
) -> Option<Finding> {
    let view = evidence.view;
    let started = Growth::lasting(counts).filter(|growth| growth.amount >= kind.fewest_new)?;
    let claims = by_products::claims(evidence, earlier, started, &[Owner::ThreadStacks], culprit.as_ref());
    let growth = Growth { amount: bytes_of(&claims), ..started };
    let now = counts.last()?.1;
    let summary = format!(
        "The number of {} grew steadily by {} to {}{}. They cost {}.",
        kind.plural,
        units::count(started.amount),
        units::count(now),
        mostly_from(view, culprit.as_ref()),
        growth.describe()
    );
    let evidence = vec![("threads", now as f64), ("new_threads", started.amount as f64)];
    Some(Finding { culprit, evidence, claims, ..Finding::growing(Kind::ThreadGrowth, view, growth, summary, ADVICE) })
}

/// Far more than a program has use for, whenever they were started.
fn piled_up(evidence: &Evidence<'_>, kind: Countable, counts: &[Point]) -> Option<Finding> {
    let view = evidence.view;
    let count = counts.last()?.1;
    let stacks = by_products::size_of(view, &[Owner::ThreadStacks]);
    let rss = signed(view.ledgers().last()?.needed_rss());
    let is_costly = count >= signed(MANY_THREADS.max(kind.too_many / 4)) && stacks >= (16 * MIB).max(rss / 4);
    if count < signed(kind.too_many) && !is_costly {
        return None;
    }
    let summary =
        format!("There are {} {}, and their stacks take {}.", units::count(count), kind.plural, units::size(stacks));
    Some(Finding {
        evidence: vec![("threads", count as f64)],
        claims: vec![(Owner::ThreadStacks, stacks)],
        ..Finding::new(Kind::ThreadGrowth, view, stacks, summary, ADVICE)
    })
}

/// Stacks that pile up while the number of threads does not.
fn unjoined(evidence: &Evidence<'_>, earlier: &[Finding], threads: &[Point]) -> Option<Finding> {
    let view = evidence.view;
    let reserved = series::of_ledgers(view, |ledger| Some(ledger.holding(Owner::ThreadStacks).reserved));
    let trend = Growth::lasting(&reserved).filter(|_| Growth::lasting(threads).is_none())?;
    let culprit = first_own(view, thread_starters(view));
    let claims = by_products::claims(evidence, earlier, trend, &[Owner::ThreadStacks], culprit.as_ref());
    let growth = Growth { amount: bytes_of(&claims), ..trend };
    // glibc keeps 40 MB of stacks for later threads.
    if trend.amount < 64 * MIB || growth.amount < MIB / 2 || view.runtime().tasks.is_some() {
        return None;
    }
    let from = mostly_from(view, culprit.as_ref());
    let summary = format!("The stacks of threads that have ended pile up{from}. They cost {}.", growth.describe());
    Some(Finding { culprit, claims, ..Finding::growing(Kind::ThreadGrowth, view, growth, summary, JOIN_ADVICE) })
}

/// The kind of task that has the most stack. Its type names its function, and the one that started it.
fn main_task<'e, 'a>(evidence: &'e Evidence<'a>) -> Option<(&'e Pile<'a>, &'a Content)> {
    let piles = evidence.piles.piles.iter().filter(|pile| pile.key.0 == Root::Thread);
    let rows = piles.flat_map(|pile| pile.rows.iter().map(move |&(row, change)| (pile, row, change)));
    let stacks = rows.filter(|(_, row, _)| row.holder.len() <= 2);
    stacks.max_by_key(|&(_, row, change)| (change, row.bytes)).map(|(pile, row, _)| (pile, row))
}

/// The culprits that mapped the stacks of new threads, largest first.
fn thread_starters(view: &View<'_>) -> Vec<Group> {
    let mut rows = view.all_rows(Metric::Reserved).to_vec();
    rows.retain(|row| view.tables.stack(row.stack).take(4).any(|frame| frame.name.contains("pthread_create")));
    groups::new_by_culprit(view.tables, rows)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::synthetic::*;

    fn threads_started_by(stack: &[&str]) -> Synthetic {
        Synthetic::new(".NET 8.0.15")
            .census(|ledger, second| ledger.threads = 10 + second as u32)
            .grows(Owner::ThreadStacks, MIB)
            .samples(Metric::Reserved, stack, |_| 8 * MIB)
    }

    #[test]
    fn threads_are_charged_to_the_code_that_starts_them() {
        let recording = threads_started_by(&["libc.so.6!pthread_create", "Shop.Queue.Connect()"]);
        recording.expect(Kind::ThreadGrowth, 80 * MIB, Some("Shop.Queue.Connect()"));
    }

    #[test]
    fn a_starved_pool_has_no_culprit() {
        let stack = ["libc.so.6!pthread_create", "System.Threading.PortableThreadPool.Add()", "Shop.Cart.Pay()"];
        let found = threads_started_by(&stack).expect(Kind::ThreadGrowth, 80 * MIB, None);
        assert!(found.advice.starts_with("The thread pool"));
    }

    #[test]
    fn goroutines_count_too_also_at_one_look() {
        let recording = Synthetic::new("Go 1.22")
            .gc_heap(|heap, second| heap.tasks = Some(200 * second as u64))
            .grows(Owner::ThreadStacks, MIB);
        assert!(recording.expect(Kind::ThreadGrowth, 80 * MIB, None).advice.contains("goroutine"));
        recording.one_look().expect(Kind::ThreadGrowth, 80 * MIB, None);
    }

    #[test]
    fn stacks_that_outlive_their_threads_ask_for_a_join() {
        let found = Synthetic::new("").grows(Owner::ThreadStacks, MIB).expect(Kind::ThreadGrowth, 80 * MIB, None);
        assert_eq!(found.advice, JOIN_ADVICE);
    }

    #[test]
    fn a_pool_that_has_filled_is_healthy() {
        let recording = Synthetic::new("").census(|ledger, second| ledger.threads = 4 * second.min(20) as u32);
        assert_eq!(recording.kinds(), []);
    }
}
