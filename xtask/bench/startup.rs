//! What it takes to get a first answer.

use std::time::Instant;

use crate::measure::{interleave, megabytes, ratios, spread};
use crate::support::*;

fn seconds<T>(work: impl FnOnce() -> T) -> (f64, T) {
    let start = Instant::now();
    let result = work();
    (start.elapsed().as_secs_f64(), result)
}

pub fn attach() {
    println!("| small app | until `attached`, s |\n|---|---|");
    for version in RUNTIMES {
        let attach = |_| {
            let target = Target::dotnet(version, "Leaks.Steady");
            seconds(|| Sampler::attach(&target, &[])).0
        };
        println!("| .NET {version} | {} |", spread((0..7).map(attach), 2));
    }
}

pub fn rundown() {
    println!("| .NET | methods | `--rundown` | asked for | longest compilation, ms | RSS that the target keeps, MB |");
    println!("|---|---|---|---|---|---|");
    for version in RUNTIMES {
        for (methods, policy) in [("10000", "auto"), ("25000", "auto"), ("200000", "auto"), ("200000", "on")] {
            let mut target = Target::start(dotnet_command(version, "ManyMethods.Run").arg(methods));
            target.request();
            let before = megabytes(&target.process, "VmRSS");
            let run = Sampler::attach(&target, &["--malloc", "off", "--rundown", policy]).stop();
            let stall = target.request()[0];
            let kept = megabytes(&target.process, "VmRSS") - before;
            let was_asked = if run.stderr.contains("have no names") { "no" } else { "yes" };
            println!("| {version} | {methods} | `{policy}` | {was_asked} | {stall} | {kept:.0} |");
        }
    }
}

pub fn explain() {
    // The usual vm.max_map_count allows no more mappings than the second has.
    let sizes = [("1000", "10000"), ("10000", "60000")];
    let targets = sizes.map(|(megabytes, mappings)| {
        let mut target = Target::native(&["large", megabytes, mappings]);
        target.request();
        target
    });
    let results = interleave(5, &targets, |target| seconds(|| crate::support::explain(target)).0);
    println!("| MiB | mappings | `explain`, s | ratio |\n|---|---|---|---|");
    for ((megabytes, mappings), times) in sizes.iter().zip(&results) {
        println!(
            "| {megabytes} | {mappings} | {} | {} |",
            spread(times.clone(), 2),
            spread(ratios(times, &results[0], |time| *time), 1)
        );
    }
}
