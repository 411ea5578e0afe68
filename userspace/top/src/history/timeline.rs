//! Bounds the timeline, and keeps what the findings need of it.

use memsampler_recording::schema::{Event, Timeline};

/// The latest entries of each kind stay as they are.
const KEPT: usize = 1024;

/// Replaces the older bursts of watching malloc with a single one that lasts as long as all of them together.
fn join_bursts(marks: &mut Vec<Event>) {
    let is_gap = |pair: &[Event]| pair[0].name == Event::MALLOC_UNWATCHED;
    let Some(gap) = marks[..marks.len().saturating_sub(KEPT)].windows(2).rposition(is_gap) else { return };
    let watches = marks[..=gap].windows(2).filter(|pair| pair[0].name == Event::MALLOC_WATCHED);
    let watched: u64 = watches.map(|pair| pair[1].time.saturating_sub(pair[0].time)).sum();
    let mark = |time, name: &str| Event { time, name: name.to_owned(), ..Event::default() };
    let start = marks[0].time;
    marks.splice(..=gap, [mark(start, Event::MALLOC_WATCHED), mark(start + watched, Event::MALLOC_UNWATCHED)]);
}

fn keep_latest<T>(entries: &mut Vec<T>) {
    entries.drain(..entries.len().saturating_sub(KEPT));
}

/// Drops the older entries that the findings do not need, and returns whether a collection was among them.
pub(super) fn thin(timeline: &mut Timeline) -> bool {
    let (mut marks, mut others): (Vec<_>, Vec<_>) = timeline.events.drain(..).partition(Event::is_coverage);
    join_bursts(&mut marks);
    keep_latest(&mut others);
    timeline.events = [marks, others].concat();
    timeline.events.sort_by_key(|event| event.time);
    keep_latest(&mut timeline.finalizer_runs);

    // A managed leak shows in the full collections, so of the older ones those stay, spread over the whole run.
    let latest = timeline.collections.split_off(timeline.collections.len().saturating_sub(KEPT));
    let older = &mut timeline.collections;
    let count = older.len();
    let spacing = (older.last().map_or(0, |gc| gc.end) / KEPT as u64).next_power_of_two();
    older.retain(|gc| gc.generation == 2);
    older.dedup_by_key(|gc| gc.end / spacing);
    let has_dropped = older.len() < count;
    older.extend(latest);
    has_dropped
}
