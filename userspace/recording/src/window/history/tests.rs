//! Checks windows against the uncut recording.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::Recording;
use crate::schema::{Birth, Changes, Content, Definitions, Frame, Label, LabelSet, Module};
use crate::window::Joiner;

const STACKS: u32 = 12;

/// By metric, the names and modules of the frames, and the labels.
type Totals = BTreeMap<(i32, String), (i64, i64)>;

fn preface() -> [Chunk; 3] {
    let frame = |id: u32| Frame { name: format!("f{id}"), module: id % 3, ..Frame::default() };
    let definitions = Definitions {
        modules: ["a.so", "b.so"].map(|path| Module { path: path.into(), ..Module::default() }).into(),
        frames: (1..=STACKS).map(frame).collect(),
        stack_callers: (1..=STACKS).map(|stack| stack / 2).collect(),
        stack_frames: (1..=STACKS).rev().collect(),
        label_sets: ["x", "y"].map(|name| LabelSet { labels: vec![Label::new("thread", name)] }).into(),
        renamed: Vec::new(),
    };
    let process = Process { id: 1, ..Process::default() };
    [Chunk::Header(Header::default()), Chunk::Process(process), Chunk::Definitions(definitions)]
}

fn started() -> History {
    let mut history = History::default();
    preface().into_iter().for_each(|chunk| history.add(chunk).unwrap());
    history
}

fn row(metric: i32, stack: u32, born: u32, value: i64) -> Changes {
    let stacks = vec![stack];
    let label_sets = vec![stack % 3];
    let born = vec![born];
    Changes {
        metric,
        stacks,
        label_sets,
        born,
        values: vec![value],
        samples: vec![value.signum()],
        ..Default::default()
    }
}

fn interval(second: u64, changes: Vec<Changes>) -> Chunk {
    Chunk::Interval(Interval {
        process: 1,
        start: (second - 1) * SECOND,
        end: second * SECOND,
        changes,
        peak_time: None,
    })
}

fn add_totals(totals: &mut Totals, recording: &Recording, is_wanted: impl Fn(i32) -> bool) {
    let tables = &recording.tables;
    let all = recording.processes[&1].intervals.iter().flat_map(|interval| &interval.changes);
    for changes in all.filter(|changes| is_wanted(changes.metric)) {
        for (row, value) in changes.values.iter().enumerate() {
            let at = |column: &[u32]| column.get(row).copied().unwrap_or(0);
            let frames = tables.stack(at(&changes.stacks)).map(|frame| (&frame.name, tables.module_of(frame)));
            let name = format!("{:?} {:?}", frames.collect::<Vec<_>>(), tables.labels(at(&changes.label_sets)));
            let total = totals.entry((changes.metric, name)).or_default();
            *total = (total.0 + value, total.1 + changes.samples.get(row).unwrap_or(&0));
        }
    }
    totals.retain(|_, total| *total != (0, 0));
}

fn totals(recording: &Recording, is_wanted: impl Fn(i32) -> bool) -> Totals {
    let mut totals = Totals::new();
    add_totals(&mut totals, recording, is_wanted);
    totals
}

fn through_a_file(window: &Recording) -> Recording {
    let mut bytes = Vec::new();
    window.write_whole(&mut bytes).unwrap();
    Recording::read(&bytes[..]).unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default() })]

    /// A mark may run ahead of the chunks, as it does when those of a quiet process come late.
    #[test]
    fn windows_agree_with_the_uncut_recording(
        seconds in prop::collection::vec(
            (prop::collection::vec((0..=10, 0..=STACKS, 0..20u32, -500..1000i64), 0..6), prop::option::of(0..4u64)),
            1..40,
        ),
        keep in 0..20u64,
        stride in prop::option::of(1..8u64),
    ) {
        let mut history = started();
        let mut whole = Recording::default();
        preface().into_iter().for_each(|chunk| whole.add(chunk).unwrap());
        let mut from = Mark::default();
        let mut counted = Totals::new();
        let mut length = 0;
        let last = seconds.len() as u64;
        for (second, (rows, cut)) in (1..).zip(seconds) {
            let change = |(metric, stack, age, value)| row(metric, stack, (second as u32).saturating_sub(age), value);
            let chunk = interval(second, rows.into_iter().map(change).collect());
            whole.add(chunk.clone()).and(history.add(chunk)).unwrap();
            let Some(ahead) = cut.or((second == last).then_some(0)) else { continue };
            let to = history.mark((second + ahead) * SECOND);
            let window = through_a_file(&history.window(from, to));
            prop_assert_eq!((&window.damage, window.header.wall_clock), (&None, length));
            prop_assert_eq!(totals(&window, has_level), totals(&whole, has_level));
            prop_assert_eq!(totals(&history.window(Mark::default(), to), has_level), totals(&whole, has_level));
            prop_assert!(window.processes[&1].intervals.iter().all(|interval| interval.end <= window.duration));
            add_totals(&mut counted, &window, |metric| !has_level(metric));
            from = to;
            length += window.duration;
            stride.into_iter().for_each(|stride| history.coarsen(stride * SECOND, to));
            history.trim(keep * SECOND, to);
        }
        prop_assert_eq!(counted, totals(&whole, |metric| !has_level(metric)));
    }
}

