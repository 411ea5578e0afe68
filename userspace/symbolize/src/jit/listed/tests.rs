//! A runtime that reuses a few addresses, and a reader that hears of it late, against a model that knows everything.

use memsampler_facts::runtime::Code;
use memsampler_recording::Tables;
use memsampler_unwind::{RawFrame, RawStack};
use proptest::prelude::*;

use super::*;
use crate::Symbolizer;

#[derive(Default)]
struct Recorder {
    symbolizer: Symbolizer,
    code: ProcessCode,
    stacks: Vec<u32>,
}

impl Recorder {
    fn learn(&mut self, since: u64, until: u64, change: CodeChange) {
        self.code.learn(&mut self.symbolizer.catalog, CodeUpdate { since, until, change });
    }

    fn see(&mut self, time: u64, address: u64) {
        let raw = RawStack { frames: vec![RawFrame { address, image: None }], whole: true };
        self.stacks.push(self.symbolizer.user_stack(&mut self.code, 0, &raw, time));
    }

    fn names(mut self) -> Vec<String> {
        let mut tables = Tables::default();
        self.symbolizer.catalog.take_definitions().into_iter().for_each(|new| tables.extend(new).unwrap());
        self.stacks.iter().map(|&id| tables.stack(id).next().unwrap().name.clone()).collect()
    }
}

fn listed(range: AddrRange, name: &str) -> CodeChange {
    let size = Some((range.end - range.start) as u32);
    let code = Code { time: 0, start: range.start, size, name: name.into(), is_stub: false, is_dynamic: false };
    CodeChange::Listed(code, [].into())
}

#[test]
fn only_a_reused_address_has_no_name_between_two_looks() {
    let mut recorder = Recorder::default();
    recorder.learn(0, 10, listed(0..8, "old"));
    recorder.see(15, 4);
    recorder.learn(20, 30, listed(4..12, "new"));
    [(25, 0), (25, 4), (25, 8), (35, 4), (35, 0)].into_iter().for_each(|(time, address)| recorder.see(time, address));
    assert_eq!(recorder.names(), ["old", "", "", "new", "new", ""]);
}

#[test]
fn a_late_entry_corrects_frames_or_takes_their_names() {
    let mut recorder = Recorder::default();
    recorder.learn(0, 0, listed(0..8, "old"));
    [(10, 1), (10, 2), (30, 2), (30, 3)].into_iter().for_each(|(time, address)| recorder.see(time, address));
    recorder.learn(20, 20, listed(0..8, "new"));
    recorder.see(40, 2);
    assert_eq!(recorder.names(), ["old", "", "", "new", "new"]);
}

#[test]
fn unmapping_ends_only_the_code_that_was_there_before() {
    let mut recorder = Recorder::default();
    recorder.learn(0, 10, listed(0..8, "before"));
    recorder.see(11, 0);
    recorder.learn(15, 30, listed(8..16, "perhaps after"));
    recorder.code.follow(20, &Change::Unmapped(0..16));
    [0, 8].into_iter().for_each(|address| recorder.see(40, address));
    assert_eq!(recorder.names(), ["before", "", "perhaps after"]);
}

#[derive(Debug, Clone)]
enum Step {
    Compile {
        start: u64,
        size: u64,
        name: u8,
    },
    Move {
        which: usize,
        to: u64,
    },
    Run {
        which: usize,
        offset: u64,
    },
    /// The reader looks at the file.
    Look,
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let step = prop_oneof![
        3 => (0..24u64, 1..6u64, 0..4u8).prop_map(|(start, size, name)| Step::Compile { start, size, name }),
        1 => (0..8usize, 0..24u64).prop_map(|(which, to)| Step::Move { which, to }),
        6 => (0..8usize, 0..6u64).prop_map(|(which, offset)| Step::Run { which, offset }),
        2 => Just(Step::Look),
    ];
    prop::collection::vec(step, 1..80)
}

/// Returns each sample's name and its true one. News is applied `lateness` steps after its earliest time.
fn play(steps: Vec<Step>, has_times: bool, lateness: u64) -> Vec<(String, String)> {
    let mut live: Vec<(AddrRange, String)> = Vec::new();
    let mut unread = Vec::new();
    let mut update = Vec::new();
    let mut samples = Vec::new();
    let mut last_look = 0;
    for (time, step) in (1..).zip(steps.into_iter().chain([Step::Look])) {
        let (range, name, change) = match step {
            Step::Compile { start, size, name } => {
                (start..start + size, name.to_string(), listed(start..start + size, &name.to_string()))
            }
            Step::Move { which, to } if !live.is_empty() => {
                let (from, name) = live.remove(which % live.len());
                (to..to + from.end - from.start, name, CodeChange::Moved { from, to })
            }
            Step::Run { which, offset } if !live.is_empty() => {
                let (range, name) = &live[which % live.len()];
                samples.push((time, range.start + offset % (range.end - range.start), name.clone()));
                continue;
            }
            _ => {
                let window = |exact| if has_times { (exact, exact) } else { (last_look, time) };
                update.extend(unread.drain(..).map(|(exact, change)| (window(exact), change)));
                last_look = time;
                continue;
            }
        };
        live.retain(|(old, _)| old.end <= range.start || range.end <= old.start);
        live.push((range, name));
        unread.push((time, change));
    }
    let mut recorder = Recorder::default();
    let mut update = update.into_iter().peekable();
    for (time, address, _) in &samples {
        while let Some(((since, until), change)) = update.next_if(|((since, _), _)| since + lateness <= *time) {
            recorder.learn(since, until, change);
        }
        recorder.see(*time, *address);
    }
    update.for_each(|((since, until), change)| recorder.learn(since, until, change));
    recorder.names().into_iter().zip(samples.into_iter().map(|(_, _, truth)| truth)).collect()
}

proptest! {
    #![proptest_config(crate::tests::seeded(500))]

    #[test]
    fn no_name_is_ever_wrong(steps in steps(), has_times: bool, lateness in prop_oneof![Just(0), 0..100u64]) {
        for (name, truth) in play(steps, has_times, lateness) {
            prop_assert!(name.is_empty() || name == truth, "{name} for {truth}");
        }
    }

    #[test]
    fn punctual_news_with_times_names_everything(steps in steps()) {
        for (name, truth) in play(steps, true, 0) {
            prop_assert_eq!(name, truth);
        }
    }
}
