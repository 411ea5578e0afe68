//! Where the memory is.

use memsampler_analysis::context::{GENERATIONS, delta, total_holding};
use memsampler_analysis::{View, descriptions, levels, printable, relevance};
use memsampler_facts::units::{self, change, size};
use memsampler_recording::schema::{Holding, Ledger};

use super::cgroup;
use super::heaps::heaps;
use super::page::Page;

const MAX_PARTS: usize = 4;

#[derive(Clone, Copy, PartialEq)]
enum Whose {
    OneProcess,
    Several,
}

pub(super) fn ledger(page: &mut Page, view: &View<'_>) {
    let (Some(first), Some(last)) = (view.ledgers().first(), view.ledgers().last()) else {
        return generations(page, view);
    };
    owners(page, view, (first, last), Whose::OneProcess);
    heaps(page, last);
    cgroup::in_brief(page, view);
    runtime(page, view);
    cgroup::in_full(page, view);
}

/// The ledger of several processes together.
pub(super) fn total(page: &mut Page, sum: &View<'_>) {
    if let Some((first, last)) = sum.ledgers().first().zip(sum.ledgers().last()) {
        owners(page, sum, (first, last), Whose::Several);
        cgroup::in_brief(page, sum);
        cgroup::in_full(page, sum);
    }
}

/// The lines on the collections and the settings.
pub(super) fn runtime(page: &mut Page, view: &View<'_>) {
    for (lead, text) in [("  GC        ", collections(view)), ("  settings  ", descriptions::settings(view))] {
        if let Some(text) = text {
            page.paragraph(lead, &text);
        }
    }
}

fn owners(page: &mut Page, view: &View<'_>, (first, last): (&Ledger, &Ledger), whose: Whose) {
    // A sum of address spaces says nothing.
    let is_one = whose == Whose::OneProcess;
    let total = total_holding(last);
    let has_change = view.ledgers().len() > 1 || view.has_interpolated_change();
    let titles = ["resident", "change", "committed", "reserved", "swap", "huge pages", "lazy free", "hugetlb"];
    let shown =
        [true, has_change, is_one, is_one, total.swap > 0, total.huge > 0, total.lazy_free > 0, total.hugetlb > 0];
    let row = |name: &str, cells: [String; 8]| {
        let cells = cells.iter().zip(shown).filter(|(_, is_shown)| *is_shown).map(|(cell, _)| format!("{cell:>11}"));
        format!("{name:<16}{}", cells.collect::<String>())
    };
    let cells = |holding: &dyn Fn(&Ledger) -> Holding| {
        let now = holding(last);
        [
            size(now.resident),
            change(view.ledger_change(|ledger| holding(ledger).resident)),
            size(now.committed),
            size(now.reserved),
            size(now.swap),
            size(now.huge),
            size(now.lazy_free),
            size(now.hugetlb),
        ]
    };

    page.line("");
    page.line(&page.style.bold(&row("where it is", titles.map(str::to_owned))));
    for now in relevance::notable_holdings(first, last) {
        page.line(&row(&format!("  {}", now.owner().name()), cells(&|ledger| ledger.holding(now.owner()))));
        for (name, _) in last.parts_of(now.owner()).take(MAX_PARTS) {
            page.line(&row(
                &format!("    {:.12}", printable(name)),
                cells(&|ledger| ledger.part(name).unwrap_or_default()),
            ));
        }
    }
    page.line(&page.style.bold(&row(if is_one { "  RSS" } else { "  total" }, cells(&total_holding))));

    if view.has_interpolated_change() {
        page.paragraph("  change    ", levels::INTERPOLATED);
    }
    if total.lazy_free > 0 {
        page.paragraph(
            "  lazy free ",
            &format!("{} of RSS, which the kernel may take at any time", size(total.lazy_free)),
        );
    }
    if last.hugetlb > 0 {
        page.paragraph("  hugetlb   ", &format!("{}, which RSS leaves out", size(last.hugetlb)));
    }
}

/// What collections alone say, for a recording without a ledger.
fn generations(page: &mut Page, view: &View<'_>) {
    if let Some((first, last)) = view.collections().next().zip(view.collections().last()) {
        let row = |name: &str, [size, change, gaps]: [String; 3]| format!("{name:<18}{size:>11}{change:>11}{gaps:>11}");
        let cells = |now: u64, before: u64, gaps: u64| [size(now), change(delta(before, now)), size(gaps)];
        page.line("");
        page.line(&page.style.bold(&row("after the last GC", ["size", "change", "gaps"].map(str::to_owned))));
        for (index, (name, &now)) in GENERATIONS.iter().zip(&last.sizes).enumerate() {
            let at = |sizes: &[u64]| sizes.get(index).copied().unwrap_or(0);
            page.line(&row(&format!("  {name}"), cells(now, at(&first.sizes), at(&last.fragmentation))));
        }
        page.line(&page.style.bold(&row("  GC heap", cells(last.size(), first.size(), last.gaps()))));
    }
    if let Some(text) = collections(view) {
        page.paragraph("  GC        ", &text);
    }
}

fn collections(view: &View<'_>) -> Option<String> {
    if !view.record.process.has_gc_events || view.recording.header.is_snapshot {
        return None;
    }
    let Some(last) = view.collections().last() else { return Some("none ran".to_owned()) };
    let counts = [0, 1, 2].map(|generation| view.collections().filter(|gc| gc.generation == generation).count());
    let longest = units::time(view.collections().map(|gc| gc.pause).max()?);
    let heap = size(last.size());
    let gaps = size(last.gaps());
    Some(format!(
        "{} gen0, {} gen1, {} gen2; longest pause {longest}; heap {heap} after the last, with {gaps} of gaps",
        counts[0], counts[1], counts[2]
    ))
}
