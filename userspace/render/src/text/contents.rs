//! What the heaps hold, and who holds it.

use memsampler_analysis::contents::{self, Amount, Entry, Holder, TypeSum};
use memsampler_analysis::culprit::Attribution;
use memsampler_analysis::{Diff, View, printable};
use memsampler_facts::contents::{Contents, Root};
use memsampler_facts::ledger::Owner;
use memsampler_facts::units::{self, change, size};

use super::page::Page;

const MAX_TYPES: usize = 6;
const MAX_HOLDERS: usize = 4;
const MAX_CHANGES: usize = 3;
/// A line must have one in this many of the bytes.
const SMALLEST_SHARE: i64 = 100;
/// Any heap changes by less than this between two looks.
const SMALLEST_CHANGE: i64 = 64 << 10;
const INDENT: &str = "                  ";

/// In a recording whose two looks differ, what changed says more than what is there.
pub(super) fn contents(page: &mut Page, view: &View<'_>) {
    let Some(look) = view.contents() else { return };
    let all = contents::entries(look);
    let is_brief = !view.recording.header.is_snapshot;
    if !all.is_empty() {
        let when = if is_brief { format!(", {} in", units::time(look.time)) } else { String::new() };
        page.heading("what it is", &format!("{}{when}", summary(look, &all)));
        types(page, view, &all, if is_brief { MAX_CHANGES } else { MAX_TYPES });
        holders(page, &all, if is_brief { 2 } else { MAX_HOLDERS });
    }
    if let Some((first, last)) = view.two_looks() {
        let span = format!("between the looks, {} apart", units::time(last.time.saturating_sub(first.time)));
        changed(page, view, &contents::changes(first, last), &span);
    }
    for note in &look.notes {
        page.paragraph("  note  ", note);
    }
}

pub(super) fn diff(page: &mut Page, diff: &Diff<'_>) {
    let looks = diff.before.contents().zip(diff.after.contents());
    if let Some((before, after)) = looks.filter(|(before, after)| !before.is_cut_short && !after.is_cut_short) {
        changed(page, &diff.after, &contents::changes(before, after), "in the heaps");
    }
}

