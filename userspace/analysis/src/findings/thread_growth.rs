//! `thread-growth`: the number of threads keeps growing.

use memsampler_facts::units;
use memsampler_recording::schema::{Metric, Owner};

use super::finding::{Finding, Kind};
use super::growth::{self, Growth};
use super::runtime_growth::{cost, first_own, mostly_from};
use crate::culprit::Attribution;
use crate::descriptors::OWN_FRAMES;
use crate::groups::{self, Group};
use crate::view::View;

const FEWEST_THREADS: i64 = 16;
const ADVICE: &str = "Let each thread end, or run the work on a pool. Clients that own a thread, such as for a queue \
                      or a file watcher, must be shared or disposed.";

pub(super) fn find(view: &View<'_>) -> Option<Finding> {
    let counts = growth::series(view, |ledger| Some(ledger.threads.into()));
    let threads = Growth::steady(&counts).filter(|growth| growth.amount >= FEWEST_THREADS)?;
    let growth = cost(view, threads, Owner::ThreadStacks);
    let starters = thread_starters(view);
    let largest = starters.first().map(Group::stack);
    // Whoever happens to make a pool add a worker is not the reason why its workers are busy.
    let is_pool =
        largest.is_some_and(|stack| Attribution::of(view.tables, stack).passes_through(OWN_FRAMES.thread_pool_methods));
    let culprit = if is_pool { None } else { first_own(view, starters) };
    let now = view.ledgers().last()?.threads;
    let summary = format!(
        "Threads grew steadily by {} to {}{}. They cost {}.",
        units::count(threads.amount),
        units::count(now),
        mostly_from(view, culprit.as_ref()),
        growth.describe()
    );
    let advice = view.tip(|advice| advice.threads, largest.as_slice()).unwrap_or(ADVICE);
    let evidence = vec![("threads", f64::from(now)), ("new_threads", threads.amount as f64)];
    Some(Finding { culprit, evidence, ..Finding::growing(Kind::ThreadGrowth, view, growth, summary, advice) })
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
    use crate::findings::finding::MIB;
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
    fn a_pool_that_has_filled_is_healthy() {
        let recording = Synthetic::new("").census(|ledger, second| ledger.threads = 4 * second.min(20) as u32);
        assert_eq!(recording.kinds(), []);
    }
}
