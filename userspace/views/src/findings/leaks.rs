//! `native-leak`, and `finalizer-backlog`, which looks the same until a GC has run.

mod mapped;
mod suspects;

use mapped::mapped;
use memsampler_recording::schema::{Holding, Metric, Owner};
pub(super) use suspects::Suspect;
use suspects::suspects;

use super::advice::{self, Runtime};
use super::growth::{self, Growth, Point};
use super::{CONVINCING, Confidence, Finding, Kind, MIB, allocator, finalizers};
use crate::culprit::{Blame, Group};
use crate::units;
use crate::view::View;

/// Without a culprit in the program, growth must be beyond what a runtime does while it warms up.
const SMALLEST_ANONYMOUS_LEAK: i64 = 12 * MIB;
const MAX_FINDINGS: usize = 3;

/// The allocator's own count of bytes in use, from the ledgers that have all of it.
fn in_use(view: &View<'_>) -> Vec<Point> {
    growth::series(view, |ledger| {
        ledger.malloc.filter(|malloc| malloc.unread == 0).map(|_| ledger.holding(Owner::MallocInUse).committed)
    })
}

pub(super) fn find(view: &View<'_>, runtime_is_explained: bool, finalizer_is_blocked: bool) -> Vec<Finding> {
    let of_glibc = in_use(view);
    let has_others = allocator::others(view).is_some();
    // Other allocators keep no total that can be read, so their pages stand in, or their address space if it is untouched.
    let held = |measure| if has_others { allocator::held_by_any(view, measure) } else { of_glibc.clone() };
    let in_use = held(Holding::needed);
    let reserved = held(|holding| holding.committed);
    let mut found = Vec::new();
    let mut candidates = Vec::new();
    let (suspects, unexamined) = suspects(view);
    for suspect in suspects.into_iter().filter(|_| !view.frees_escape()) {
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
    // Beside a proven leak, what has a smaller culprit is no mystery either.
    let smaller = if found.is_empty() { 0 } else { unexamined.value };
    let sampled = bytes_of(&found).saturating_add(smaller);
    shorten(&mut found, unexamined.value);
    for symptom in found.iter_mut().filter(|_| finalizer_is_blocked) {
        symptom.advice = "This may only be waiting for the blocked finalizer thread. Fix that first.".to_owned();
    }

    // What the samples do not account for, because they were off, came in bursts, or missed it.
    let left_out = (view.left_out(Metric::MallocLive).value as f64 / view.coverage.share()) as i64;
    let explained = sampled.saturating_add(left_out);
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

fn bytes_of(found: &[Finding]) -> i64 {
    found.iter().map(|finding| finding.bytes).fold(0, i64::saturating_add)
}

/// Keeps the first few, and has the last of them count the rest. Smaller culprits hold `unexamined` bytes.
fn shorten(found: &mut Vec<Finding>, unexamined: i64) {
    let rest = found.split_off(found.len().min(MAX_FINDINGS));
    let Some(last) = found.last_mut().filter(|_| !rest.is_empty()) else { return };
    last.summary += &format!(" And {} more like it, of {} in all", rest.len(), units::size(bytes_of(&rest)));
    if unexamined > 0 {
        last.summary += &format!(", while smaller culprits hold {}", units::size(unexamined));
    }
    last.summary += "; `--metric malloc-live -o FILE.html` shows them.";
    last.evidence.push(("more_findings", rest.len() as f64));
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
    let doubt = " So short a recording cannot tell a leak from a cache that is filling; if it could be one, record for some minutes.";
    advice::limit_ahead(view, growth.rate()) + if growth.observed < CONVINCING { doubt } else { "" }
}

fn proven(view: &View<'_>, group: Group, growth: Growth) -> Finding {
    let blame = Blame::of(view.tables, group.stack());
    let summary =
        format!("{} has left {} unfreed, steadily.{}", blame.culprit(), growth.describe(), outlook(view, growth));
    let advice = match advice::is_jvm_at_work(view, group.stack()) {
        true => advice::JVM_AT_WORK,
        false => Runtime::of(view).how_to_free(&blame),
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
