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

/// Carts pile up below one holder and overtake the steady bytes, of which a part is lost.
fn look(second: u32) -> Chunk {
    let row = |type_name: &str, mebibytes: u32, root: Root, holder: &[&str]| Content {
        owner: Owner::MallocInUse.into(),
        type_name: type_name.into(),
        bytes: u64::from(mebibytes) << 20,
        blocks: 1,
        root: root.into(),
        holder: holder.iter().map(|&step| step.into()).collect(),
        ..Content::default()
    };
    let rows = vec![
        row("Cart", second, Root::Global, &["Shop.carts", "List", "Cart"]),
        row("byte[]", 20, Root::Global, &[NAMES[2], "byte[]"]),
        row("byte[]", 4, Root::Lost, &[]),
        row(NAMES[2], 1, Root::Thread, &["[thread]", NAMES[2]]),
    ];
    Chunk::Contents(Contents { time: u64::from(second) * SECOND, rows, ..Contents::default() })
}

/// Adds these seconds to `history`, with a look in each.
fn add_with_looks(history: &mut History, seconds: std::ops::RangeInclusive<u32>) {
    for at in seconds {
        second(at, false).into_iter().chain([look(at)]).for_each(|chunk| history.add(chunk).unwrap());
    }
}

fn history_with_looks(seconds: u32) -> History {
    let mut history = History::default();
    start().into_iter().for_each(|chunk| history.add(chunk).unwrap());
    add_with_looks(&mut history, 1..=seconds);
    history
}

/// Presses the keys, and hands over the summary that they ask for.
fn press(app: &mut App, typed: &str, recording: &Recording) {
    for key in keys::parse(typed.as_bytes()) {
        app.press(key);
    }
    let summary = summarize(recording, &Query::default(), app.options).map(|summary| (app.options, summary));
    let mut updates = Updates { summary, ..Updates::default() };
    updates.warn(NAMES[2]);
    app.apply_updates(&mut updates);
}

/// The words on a screen of 80 by 24, with one space between them.
fn screen(app: &mut App) -> String {
    let cells = pages::render(app, Rect::new(0, 0, 80, 24)).content;
    let lines: Vec<String> = cells.chunks(80).map(|line| line.iter().map(|cell| cell.symbol()).collect()).collect();
    lines.join(" ").split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn the_contents_show_each_type_with_its_holders_and_keep_the_selection() {
    let mut app = App::new(Look { color: false, unicode: false });
    let mut shows = |typed, history: &History, text| {
        press(&mut app, typed, &history.recording);
        assert!(screen(&mut app).contains(text), "{text} in {}", screen(&mut app));
    };
    let mut history = History::default();
    session(3, false).for_each(|chunk| history.add(chunk).unwrap());
    shows("c", &history, "No look at the heaps has ended yet");

    let mut history = history_with_looks(10);
    shows("", &history, "35.0 MiB in the heaps, 10.0 s in, 4.0 MiB lost; +9.0 MiB since the first look");
    shows("", &history, "4.0 MiB lost: nothing points to them");
    shows("j", &history, "* 10.0 MiB 29% +9.0 MiB malloc-in-use Cart");
    add_with_looks(&mut history, 11..=60);
    shows("", &history, "type * 60.0 MiB 71% +59.0 MiB malloc-in-use Cart");
    shows("\r", &history, "60.0 MiB Shop.carts > List > Cart");
    shows("\x1b", &history, "what it is");
    shows("f", &history, "findings");
    app.summary.as_mut().unwrap().findings[0].holder = vec!["Shop.carts".into(), "Cart".into()];
    assert!(screen(&mut app).contains("held Shop.carts > Cart fix"));
}

#[test]
fn few_looks_are_kept_and_they_span_the_run() {
    let history = history_with_looks(500);
    let times: Vec<u64> = history.recording.processes[&0].contents.iter().map(|look| look.time / SECOND).collect();
    assert_eq!((times.len(), times[0], times[7]), (8, 1, 500));
    assert!(times.windows(2).all(|pair| pair[1] - pair[0] <= 500 / 3), "{times:?}");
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

const TYPED: [&str; 16] =
    ["c", "\t", "\x1b[Z", "o", "\r", "\x1b", "j", "k", "G", "\x1b[6~", "f", "w", "?", "p", "s", "語"];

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
        let recording = history_with_looks(seconds).recording;
        let mut app = App::new(Look { color, unicode: color });
        for (typed, width, height) in steps {
            press(&mut app, typed, &recording);
            for area in [Rect::new(0, 0, width, height), Rect::new(0, 0, 1 + width / 16, 1 + height / 4)] {
                for cell in pages::render(&mut app, area).content {
                    prop_assert_eq!(memsampler_analysis::printable(cell.symbol()), cell.symbol());
                    prop_assert!(color || (cell.modifier.is_empty() && cell.fg == ratatui::style::Color::Reset));
                }
            }
        }
    }
}
