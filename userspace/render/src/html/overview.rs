//! What the page says in words.

use memsampler_analysis::findings::Forecast;
use memsampler_analysis::summary::ProcessRow;
use memsampler_analysis::{ServiceView, View, descriptions};
use memsampler_facts::units;
use serde_json::{Value, json};

pub(super) fn subject(view: &View<'_>) -> Value {
    let header = &view.recording.header;
    let process = &view.record.process;
    json!({
        "comm": process.comm,
        "pid": process.pid,
        "runtime": process.runtime,
        "startedUnixSeconds": units::seconds(header.wall_clock),
        "from": units::seconds(view.from),
        "to": units::seconds(view.to),
        "isSnapshot": header.is_snapshot,
        "exited": view.has_exited(),
        "oomKilled": view.was_oom_killed(),
        "filters": filters(view),
        "groupBy": view.query.group_by,
        "facts": facts(view),
        "caveats": view.caveats(),
    })
}

/// The options that left samples out of the page, each with its value.
fn filters(view: &View<'_>) -> Vec<(&'static str, String)> {
    let query = view.query;
    let labels = query.labels.iter().map(|(key, value)| ("--where", format!("{key}={value}")));
    let focus = query.focus.iter().map(|pattern| ("--focus", pattern.as_str().to_owned()));
    let ignore = query.ignore.iter().map(|pattern| ("--ignore", pattern.as_str().to_owned()));
    let suppressions = query.suppressions.patterns.first().map(|_| ("--suppressions", "SUPPRESSIONS".to_owned()));
    labels.chain(focus).chain(ignore).chain(suppressions).collect()
}

fn facts(view: &View<'_>) -> Vec<(&'static str, String)> {
    let header = &view.recording.header;
    let last = view.ledgers().last();
    let labels = header.labels.iter().chain(&view.record.process.labels);
    let labels: Vec<String> = labels.map(|label| format!("{}={}", label.key, label.value())).collect();
    let hugetlb = last.map(|ledger| ledger.hugetlb).filter(|&bytes| bytes > 0);
    let facts = [
        ("settings", descriptions::settings(view)),
        ("malloc", last.and_then(descriptions::other_allocators)),
        ("cgroup", last.and_then(descriptions::cgroup)),
        ("time left", Forecast::of(view).and_then(|forecast| forecast.describe())),
        ("hugetlb", hugetlb.map(|bytes| format!("{}, which RSS leaves out", units::size(bytes)))),
        ("threads", last.map(|ledger| units::count(ledger.threads))),
        ("mappings", last.map(|ledger| units::count(ledger.mappings))),
        ("labels", Some(labels.join(", "))),
        ("host", Some(header.host.clone())),
        ("kernel", Some(header.kernel.clone())),
        ("--malloc", Some(header.malloc_mode.clone()).filter(|_| !header.is_snapshot)),
        ("converted from", Some(header.imported_from.clone())),
        ("written by", Some(header.writer.clone())),
    ];
    facts.into_iter().filter_map(|(name, text)| Some((name, text.filter(|text| !text.is_empty())?))).collect()
}

pub(super) fn service(service: &ServiceView<'_>) -> Value {
    let describe = |row: ProcessRow| {
        json!({
            "pid": row.pid,
            "parent": row.parent,
            "comm": row.comm,
            "resident": row.resident,
            "change": row.change,
            "private": row.private,
            "share": row.share,
            "status": row.status,
            "hasFindings": row.has_findings,
        })
    };
    json!({
        "processes": ProcessRow::all_of(service).into_iter().map(describe).collect::<Vec<_>>(),
        "featured": service.featured().name(),
        "caveats": service.caveats(),
    })
}
