//! `native-leak`, and `finalizer-backlog`, which looks the same until a GC has run.

mod mapped;

use mapped::mapped;
use memsampler_facts::SECOND;
use memsampler_recording::schema::{Holding, Metric, Owner};
use rustc_hash::FxHashMap;

use super::advice::{self, Runtime};
use super::growth::{self, Growth, Point};
use super::{CONVINCING, Confidence, Finding, Kind, MIB, allocator, finalizers};
use crate::culprit::{self, Blame, Group};
use crate::units;
use crate::view::View;

const SMALLEST_LEAK: i64 = MIB / 8;
/// Without a culprit in the program, growth must be beyond what a runtime does while it warms up.
const SMALLEST_ANONYMOUS_LEAK: i64 = 12 * MIB;
const MAX_CULPRITS: usize = 16;
const MAX_FINDINGS: usize = 3;

/// A group of stacks over time.
pub(super) struct Suspect {
    pub(super) group: Group,
    /// Its live bytes.
    pub(super) levels: Vec<Point>,
    /// Its bytes that are live at the end, summed up to each time of birth.
    pub(super) survivors: Vec<Point>,
    /// Its bytes that finalizers freed.
    pub(super) finalized: i64,
}

fn suspects(view: &View<'_>) -> Vec<Suspect> {
    // Also the stacks that a finalizer has just emptied.
    let rows = [Metric::MallocLive, Metric::MallocFinalized].into_iter().flat_map(|metric| view.rows(metric));
    let mut groups = culprit::growth(view.tables, rows.collect());
    groups.truncate(MAX_CULPRITS);
    let index: FxHashMap<u32, usize> =
        groups.iter().enumerate().flat_map(|(at, group)| group.rows.iter().map(move |row| (row.stack, at))).collect();
    // Only blocks from after the last gap are known to be live.
    let from = view
        .coverage
        .last_gap
        .filter(|_| !view.coverage.is_partial(view.length()))
        .map_or(view.from, |gap| gap.div_ceil(SECOND) * SECOND);
    let first_born = (from / SECOND) as u32 + 1;
    let start = vec![(from, 0)];
    let mut suspects: Vec<Suspect> = groups
        .into_iter()
        .map(|group| Suspect { group, levels: start.clone(), survivors: start.clone(), finalized: 0 })
        .collect();

    let mut by_birth = vec![std::collections::BTreeMap::<u32, i64>::new(); suspects.len()];
    for interval in view.intervals_until(view.to).filter(|interval| interval.end > from) {
        suspects.iter_mut().for_each(|suspect| suspect.levels.push((interval.end, suspect.live())));
        let in_range = |metric| {
            view.changes_in(interval, metric)
                .filter(|row| row.born >= first_born)
                .filter_map(|row| Some((*index.get(&row.stack)?, row)))
        };
        for (at, row) in in_range(Metric::MallocLive) {
            let level = suspects[at].levels.last_mut().map(|point| &mut point.1);
            for sum in level.into_iter().chain([by_birth[at].entry(row.born).or_default()]) {
                *sum = sum.saturating_add(row.sum.value);
            }
        }
        in_range(Metric::MallocFinalized)
            .for_each(|(at, row)| suspects[at].finalized = suspects[at].finalized.saturating_add(row.sum.value));
    }
    for (suspect, births) in suspects.iter_mut().zip(by_birth) {
        let (mut births, mut sum) = (births.into_iter().peekable(), 0i64);
        for &(time, _) in &suspect.levels[1..] {
            while let Some((_, bytes)) = births.next_if(|&(born, _)| u64::from(born) <= time.div_ceil(SECOND)) {
                sum = sum.saturating_add(bytes);
            }
            suspect.survivors.push((time, sum));
        }
    }
    suspects
}

impl Suspect {
    pub(super) fn live(&self) -> i64 {
        self.levels.last().map_or(0, |point| point.1)
    }

    /// Blocks from every part of the range are still there. A pool that grows and replaces its blocks has only young ones.
    fn steady_growth(&self) -> Option<Growth> {
        let enough = |growth: &Growth| {
            growth.amount >= SMALLEST_LEAK && self.group.sum.margin() <= 0.7 * self.group.sum.value as f64
        };
        Growth::steady(&self.levels).and(Growth::steady(&self.survivors)).filter(enough)
    }
}

