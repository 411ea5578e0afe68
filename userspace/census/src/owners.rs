//! Gives each range of addresses its owner. The kernel merges neighbours, so one mapping may have several.

use memsampler_facts::ledger::Owner;
use memsampler_facts::{AddrRange, RangeMap};
use memsampler_process::{Mapping, page_size};
use memsampler_runtimes::jvm::hotspot::Regions;

use crate::peek::Peek;
use crate::{gc_heap, stacks};

/// Whether this is a view of the file in which .NET keeps compiled code and loader heaps.
pub(crate) fn is_jit_file(mapping: &Mapping) -> bool {
    mapping.name.starts_with("/memfd:doublemapper")
}

/// Stronger evidence comes first, and later claims get only what is left. What nobody claims is not in the result.
pub(crate) fn find(
    mappings: &[Mapping],
    malloc: &[AddrRange],
    jvm: &Regions,
    glibc_stacks: &RangeMap<()>,
    peek: &Peek<'_>,
    has_finalizer_thread: impl Fn() -> bool,
) -> RangeMap<Owner> {
    fn claim(owned: &mut RangeMap<Owner>, claims: impl IntoIterator<Item = (AddrRange, Owner)>) {
        for (span, owner) in claims {
            owned.gaps(&span).into_iter().for_each(|gap| drop(owned.insert(gap, owner)));
        }
    }
    let mut owned = RangeMap::default();
    // Parts of the Java heap may be mapped from a file.
    for (spans, owner) in [(&jvm.heap, Owner::GcHeap), (&jvm.code_cache, Owner::RuntimeCode)] {
        claim(&mut owned, spans.iter().map(|span| (span.clone(), owner)));
    }
    claim(&mut owned, mappings.iter().filter_map(|mapping| Some((mapping.start..mapping.end, by_name(mapping)?))));
    claim(&mut owned, malloc.iter().map(|span| (span.clone(), Owner::MallocInUse)));
    claim(&mut owned, stacks::find(mappings, glibc_stacks, peek).map(|span| (span, Owner::ThreadStacks)));
    let owner_of_elf = |mapping| if is_ours(mapping) { Owner::Diagnostics } else { Owner::Files };
    claim(&mut owned, mappings.iter().filter_map(|mapping| Some((elf_extent(mapping, peek)?, owner_of_elf(mapping)))));
    for (spans, owner) in [(&jvm.gc_tables, Owner::GcBookkeeping), (&jvm.metaspace, Owner::RuntimeCode)] {
        claim(&mut owned, spans.iter().map(|span| (span.clone(), owner)));
    }
    if mappings.iter().any(|mapping| is_jit_file(mapping) || mapping.file_name() == "libcoreclr.so")
        || has_finalizer_thread()
    {
        let reservations = gc_heap::find(mappings, &owned, peek);
        claim(&mut owned, reservations.into_iter().rev());
        claim(&mut owned, loader_heaps(mappings).map(|span| (span, Owner::RuntimeCode)));
    }
    owned
}

/// With W^X off, .NET's loader heaps are small anonymous mappings that lie shoulder to shoulder with its code.
fn loader_heaps(mappings: &[Mapping]) -> impl Iterator<Item = AddrRange> {
    const LARGEST: u64 = 4 << 20;
    let is_small = |mapping: &Mapping| mapping.is_anonymous() && mapping.name.is_empty() && mapping.size() <= LARGEST;
    let runs = mappings.chunk_by(move |one, next| one.end == next.start && is_small(one) && is_small(next));
    runs.filter(|run| run.len() > 1 && run.iter().any(|mapping| mapping.executable))
        .flatten()
        .map(|mapping| mapping.start..mapping.end)
}

/// The shim, the ring of the span library, and the page in which the kernel steps over a probed instruction.
fn is_ours(mapping: &Mapping) -> bool {
    let name = mapping.file_name().trim_start_matches("memfd:");
    ["memsampler-shim", "memsampler-spans", "[uprobes"].iter().any(|start| name.starts_with(start))
}

fn by_name(mapping: &Mapping) -> Option<Owner> {
    let is_in_memory = ["/dev/shm/", "/dev/zero", "/SYSV", "/memfd:", "/anon_hugepage", "[anon_shmem"];
    match mapping.name.as_str() {
        _ if is_jit_file(mapping) => Some(Owner::RuntimeCode),
        _ if is_ours(mapping) => Some(Owner::Diagnostics),
        name if mapping.shared && is_in_memory.iter().any(|prefix| name.starts_with(prefix)) => {
            Some(Owner::SharedMemory)
        }
        "/anon_hugepage (deleted)" | "/dev/zero" => None,
        "[stack]" => Some(Owner::ThreadStacks),
        "[vdso]" | "[vvar]" | "[vvar_vclock]" => Some(Owner::Files),
        _ if !mapping.is_anonymous() => Some(Owner::Files),
        "" if mapping.executable => Some(Owner::RuntimeCode),
        _ => None,
    }
}

/// All that the loader mapped for the ELF file that begins here, its zero-filled data included.
fn elf_extent(mapping: &Mapping, peek: &Peek<'_>) -> Option<AddrRange> {
    const MAGIC_64: u64 = 0x02_464c_457f;
    const PT_LOAD: u32 = 1;
    (mapping.offset == 0 && !mapping.is_anonymous() && !mapping.shared && mapping.readable).then_some(())?;
    let words = peek.words::<256>(mapping.start).filter(|words| words[0] & 0xff_ffff_ffff == MAGIC_64)?;
    let first = usize::try_from(words[4] / 8).ok()?;
    let count = usize::from(words[7] as u16);
    let segments = words.get(first..)?.chunks_exact(7).take(count).filter(|header| header[0] as u32 == PT_LOAD);
    let (start, end) = segments.fold((u64::MAX, 0), |(start, end), header| {
        (start.min(header[2]), header[2].saturating_add(header[5]).max(end))
    });
    let size = end.checked_sub(start & !(page_size() - 1))?.checked_next_multiple_of(page_size())?;
    Some(mapping.start..mapping.start.checked_add(size)?)
}
