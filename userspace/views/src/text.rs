//! The report for people: one screen, with the biggest growth first.

mod caveats;
mod page;
mod stacks;

use memsampler_recording::notes;
use memsampler_recording::schema::Metric;

use crate::culprit::{self, Blame, Group};
use crate::escape::printable;
use crate::view::{Row, Sum, View};
use crate::{metric_name, metrics, units};
use page::Page;
pub use page::Style;

pub(crate) fn report(view: &View<'_>, style: Style) -> String {
    let mut page = Page { style, text: String::new() };
    title(&mut page, view);
    match view.query.metric {
        Some(metric) => one_metric(&mut page, view, metric),
        None => overview(&mut page, view),
    }
    page.line("");
    caveats::caveats(view).iter().for_each(|caveat| page.paragraph("", caveat));
    page.text
}

fn title(page: &mut Page, view: &View<'_>) {
    let process = &view.record.process;
    let runtime = if process.runtime.is_empty() { String::new() } else { format!(", {}", process.runtime) };
    let period = match (view.query.from, view.query.to) {
        (None, None) => format!("recorded for {}", units::time(view.to)),
        _ => format!("from {} to {}", units::time(view.from), units::time(view.to)),
    };
    let fate = if process.exited.is_some_and(|exited| exited <= view.to) { " until it exited" } else { "" };
    let rest = format!("(pid {}{runtime}) {period}{fate}", process.pid);
    page.line(&format!("{} {}", page.style.bold(&printable(&process.comm)), printable(&rest)));
}

/// What the program itself acquired during the recording.
fn growth(view: &View<'_>, rows: Vec<Row>) -> Vec<Group> {
    let is_growth = |row: &Row| {
        !matches!(Blame::of(view.tables, row.stack).note(), Some(notes::BEFORE_ATTACH | notes::DIAGNOSTICS))
    };
    culprit::group(view.tables, rows.into_iter().filter(is_growth))
}

fn total(groups: &[Group]) -> Sum {
    groups.iter().map(|group| group.sum).collect()
}

fn section(page: &mut Page, view: &View<'_>, metric: Metric, groups: &[Group], limit: usize, in_full: bool) {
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
    stacks::table(page, view, metric, groups, limit, in_full);
}

fn one_metric(page: &mut Page, view: &View<'_>, metric: Metric) {
    let rows = view.rows(metric);
    let all = rows.iter().map(|row| row.sum).collect::<Sum>().value;
    let groups = growth(view, rows);
    section(page, view, metric, &groups, 4, true);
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
    let level = |metric| {
        let (before, after) = (view.level(metric, view.from), view.level(metric, view.to));
        format!("{} {} ({})", metric_name(metric), units::size(after), units::change(after.saturating_sub(before)))
    };
    page.line(&[Metric::Resident, Metric::Committed, Metric::Reserved].map(level).join(", "));
    let mut sections: Vec<(Metric, Vec<Group>)> = vec![(Metric::Resident, growth(view, view.rows(Metric::Resident)))];
    if view.coverage.was_watched() {
        sections.insert(0, (Metric::MallocLive, growth(view, view.rows(Metric::MallocLive))));
    }
    sections.sort_by_key(|(_, groups)| std::cmp::Reverse(total(groups).value));
    for ((metric, groups), limit) in sections.iter().zip([4, 2]) {
        section(page, view, *metric, groups, limit, false);
    }
    if view.recording.header.cpu_period > 0 {
        section(page, view, Metric::Cpu, &growth(view, view.rows(Metric::Cpu)), 2, false);
    }
}
