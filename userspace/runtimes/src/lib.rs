//! What managed runtimes say about their code and their heaps.
//!
//! Each runtime is a folder with one descriptor, an [`api::descriptor::Runtime`]. This file is the registry, and no other
//! code outside the folder names the runtime. The other public modules put one question to every descriptor.

pub mod api;
pub mod control;
pub mod detect;
pub mod frames;
pub mod heap;
mod jit;
pub mod ownership;
pub mod regions;
mod spans;
pub mod trace;
pub mod watcher;

// A macro could declare and list a runtime in one line, but rustfmt and the check of imports would not see its files.
mod dotnet;
mod go;
mod jvm;
mod mono;
mod python;
mod v8;

use api::descriptor::Runtime;
pub use api::options::{AllocationDetail, EventSource, Options, RundownPolicy};
// The benchmarks and the tests read the format directly.
#[doc(hidden)]
pub use dotnet::nettrace;

/// Every runtime. Where two recognize the same file or label, or both have a poller, the earlier one is preferred.
///
/// So the runtimes whose labels in a perf map have a prefix come before those whose labels are known only by their shape.
pub static RUNTIMES: &[&Runtime] =
    &[&v8::RUNTIME, &python::RUNTIME, &mono::RUNTIME, &go::RUNTIME, &dotnet::RUNTIME, &jvm::RUNTIME];

/// The runtime that a recording names so, as in `OpenJDK 17.0.2`.
pub fn runtime_titled(name: &str) -> Option<&'static Runtime> {
    let title = name.split(' ').next()?;
    RUNTIMES.iter().copied().find(|runtime| runtime.titles.contains(&title))
}

/// What `scripts/fuzz` calls.
#[cfg(fuzzing)]
pub mod fuzz {
    pub use crate::dotnet::fuzz::{dotnet_memory, heap_walk, nettrace, reply};
    pub use crate::go::fuzz as go_table;
    pub use crate::go::synthetic::fuzz as go_heap;
    pub use crate::jit::jitdump::fuzz as jitdump;
    pub use crate::jit::perf_map::fuzz as perf_map;
    pub use crate::jvm::hotspot::fuzz as hotspot;
    pub use crate::python::synthetic::fuzz as python_heap;
    pub use crate::spans::fuzz as span_ring;
    pub use crate::v8::heap::fuzz as v8_heap;
}

/// Property tests take the same cases on every run, unless `PROPTEST_RNG_SEED` asks for others.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    let config = Config { failure_persistence: None, ..Config::default() };
    if config.rng_seed == RngSeed::Random { Config { rng_seed: RngSeed::Fixed(1), ..config } } else { config }
}
