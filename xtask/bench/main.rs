//! The benchmarks behind `docs/internals/performance.md`. Run them with `cargo xtask bench [NAME...]`.
#![allow(clippy::unwrap_used, reason = "a benchmark that cannot run should stop")]

mod agent;
mod bystanders;
mod contents;
mod heap;
mod hooks;
mod managed;
mod measure;
mod page;
mod pairs;
mod reports;
mod samples;
mod service;
mod slow_leaks;
mod soak;
mod spans;
mod startup;
#[path = "../../tests/live/support.rs"]
#[allow(dead_code, unused_imports, reason = "the benchmarks need only a part of it")]
mod support;
mod tree;
mod twins;

const BENCHMARKS: &[(&str, fn())] = &[
    ("pairs", pairs::run),
    ("service", service::dotnet),
    ("service-jvm", service::jvm),
    ("service-python", service::python),
    ("service-node", service::node),
    ("slow-leaks", slow_leaks::run),
    ("idle", hooks::idle),
    ("stack", samples::cost),
    ("flood", samples::flood),
    ("bursts", samples::bursts),
    ("bystanders", bystanders::run),
    ("hooks", hooks::run),
    ("attach", startup::attach),
    ("rundown", startup::rundown),
    ("explain", startup::explain),
    ("nettrace", managed::reader),
    ("gc-alloc", managed::allocations),
    ("contents", contents::run),
    ("heap", heap::run),
    ("reports", reports::run),
    ("page", page::run),
    ("spans", spans::run),
    ("tree", tree::run),
    ("agent", agent::run),
    ("soak", soak::run),
];

fn main() {
    let wanted: Vec<String> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let names: Vec<&str> = BENCHMARKS.iter().map(|(name, _)| *name).collect();
    assert!(wanted.iter().all(|name| names.contains(&name.as_str())), "the benchmarks are {}", names.join(", "));
    // The soak takes half an hour, so it runs only when it is named.
    let is_wanted = |name: &str| if wanted.is_empty() { name != "soak" } else { wanted.iter().any(|one| one == name) };
    for (name, run) in BENCHMARKS.iter().filter(|(name, _)| is_wanted(name)) {
        println!("\n## {name}\n");
        run();
    }
}
