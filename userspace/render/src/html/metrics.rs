//! Each metric's samples, in columns.

use memsampler_analysis::rows::{Row, Sum, rows_in, rows_of};
use memsampler_analysis::{METRICS, View, metrics};
use memsampler_facts::units;
use memsampler_recording::schema::Metric;
use serde_json::{Value, json};

use super::cells::Cell;
use super::columns::Columns;
use super::grid::Grid;
use super::stacks::Source;

pub(super) fn describe(metric: Metric, caveats: Vec<String>) -> Value {
    json!({
        "name": metrics::metric_name(metric),
        "meaning": metrics::meaning(metric),
        "isCount": metrics::is_count(metric),
        "unit": metrics::unit(metric),
        "noun": metrics::object_noun(metric),
        "hasAges": metrics::has_ages(metric),
        "doubts": caveats,
    })
}

/// The metrics that have anything, and the one that was asked for.
pub(super) fn over_time(
    view: &View<'_>,
    grid: Grid,
    changes: Vec<Vec<Cell>>,
    source: &mut Source<'_>,
    columns: &mut Columns,
) -> Vec<Value> {
    let described = METRICS.iter().zip(changes).filter_map(|(&(metric, ..), changes)| {
        let mut cells = if metric == Metric::GcLive { snapshots(view, grid) } else { changes };
        if cells.is_empty() && (metric != view.metric() || view.recording.header.is_snapshot) {
            return None;
        }
        cells.sort_unstable_by_key(place_in_page);
        let samples: Vec<&[Cell]> =
            cells.chunk_by(|one, next| (one.stack, one.labels) == (next.stack, next.labels)).collect();
        let mut description = describe(metric, view.metric_caveats(metric));
        description["samples"] = json!({
            "stack": columns.add_differences(samples.iter().map(|cells| source.stack(cells[0].stack))),
            "labels": columns.add(samples.iter().map(|cells| source.labels(cells[0].labels))),
            "isEstimate": columns.add(samples.iter().map(|cells| cells.iter().any(|cell| cell.is_estimate))),
            "cells": columns.add(samples.iter().map(|cells| cells.len())),
        });
        description["cells"] = json!({
            "at": columns.add_differences(cells.iter().map(|cell| cell.at)),
            "age": columns.add(cells.iter().map(|cell| i64::from(cell.at) - i64::from(cell.born))),
            "value": columns.add(cells.iter().map(|cell| cell.value)),
            "milliObjects": columns.add(cells.iter().map(|cell| cell.milli_objects)),
        });
        if metric == Metric::MallocPeak {
            description["peaks"] = peaks(view, grid);
        }
        Some(description)
    });
    described.collect()
}

/// The stack, the labels, the time and the birth as one number, which is quicker to compare than four.
fn place_in_page(cell: &Cell) -> u128 {
    [cell.stack, cell.labels, cell.at, cell.born].into_iter().fold(0, |key, part| key << 32 | u128::from(part))
}

/// Each snapshot of the managed heap replaces the one before. Its objects have no known age, so no range's start hides
/// them.
fn snapshots(view: &View<'_>, grid: Grid) -> Vec<Cell> {
    let Some(last) = view.snapshot() else { return Vec::new() };
    let born = grid.last_edge();
    let snapshots: Vec<_> = view.record.heap_snapshots.iter().filter(|heap| heap.time <= last.time).collect();
    let mut cells = Vec::new();
    for (index, snapshot) in snapshots.iter().enumerate() {
        let rows = snapshot.retained.iter().flat_map(rows_in);
        for row in rows.filter(|row| view.has_labels(row.labels) && view.shows(row.stack)) {
            let cell = Cell::of(Row { born, ..row }, grid.edge_after(snapshot.time));
            let value = cell.value.saturating_neg();
            let milli_objects = cell.milli_objects.saturating_neg();
            let replaced = snapshots.get(index + 1).map(|next| grid.edge_after(next.time));
            cells.extend(replaced.map(|at| Cell { at, value, milli_objects, ..cell }));
            cells.push(cell);
        }
    }
    cells
}

/// For each step, the data from which the page finds the high point of a range, as [`View::rows`] does.
fn peaks(view: &View<'_>, grid: Grid) -> Value {
    let mut live = Sum::default();
    let mut peak = None;
    let mut steps: Vec<(u32, Value)> = Vec::new();
    for interval in view.intervals_until(view.to) {
        live.add(rows_of(interval, Metric::MallocLive).map(|row| row.sum).collect());
        peak = interval.peak_time.or(peak);
        let edge = grid.edge_after(interval.end);
        steps.pop_if(|(last, _)| *last == edge);
        let time = units::seconds(interval.end);
        let peak = peak.map(units::seconds);
        steps.push((edge, json!({"edge": edge, "time": time, "live": live.value, "peakTime": peak})));
    }
    steps.into_iter().map(|(_, step)| step).collect()
}
