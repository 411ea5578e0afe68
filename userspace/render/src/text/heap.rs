//! A heap snapshot: who holds the objects, and what they are.

use memsampler_analysis::culprit::Attribution;
use memsampler_analysis::rows::{Row, total};
use memsampler_analysis::{View, frames, groups, metric_name, metrics, printable, relevance};
use memsampler_facts::units;
use memsampler_recording::Tables;
use memsampler_recording::schema::Metric;

use super::page::Page;
use super::stacks::{self, INDENT};

const METRIC: Metric = Metric::GcLive;
const ELIDED: &str = "> ...";
const TYPES_OF_A_HOLDER: usize = 3;

pub(super) fn heap(page: &mut Page, view: &View<'_>, rows: &[Row], limit: usize) {
    let Some(snapshot) = view.snapshot() else { return };
    let all = total(rows);
    let size = units::size(all.value);
    let objects = units::plural(all.objects(), "object");
    let when = if view.is_heap_snapshot() { String::new() } else { format!(", {} in", units::time(snapshot.time)) };
    page.heading(metric_name(METRIC), &format!("{size} {}, in {objects}{when}", metrics::meaning(METRIC)));
    if let Some(note) = view.incomplete_note() {
        page.paragraph("  WARNING: ", &format!("{note}."));
    }
    if !stacks::by_group(page, view, METRIC, rows) {
        holders(page, view, rows, limit);
        page.line("");
        page.line(&page.style.bold("by type"));
        let types = view.by_label(rows, "type");
        let items = types.iter().map(|part| (part, part.1.sum));
        stacks::ranking(page, METRIC, items, limit, "other type", |page, lead, (name, group)| {
            page.line(&format!("{lead}  {}{}", printable(name), page.style.dim(&metrics::details(METRIC, group.sum))));
        });
    }
    page.line("");
    page.list("  generations  ", &generations(view, rows, units::size));
    if !snapshot.is_from_outside {
        finalizable(page, view, rows);
    }
    let facts = [
        (!snapshot.trigger.is_empty()).then(|| format!("taken at {}", snapshot.trigger)),
        (snapshot.pause > 0).then(|| format!("paused the process for {}", units::time(snapshot.pause))),
        (snapshot.garbage > 0).then(|| format!("leaves out {} of dead objects", units::size(snapshot.garbage))),
    ];
    page.list("  snapshot     ", &facts.into_iter().flatten().collect::<Vec<_>>());
}

fn holders(page: &mut Page, view: &View<'_>, rows: &[Row], limit: usize) {
    let holders = groups::by_culprit(view.tables, rows.iter().copied());
    let items = holders.iter().map(|holder| (holder, holder.sum));
    stacks::ranking(page, METRIC, items, limit, "other holder", |page, lead, holder| {
        let attribution = Attribution::of(view.tables, holder.stack());
        let root = printable(attribution.note().unwrap_or_default());
        let details = page.style.dim(&metrics::details(METRIC, holder.sum));
        page.line(&format!("{lead}{}  {root}{details}", stacks::title(page, &attribution, None)));
        let types = view.by_label(&holder.rows, "type");
        let matters =
            types.iter().take(TYPES_OF_A_HOLDER).filter(|(_, part)| relevance::is_major_part(part.sum, holder.sum));
        for (name, part) in matters {
            let share = |bytes: i64| format!("{:.0}%", 100.0 * bytes as f64 / part.sum.value.max(1) as f64);
            let mut facts = generations(view, &part.rows, share);
            facts.retain(|fact| !fact.ends_with(" 0%"));
            let facts = [units::plural(part.sum.objects(), "object"), facts.join(", ")];
            let facts = format!("  ({})", facts.join("; ").trim_end_matches("; "));
            let facts = page.style.dim(&printable(&facts));
            page.line(&format!("{INDENT}{:>11} {}{facts}", units::size(part.sum.value), printable(name)));
        }
        through(page, view.tables, holder.stack());
    });
}

/// The types between a holder and the objects at the end of `stack`.
pub(super) fn through(page: &mut Page, tables: &Tables, stack: u32) {
    let holder = Attribution::of(tables, stack).culprit();
    let mut steps: Vec<_> = tables.stack(stack).collect();
    steps.reverse();
    let below: Vec<_> = steps.into_iter().skip_while(|frame| frame.name != holder).skip(1).collect();
    // A long path keeps its two ends, and each of the application's own types.
    let is_at_an_end = |place: usize| below.len() <= 6 || place < 3 || place + 2 >= below.len();
    let shown = below.iter().enumerate().map(|(place, frame)| {
        if is_at_an_end(place) || frames::is_own_data(frame) { format!("> {}", frame.name) } else { ELIDED.to_owned() }
    });
    let mut path: Vec<String> = shown.collect();
    path.dedup_by(|next, last| next == ELIDED && last == ELIDED);
    if path.len() > 1 {
        page.wrap(&format!("{INDENT} path "), path.into_iter());
    }
}

/// Such as `gen2 4.0 MiB`, youngest first.
fn generations(view: &View<'_>, rows: &[Row], amount: impl Fn(i64) -> String) -> Vec<String> {
    let mut parts = view.by_label(rows, "generation");
    parts.sort_by_key(|(name, _)| *name);
    let prefix = |name: &str| if name.len() == 1 { "gen" } else { "" };
    parts.iter().map(|(name, part)| format!("{}{name} {}", prefix(name), amount(part.sum.value))).collect()
}

fn finalizable(page: &mut Page, view: &View<'_>, rows: &[Row]) {
    let rows = view.finalizable(rows);
    let mut types = view.by_label(&rows, "type");
    types.sort_by_key(|(_, part)| std::cmp::Reverse(part.sum.objects()));
    let most = types.iter().take(3).map(|(name, part)| format!("{} {name}", units::count(part.sum.objects())));
    let mut items: Vec<String> = most.chain((types.len() > 3).then(|| "...".to_owned())).collect();
    let count = units::plural(total(&rows).objects(), "object");
    match items.first_mut() {
        Some(first) => *first = format!("{count}: {first}"),
        None => items.push(count),
    }
    page.list("  finalizable  ", &items);
}
