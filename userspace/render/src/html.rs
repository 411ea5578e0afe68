//! The report as one page. Its script and styles are built from `web/`, whose `src/data/report.ts` describes the data.

mod cells;
mod columns;
mod contents;
mod culprits;
mod diff;
mod findings;
mod grid;
mod history;
mod lanes;
mod ledger;
mod metrics;
mod overview;
mod stacks;

use std::io::{self, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::write::GzEncoder;
use memsampler_analysis::findings::{Assessment, assess};
use memsampler_analysis::summary::Inventory;
use memsampler_analysis::{Diff, ServiceView, View, printable};
use serde_json::{Value, json};

use columns::Columns;
use culprits::Culprits;
use stacks::{Source, Stacks};

const TEMPLATE: &str = include_str!("html/page.html");
/// Where the template takes the data.
const SLOT: &str = "<!--report-->";

pub(crate) fn write(view: &View<'_>, output: &mut dyn Write) -> io::Result<()> {
    write_recording(view, &assess(view), None, output)
}

/// The timeline and the flame graph are of all processes together.
pub(crate) fn write_service(service: &ServiceView<'_>, sum: &View<'_>, output: &mut dyn Write) -> io::Result<()> {
    write_recording(sum, &service.assessment, Some(service), output)
}

fn write_recording(
    view: &View<'_>,
    assessment: &Assessment,
    service: Option<&ServiceView<'_>>,
    output: &mut dyn Write,
) -> io::Result<()> {
    let mut columns = Columns::default();
    let mut stacks = Stacks::default();
    let mut source = Source::new(view.tables, &mut stacks);
    let (grid, changes) = cells::collect(view, cells::BUDGET);
    let culprits = Culprits::of(view, &changes);
    let metrics = metrics::over_time(view, grid, changes, &mut source, &mut columns);
    let inventory = Inventory::of(view);
    let context = findings::Context { view, service, inventory: inventory.as_ref() };
    let report = json!({
        "subject": overview::subject(view),
        "service": service.map(overview::service),
        "assessment": findings::assessment(&context, assessment, &mut source),
        "contents": inventory.as_ref().map(|inventory| contents::contents(inventory, |stack| source.stack(stack))),
        "culprits": culprits.describe(&mut source, &mut columns),
        "ledger": ledger::table(view, grid, &mut columns),
        "grid": grid.describe(view),
        "history": history::history(view, grid, &mut columns),
        "lanes": lanes::lanes(view, &mut columns),
        "metrics": metrics,
        "stacks": stacks.describe(&mut columns),
    });
    write_page(report, &columns, output)
}

pub(crate) fn write_diff(diff: &Diff<'_>, output: &mut dyn Write) -> io::Result<()> {
    let mut columns = Columns::default();
    write_page(diff::report(diff, &mut columns), &columns, output)
}

/// Everything from the recording is in base64, so none of it can become markup.
fn write_page(mut report: Value, columns: &Columns, output: &mut dyn Write) -> io::Result<()> {
    make_printable(&mut report);
    let (head, tail) = TEMPLATE.split_once(SLOT).ok_or_else(|| io::Error::other("the page's template is damaged"))?;
    output.write_all(head.as_bytes())?;
    for (id, bytes) in [("report", &serde_json::to_vec(&report)?[..]), ("columns", columns.bytes())] {
        let mut compressor = GzEncoder::new(Vec::new(), Compression::new(2));
        compressor.write_all(bytes)?;
        let text = BASE64_STANDARD.encode(compressor.finish()?);
        writeln!(output, "<script type=\"application/gzip\" id=\"{id}\">{text}</script>")?;
    }
    output.write_all(tail.as_bytes())
}

/// A browser would hide line breaks and obey changes of writing direction.
fn make_printable(value: &mut Value) {
    match value {
        Value::String(text) => *text = printable(text).into_owned(),
        Value::Array(values) => values.iter_mut().for_each(make_printable),
        Value::Object(fields) => fields.values_mut().for_each(make_printable),
        _ => {}
    }
}
