//! The static data that describes each runtime and allocator. No other file uses those two crates.

use std::sync::LazyLock;

use memsampler_allocators::ALLOCATORS;
use memsampler_facts::own_frames::OwnFrames;
use memsampler_runtimes::{RUNTIMES, runtime_titled};

pub(crate) use memsampler_allocators::advice::{Advice as AllocatorAdvice, Setting as AllocatorSetting};
pub(crate) use memsampler_runtimes::api::advice::{Advice, Condition, GcAdvice, Tip};

/// The frame lists of all runtimes and allocators, joined once because each frame is compared with them.
pub(crate) static OWN_FRAMES: LazyLock<OwnFrames> = LazyLock::new(|| OwnFrames {
    namespaces: joined(|frames| frames.namespaces),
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

/// The advice of the runtime that a recording names, which is empty for a native program or an unknown runtime.
pub(crate) fn advice_of(runtime: &str) -> &'static Advice {
    runtime_titled(runtime).map_or(&Advice::NONE, |runtime| &runtime.advice)
}

/// The advice to give where the recording's runtime has none.
pub(crate) fn fallback_advice() -> &'static Advice {
    runtimes().map(|(_, advice)| advice).find(|advice| advice.is_fallback).unwrap_or(&Advice::NONE)
}

/// The name and the advice of the allocator that a ledger's `malloc` describes.
pub(crate) fn inspected_allocator() -> Option<(&'static str, &'static AllocatorAdvice)> {
    ALLOCATORS.iter().find_map(|allocator| Some((allocator.name(), allocator.advice()?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_runtime_is_the_fallback_and_it_has_words_for_every_finding() {
        assert_eq!(runtimes().filter(|(_, advice)| advice.is_fallback).count(), 1);
        let advice = fallback_advice();
        let texts = [advice.trim, advice.anonymous_mappings, advice.shared_memory, advice.early_binding];
        assert!(texts.iter().all(Option::is_some));
        assert!(advice.gc.is_some());
        assert!(advice.code.iter().any(|tip| matches!(tip.when, Condition::Always)));
    }

    /// A ledger does not say which allocator it describes, so a second one would need a field there.
    #[test]
    fn one_allocator_has_advice() {
        assert_eq!(ALLOCATORS.iter().filter_map(|allocator| allocator.advice()).count(), 1);
    }
}
