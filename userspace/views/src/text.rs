//! The report for people: one screen, with the biggest growth first.

mod caveats;
mod findings;
mod ledger;
mod page;
mod stacks;

use memsampler_recording::notes;
use memsampler_recording::schema::Metric;

use crate::culprit::{self, Blame, Group};
use crate::escape::printable;
use crate::view::{Sum, View};
use crate::{metric_name, metrics, units};
use page::Page;
pub use page::Style;
use stacks::Detail;

pub(crate) fn report(view: &View<'_>, style: Style) -> String {
    let mut page = Page { style, text: String::new() };
    title(&mut page, view);
    match view.query.metric {
        Some(metric) => one_metric(&mut page, view, metric),
        None => overview(&mut page, view),
    }
    let caveats = caveats::caveats(view);
    if !caveats.is_empty() {
        page.line("");
    }
    caveats.iter().for_each(|caveat| page.paragraph("", caveat));
    page.text
}

fn title(page: &mut Page, view: &View<'_>) {
    let process = &view.record.process;
    let runtime = if process.runtime.is_empty() { String::new() } else { format!(", {}", process.runtime) };
    let period = match (view.query.from, view.query.to) {
        _ if view.recording.header.is_snapshot => "now".to_owned(),
        (None, None) => format!("recorded for {}", units::time(view.to)),
        _ => format!("from {} to {}", units::time(view.from), units::time(view.to)),
    };
    let fate = if process.exited.is_some_and(|exited| exited <= view.to) { " until it exited" } else { "" };
    let rest = format!("(pid {}{runtime}) {period}{fate}", process.pid);
    page.line(&format!("{} {}", page.style.bold(&printable(&process.comm)), printable(&rest)));
}

fn total(groups: &[Group]) -> Sum {
    groups.iter().map(|group| group.sum).collect()
}

fn section(page: &mut Page, view: &View<'_>, metric: Metric, groups: &[Group], limit: usize, detail: Detail<'_>) {
    let meaning = match metric {
        Metric::MallocLive if view.coverage.last_gap.is_some() => "in candidates: blocks whose free was not seen",
        _ => metrics::meaning(metric),
    };
    let when = match (metric, view.peak_time().filter(|&peak| peak >= view.from)) {
        (Metric::MallocPeak, Some(peak)) => format!(", {} in", units::time(peak)),
        (Metric::Reserved | Metric::Committed | Metric::Resident, _) => {
            ", during the recording and still there".to_owned()
        }
        _ => String::new(),
    };
    page.heading(metric_name(metric), &format!("{} {meaning}{when}", stacks::amount(metric, total(groups))));
    stacks::table(page, view, metric, groups, limit, detail);
}

fn one_metric(page: &mut Page, view: &View<'_>, metric: Metric) {
    let rows = view.rows(metric);
    let all = rows.iter().map(|row| row.sum).collect::<Sum>().value;
    let groups = culprit::growth(view.tables, rows);
    section(page, view, metric, &groups, 4, Detail::Whole);
    let older = all.saturating_sub(total(&groups).value);
    if older > 0 && metric != Metric::Cpu {
        page.line(&format!(
            "{:>11}        more from {} or {}",
            units::size(older),
            notes::BEFORE_ATTACH,
            notes::DIAGNOSTICS
        ));
    }
}

fn overview(page: &mut Page, view: &View<'_>) {
    let found = crate::findings::findings(view);
    findings::findings(page, view, &found);
    ledger::ledger(page, view);
    if view.recording.header.is_snapshot {
        return;
    }
    let culprits = found.iter().take(findings::IN_FULL).filter_map(|finding| finding.culprit.as_ref());
    let shown: Vec<&str> = culprits.map(|group| Blame::of(view.tables, group.stack()).culprit()).collect();
    let brief = Detail::Brief(&shown);
    if view.coverage.was_watched() {
        let (metric, limit) = (Metric::MallocLive, if found.len() > 1 { 2 } else { 3 });
        section(page, view, metric, &culprit::growth(view.tables, view.rows(metric)), limit, brief);
    }
    // Inside an arena the first touch is seldom the owner's, and in the GC heap it is whoever allocates next.
    let mut pages = view.rows(Metric::Resident);
    pages.retain(|row| !matches!(view.label_of(row, "owner"), Some("malloc" | "gc-heap" | "gc-bookkeeping")));
    let pages = culprit::growth(view.tables, pages);
    let all_growth =
        view.ledgers().last().zip(view.ledgers().first()).map_or(0, |(last, first)| last.rss.saturating_sub(first.rss));
    if total(&pages).value as u64 > (all_growth / 5).max(1 << 20) {
        let amount = stacks::amount(Metric::Resident, total(&pages));
        page.heading("resident", &format!("{amount} of new pages outside malloc and the GC heap, by first touch"));
        stacks::table(page, view, Metric::Resident, &pages, 2, brief);
    }
    if view.recording.header.cpu_period > 0 {
        section(page, view, Metric::Cpu, &culprit::growth(view.tables, view.rows(Metric::Cpu)), 2, brief);
    }
}
