//! What reading the runtime's events costs.

use std::io::Write;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use memsampler_process::Process;
use memsampler_runtimes::nettrace::Reader;

use crate::measure::{cpu_seconds, interleave, megabytes, ratios, spread};
use crate::support::*;

/// A trace of `seconds` of allocation at full speed, as dotnet-trace's gc-verbose profile takes it.
fn verbose_trace(seconds: u64) -> Vec<u8> {
    let wait = |_: &mut Target| std::thread::sleep(Duration::from_secs(seconds));
    std::fs::read(nettrace(8, "Managed.Churning", GC_VERBOSE, wait).1).unwrap()
}

fn count_events(trace: &[u8]) -> usize {
    let mut reader = Reader::new(trace).unwrap();
    let mut events = 0;
    while reader.next_block().unwrap() {
        while let Some(event) = reader.next_event().unwrap() {
            events += 1;
            std::hint::black_box((event.payload, event.stack().count()));
        }
    }
    events
}

/// The seconds that `report` takes, and its peak RSS once all but the pipe's last filling is read.
fn report_on(trace: &[u8]) -> (f64, f64) {
    let start = Instant::now();
    let mut command = Command::new(MEMSAMPLER);
    let mut child = command.args(["report", "/dev/stdin"]).stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
    let (most, last) = trace.split_at(trace.len() - 1);
    child.stdin.as_ref().unwrap().write_all(most).unwrap();
    let memory = megabytes(&Process::open(child.id()).unwrap(), "VmHWM");
    child.stdin.take().unwrap().write_all(last).unwrap();
    assert!(child.wait().unwrap().success());
    (start.elapsed().as_secs_f64(), memory)
}

pub fn reader() {
    println!("| trace, MB | events | reader, MB/s | `report`, MB/s | its peak RSS, MB |\n|---|---|---|---|---|");
    for trace in [2, 20].map(verbose_trace) {
        let size = trace.len() as f64 / 1e6;
        let speed = |_| {
            let start = Instant::now();
            count_events(&trace);
            size / start.elapsed().as_secs_f64()
        };
        let speeds = spread((0..5).map(speed), 0);
        let reports = [0; 5].map(|_| report_on(&trace));
        let whole = spread(reports.map(|(time, _)| size / time), 0);
        let memory = spread(reports.map(|run| run.1), 0);
        println!("| {size:.0} | {} | {speeds} | {whole} | {memory} |", count_events(&trace));
    }
}

pub fn allocations() {
    println!(
        "| .NET | target's CPU time, ratio | error of the total | memsampler's RSS at 5, 10, 15 s, MB |\n|---|---|---|---|"
    );
    for version in RUNTIMES {
        let mut target = Target::dotnet(version, "Managed.Allocating");
        let mut errors = Vec::new();
        let times = interleave(5, &[&[][..], &["--gc-alloc"]], |&option| {
            let sampler = Sampler::attach(&target, &[&["--malloc", "off"], option].concat());
            let before = cpu_seconds(&target.process);
            let counted: i64 = (0..3).map(|_| target.request()[0]).sum();
            let time = cpu_seconds(&target.process) - before;
            let run = sampler.stop();
            errors
                .extend(option.first().map(|_| 100.0 * (run.folded("gc-alloc").total() as f64 / counted as f64 - 1.0)));
            time
        });
        let churning = Target::dotnet(version, "Managed.Churning");
        let sampler = Sampler::attach(&churning, &["--gc-alloc"]);
        let memory = [0; 3].map(|_| {
            std::thread::sleep(Duration::from_secs(5));
            format!("{:.0}", megabytes(&sampler.process, "VmRSS"))
        });
        let ratio = spread(ratios(&times[1], &times[0], |&time| time), 2);
        println!("| {version} | {ratio} | {}% | {} |", spread(errors, 1), memory.join(", "));
    }
}
