//! Native frames amid the managed ones, in the stacks that the runtime takes for its events and allocations.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use memsampler_recording::Recording;
use memsampler_runtimes::frames::find_stack_walks;

use crate::ledger::programs::GcHeap;
use crate::support::*;

const TRAVEL: &str = "Shop.Callbacks.Travel(int, delegate*<int, void>)";
const ON_ARRIVAL: &str = "Shop.Callbacks.OnArrival(int)";
const ARRIVE: &str = "Shop.Callbacks.Arrive(int)";
const UNKNOWN: &str = "[native code]";
/// The library's frames on each of its routes.
const ROUTES: [&[&str]; 3] = [&["travel", "by_road"], &["travel", "by_rail"], &["travel", "by_sea", "by_road"]];
const EVENTS: &[&str] = &["--event", "Shop-Routes", "--malloc", "off", "--no-contents"];

static LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| {
    let library = Path::new(env!("CARGO_TARGET_TMPDIR")).join("libroutes.so");
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs/native/routes.c");
    let mut compile = Command::new("cc");
    compile.args(["-O2", "-fomit-frame-pointer", "-fno-optimize-sibling-calls", "-shared", "-fPIC", "-pthread"]);
    assert!(compile.args(["-Wall", "-Werror", source, "-o"]).arg(&library).status().unwrap().success());
    library
});

fn start(version: u32, scenario: &str) -> Target {
    Target::start(dotnet_command(version, scenario).arg(&*LIBRARY))
}

/// The route that each stored event gives, and its frames from the root up to `Arrive`, without the runtime's stubs.
fn arrivals(run: &Run) -> Vec<(usize, Vec<String>)> {
    let recording = Recording::read(std::fs::File::open(run.path()).unwrap()).unwrap();
    let events = recording.processes.values().flat_map(|process| &process.timeline.events);
    let arrivals = events.filter(|event| event.name == "Arrived").map(|event| {
        let names = recording.tables.stack(event.stack).map(|frame| frame.name.clone());
        let mut names: Vec<String> =
            names.skip_while(|name| name != ARRIVE).filter(|name| !name.ends_with(" stub]")).collect();
        names.reverse();
        (event.fields[0].number.unwrap() as usize, names)
    });
    arrivals.collect()
}

fn ends_with(stack: &[String], parts: &[&[&str]]) -> bool {
    let end = parts.concat();
    stack.len().checked_sub(end.len()).is_some_and(|start| stack[start..] == end)
}

#[track_caller]
fn assert_true_routes(run: &Run) {
    let arrivals = arrivals(run);
    assert_eq!(arrivals.len(), 66);
    for (route, stack) in arrivals {
        let native = ROUTES[route % 3];
        let is_true = match route {
            0..=2 => ends_with(&stack, &[&[TRAVEL], native, &[ON_ARRIVAL, ARRIVE]]),
            3 => {
                let travel_on = &["Shop.Callbacks.TravelOn(int)", TRAVEL];
                ends_with(&stack, &[&[TRAVEL], ROUTES[0], travel_on, native, &[ON_ARRIVAL, ARRIVE]])
            }
            4 => ends_with(&stack, &[native, &[ARRIVE]]),
            5 => ends_with(&stack, &[&[TRAVEL], native, &["Shop.Callbacks.ArriveInHandler(int)", ARRIVE]]),
            6 => ends_with(&stack, &[&["set_out"], native, &[ON_ARRIVAL, ARRIVE]]),
            7 => match &stack[stack.iter().position(|name| name.contains("{lambda}")).unwrap() + 1..] {
                [library @ .., compare, _] => {
                    compare.starts_with("Shop.Callbacks.Compare(") && library.iter().any(|name| name.contains("qsort"))
                }
                _ => false,
            },
            _ => stack.iter().all(|name| name.starts_with("Shop.")),
        };
        // The frames that start the runtime's own threads stay out.
        let has_true_root = (stack[0] == "Shop.Program.Main(string[])") == (route != 6);
        assert!(is_true && has_true_root && !stack.iter().any(|name| name == UNKNOWN), "route {route}: {stack:#?}");
    }
}

#[test]
fn each_event_has_the_native_frames_of_its_own_route() {
    on_each_runtime(|version| assert_true_routes(&Run::of_request(&mut start(version, "Callbacks.Raising"), EVENTS)));
}

#[test]
fn so_it_has_in_a_single_file_program_with_optimized_code() {
    on_each_runtime(|version| {
        let mut command = Command::new(samples(version).join("single/Shop"));
        command.arg("Callbacks.Raising").arg(&*LIBRARY).env("DOTNET_TieredCompilation", "0");
        assert_true_routes(&Run::of_request(
            &mut Target::start(&mut command),
            &[EVENTS, &["--rundown", "off"]].concat(),
        ));
    });
}

#[test]
fn allocations_with_the_same_managed_frames_are_split_by_route() {
    on_each_runtime(|version| {
        let run = Run::of_request(
            &mut start(version, "Callbacks.Allocating"),
            &["--gc-alloc", "--malloc", "off", "--no-contents"],
        );
        let allocations = run.folded("gc-alloc");
        for (arrays, native) in (1..).zip(ROUTES) {
            let on_route = allocations.through(&[native, &["Shop.Callbacks.Allocate(int)", "long[]"]].concat());
            assert_near(on_route.total(), 10 * arrays * 4_000_024, 1, native[1]);
        }
    });
}

#[test]
fn past_the_budget_native_code_is_marked_and_never_guessed() {
    on_each_runtime(|version| {
        let mut target = start(version, "Callbacks.Flooding");
        let options = ["--event", "System.Diagnostics.Eventing.FrameworkEventSource:0x2", "--max-overhead", "0.1%"];
        let mut sampler = Sampler::attach(&target, &[EVENTS, &options].concat());
        target.request();
        sampler.wait_for_lines("the overrun", 1, |line| line.contains("events come too fast"));
        target.request();
        let run = sampler.stop();
        for (route, stack) in arrivals(&run) {
            let is_true = |native| ends_with(&stack, &[&[TRAVEL], native, &[ON_ARRIVAL, ARRIVE]]);
            assert!(is_true(ROUTES[route]) || is_true(&[UNKNOWN]), "route {route}: {stack:#?}");
        }
        let events = run.folded("events");
        let known = events.sum("travel");
        let marked = events.through(&[UNKNOWN, ON_ARRIVAL]).total();
        assert!(known > 0 && marked > 0, "{known} and {marked}");
        assert_eq!(known + marked, events.sum("Shop-Routes/Arrived"));
        let on_signal = events.sum_where(|stack| stack[0] == UNKNOWN && stack[1].contains(".OnPosixSignal("));
        assert!(on_signal > 0, "{events:?}");
    });
}

#[test]
fn the_places_to_probe_are_found_though_dotnet_6_splits_its_code_into_several_mappings() {
    let Some(_machine) = shared() else { return };
    let Some(program) = GcHeap::start(6, 1, &[], serde_json::json!({})) else { return };
    let process = &program.target.process;
    let mappings = process.maps().unwrap();
    let (mapping, offsets) =
        mappings.iter().find_map(|mapping| Some((mapping, find_stack_walks(process, mapping)?))).unwrap();
    let code = std::fs::read(&mapping.name).unwrap();
    // One call is for events, and one for the runtime's own sampling of all threads.
    assert_eq!(offsets.iter().map(|&offset| code[offset as usize]).collect::<Vec<_>>(), [0xe8, 0xe8]);
}
