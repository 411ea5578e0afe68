//! The report for people: one screen, with the biggest growth first.

mod cgroup;
mod contents;
pub(crate) mod diff;
mod findings;
mod heap;
mod heaps;
mod ledger;
mod page;
mod processes;
mod stacks;

use memsampler_analysis::descriptions::circumstances;
use memsampler_analysis::findings::{Assessment, assess};
use memsampler_analysis::rows::{Row, total};
use memsampler_analysis::{ServiceView, View, groups, metric_name, metrics, printable, relevance};
use memsampler_facts::{SECOND, units};
use memsampler_recording::notes;
use memsampler_recording::schema::{Ledger, Metric, Process};

use crate::style::Style;
use page::Page;
use stacks::Detail;

/// Of a service's processes that the OOM killer took, the latest get a line each.
const MAX_KILLS: usize = 3;

pub(crate) fn report(view: &View<'_>, style: Style) -> String {
    let mut page = Page { style, text: String::new() };
    if view.was_oom_killed() {
        oom_kill(&mut page, &view.record.process, view.ledgers().last());
    }
    title(&mut page, view, &circumstances(view));
    match view.query.metric {
        Some(metric) => one_metric(&mut page, view, metric),
        None if view.is_pprof() => one_metric(&mut page, view, view.metric()),
        None => overview(&mut page, view),
    }
    caveats(&mut page, view, Vec::new());
    page.text
}

/// `sum` is the view of [`ServiceView::sum`].
pub(crate) fn service_report(service: &ServiceView<'_>, sum: &View<'_>, style: Style) -> String {
    let mut page = Page { style, text: String::new() };
    for member in service.members.iter().rev().filter(|member| member.was_oom_killed()).take(MAX_KILLS) {
        oom_kill(&mut page, member.process, member.ledger);
    }
    title(&mut page, sum, &service.circumstances(sum));
    if let Some(metric) = sum.query.metric {
        one_metric(&mut page, sum, metric);
    } else {
        findings::findings(&mut page, sum, &service.assessment, |finding| Some(service.whereabouts(finding)));
        processes::table(&mut page, service, sum);
        ledger::total(&mut page, sum);
        processes::featured(&mut page, service, sum);
        // New pages are left out, since one that the workers share would count for each.
        growth_by_stack(&mut page, sum, &service.assessment, None);
    }
    caveats(&mut page, sum, service.caveats());
    page.text
}

fn caveats(page: &mut Page, view: &View<'_>, further: Vec<String>) {
    let mut caveats = [view.caveats(), further].concat();
    let is_said_above = view.incomplete_note().filter(|_| matches!(view.query.metric, None | Some(Metric::GcLive)));
    caveats.retain(|caveat| Some(caveat) != is_said_above.as_ref());
    if !caveats.is_empty() {
        page.line("");
    }
    for caveat in &caveats {
        page.paragraph("", caveat);
    }
}

/// The ledger alone, to read while the rest of a report is in the making.
pub fn ledger_text(view: &View<'_>, style: Style) -> String {
    let mut page = Page { style, text: String::new() };
    title(&mut page, view, &circumstances(view));
    ledger::ledger(&mut page, view);
    page.text
}

/// The same for a service. `sum` is the view of [`ServiceView::sum`].
pub fn service_ledger_text(service: &ServiceView<'_>, sum: &View<'_>, style: Style) -> String {
    let mut page = Page { style, text: String::new() };
    title(&mut page, sum, &service.circumstances(sum));
    processes::table(&mut page, service, sum);
    ledger::total(&mut page, sum);
    page.text
}

fn oom_kill(page: &mut Page, process: &Process, last: Option<&Ledger>) {
    let limit = last.and_then(|ledger| ledger.cgroup.as_ref()?.limit);
    let limit = limit.map(|limit| format!(" Its cgroup's limit was {}.", units::size(limit))).unwrap_or_default();
    let line =
        format!("OOM-killed: the kernel killed {} (pid {}) for lack of memory.{limit}", process.comm, process.pid);
    page.line(&page.style.bold(&printable(&line)));
}

fn title(page: &mut Page, view: &View<'_>, circumstances: &str) {
    let name = page.style.bold(&printable(&view.record.process.comm));
    page.line(&format!("{name} {}", printable(circumstances)));
}

fn section(page: &mut Page, view: &View<'_>, metric: Metric, rows: Vec<Row>, limit: usize, detail: Detail<'_>) {
    if metric == Metric::GcLive {
        return heap::heap(page, view, &rows, limit);
    }
    let meaning = view.meaning(metric);
    let (new, older): (Vec<Row>, Vec<Row>) = rows.into_iter().partition(|row| groups::is_new(view.tables, row));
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

fn one_metric(page: &mut Page, view: &View<'_>, metric: Metric) {
    let limit = if matches!(metric, Metric::GcLive | Metric::Events) { 8 } else { 4 };
    section(page, view, metric, view.rows(metric), limit, Detail::Whole);
}

fn overview(page: &mut Page, view: &View<'_>) {
    let assessment = assess(view);
    if view.is_heap_snapshot() {
        one_metric(page, view, Metric::GcLive);
    }
    findings::findings(page, view, &assessment, |_| None);
    ledger::ledger(page, view);
    contents::contents(page, view);
    growth_by_stack(page, view, &assessment, relevance::attributable_pages(view));
}

fn growth_by_stack(page: &mut Page, view: &View<'_>, assessment: &Assessment, new_pages: Option<Vec<Row>>) {
    let found = &assessment.findings;
    if view.recording.header.is_snapshot {
        return;
    }
    let culprits = found.iter().take(findings::IN_FULL).filter_map(|finding| finding.culprit.as_ref());
    let shown: Vec<&str> = culprits.map(|group| group.culprit(view.tables)).collect();
    let brief = Detail::Brief(&shown);
    if view.has(Metric::MallocLive) {
        let limit = if found.len() > 1 { 2 } else { 3 };
        section(page, view, Metric::MallocLive, view.rows(Metric::MallocLive), limit, brief);
    }
    if let Some(pages) = new_pages {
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
