//! The ranges of the heap, the GC's tables, the code cache and metaspace.

use memsampler_facts::AddrRange;
use memsampler_facts::ledger::{Owner, Part};
use memsampler_process::TargetView;

use crate::api::heap::Region;
use crate::jvm::hotspot::heap::jvm::Jvm;
use crate::jvm::hotspot::heap::metaspace::Metaspace;

pub(super) fn find(
    jvm: Jvm<'_>,
    target: &TargetView<'_>,
    metaspace: &Metaspace,
    side_tables: Vec<AddrRange>,
) -> Vec<Region> {
    // ZGC maps its heap from a memory file, piece by piece.
    let views = target.mappings.iter().filter(|mapping| mapping.name.starts_with("/memfd:java_heap"));
    let heap = jvm.reserved().into_iter().chain(views.map(|view| view.start..view.end)).collect();
    let code_cache = jvm.description.code_cache.clone();
    let mut metaspace = metaspace.ranges(jvm, target);
    // An archive of classes that could not be mapped from its file was read into anonymous memory.
    metaspace.extend(Some(jvm.archive()).filter(|archive| !archive.is_empty()));
    vec![
        // Parts of the Java heap may be mapped from a file, and still belong to the heap.
        Region { ranges: heap, owner: Owner::GcHeap, part: None, is_certain: true },
        Region { ranges: code_cache, owner: Owner::RuntimeCode, part: Some(Part::CODE_CACHE), is_certain: true },
        Region { ranges: side_tables, owner: Owner::GcBookkeeping, part: None, is_certain: false },
        Region { ranges: metaspace, owner: Owner::RuntimeCode, part: Some(Part::METASPACE), is_certain: false },
    ]
}