#[test]
fn a_window_has_only_the_tables_it_uses_and_knows_what_came_before() {
    let mut history = started();
    let marks = [Event::MALLOC_WATCHED, Event::MALLOC_UNWATCHED, Event::MALLOC_WATCHED];
    let events = marks.map(|name| Event { name: name.into(), ..Event::default() }).into();
    let live = Metric::MallocLive as i32;
    let total = Metric::MallocTotal as i32;
    history.add(interval(1, vec![row(live, 2, 1, 70), row(total, 12, 1, 70)])).unwrap();
    history.add(Chunk::Timeline(Timeline { events, ..Timeline::default() })).unwrap();
    history.add(Chunk::Ledger(Ledger { time: SECOND, rss: 5, ..Ledger::default() })).unwrap();
    let from = history.mark(3 * SECOND);
    history.add(interval(5, vec![row(live, 2, 1, -30), row(live, 2, 5, 9)])).unwrap();
    let to = history.mark(0);
    let window = history.window(from, to);
    let record = &window.processes[&1];
    assert_eq!((window.tables.frames().len(), window.duration, record.process.age), (2, 2 * SECOND, 3 * SECOND));
    assert_eq!(record.intervals[1].changes.iter().map(|changes| changes.born[0]).collect::<Vec<_>>(), [0, 2]);
    assert_eq!((record.ledgers[0].time, record.ledgers[0].rss), (0, 5));
    assert_eq!(record.timeline.events[0].name, Event::MALLOC_WATCHED);
    assert!(record.quality.has_earlier_gaps());
    assert_eq!((history.movement(from), history.movement(to)), (39, 0));
}

#[test]
fn a_busy_process_keeps_its_last_minutes_in_bounded_room() {
    let mut history = started();
    let keep = 600 * SECOND;
    for second in 1..=3000 {
        let rows = (0..200).map(|index| row(Metric::MallocTotal as i32, index % STACKS, second as u32, 1));
        let leak = row(Metric::MallocLive as i32, 1, second as u32, 1);
        history.add(interval(second, rows.chain([leak]).collect())).unwrap();
        history.add(Chunk::Ledger(Ledger { time: second * SECOND, ..Ledger::default() })).unwrap();
        if second % 60 == 0 {
            let mark = history.mark(0);
            history.trim(keep, mark);
            assert!(history.weight <= MAX_ROWS && history.ledgers.len() <= 125, "{second}");
        }
    }
    let end = history.mark(0);
    let window = history.window(Mark::default(), end);
    assert_eq!(window.duration, keep);
    let sum = |metric| totals(&window, |found| found == metric as i32).values().map(|total| total.0).sum::<i64>();
    assert_eq!((sum(Metric::MallocLive), sum(Metric::MallocTotal)), (3000, 600 * 200));
}

#[test]
fn each_look_is_in_one_window_and_the_history_keeps_a_few_that_span_it() {
    let mut history = started();
    let mut from = Mark::default();
    for second in (5..=900).step_by(5) {
        let births = vec![Birth { stack: 7, bytes: 1, ..Birth::default() }];
        let rows = vec![Content { bytes: second, births, ..Content::default() }];
        history
            .add(Chunk::Contents(Contents { process: 1, time: second * SECOND, rows, ..Contents::default() }))
            .unwrap();
        if second % 60 == 0 {
            let to = history.mark(second * SECOND);
            assert_eq!(history.window(from, to).processes[&1].contents.len(), 12);
            assert!(history.movement(from) >= second);
            history.trim(600 * SECOND, to);
            from = to;
        }
    }
    let whole = history.window(Mark::default(), from);
    let looks = &whole.processes[&1].contents;
    assert!(looks.len() == MAX_LOOKS && looks[0].time < whole.duration / 3, "{looks:?}");
    assert!(looks.iter().all(|look| look.time == (look.rows[0].bytes - 300) * SECOND));
    assert_eq!(whole.tables.stack(looks[0].rows[0].births[0].stack).count(), 3);
}

