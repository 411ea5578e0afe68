//! Half an hour of one recording of the loaded ASP.NET service. Nothing may grow, and the ledger must still close.
//! `SOAK_MINUTES=6` makes a shorter run.

use crate::measure::megabytes;
use crate::support::*;
use crate::twins::Load;

const READINGS: u32 = 6;

pub fn run() {
    let minutes: u32 = std::env::var("SOAK_MINUTES").map_or(30, |minutes| minutes.parse().unwrap());
    let step = minutes.div_ceil(READINGS);
    let service = Target::dotnet(8, "Web.Serve");
    let load = |seconds| Load::start(&service, "https", seconds).finish();
    load(60);
    let sampler = Sampler::attach(&service, &[]);
    println!("| minute | requests a second | the service's RSS, MB | memsampler's RSS, MB |\n|---|---|---|---|");
    for minute in (step..=minutes).step_by(step as usize) {
        let rate = load(60 * step).0 / f64::from(60 * step);
        let [its, ours] = [&service.process, &sampler.process].map(|process| megabytes(process, "VmRSS"));
        println!("| {minute} | {rate:.0} | {its:.1} | {ours:.1} |");
    }
    let run = sampler.stop();
    let report = run.json();
    let kernel = megabytes(&service.process, "VmRSS");
    let owners = report["ledger"]["owners"].as_array().unwrap();
    let resident = |owner: &serde_json::Value| owner["resident"].as_f64().unwrap() / 1e6;
    let sum = owners.iter().map(resident).sum::<f64>();
    let unknown = owners.iter().find(|one| one["owner"] == "unknown");
    println!(
        "\nThe owners have {sum:.1} MB, {:.1} of it unknown; the kernel says {kernel:.1} MB.",
        resident(unknown.unwrap())
    );
    println!("The recording has {:.1} MB.", std::fs::metadata(run.path()).unwrap().len() as f64 / 1e6);
    println!("Findings: {}\nQuality: {}", report["findings"], report["quality"]);
}
