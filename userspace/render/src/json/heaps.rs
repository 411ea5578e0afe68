//! The own numbers of runtimes' and allocators' heaps.

use memsampler_facts::heaps::{AllocatorState, GcState, Setting};
use serde_json::{Map, Value, json};

pub(super) fn gc_heap(heap: &GcState) -> Value {
    let spaces = heap.spaces.iter();
    let spaces =
        spaces.map(|space| json!({"name": space.name, "used": space.used, "free": space.free, "pinned": space.pinned}));
    json!({
        "runtime": heap.runtime,
        "collector": heap.collector,
        "used": heap.used,
        "committed": heap.committed,
        "limit": heap.limit,
        "live": heap.live,
        "old": heap.old,
        "collections": heap.collections,
        "full_collections": heap.full_collections,
        "budget": heap.budget,
        "gaps": heap.gaps,
        "pinned_objects": heap.pinned_objects,
        "awaiting_finalizer": heap.awaiting_finalizer,
        "handles": heap.handles,
        "code_units": heap.code_units,
        "tasks": heap.tasks,
        "external": heap.external,
        "spaces": spaces.collect::<Vec<_>>(),
        "settings": settings(&heap.settings),
    })
}

/// What the timeline has of a runtime's heap.
pub(super) fn gc_heap_point(heap: &GcState) -> Value {
    json!({"runtime": heap.runtime, "used": heap.used, "live": heap.live})
}

pub(super) fn allocator(heap: &AllocatorState) -> Value {
    json!({
        "name": heap.name,
        "file": heap.file,
        "in_use": heap.in_use,
        "cached": heap.cached,
        "free_resident": heap.free_resident,
        "trimmable": heap.trimmable,
        "trimmable_at_top": heap.trimmable_at_top,
        "metadata": heap.metadata,
        "arenas": heap.arenas,
        "settings": settings(&heap.settings),
    })
}

/// What the timeline has of an allocator's heap.
pub(super) fn allocator_point(heap: &AllocatorState) -> Value {
    json!({"name": heap.name, "in_use": heap.in_use, "free_resident": heap.free_resident})
}

fn settings(settings: &[Setting]) -> Map<String, Value> {
    settings.iter().map(|setting| (setting.key.clone(), setting.value.as_str().into())).collect()
}
