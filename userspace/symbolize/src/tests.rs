//! Names and lines that come late, and addresses that are reused.

use memsampler_facts::runtime::{Code, CodeLines, CodePart};
use memsampler_recording::Tables;

use super::*;
use crate::jit::process_code::EARLY_START;

pub(crate) fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::with_cases(cases) }
}

fn method(time: u64, start: u64, name: &str) -> Code {
    Code { time, start, size: Some(0x100), name: name.into(), is_stub: false, is_dynamic: false }
}

#[test]
fn an_address_is_named_by_what_was_there_at_the_time() {
    let mut symbolizer = Symbolizer::default();
    let mut code = ProcessCode::default();
    let raw = RawStack { frames: vec![RawFrame { address: 0x1010, image: None }], whole: true };
    let mut stacks = vec![symbolizer.user_stack(&mut code, 0, &raw, 10 * EARLY_START)];
    code.load(&mut symbolizer.catalog, method(5 * EARLY_START, 0x1000, "Late()"));
    code.unload(0x1000);
    stacks.push(symbolizer.user_stack(&mut code, 0, &raw, 20 * EARLY_START));
    code.load(&mut symbolizer.catalog, method(30 * EARLY_START, 0x1000, "Second()"));
    stacks.push(symbolizer.user_stack(&mut code, 0, &raw, 40 * EARLY_START));
    // No unload was seen this time.
    code.load(&mut symbolizer.catalog, method(50 * EARLY_START, 0x0ff0, "Third()"));
    stacks.push(symbolizer.user_stack(&mut code, 0, &raw, 60 * EARLY_START));

    let mut tables = Tables::default();
    tables.extend(symbolizer.catalog.take_definitions().unwrap()).unwrap();
    let names: Vec<&str> = stacks.iter().map(|&id| tables.stack(id).next().unwrap().name.as_str()).collect();
    assert_eq!(names, ["Late()", "", "Second()", "Third()"]);
}

#[test]
fn lines_reach_earlier_frames_and_no_other_method() {
    let mut symbolizer = Symbolizer::default();
    let mut code = ProcessCode::default();
    let at = |address| RawStack { frames: vec![RawFrame { address, image: None }], whole: true };
    let part = |(offset, line): (u32, Option<u32>)| CodePart { offset, source: line.map(|line| ("A.cs".into(), line)) };
    let lines = CodeLines { time: 5, start: 0x1000, parts: [(8, Some(3)), (16, Some(4)), (24, None)].map(part).into() };
    code.load(&mut symbolizer.catalog, method(5, 0x1000, "First()"));
    let mut stacks = vec![symbolizer.user_stack(&mut code, 0, &at(0x100f), 6)];
    code.add_lines(&mut symbolizer.catalog, lines.clone());
    stacks.extend([0x1007, 0x1010, 0x1018].map(|address| symbolizer.user_stack(&mut code, 0, &at(address), 7)));
    code.load(&mut symbolizer.catalog, method(8, 0x1000, "Second()"));
    code.add_lines(&mut symbolizer.catalog, lines);
    stacks.push(symbolizer.user_stack(&mut code, 0, &at(0x100f), 9));

    let mut tables = Tables::default();
    tables.extend(symbolizer.catalog.take_definitions().unwrap()).unwrap();
    let lines: Vec<u32> = stacks.iter().map(|&id| tables.stack(id).next().unwrap().line).collect();
    assert_eq!(lines, [3, 0, 4, 0, 0]);
}
