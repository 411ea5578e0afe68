//! A made-up session, long or short, through the history, the save buffer, the keys and the pages.

use memsampler_analysis::{Query, View};
use memsampler_facts::{MILLISECOND, SECOND};
use memsampler_recording::schema::*;
use memsampler_recording::{Chunk, Recording};
use memsampler_render::{Format, Style};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use ratatui::layout::Rect;

use crate::app::App;
use crate::history::History;
use crate::look::Look;
use crate::save_buffer::SaveBuffer;
use crate::summarizer::{Updates, ViewOptions, summarize};
use crate::{keys, pages};

const LEAK: i64 = 1 << 20;
const NAMES: [&str; 3] = ["Shop.Leak()", "Shop.Cache()", "Shop.日本語\x1b[2J\n\u{202e}e\u{301}👩‍👧()"];

fn start() -> [Chunk; 3] {
    let frame = |name: &str| Frame { kind: FrameKind::Managed.into(), name: name.into(), ..Frame::default() };
    let frames = NAMES.map(frame).into();
    let stack_callers = vec![0; 3];
    let stack_frames = vec![1, 2, 3];
    [
        Chunk::Header(Header::default()),
        Chunk::Process(Process { comm: NAMES[2].into(), ..Process::default() }),
        Chunk::Definitions(Definitions { frames, stack_callers, stack_frames, ..Definitions::default() }),
    ]
}

/// The first stack leaks, the second frees each block after 50 seconds, and the third is an estimate.
fn second(second: u32, is_bursting: bool) -> [Chunk; 3] {
    let time = u64::from(second) * SECOND;
    let expired = if second > 50 { -LEAK } else { 0 };
    let live = Changes {
        metric: Metric::MallocLive.into(),
        stacks: vec![1, 2, 2, 3],
        born: vec![second, second, second.saturating_sub(50), second],
        values: vec![LEAK, LEAK, expired, 7],
        variances: vec![0.0, 0.0, 0.0, 4.0],
        ..Changes::default()
    };
    let mark =
        |name: &str, before: u64| Event { time: time - before * MILLISECOND, name: name.into(), ..Event::default() };
    let mut events =
        vec![mark(Event::MALLOC_WATCHED, 1000), mark(Event::MALLOC_DRAINING, 900), mark(Event::MALLOC_UNWATCHED, 800)];
    events.truncate(if is_bursting { 3 } else { usize::from(second == 1) });
    let collections = vec![Collection { end: time, generation: second % 3, ..Collection::default() }];
    let rss = u64::from(second) << 20;
    let holding = Holding { owner: Owner::MallocInUse.into(), resident: rss, committed: rss, ..Holding::default() };
    [
        Chunk::Ledger(Ledger {
            time,
            rss,
            holdings: vec![holding],
            malloc: Some(MallocState::default()),
            ..Ledger::default()
        }),
        Chunk::Interval(Interval { start: time - SECOND, end: time, changes: vec![live], ..Interval::default() }),
        Chunk::Timeline(Timeline { events, collections, ..Timeline::default() }),
    ]
}

fn session(seconds: u32, is_bursting: bool) -> impl Iterator<Item = Chunk> {
    start().into_iter().chain((1..=seconds).flat_map(move |at| second(at, is_bursting)))
}

fn whole_and_thinned(seconds: u32, is_bursting: bool) -> [Recording; 2] {
    let mut whole = Recording::default();
    let mut history = History::default();
    for chunk in session(seconds, is_bursting) {
        whole.add(chunk.clone()).and(history.add(chunk)).unwrap();
    }
    [whole, history.recording]
}

fn folded(recording: &Recording) -> String {
    let query = Query::default();
    let mut text = Vec::new();
    Format::Folded.write(&View::new(recording, &query).unwrap(), Style { color: false, width: 80 }, &mut text).unwrap();
    String::from_utf8(text).unwrap()
}

