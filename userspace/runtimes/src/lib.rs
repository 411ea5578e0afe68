//! What managed runtimes say about their code and their heaps.
//!
//! A [`Watcher`] runs one worker thread, which polls each kind of runtime in turn, and one more thread for each
//! stream that a runtime sends. All of them put facts into one bounded queue and never wait for its consumer.

pub mod api;
mod clock;
mod cursor;
mod dotnet;
mod gate;
mod go;
mod jit;
mod jitdump;
pub mod jvm;
mod mono;
pub mod nettrace;
mod perf_map;
mod python;
mod queue;
mod registry;
mod runtime;
mod socket;
mod spans;
mod v8;
mod watcher;

pub use dotnet::allocations::AllocationDetail;
pub use dotnet::events::EventSource;
pub use dotnet::heap;
pub use dotnet::profiler::load_library;
pub use dotnet::replay::{Replay, TracedProcess, traced_processes};
pub use dotnet::startup;
pub use registry::{RUNTIMES, runtime_titled};
pub use watcher::{Options, RundownPolicy, Watcher};

/// What `scripts/fuzz` calls.
#[cfg(fuzzing)]
pub mod fuzz {
    pub use crate::dotnet::fuzz::{heap_walk, nettrace, reply};
    pub use crate::jitdump::fuzz as jitdump;
    pub use crate::perf_map::fuzz as perf_map;
    pub use crate::spans::fuzz as span_ring;
}

use memsampler_facts::text::{MAX_NAME, printable, shortened};
use memsampler_process::lock;

/// Property tests take the same cases on every run, unless `PROPTEST_RNG_SEED` asks for others.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    let config = Config { failure_persistence: None, ..Config::default() };
    if config.rng_seed == RngSeed::Random { Config { rng_seed: RngSeed::Fixed(1), ..config } } else { config }
}
