//! What a snapshot of the managed heap costs.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use memsampler_heapgraph::{Description, Generation, Graph, Root, Type};
use memsampler_process::{Process, keyed_number};
use memsampler_recording::Recording;

use crate::measure::{megabytes, spread};
use crate::support::*;

const TYPES: u64 = 2000;

/// `MEMSAMPLER_BENCH_OBJECTS` gives a quicker run.
pub fn objects() -> u64 {
    std::env::var("MEMSAMPLER_BENCH_OBJECTS").map_or(10_000_000, |text| text.parse().unwrap())
}

pub fn forget_peak(process: &Process) {
    std::fs::write(process.proc_path("clear_refs"), "5").unwrap();
}

/// The worst case: every reference misses the cache, and nearly every object has a path of its own.
fn analyse_random_graph() -> (f64, f64) {
    let myself = Process::open(std::process::id()).unwrap();
    let count = objects();
    let mut state = 1u64;
    let mut random = move |below: u64| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 32) % below
    };
    forget_peak(&myself);
    let start = Instant::now();
    let mut graph = Graph::default();
    (0..100).for_each(|_| graph.add_root(Root::Static(0), (1 + random(count)) * 48));
    for object in 0..count {
        graph.add_object((1 + object) * 48, 48, random(TYPES) as u32, 3);
        (0..3).for_each(|_| graph.add_reference((1 + random(count)) * 48));
    }
    let retention = graph.retention(Description {
        types: (0..TYPES).map(|number| Type { name: number.to_string(), is_finalizable: false }).collect(),
        fields: vec!["All".into()],
        generation: &|_| Some(Generation::Two),
        unreached: None,
        max_paths: 1 << 18,
    });
    assert!(retention.total().objects > count * 9 / 10);
    (start.elapsed().as_secs_f64(), megabytes(&myself, "VmHWM"))
}

/// The command's time and peak memory, and the target's pause and extra memory.
fn snapshot(version: u32) -> [f64; 4] {
    let target = Target::start(dotnet_command(version, "Heaps.Many").arg(objects().to_string()));
    let file = tempfile::NamedTempFile::new().unwrap();
    forget_peak(&target.process);
    let before = megabytes(&target.process, "VmRSS");
    let start = Instant::now();
    let mut peak = 0;
    let mut command = Command::new(MEMSAMPLER);
    command.args(["heap", "--exact", "--force", "--pid", &target.pid(), "-o"]).arg(file.path());
    let mut child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    let sampler = Process::open(child.id()).unwrap();
    while !sampler.wait_for_exit(Duration::from_millis(5)) {
        peak = keyed_number(&sampler.read_proc("status").unwrap_or_default(), "VmHWM").unwrap_or(peak);
    }
    let seconds = start.elapsed().as_secs_f64();
    assert!(child.wait().unwrap().success());
    let recording = Recording::read(std::fs::File::open(file.path()).unwrap()).unwrap();
    let snapshot = &recording.processes.values().next().unwrap().heap_snapshots[0];
    assert!(!snapshot.incomplete);
    [seconds, peak as f64 / 1e6, snapshot.pause as f64 / 1e9, megabytes(&target.process, "VmHWM") - before]
}

pub fn run() {
    println!("| {} objects | s | memsampler's peak, MB | target's pause, s | target's extra memory, MB |", objects());
    println!("|---|---|---|---|---|");
    let (seconds, peak): (Vec<_>, Vec<_>) = (0..3).map(|_| analyse_random_graph()).unzip();
    println!("| analysis of a random graph, 3 references each | {} | {} | | |", spread(seconds, 1), spread(peak, 0));
    for version in runtimes() {
        let runs: Vec<_> = (0..3).map(|_| snapshot(version)).collect();
        let column = |(column, decimals): (usize, usize)| spread(runs.iter().map(|run| run[column]), decimals);
        println!(
            "| `memsampler heap --exact`, .NET {version} | {} |",
            [(0, 1), (1, 0), (2, 2), (3, 0)].map(column).join(" | ")
        );
    }
}
