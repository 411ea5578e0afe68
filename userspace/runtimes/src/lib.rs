//! What managed runtimes say about their code and their heaps.
//!
//! A [`Watcher`] runs one worker thread, which polls each kind of runtime in turn, and one more thread for each
//! stream that a runtime sends. All of them put facts into one bounded queue and never wait for its consumer.

mod cursor;
mod dotnet;
mod gate;
mod jit;
mod jitdump;
mod jvm;
pub mod nettrace;
mod perf_map;
mod queue;
mod runtime;
mod spans;
mod watcher;

pub use dotnet::allocations::AllocationDetail;
pub use dotnet::events::EventSource;
pub use dotnet::heap;
pub use dotnet::profiler::load_library;
pub use dotnet::replay::Replay;
pub use dotnet::startup;
pub use watcher::{Options, Watcher};
#[cfg(fuzzing)]
pub use {jitdump::fuzz as fuzz_jitdump, perf_map::fuzz as fuzz_perf_map};

use memsampler_process::lock;

/// Longer names are cut, since the target chooses them.
const MAX_NAME: usize = 1024;

fn shortened(mut text: String) -> String {
    if text.len() > MAX_NAME {
        text.truncate((0..=MAX_NAME).rfind(|&end| text.is_char_boundary(end)).unwrap_or(0));
        text.shrink_to_fit();
    }
    text
}

/// Makes text from the target safe to store and to show on a terminal.
fn printable(text: String) -> String {
    let text = shortened(text);
    if text.contains(char::is_control) { text.replace(char::is_control, "?") } else { text }
}

/// Property tests take the same cases on every run, unless `PROPTEST_RNG_SEED` asks for others.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    let config = Config { failure_persistence: None, ..Config::default() };
    if config.rng_seed == RngSeed::Random { Config { rng_seed: RngSeed::Fixed(1), ..config } } else { config }
}