fn summary(look: &Contents, all: &[Entry<'_>]) -> String {
    let mut text = format!("{} in the heaps", size(contents::total(all).bytes));
    let parts = [
        (contents::total_of(all, Root::Lost).bytes, "lost"),
        (contents::total_of(all, Root::Garbage).bytes, "garbage"),
    ];
    for (bytes, word) in parts.into_iter().filter(|&(bytes, _)| bytes > 0) {
        text += &format!(", {} {word}", size(bytes));
    }
    if look.unread > 0 {
        text += &format!("; {} more could not be read", size(look.unread));
    }
    text
}

fn share(part: Amount, whole: Amount) -> String {
    format!("{:>11} {:>3.0}%  ", size(part.bytes), 100.0 * part.bytes as f64 / whole.bytes.max(1) as f64)
}

fn matters(part: Amount, whole: Amount) -> bool {
    part.bytes > 0 && part.bytes >= whole.bytes / SMALLEST_SHARE
}

fn noun(sum: &TypeSum<'_>) -> &'static str {
    if sum.owner == Owner::GcHeap { "object" } else { "malloc block" }
}

fn types(page: &mut Page, view: &View<'_>, all: &[Entry<'_>], limit: usize) {
    let whole = contents::total(all);
    let sums = contents::by_type(all);
    let shown = sums.iter().take(limit).take_while(|sum| matters(sum.amount, whole)).count();
    for sum in &sums[..shown] {
        let mut facts = vec![units::plural(sum.amount.blocks, noun(sum))];
        for (root, word) in [(Root::Lost, "lost"), (Root::Garbage, "garbage"), (Root::FinalizerQueue, "to finalize")] {
            let part = contents::total_of(&sum.entries, root);
            facts.extend(matters(part, sum.amount).then(|| format!("{} {word}", size(part.bytes))));
        }
        let facts = page.style.dim(&format!("({})", facts.join("; ")));
        page.line(&format!("{}{}  {facts}", share(sum.amount, whole), page.style.bold(&printable(sum.name))));
        origin(page, view, sum);
    }
    let rest: Amount = sums[shown..].iter().map(|sum| sum.amount).sum();
    if rest.bytes > 0 {
        let others = units::plural(sums.len() - shown, "other type");
        page.line(&page.style.dim(&format!("{:>11}       in {others}", size(rest.bytes))));
    }
}

/// The function that was seen to allocate blocks like most of these.
fn origin(page: &mut Page, view: &View<'_>, sum: &TypeSum<'_>) {
    let largest = sum.entries.iter().max_by_key(|entry| entry.amount.bytes);
    let stack = largest.and_then(|entry| view.inferred_stack(entry.row));
    if let Some(attribution) =
        stack.map(|stack| Attribution::of(view.tables, stack)).filter(Attribution::deserves_blame)
    {
        let place = attribution.source().map(|place| format!(" at {place}")).unwrap_or_default();
        page.paragraph(INDENT, &format!("from {}{place} (inferred)", attribution.culprit()));
    }
}

fn holders(page: &mut Page, all: &[Entry<'_>], limit: usize) {
    let whole = contents::total(all);
    let holders = contents::by_holder(all);
    let shown = holders.iter().take(limit).take_while(|holder| matters(holder.retained, whole)).count();
    if shown > 0 {
        page.heading("who holds it", "");
    }
    for holder in &holders[..shown] {
        path(page, &share(holder.retained, whole), holder);
        let sums = contents::by_type(&holder.entries);
        let major = sums.iter().take(3).filter(|sum| sum.amount.bytes >= holder.retained.bytes / 10);
        let parts: Vec<String> = major.map(|sum| format!("{} of {}", size(sum.amount.bytes), sum.name)).collect();
        // A path that ends at the one type has said it all.
        if parts.len() > 1 || holder.path.last().is_none_or(|last| last != sums[0].name) {
            page.list(INDENT, &parts);
        }
    }
}

fn path(page: &mut Page, lead: &str, holder: &Holder<'_>) {
    let steps = holder.path.iter().enumerate();
    page.wrap(lead, steps.map(|(place, step)| if place == 0 { step.clone() } else { format!("> {step}") }));
}

/// The largest growths, and the largest fall.
fn leading<T>(sorted: &[T], bytes: impl Fn(&T) -> i64) -> Vec<&T> {
    let largest = sorted.iter().map(|item| bytes(item).saturating_abs()).max().unwrap_or(0);
    let least = SMALLEST_CHANGE.max(largest / 20);
    let grown = sorted.iter().take(MAX_CHANGES).filter(|item| bytes(item) >= least);
    grown.chain(sorted.last().filter(|item| bytes(item) <= -least)).collect()
}

fn changed(page: &mut Page, view: &View<'_>, changes: &[Entry<'_>], span: &str) {
    // Garbage comes and goes with each collection.
    let changes: Vec<_> = changes.iter().copied().filter(|entry| entry.row.root() != Root::Garbage).collect();
    let sums = contents::by_type(&changes);
    let sums = leading(&sums, |sum| sum.amount.bytes);
    if sums.is_empty() {
        return;
    }
    page.heading("what changed", &format!("{} {span}, without garbage", change(contents::total(&changes).bytes)));
    for sum in sums {
        let mut facts = format!("{} {}s", units::count_change(sum.amount.blocks), noun(sum));
        let lost = contents::total_of(&sum.entries, Root::Lost);
        if matters(lost, sum.amount) {
            facts += &format!("; {} lost", change(lost.bytes));
        }
        let name = page.style.bold(&printable(sum.name));
        page.line(&format!("{:>11}       {name}  {}", change(sum.amount.bytes), page.style.dim(&format!("({facts})"))));
        origin(page, view, sum);
    }
    for holder in leading(&contents::by_holder(&changes), |holder| holder.retained.bytes) {
        path(page, &format!("{:>11}       held by ", change(holder.retained.bytes)), holder);
    }
}
