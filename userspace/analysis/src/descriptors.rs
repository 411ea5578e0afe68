//! The static data that describes each runtime and allocator. No other file uses those two crates.

use std::sync::LazyLock;

use memsampler_allocators::ALLOCATORS;
use memsampler_facts::own_frames::OwnFrames;
use memsampler_runtimes::{RUNTIMES, runtime_titled};

pub(crate) use memsampler_allocators::advice::Situation;
pub(crate) use memsampler_runtimes::api::advice::{Advice, Condition, Countable, GcAdvice, Tip};
pub(crate) use memsampler_runtimes::ownership::{STANDARD_NAMESPACES, is_own_name, is_own_type};

/// The frame lists of all runtimes and allocators, joined once because each frame is compared with them.
pub(crate) static OWN_FRAMES: LazyLock<OwnFrames> = LazyLock::new(|| OwnFrames {
    namespaces: joined(|frames| frames.namespaces),
    library_namespaces: joined(|frames| frames.library_namespaces),
    pool_methods: joined(|frames| frames.pool_methods),
    constructors: joined(|frames| frames.constructors),
    files: joined(|frames| frames.files),
    folders: joined(|frames| frames.folders),
    hosts: joined(|frames| frames.hosts),
    linked_functions: joined(|frames| frames.linked_functions),
    dispatch_functions: joined(|frames| frames.dispatch_functions),
    allocator_files: joined(|frames| frames.allocator_files),
    allocator_functions: joined(|frames| frames.allocator_functions),
    thread_pool_methods: joined(|frames| frames.thread_pool_methods),
    static_containers: joined(|frames| frames.static_containers),
    script_paths: joined(|frames| frames.script_paths),
    script_folders: joined(|frames| frames.script_folders),
    launchers: joined(|frames| frames.launchers),
    package_folders: joined(|frames| frames.package_folders),
    // The other fields have a meaning only within one runtime.
    ..OwnFrames::NONE
});

fn joined<T: Copy>(list: fn(&OwnFrames) -> &'static [T]) -> &'static [T] {
    let of_runtimes = RUNTIMES.iter().map(|runtime| &runtime.own_frames);
    let of_allocators = ALLOCATORS.iter().map(|allocator| allocator.own_frames());
    of_runtimes.chain(of_allocators).flat_map(list).copied().collect::<Vec<T>>().leak()
}

/// The frames and the advice of each runtime.
pub(crate) fn runtimes() -> impl Iterator<Item = (&'static OwnFrames, &'static Advice)> {
    RUNTIMES.iter().map(|runtime| (&runtime.own_frames, &runtime.advice))
}

/// The advice of the runtime with this name, if there is such a runtime.
pub(crate) fn advice_of(runtime: &str) -> Option<&'static Advice> {
    runtime_titled(runtime).map(|runtime| &runtime.advice)
}

/// What the allocator that `situation` is about advises.
pub(crate) fn remedy(situation: &Situation<'_>) -> String {
    let allocator = ALLOCATORS.iter().find(|allocator| allocator.name() == situation.heap.name);
    allocator.map(|allocator| allocator.remedy(situation)).unwrap_or_default()
}
