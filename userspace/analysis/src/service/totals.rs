//! The ledgers of several processes, added up over time.
//!
//! The kernel divides each page among the processes that map it. So in a sum of those shares, a page that the processes
//! share counts once, and one that they share with strangers, as a library's is, counts in part.

use memsampler_facts::SECOND;
use memsampler_recording::schema::{Holding, Ledger, Owner};

use super::member::Part;

const MAX_POINTS: u64 = 2000;
const SHORTEST_STEP: u64 = SECOND / 2;

/// The sums at a series of times.
pub(super) struct Totals {
    /// Their resident bytes are the sums of the shares. What cannot be added up is the featured process's.
    pub(super) ledgers: Vec<Ledger>,
    /// The time of each, with the number of processes then.
    pub(super) counts: Vec<(u64, i64)>,
}

pub(super) fn of(parts: &[Part<'_>], featured: Part<'_>) -> Totals {
    let times = times(parts);
    let start_from = |&time: &u64| {
        let base = ledger_at(featured, time).cloned().unwrap_or_default();
        let sums = Ledger { rss: 0, peak_rss: 0, hugetlb: 0, threads: 0, mappings: 0, holdings: Vec::new(), ..base };
        Ledger { time, parts: Vec::new(), shared: 0, copy_on_write: 0, ..sums }
    };
    let mut ledgers: Vec<Ledger> = times.iter().map(start_from).collect();
    let mut counts: Vec<(u64, i64)> = times.iter().map(|&time| (time, 0)).collect();
    for &part in parts {
        let exited = part.record.process.exited.map_or(u64::MAX, |time| part.shifted(time));
        let alive = times.partition_point(|&time| time < part.born())..times.partition_point(|&time| time <= exited);
        for index in alive {
            if let Some(ledger) = ledger_at(part, times[index]) {
                add(&mut ledgers[index], ledger);
                counts[index].1 += 1;
            }
        }
    }
    Totals { ledgers, counts }
}

/// The times of the censuses, as far as they are a step apart, and that of the last.
fn times(parts: &[Part<'_>]) -> Vec<u64> {
    let of_part = |part: &Part<'_>| Vec::from_iter(part.record.ledgers.iter().map(|ledger| part.shifted(ledger.time)));
    let mut times: Vec<u64> = parts.iter().flat_map(of_part).collect();
    times.sort_unstable();
    let Some(&last) = times.last() else { return times };
    let step = SHORTEST_STEP.max(last / MAX_POINTS);
    times.dedup_by(|later, kept| *later - *kept < step);
    times.extend((times.last() != Some(&last)).then_some(last));
    times
}

/// Its latest ledger by then. Its first also stands for the time in which it waited for the attach.
fn ledger_at(part: Part<'_>, time: u64) -> Option<&Ledger> {
    let ledgers = &part.record.ledgers;
    ledgers.get(ledgers.partition_point(|ledger| part.shifted(ledger.time) <= time).saturating_sub(1))
}

fn add(sum: &mut Ledger, ledger: &Ledger) {
    sum.rss = sum.rss.saturating_add(ledger.proportional());
    sum.hugetlb = sum.hugetlb.max(ledger.hugetlb);
    sum.threads = sum.threads.saturating_add(ledger.threads);
    sum.mappings = sum.mappings.saturating_add(ledger.mappings);
    for owner in Owner::ALL.into_iter().filter(|&owner| ledger.holding(owner).reserved > 0) {
        let holding = plus(sum.holding(owner), ledger.holding(owner));
        sum.holdings.retain(|other| other.owner != holding.owner);
        sum.holdings.push(holding);
    }
}

/// The kernel gives no shares of hugetlbfs pages. They are mostly one segment that all map, so the largest stands for all.
fn plus(sum: Holding, one: Holding) -> Holding {
    let share = |bytes: u64| (bytes as f64 * one.proportional as f64 / one.resident.max(1) as f64) as u64;
    Holding {
        owner: sum.owner,
        reserved: sum.reserved.saturating_add(one.reserved),
        committed: sum.committed.saturating_add(one.committed),
        resident: sum.resident.saturating_add(one.proportional),
        proportional: sum.proportional.saturating_add(one.proportional),
        swap: sum.swap.saturating_add(one.swap),
        huge: sum.huge.saturating_add(share(one.huge)),
        lazy_free: sum.lazy_free.saturating_add(share(one.lazy_free)),
        hugetlb: sum.hugetlb.max(one.hugetlb),
    }
}
