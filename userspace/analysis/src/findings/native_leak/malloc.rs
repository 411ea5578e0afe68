//! Leaks of blocks from malloc.

use memsampler_facts::units;

use super::trend::{HeapTotals, outlook, smallest_anonymous_leak};
use super::unsampled;
use crate::findings::finalizer_backlog;
use crate::findings::finding::{Finding, Kind, MIB, has_any};
use crate::findings::growth::{self, Growth};
use crate::findings::suspects::{Suspect, suspects};
use crate::frames;
use crate::groups::Group;
use crate::view::View;

const MAX_FINDINGS: usize = 3;
const ADVICE: &str = "Free these blocks on every path, or bound the structure that holds them.";

/// What each suspect is held against.
struct Evidence<'a> {
    view: &'a View<'a>,
    totals: HeapTotals,
    /// The runtime mallocs a good deal for each method and thread. If those grow, that is no leak of its own.
    is_runtime_explained: bool,
    is_finalizer_blocked: bool,
}

pub(crate) fn find(view: &View<'_>, earlier: &[Finding]) -> Vec<Finding> {
    let evidence = Evidence {
        view,
        totals: HeapTotals::of(view),
        is_runtime_explained: has_any(earlier, &[Kind::CodeGrowth, Kind::ThreadGrowth]),
        is_finalizer_blocked: has_any(earlier, &[Kind::FinalizerBlocked]),
    };
    let (mut suspects, unexamined) = suspects(view);
    if view.frees_bypass_shim() {
        suspects.clear();
    }
    let mut found = Vec::new();
    let mut candidates = Vec::new();
    if view.has_partial_coverage() {
        candidates.extend(suspects.into_iter().filter(|suspect| suspect.live() > 0 && !evidence.is_runtime(suspect)));
    } else {
        found.extend(suspects.into_iter().filter_map(|suspect| evidence.judge(suspect)));
    }
    // Once a leak is proven, the smaller culprits count as explained too.
    let sampled = if found.is_empty() { 0 } else { bytes_of(&found).saturating_add(unexamined.value) };
    shorten(&mut found, unexamined.value);
    if evidence.is_finalizer_blocked {
        for symptom in &mut found {
            symptom.advice = "This may only be waiting for the blocked finalizer thread. Fix that first.".to_owned();
        }
    }
    if !evidence.is_runtime_explained {
        found.extend(unsampled::find(view, &evidence.totals, sampled, candidates));
    }
    found
}

impl Evidence<'_> {
    fn is_runtime(&self, suspect: &Suspect) -> bool {
        frames::is_runtime_work(self.view.tables, suspect.group.stack())
    }

    fn judge(&self, suspect: Suspect) -> Option<Finding> {
        let growth = self.surviving_blocks(&suspect).or_else(|| self.growing_buffer(&suspect));
        let finding = self.backlog(&suspect, growth).or_else(|| Some(leak(self.view, &suspect.group, growth?)))?;
        Some(Finding { culprit: Some(suspect.group), ..finding })
    }

    /// The growth of blocks that stay live, if the allocator's total confirms it.
    fn surviving_blocks(&self, suspect: &Suspect) -> Option<Growth> {
        let growth = suspect.steady_growth()?;
        // Frees of blocks from before the attach are not seen, so a full cache that replaces its entries looks like a
        // leak. The allocator's own total tells the two apart.
        let totals = [&self.totals.in_use, &self.totals.committed];
        let is_confirmed = totals.iter().any(|total| growth::keeps_up(total, &suspect.survivors, growth.since));
        let is_warm_up = self.is_runtime(suspect)
            && (self.is_runtime_explained || growth.amount < smallest_anonymous_leak(self.view));
        (is_confirmed && !is_warm_up).then_some(growth)
    }

    /// One buffer that realloc keeps growing is always young. It counts if it is about all of the allocator's growth.
    fn growing_buffer(&self, suspect: &Suspect) -> Option<Growth> {
        let own = Growth::steady(&growth::without_dips(&suspect.levels))?;
        if own.amount < MIB || self.is_runtime(suspect) {
            return None;
        }
        let total = Growth::steady(&growth::without_dips(&self.totals.in_use))?;
        (total.amount / 2..total.amount * 2).contains(&own.amount).then_some(own)
    }

    fn backlog(&self, suspect: &Suspect, growth: Option<Growth>) -> Option<Finding> {
        if self.is_finalizer_blocked {
            return None;
        }
        finalizer_backlog::freed_by_finalizers(self.view, suspect)
            .or_else(|| finalizer_backlog::awaiting_gc(self.view, &suspect.group, growth?))
    }
}

fn leak(view: &View<'_>, group: &Group, growth: Growth) -> Finding {
    let culprit = group.culprit(view.tables);
    let summary = format!("{culprit} has left {} unfreed, steadily.{}", growth.describe(), outlook(view, growth));
    let stack = group.stack();
    let advice = view.own_work_advice(stack).or_else(|| view.tip(|advice| advice.free, &[stack])).unwrap_or(ADVICE);
    let evidence = vec![("blocks", group.sum.objects() as f64), ("samples", group.sum.samples as f64)];
    Finding { evidence, ..Finding::growing(Kind::NativeLeak, view, growth, summary, advice) }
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::synthetic::*;

    const STACK: [&str; 3] = ["libc.so.6!malloc", "shop!add_item", "shop!main"];

    #[test]
    fn surviving_blocks_are_charged_to_their_caller() {
        let found = Synthetic::new("").leaks(&STACK, MIB).expect(Kind::NativeLeak, 80 * MIB, Some("add_item"));
        assert_eq!(found.advice, ADVICE);
    }

    #[test]
    fn a_full_cache_that_replaces_its_entries_is_healthy() {
        assert_eq!(Synthetic::new("").samples(Metric::MallocLive, &STACK, |_| MIB).kinds(), []);
    }

    #[test]
    fn a_runtime_that_warms_up_is_healthy() {
        let compiler = ["libc.so.6!malloc", "libjvm.so!Arena::grow"];
        assert_eq!(Synthetic::new("OpenJDK 21").leaks(&compiler, MIB / 8).kinds(), []);
        let found =
            Synthetic::new("OpenJDK 21").leaks(&compiler, MIB).expect(Kind::NativeLeak, 80 * MIB, Some("Arena::grow"));
        assert!(found.advice.starts_with("The JVM allocates this for itself"));
    }

    #[test]
    fn advice_is_in_the_words_of_the_runtime_or_else_the_fallback() {
        let stack = ["libc.so.6!malloc", "Shop.Cart.Add()"];
        for (runtime, words) in
            [("OpenJDK 21", "close()"), ("Go 1.22", "C.free"), ("Mono 6", "SafeHandle"), ("", "SafeHandle")]
        {
            let found = Synthetic::new(runtime).leaks(&stack, MIB).expect(Kind::NativeLeak, 80 * MIB, Some(stack[1]));
            assert!(found.advice.contains(words), "{runtime}: {}", found.advice);
        }
    }

    #[test]
    fn the_third_leak_counts_the_rest() {
        let sites = ["shop!a", "shop!b", "shop!c", "shop!d"];
        let found = sites.iter().fold(Synthetic::new(""), |recording, site| recording.leaks(&[site], MIB)).findings();
        assert_eq!(found.len(), MAX_FINDINGS);
        assert!(found[2].summary.contains("And 1 more like it, of 80.0 MiB in all"));
    }
}
