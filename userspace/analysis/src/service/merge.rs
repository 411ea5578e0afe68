//! Adds the recordings of several processes up to one.
//!
//! Stacks, events and losses are of all, and each sample gets the label `pid`. What cannot be added up is of one
//! featured process: its runtime, its settings, its collections and what its heaps hold.

use std::collections::{BTreeMap, HashSet};

use memsampler_facts::{SECOND, units};
use memsampler_recording::schema::{
    Changes, Collection, Event, Header, HeapSnapshot, Interval, Ledger, Process, Quality,
};
use memsampler_recording::{ProcessRecord, Recording};

use super::member::Part;
use super::tables::{JointTables, Renumbering};
use crate::coverage::Coverage;
use crate::findings::Finding;
use crate::rows::{Row, rows_in};

/// The most warnings that are taken over from further processes.
const MAX_WARNINGS: usize = 32;
/// In a folder nearly every process has one of its own, on the time that no file covers.
const MAX_WARNINGS_IN_FOLDER: usize = 3;

/// `findings` are renumbered along with the rest, each from the tables of the part that it comes with.
pub(super) fn merge(
    parts: &[Part<'_>],
    featured: Part<'_>,
    ledgers: Vec<Ledger>,
    findings: &mut [(Part<'_>, &mut Finding)],
) -> Option<Recording> {
    let main = parts.first()?;
    let duration = parts.iter().map(|part| part.shifted(part.recording.duration)).max()?;
    let mut record = ProcessRecord {
        process: identity(parts, featured, duration)?,
        quality: quality(parts),
        ledgers,
        ..ProcessRecord::default()
    };
    let mut tables = JointTables::default();
    let mut intervals = BTreeMap::new();
    for &part in parts {
        let is_this = |other: Part<'_>| std::ptr::eq(other.record, part.record);
        let mut renumbering = tables.renumbering(&part.recording.tables, part.record.process.pid);
        add_intervals(&mut intervals, part, duration, &mut renumbering);
        add_events_and_snapshots(&mut record, part, &mut renumbering);
        if is_this(featured) {
            add_heaps(&mut record, part, &mut renumbering);
        }
        let own = findings.iter_mut().filter(|(of, _)| is_this(*of));
        for row in own.flat_map(|(_, finding)| &mut finding.culprit).flat_map(|group| &mut group.rows) {
            *row = renumbering.row(*row);
        }
    }
    record.intervals = intervals.into_values().collect();
    record.timeline.events.extend(coverage_marks(parts));
    record.timeline.events.sort_by_key(|event| event.time);
    let header = &main.recording.header;
    Some(Recording {
        header: Header { wall_clock: header.wall_clock.saturating_sub(main.offset), ..header.clone() },
        tables: tables.finish(),
        processes: [(record.process.id, record)].into(),
        duration,
        damage: main.recording.damage.clone(),
        members: BTreeMap::new(),
    })
}

/// It goes by the name of the main process, and has exited if that is what ended the recording.
fn identity(parts: &[Part<'_>], featured: Part<'_>, duration: u64) -> Option<Process> {
    let main = parts.first()?;
    let header = &main.recording.header;
    let outlasts_main = header.is_from_folder || !header.cgroup.is_empty();
    let goes_on = outlasts_main && parts.iter().any(|part| part.record.process.exited.is_none());
    let Process { runtime, settings, has_gc_events, .. } = featured.record.process.clone();
    let exited = main.record.process.exited.filter(|_| !goes_on).map(|_| duration);
    Some(Process { runtime, settings, has_gc_events, exited, ..main.record.process.clone() })
}

/// Intervals are whole seconds, so they move by whole seconds.
fn add_intervals(
    all: &mut BTreeMap<u64, Interval>,
    part: Part<'_>,
    duration: u64,
    renumbering: &mut Renumbering<'_, '_>,
) {
    let seconds = part.offset / SECOND;
    let shifted = |time: u64| time.saturating_add(seconds * SECOND);
    for interval in &part.record.intervals {
        let end = shifted(interval.end).div_ceil(SECOND).saturating_mul(SECOND).min(duration);
        let sum = all.entry(end).or_insert_with(|| Interval { start: end, end, ..Interval::default() });
        sum.start = sum.start.min(shifted(interval.start));
        sum.peak_time = sum.peak_time.max(interval.peak_time.map(shifted));
        for changes in &interval.changes {
            let rows = rows_in(changes).map(|row| {
                let born = if row.born == 0 { 0 } else { row.born.saturating_add(seconds as u32) };
                renumbering.row(Row { born, ..row })
            });
            sum.changes.push(in_columns(changes.metric, rows));
        }
    }
}

fn in_columns(metric: i32, rows: impl Iterator<Item = Row>) -> Changes {
    let mut changes = Changes { metric, ..Changes::default() };
    for Row { stack, labels, born, sum } in rows {
        changes.stacks.push(stack);
        changes.label_sets.push(labels);
        changes.born.push(born);
        changes.values.push(sum.value);
        changes.milli_objects.push(sum.milli_objects);
        changes.samples.push(sum.samples);
        changes.variances.push(sum.variance);
    }
    changes
}

/// The program's own events and spans, and the snapshots that triggers took.
fn add_events_and_snapshots(sum: &mut ProcessRecord, part: Part<'_>, renumbering: &mut Renumbering<'_, '_>) {
    let events = part.record.timeline.events.iter();
    for event in events.filter(|event| !event.provider.is_empty() || event.duration.is_some()) {
        let stack = renumbering.stack(event.stack);
        let label_set = renumbering.label_set(event.label_set);
        sum.timeline.events.push(Event { time: part.shifted(event.time), stack, label_set, ..event.clone() });
    }
    for snapshot in &part.record.heap_snapshots {
        let renumbered =
            |changes: &Changes| in_columns(changes.metric, rows_in(changes).map(|row| renumbering.row(row)));
        let retained = snapshot.retained.as_ref().map(renumbered);
        sum.heap_snapshots.push(HeapSnapshot { time: part.shifted(snapshot.time), retained, ..snapshot.clone() });
    }
}

/// The collections and the looks of one process, with the execs that make earlier looks void.
fn add_heaps(sum: &mut ProcessRecord, part: Part<'_>, renumbering: &mut Renumbering<'_, '_>) {
    let timeline = &part.record.timeline;
    let shifted =
        |gc: &Collection| Collection { start: part.shifted(gc.start), end: part.shifted(gc.end), ..gc.clone() };
    sum.timeline.collections = timeline.collections.iter().map(shifted).collect();
    sum.timeline.events.extend(marks(part, |event| event.name == Event::EXEC));
    sum.contents.clone_from(&part.record.contents);
    for look in &mut sum.contents {
        look.time = part.shifted(look.time);
        for stack in look.rows.iter_mut().flat_map(|row| row.stacks_mut()) {
            *stack = renumbering.stack(*stack);
        }
    }
}

fn marks(part: Part<'_>, is_wanted: impl Fn(&Event) -> bool) -> Vec<Event> {
    let events = part.record.timeline.events.iter().filter(|event| is_wanted(event));
    events.map(|event| Event { time: part.shifted(event.time), ..event.clone() }).collect()
}

/// The sums are no surer than their least sure part, so they take the marks of the process that was watched least.
fn coverage_marks(parts: &[Part<'_>]) -> Vec<Event> {
    let coverage = |part: &Part<'_>| Coverage::of(&part.record.timeline.events, 0, part.recording.duration, false);
    let watched = parts.iter().map(|part| (part, coverage(part))).filter(|(_, coverage)| coverage.was_watched());
    let least = watched.min_by(|(_, one), (_, other)| one.share().total_cmp(&other.share()));
    least.map(|(part, _)| marks(*part, Event::is_coverage)).unwrap_or_default()
}

fn quality(parts: &[Part<'_>]) -> Quality {
    let each = |field: fn(&Quality) -> u64| parts.iter().map(move |part| field(&part.record.quality));
    let sum = |field| each(field).fold(0, u64::saturating_add);
    let most = |field| each(field).max().unwrap_or(0);
    let pids: HashSet<u32> = parts.iter().map(|part| part.record.process.pid).collect();
    let followed = parts.iter().filter(|part| pids.contains(&part.record.process.parent)).count() as u64;
    Quality {
        samples: sum(|one| one.samples),
        lost_events: sum(|one| one.lost_events),
        lost_stacks: sum(|one| one.lost_stacks),
        truncated_stacks: sum(|one| one.truncated_stacks),
        untracked_blocks: sum(|one| one.untracked_blocks),
        lost_runtime_events: sum(|one| one.lost_runtime_events),
        probe_cost: sum(|one| one.probe_cost),
        unchecked_resident: sum(|one| one.unchecked_resident),
        overflowed: sum(|one| one.overflowed),
        missed_frees: sum(|one| one.missed_frees),
        dismissed_blocks: sum(|one| one.dismissed_blocks),
        unstored_events: sum(|one| one.unstored_events),
        spans: sum(|one| one.spans),
        unstored_spans: sum(|one| one.unstored_spans),
        lost_span_records: sum(|one| one.lost_span_records),
        unlabelled_samples: sum(|one| one.unlabelled_samples),
        dropped_labels: sum(|one| one.dropped_labels),
        unfollowed: sum(|one| one.unfollowed),
        mappings_unwatched: most(|one| one.mappings_unwatched),
        faults_unwatched: most(|one| one.faults_unwatched),
        // Only those that have no recording are left.
        forks: sum(|one| one.forks.saturating_add(one.children)).saturating_sub(followed),
        warnings: warnings(parts),
        ..Quality::default()
    }
}

/// Each warning once, with the name of the first process that has it unless that is the main one.
fn warnings(parts: &[Part<'_>]) -> Vec<String> {
    let Some((main, others)) = parts.split_first() else { return Vec::new() };
    let own = &main.record.quality.warnings;
    let mut seen: HashSet<&String> = own.iter().collect();
    let all = others.iter().flat_map(|part| part.record.quality.warnings.iter().map(|warning| (part.record, warning)));
    let mut named = all
        .filter(|(_, warning)| seen.insert(warning))
        .map(|(record, warning)| format!("in {} (pid {}), {warning}", record.process.comm, record.process.pid));
    let limit = if main.recording.header.is_from_folder { MAX_WARNINGS_IN_FOLDER } else { MAX_WARNINGS };
    let mut warnings = own.clone();
    warnings.extend(named.by_ref().take(limit));
    let left_out = named.count();
    if left_out > 0 {
        warnings
            .push(format!("other processes have {}; --pid shows each one's", units::plural(left_out, "more warning")));
    }
    warnings
}