/// The allocator's own count of bytes in use, from the ledgers that have all of it.
fn in_use(view: &View<'_>) -> Vec<Point> {
    growth::series(view, |ledger| {
        ledger.malloc.filter(|malloc| malloc.unread == 0).map(|_| ledger.holding(Owner::MallocInUse).committed)
    })
}

pub(super) fn find(view: &View<'_>, runtime_is_explained: bool, finalizer_is_blocked: bool) -> Vec<Finding> {
    let (of_glibc, has_others) = (in_use(view), allocator::others(view).is_some());
    // Other allocators keep no total that can be read, so their pages stand in, or their address space if it is untouched.
    let held = |measure| if has_others { allocator::held_by_any(view, measure) } else { of_glibc.clone() };
    let (in_use, reserved) = (held(Holding::footprint), held(|holding| holding.committed));
    let (mut found, mut candidates) = (Vec::new(), Vec::new());
    for suspect in suspects(view).into_iter().filter(|_| !view.frees_escape()) {
        let stack = suspect.group.stack();
        let is_runtime = advice::is_runtime_at_work(view, stack);
        if view.coverage.is_partial(view.length()) {
            candidates.extend((suspect.live() > 0 && !is_runtime).then_some(suspect));
            continue;
        }
        // Frees of blocks from before the attach are not seen, so a full cache that replaces its entries looks like a
        // leak. The allocator's own total tells the two apart.
        let is_confirmed = |growth: &Growth| {
            [&in_use, &reserved].iter().any(|all| growth::keeps_up(all, &suspect.survivors, growth.since))
        };
        let is_warm_up = |growth: &Growth| {
            is_runtime && (runtime_is_explained || growth.amount < advice::warm_up(view, SMALLEST_ANONYMOUS_LEAK))
        };
        let growth = suspect.steady_growth().filter(|growth| is_confirmed(growth) && !is_warm_up(growth));
        // One buffer that keeps growing is always young. It counts if it is about all of the allocator's growth.
        let is_whole = |own: &Growth| {
            Growth::steady(&growth::without_dips(&in_use))
                .is_some_and(|all| (all.amount / 2..all.amount * 2).contains(&own.amount))
        };
        let as_one_buffer = || {
            Growth::steady(&growth::without_dips(&suspect.levels))
                .filter(|own| own.amount >= MIB && !is_runtime && is_whole(own))
        };
        let growth = growth.or_else(as_one_buffer);
        found.extend(match finalizers::backlog(view, &suspect, growth).filter(|_| !finalizer_is_blocked) {
            Some(backlog) => Some(Finding { culprit: Some(suspect.group), ..backlog }),
            None => growth.map(|growth| proven(view, suspect.group, growth)),
        });
    }
    found.truncate(MAX_FINDINGS);
    for symptom in found.iter_mut().filter(|_| finalizer_is_blocked) {
        symptom.advice = "This may only be waiting for the blocked finalizer thread. Fix that first.".to_owned();
    }

    // What the samples do not account for, because they were off, came in bursts, or missed it.
    let hidden = (view.hidden(Metric::MallocLive).total().value as f64 / view.coverage.share()) as i64;
    let explained = found.iter().map(|finding| finding.bytes).fold(hidden, i64::saturating_add);
    let floor =
        if candidates.is_empty() && !view.is_shim() { advice::warm_up(view, SMALLEST_ANONYMOUS_LEAK) } else { MIB };
    let is_unexplained = |growth: &Growth| growth.amount >= floor && growth.amount / 3 > explained;
    if let Some(growth) = Growth::steady(&in_use).filter(is_unexplained).filter(|_| !runtime_is_explained) {
        let candidate = best_candidate(view, candidates, growth);
        // The shim's samples would show a warm-up, so there a smaller gap between the two is news.
        let is_bypass =
            view.is_shim() && !view.frees_escape() && growth.amount / 3 > view.total(Metric::MallocLive).value;
        let is_news = is_bypass || (growth.amount >= advice::warm_up(view, SMALLEST_ANONYMOUS_LEAK) && !view.is_shim());
        if candidate.is_some()
            || (is_news && Growth::steady(&of_glibc).is_some_and(|own| own.amount > growth.amount / 2))
        {
            found.push(unproven(view, candidate, growth));
        }
    }
    // Another allocator's heap is among these mappings, and then a leak from malloc has said it all.
    let has_other_malloc = has_others || view.ledgers().iter().all(|ledger| ledger.malloc.is_none());
    let others = mapped(view, Owner::OtherMmap, has_other_malloc).filter(|_| !has_other_malloc || found.is_empty());
    found.extend(others.into_iter().chain(mapped(view, Owner::SharedMemory, false)));
    found
}

