//! The report for people: one screen, with the biggest growth first.

pub(crate) mod caveats;
pub(crate) mod diff;
mod findings;
mod heap;
pub(crate) mod ledger;
mod page;
pub(crate) mod stacks;

use memsampler_facts::SECOND;
use memsampler_recording::notes;
use memsampler_recording::schema::Metric;

use crate::culprit::{self, Blame};
use crate::escape::printable;
use crate::view::{Row, Sum, View};
use crate::{metric_name, metrics, units};
use page::Page;
pub use page::Style;
use stacks::Detail;

pub(crate) fn report(view: &View<'_>, style: Style) -> String {
    let mut page = Page { style, text: String::new() };
    if view.was_oom_killed() {
        page.line(&page.style.bold(&printable(&oom_kill(view))));
    }
    title(&mut page, view);
    match view.query.metric {
        Some(metric) => one_metric(&mut page, view, metric),
        None if view.is_pprof() => one_metric(&mut page, view, view.metric()),
        None => overview(&mut page, view),
    }
    let mut caveats = caveats::caveats(view);
    let is_said_above = view.incomplete_note().filter(|_| matches!(view.query.metric, None | Some(Metric::GcLive)));
    caveats.retain(|caveat| Some(caveat) != is_said_above.as_ref());
    if !caveats.is_empty() {
        page.line("");
    }
    caveats.iter().for_each(|caveat| page.paragraph("", caveat));
    page.text
}

fn oom_kill(view: &View<'_>) -> String {
    let process = &view.record.process;
    let limit = view.ledgers().last().and_then(|ledger| ledger.cgroup.as_ref()?.limit);
    let limit = limit.map(|limit| format!(" Its cgroup's limit was {}.", units::size(limit))).unwrap_or_default();
    format!("OOM-killed: the kernel killed {} (pid {}) for lack of memory.{limit}", process.comm, process.pid)
}

fn title(page: &mut Page, view: &View<'_>) {
    let name = page.style.bold(&printable(&view.record.process.comm));
    page.line(&format!("{name} {}", printable(&circumstances(view))));
}

/// The process and the period.
pub(crate) fn subject(view: &View<'_>) -> String {
    format!("{} {}", view.record.process.comm, circumstances(view))
}

fn circumstances(view: &View<'_>) -> String {
    if view.is_pprof() {
        return if view.to == 0 { "(pprof)".to_owned() } else { format!("(pprof) over {}", units::time(view.to)) };
    }
    let process = &view.record.process;
    let runtime = if process.runtime.is_empty() { String::new() } else { format!(", {}", process.runtime) };
    let period = match (view.query.from, view.query.to) {
        _ if view.is_heap_snapshot() => "heap snapshot".to_owned(),
        _ if view.recording.header.is_snapshot => "now".to_owned(),
        (None, None) => format!("recorded for {}", units::time(view.to)),
        _ => format!("from {} to {}", units::time(view.from), units::time(view.to)),
    };
    let fate = match view.has_exited() {
        true if view.was_oom_killed() => " until the OOM killer killed it",
        true => " until it exited",
        false => "",
    };
    format!("(pid {}{runtime}) {period}{fate}", process.pid)
}

fn section(page: &mut Page, view: &View<'_>, metric: Metric, rows: Vec<Row>, limit: usize, detail: Detail<'_>) {
    if metric == Metric::GcLive {
        return heap::heap(page, view, &rows, limit);
    }
    let meaning = view.meaning(metric);
    let (new, older): (Vec<Row>, Vec<Row>) = rows.into_iter().partition(|row| culprit::is_new(view.tables, row));
    let when = match (metric, view.peak_time().filter(|&peak| peak >= view.from)) {
        (Metric::MallocPeak, Some(peak)) => format!(", {} in", units::time(peak)),
        (Metric::Reserved | Metric::Committed | Metric::Resident, _) => {
            ", during the recording and still there".to_owned()
        }
        (Metric::GcAlloc, _) if view.length() >= SECOND => {
            format!(", {}/s", units::size((total(&new).value as f64 / units::seconds(view.length())) as i64))
        }
        _ => String::new(),
    };
    page.heading(metric_name(metric), &format!("{} {meaning}{when}", metrics::amount(metric, total(&new))));
    stacks::table(page, view, metric, new, limit, detail);
    let older = total(&older).value;
    if older > 0 && matches!(detail, Detail::Whole) && !metrics::is_count(metric) {
        let size = units::size(older);
        let notes = [notes::BEFORE_ATTACH, notes::DIAGNOSTICS];
        page.line(&format!("{size:>11}        more from {}", notes.join(" or ")));
    }
}

fn total(rows: &[Row]) -> Sum {
    rows.iter().map(|row| row.sum).collect()
}

fn one_metric(page: &mut Page, view: &View<'_>, metric: Metric) {
    let limit = if matches!(metric, Metric::GcLive | Metric::Events) { 8 } else { 4 };
    section(page, view, metric, view.rows(metric), limit, Detail::Whole);
}

fn overview(page: &mut Page, view: &View<'_>) {
    let found = crate::findings::findings(view);
    if view.is_heap_snapshot() {
        one_metric(page, view, Metric::GcLive);
    }
    findings::findings(page, view, &found);
    ledger::ledger(page, view);
    if view.recording.header.is_snapshot {
        return;
    }
    let culprits = found.iter().take(findings::IN_FULL).filter_map(|finding| finding.culprit.as_ref());
    let shown: Vec<&str> = culprits.map(|group| Blame::of(view.tables, group.stack()).culprit()).collect();
    let brief = Detail::Brief(&shown);
    if view.has(Metric::MallocLive) {
        section(
            page,
            view,
            Metric::MallocLive,
            view.rows(Metric::MallocLive),
            if found.len() > 1 { 2 } else { 3 },
            brief,
        );
    }
    // Inside an arena the first touch is seldom the owner's, and in the GC heap it is whoever allocates next.
    let mut pages = view.rows(Metric::Resident);
    pages.retain(|row| !matches!(view.label_of(row, "owner"), Some("malloc" | "gc-heap" | "gc-bookkeeping")));
    if view.ledgers().last().is_some_and(|ledger| !ledger.other_allocators.is_empty()) {
        pages.retain(|row| !matches!(view.label_of(row, "owner"), Some("other-mmap" | "unknown")));
    }
    pages.retain(|row| culprit::is_new(view.tables, row));
    let all_growth =
        view.ledgers().last().zip(view.ledgers().first()).map_or(0, |(last, first)| last.rss.saturating_sub(first.rss));
    if total(&pages).value as u64 > (all_growth / 5).max(1 << 20) {
        let amount = metrics::amount(Metric::Resident, total(&pages));
        page.heading("resident", &format!("{amount} of new pages outside malloc and the GC heap, by first touch"));
        stacks::table(page, view, Metric::Resident, pages, 2, brief);
    }
    for (metric, limit) in [(Metric::GcAlloc, 3), (Metric::GcLive, 3), (Metric::Events, 4), (Metric::Cpu, 2)] {
        if view.has(metric) {
            section(page, view, metric, view.rows(metric), limit, Detail::Brief(&[]));
        }
    }
}
