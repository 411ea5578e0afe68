//! The CPU time of one 64-byte malloc and its free, under each tool.

use std::process::Command;

use crate::bystanders::Bpftrace;
use crate::measure::{interleave, ratios, spread};
use crate::support::*;

const FAST: &str = "20000000";
const SLOW: &str = "40000";
const JEMALLOC: &str = "libjemalloc.so.2";

#[derive(Clone, Copy)]
enum Tool {
    Preloaded(&'static [(&'static str, &'static str)]),
    /// A mode, and the features to do without.
    Memsampler(&'static str, &'static str),
    Heaptrack,
    Bpftrace,
}

const ASYNC_PROFILER: &[(&str, &str)] = &[
    ("LD_PRELOAD", concat!(env!("CARGO_MANIFEST_DIR"), "/target/tools/libasyncProfiler.so")),
    ("ASPROF_COMMAND", "start,quiet,nativemem=512k,jfr,file=profile.jfr"),
];

/// A name, the tool, the pairs, the threads, and the row to compare with.
const CASES: [(&str, Tool, &str, &str, usize); 11] = [
    ("bare", Tool::Preloaded(&[]), FAST, "1", 0),
    ("`--malloc shim`", Tool::Memsampler("shim", ""), FAST, "1", 0),
    ("bare, two threads", Tool::Preloaded(&[]), FAST, "2", 2),
    ("`--malloc shim`, two threads", Tool::Memsampler("shim", ""), FAST, "2", 2),
    ("plain entry and return probes", Tool::Memsampler("probe", "uprobe-sessions,moved-probes"), SLOW, "1", 0),
    ("`--malloc probe`, against plain probes", Tool::Memsampler("probe", ""), SLOW, "1", 4),
    ("bpftrace, a stack for each block", Tool::Bpftrace, SLOW, "1", 0),
    ("heaptrack", Tool::Heaptrack, "400000", "1", 0),
    ("async-profiler, `nativemem=512k`", Tool::Preloaded(ASYNC_PROFILER), "1000000", "1", 0),
    ("jemalloc", Tool::Preloaded(&[("LD_PRELOAD", JEMALLOC)]), FAST, "1", 0),
    (
        "jemalloc's profiler, against jemalloc",
        Tool::Preloaded(&[("LD_PRELOAD", JEMALLOC), ("MALLOC_CONF", "prof:true")]),
        FAST,
        "1",
        9,
    ),
];

fn libc_of(target: &Target) -> String {
    target.process.maps().unwrap().into_iter().find(|mapping| mapping.file_name() == "libc.so.6").unwrap().name
}

fn nanoseconds(tool: Tool, pairs: &str, threads: &str) -> f64 {
    let folder = tempfile::tempdir().unwrap();
    let mut command = Command::new(Target::program());
    match tool {
        Tool::Preloaded(variables) => drop(command.envs(variables.iter().copied())),
        Tool::Heaptrack => {
            command = Command::new("sh");
            command
                .args(["-c", "heaptrack \"$@\" 2>/dev/null | grep --line-buffered -E '^(ready|done)'", "sh"])
                .arg(Target::program());
        }
        // Some versions of bpftrace probe every process that maps the file, whatever pid they are given.
        Tool::Bpftrace => {
            std::fs::copy(libc_of(&Target::native(&["peak"])), folder.path().join("libc.so.6")).unwrap();
            command.env("LD_LIBRARY_PATH", folder.path());
        }
        Tool::Memsampler(..) => {}
    }
    let mut target = Target::start(command.args(["pairs", pairs, threads]).current_dir(&folder));
    let mut _sampler = None;
    let mut _bpftrace = None;
    match tool {
        Tool::Memsampler(mode, without) => {
            let mut command = Command::new(MEMSAMPLER);
            _sampler = Some(Sampler::start(command.env("MEMSAMPLER_DISABLE", without).args([
                "--pid",
                &target.pid(),
                "--malloc",
                mode,
            ])));
        }
        Tool::Bpftrace => {
            let libc = libc_of(&target);
            assert!(libc.starts_with(folder.path().to_str().unwrap()));
            let script = format!(
                "uretprobe:{libc}:malloc {{ @live[retval] = ustack; }} uprobe:{libc}:free {{ delete(@live[arg0]); }}"
            );
            _bpftrace = Some(Bpftrace::start(&script));
        }
        Tool::Preloaded(_) | Tool::Heaptrack => {}
    }
    // The first run lets an adaptive interval settle.
    target.request();
    target.request()[0] as f64 / 1000.0
}

pub fn run() {
    let results = interleave(9, &CASES, |&(_, tool, pairs, threads, _)| nanoseconds(tool, pairs, threads));
    println!("| 64-byte pair | ns | ratio |\n|---|---|---|");
    for ((name, .., base), times) in CASES.iter().zip(&results) {
        println!(
            "| {name} | {} | {} |",
            spread(times.clone(), 1),
            spread(ratios(times, &results[*base], |time| *time), 2)
        );
    }
}