/// The largest that left blocks behind in several bursts, if it could account for a fair part of the growth.
fn best_candidate(view: &View<'_>, candidates: Vec<Suspect>, growth: Growth) -> Option<Suspect> {
    let recurs = |suspect: &Suspect| suspect.survivors.windows(2).filter(|pair| pair[1].1 > pair[0].1).count() >= 2;
    let matters = |suspect: &Suspect| suspect.live() as f64 / view.coverage.share() >= growth.amount as f64 / 20.0;
    candidates.into_iter().filter(|suspect| recurs(suspect) && matters(suspect)).max_by_key(Suspect::live)
}

fn outlook(view: &View<'_>, growth: Growth) -> String {
    if view.was_oom_killed() {
        return " It was still growing when the OOM killer took the process.".into();
    }
    let left = view
        .time_to_limit(growth.rate())
        .map(|left| format!(" At this rate the cgroup's limit is {} away.", units::time(left)));
    let doubt = " So short a recording cannot tell a leak from a cache that is filling; if it could be one, record for some minutes.";
    left.unwrap_or_default() + if growth.observed < CONVINCING { doubt } else { "" }
}

fn how_to_free(blame: &Blame<'_>) -> &'static str {
    if blame
        .passes_through(&["System.Runtime.InteropServices.Marshal.", "System.Runtime.InteropServices.NativeMemory."])
    {
        "Pair each allocation with its FreeHGlobal or NativeMemory.Free, in a finally block or a SafeHandle."
    } else if finalizers::is_behind_a_handle(blame) {
        "Dispose the object that this method creates, with `using`. Something still refers to it, so no finalizer frees it."
    } else if blame.is_managed() {
        "Find the call that releases what this native call returns, and make it on every path, in a finally block or a SafeHandle."
    } else {
        "Free these blocks on every path, or bound the structure that holds them."
    }
}

fn proven(view: &View<'_>, group: Group, growth: Growth) -> Finding {
    let blame = Blame::of(view.tables, group.stack());
    let summary =
        format!("{} has left {} unfreed, steadily.{}", blame.culprit(), growth.describe(), outlook(view, growth));
    let advice = match advice::is_jvm_at_work(view, group.stack()) {
        true => advice::JVM_AT_WORK,
        false => Runtime::of(view).how_to_free(&blame).unwrap_or_else(|| how_to_free(&blame)),
    };
    let finding = Finding::growing(Kind::NativeLeak, view, growth, summary, advice);
    let evidence = vec![("blocks", group.sum.objects() as f64), ("samples", group.sum.samples as f64)];
    Finding { evidence, culprit: Some(group), ..finding }
}

fn unproven(view: &View<'_>, candidate: Option<Suspect>, growth: Growth) -> Finding {
    let group = candidate.map(|suspect| suspect.group);
    let blame = group.as_ref().map(|group| Blame::of(view.tables, group.stack()));
    let who = match &blame {
        Some(blame) => format!(
            "The likeliest candidate is {}, whose blocks outlived several bursts; that is no proof.",
            blame.culprit()
        ),
        None if view.is_shim() => "The samples do not account for it, so some calls bypass the shim, through pointers that were bound before the attach.".to_owned(),
        None => "No malloc samples say who asked for it.".to_owned(),
    };
    let (kind, why) = match blame.filter(|blame| finalizers::may_await_a_gc(view, blame, growth.since)) {
        Some(_) => (Kind::FinalizerBacklog, finalizers::DISPOSE),
        None => (Kind::NativeLeak, ""),
    };
    let what = if allocator::others(view).is_some() { "Anonymous memory" } else { "malloc's bytes in use" };
    let summary = format!("{what} grew by {}, steadily. {who}{}", growth.describe(), outlook(view, growth));
    let advice = match view.is_shim() {
        true => format!("Probes see every call, at a higher cost: {}", view.malloc_command("probe", "15s")),
        false => format!("{why} To prove who it is, {}", view.proof()),
    };
    let finding = Finding::growing(kind, view, growth, summary, advice.trim_start());
    let confidence = if growth.observed < CONVINCING { Confidence::Low } else { Confidence::Medium };
    Finding { confidence, culprit: group, ..finding }
}