#[test]
fn two_hours_take_little_room_and_say_the_same() {
    for is_bursting in [false, true] {
        let recordings = whole_and_thinned(2 * 3600, is_bursting);
        let record = &recordings[1].processes[&0];
        let rows: usize = record.intervals.iter().flat_map(|one| &one.changes).map(|one| one.values.len()).sum();
        let timeline = record.timeline.events.len() + record.timeline.collections.len();
        assert!(rows < 400 && record.ledgers.len() < 200 && timeline < 3200, "{rows} rows, {timeline} entries");

        let [whole, thinned] =
            recordings.map(|one| summarize(&one, &Query::default(), ViewOptions::default()).unwrap());
        assert_eq!(format!("{:?}", thinned.culprits), format!("{:?}", whole.culprits));
        assert_eq!((&*thinned.culprits.listed[0].rate, thinned.rss.unwrap().rate), ("+1.0 MiB", Some(LEAK)));
        assert_eq!(format!("{:?}", thinned.findings), format!("{:?}", whole.findings));
        assert_eq!(thinned.findings[0].culprit.as_deref(), Some(NAMES[0]));
        assert_eq!(thinned.culprits.meaning.contains("candidates"), is_bursting);
        assert!(whole.caveats.iter().all(|caveat| thinned.caveats.contains(caveat)), "{:?}", thinned.caveats);
        assert!(thinned.caveats.iter().any(|caveat| caveat.contains("counts of GCs are too low")));
    }
}

#[test]
fn a_save_has_every_total_also_once_the_buffer_is_full() {
    let [whole, thinned] = whole_and_thinned(300, false);
    for (capacity, is_coarse) in [(usize::MAX, false), (2000, true)] {
        let mut save_buffer = SaveBuffer::new().unwrap();
        save_buffer.capacity = capacity;
        assert_eq!(session(300, false).filter(|chunk| save_buffer.add(chunk).is_err()).count(), usize::from(is_coarse));
        let saved = Recording::read(&save_buffer.finished_copy(&thinned).unwrap()[..]).unwrap();
        assert_eq!((&saved.damage, saved.duration, folded(&saved)), (&None, whole.duration, folded(&whole)));
        let record = &saved.processes[&0];
        assert_eq!((record.intervals.len() < 300, !record.quality.warnings.is_empty()), (is_coarse, is_coarse));
    }
}

const TYPED: [&str; 15] = ["\t", "\x1b[Z", "o", "\r", "\x1b", "j", "k", "G", "\x1b[6~", "f", "w", "?", "p", "s", "語"];

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..Default::default() })]

    #[test]
    fn thinning_keeps_each_stacks_total(seconds in 1..700u32, is_bursting: bool) {
        let [whole, thinned] = whole_and_thinned(seconds, is_bursting);
        prop_assert_eq!(folded(&thinned), folded(&whole));
    }

    #[test]
    fn any_keys_at_any_size_give_a_screen_of_text(
        steps in prop::collection::vec((prop::sample::select(&TYPED[..]), 1..170u16, 1..55u16), 30),
        seconds in 0..20u32,
        color: bool,
    ) {
        let [recording, _] = whole_and_thinned(seconds, false);
        let mut app = App::new(Look { color, unicode: color });
        for (typed, width, height) in steps {
            for key in keys::parse(typed.as_bytes()) {
app.press(key);
}
            let summary = summarize(&recording, &Query::default(), app.options).map(|summary| (app.options, summary));
            let mut updates = Updates { summary, ..Updates::default() };
            updates.warn(NAMES[2]);
            app.apply_updates(&mut updates);
            for area in [Rect::new(0, 0, width, height), Rect::new(0, 0, 1 + width / 16, 1 + height / 4)] {
                for cell in pages::render(&mut app, area).content {
                    prop_assert_eq!(memsampler_analysis::printable(cell.symbol()), cell.symbol());
                    prop_assert!(color || (cell.modifier.is_empty() && cell.fg == ratatui::style::Color::Reset));
                }
            }
        }
    }
}