fn joined(windows: impl IntoIterator<Item = Recording>, stride: u64) -> Recording {
    let mut joiner = Joiner::new(stride * SECOND);
    windows.into_iter().for_each(|window| joiner.add(through_a_file(&window)).unwrap());
    through_a_file(&joiner.finish())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default() })]

    #[test]
    fn joined_windows_agree_with_the_uncut_recording(
        windows in prop::collection::vec(
            prop::collection::vec(prop::collection::vec((0..=10, 0..=STACKS, 0..20u32, -500..1000i64), 0..6), 1..6),
            3..10,
        ),
        missing: prop::sample::Index,
        stride in 1..5u64,
    ) {
        let mut history = started();
        let mut whole = Recording::default();
        preface().into_iter().for_each(|chunk| whole.add(chunk).unwrap());
        let mut marks = vec![Mark::default()];
        let mut second = 0;
        for seconds in windows {
            for rows in seconds {
                second += 1;
                let change = |(metric, stack, age, value)| row(metric, stack, (second as u32).saturating_sub(age), value);
                let chunk = interval(second, rows.into_iter().map(change).collect());
                whole.add(chunk.clone()).and(history.add(chunk)).unwrap();
            }
            marks.push(history.mark(0));
        }
        let cut: Vec<Recording> = marks.windows(2).map(|pair| history.window(pair[0], pair[1])).collect();
        let all = joined(cut.clone(), stride);
        prop_assert_eq!((totals(&all, |_| true), all.duration), (totals(&whole, |_| true), whole.duration));

        // As after an OOM kill, one window covers several others, and nothing may count twice.
        let overlapping = [history.window(marks[0], marks[2]), history.window(marks[1], marks[marks.len() - 1])];
        let with_overlap = joined(overlapping.into_iter().chain(cut[2..].iter().cloned()), stride);
        prop_assert_eq!(totals(&with_overlap, |_| true), totals(&whole, |_| true));

        let mut with_gap = cut;
        with_gap.remove(missing.index(with_gap.len() - 1));
        prop_assert_eq!(totals(&joined(with_gap, stride), has_level), totals(&whole, has_level));
    }
}

#[test]
fn in_a_joined_timeline_a_leak_keeps_its_births_and_a_block_in_flight_does_not_stay() {
    let mut history = started();
    let live = Metric::MallocLive as i32;
    let mut windows = Vec::new();
    let mut from = Mark::default();
    for second in 1..=6 {
        // Each second leaks 1 byte, and frees the 100 that the one before has left in flight.
        let freed = (second > 1).then(|| row(live, 2, second - 1, -100));
        history.add(interval(second.into(), freed.into_iter().chain([row(live, 2, second, 101)]).collect())).unwrap();
        history
            .add(Chunk::Ledger(Ledger { process: 1, time: u64::from(second) * SECOND, ..Ledger::default() }))
            .unwrap();
        if second % 2 == 0 {
            let to = history.mark(0);
            windows.push(history.window(std::mem::replace(&mut from, to), to));
        }
    }
    let timeline = joined(windows, 1);
    let record = &timeline.processes[&1];
    let mut sums = Sums::default();
    record.intervals.iter().flat_map(|interval| &interval.changes).for_each(|changes| sums.add(changes, |born| born));
    let left = &sums.changes()[0];
    assert_eq!((&left.born[..], &left.values[..]), (&[1, 2, 3, 4, 5, 6][..], &[1, 1, 1, 1, 1, 101][..]));
    assert_eq!(Vec::from_iter(record.ledgers.iter().map(|ledger| ledger.time / SECOND)), [1, 2, 3, 4, 5, 6]);
    assert_eq!(record.quality.warnings, [""; 0]);
}

#[test]
fn a_later_attach_continues_the_timeline_from_its_own_levels() {
    let live = Metric::MallocLive as i32;
    let attach = |age: u64, bytes: i64| {
        let mut history = started();
        history.add(Chunk::Process(Process { id: 1, age, ..Process::default() })).unwrap();
        history.add(Chunk::Ledger(Ledger { process: 1, ..Ledger::default() })).unwrap();
        history.add(interval(2, vec![row(live, 2, 2, bytes)])).unwrap();
        let end = history.mark(0);
        history.window(Mark::default(), end)
    };
    let second = attach(60 * SECOND + 7, 5);
    let timeline = joined([attach(10 * SECOND + 3, 900), second.clone()], 1);
    let record = &timeline.processes[&1];
    assert_eq!((totals(&timeline, has_level), timeline.duration), (totals(&second, has_level), 52 * SECOND));
    assert_eq!(Vec::from_iter(record.ledgers.iter().map(|ledger| ledger.time / SECOND)), [0, 50]);
    let warnings = record.quality.warnings.join("; ");
    assert!(warnings.contains("no file covers 48.0 s") && warnings.contains("attached anew 1 time"), "{warnings}");
}
