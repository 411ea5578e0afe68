//! Gives each range of addresses its owner. The kernel merges neighbours, so one mapping may have several.

use memsampler_facts::ledger::Owner;
use memsampler_facts::{AddrRange, RangeMap};
use memsampler_process::{Mapping, TargetView};
use memsampler_runtimes::api::resident_memory::ResidentMemory;
use memsampler_runtimes::regions::{self, Region};

use crate::stacks;

/// Assigns the owners. Claims with stronger evidence are applied first, and later ones get only what is left. Unclaimed
/// ranges are not in the result.
pub(crate) fn find(
    target: &TargetView<'_>,
    malloc: &[AddrRange],
    runtime_regions: &[Region],
    glibc_stacks: &RangeMap<()>,
    memory: &ResidentMemory<'_>,
) -> RangeMap<Owner> {
    let mappings = target.mappings;
    let mut owned = RangeMap::default();
    claim(&mut owned, runtime_regions.iter().filter(|region| region.is_certain).flat_map(claims_of));
    claim(&mut owned, mappings.iter().filter_map(|mapping| Some((mapping.start..mapping.end, by_name(mapping)?))));
    claim(&mut owned, malloc.iter().map(|range| (range.clone(), Owner::MallocInUse)));
    claim(&mut owned, stacks::find(mappings, glibc_stacks, memory).map(|range| (range, Owner::ThreadStacks)));
    let owner_of_elf = |mapping| if is_ours(mapping) { Owner::Diagnostics } else { Owner::Files };
    claim(
        &mut owned,
        mappings
            .iter()
            .filter_map(|mapping| Some((elf_extent(mapping, memory, target.page_size)?, owner_of_elf(mapping)))),
    );
    claim(&mut owned, runtime_regions.iter().filter(|region| !region.is_certain).flat_map(claims_of));
    let recognized = regions::search_unowned(target, &owned, memory);
    claim(&mut owned, recognized);
    owned
}

/// Gives each owner the parts of its range that have none yet.
fn claim(owned: &mut RangeMap<Owner>, claims: impl IntoIterator<Item = (AddrRange, Owner)>) {
    for (range, owner) in claims {
        for gap in owned.gaps(&range) {
            owned.insert(gap, owner);
        }
    }
}

fn claims_of(region: &Region) -> impl Iterator<Item = (AddrRange, Owner)> {
    region.ranges.iter().map(|range| (range.clone(), region.owner))
}

/// Whether the mapping exists because of memsampler: the shim, the ring of the span library, or the page in which the
/// kernel steps over a probed instruction.
fn is_ours(mapping: &Mapping) -> bool {
    let name = mapping.file_name().trim_start_matches("memfd:");
    ["memsampler-shim", "memsampler-spans", "[uprobes"].iter().any(|start| name.starts_with(start))
}

fn by_name(mapping: &Mapping) -> Option<Owner> {
    let is_in_memory = ["/dev/shm/", "/dev/zero", "/SYSV", "/memfd:", "/anon_hugepage", "[anon_shmem"];
    match mapping.name.as_str() {
        _ if regions::is_code_file(mapping) => Some(Owner::RuntimeCode),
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
fn elf_extent(mapping: &Mapping, memory: &ResidentMemory<'_>, page_size: u64) -> Option<AddrRange> {
    const MAGIC_64: u64 = 0x02_464c_457f;
    const PT_LOAD: u32 = 1;
    (mapping.offset == 0 && !mapping.is_anonymous() && !mapping.shared && mapping.readable).then_some(())?;
    let words = memory.words::<256>(mapping.start).filter(|words| words[0] & 0xff_ffff_ffff == MAGIC_64)?;
    let first = usize::try_from(words[4] / 8).ok()?;
    let count = usize::from(words[7] as u16);
    let segments = words.get(first..)?.chunks_exact(7).take(count).filter(|header| header[0] as u32 == PT_LOAD);
    let (start, end) = segments.fold((u64::MAX, 0), |(start, end), header| {
        (start.min(header[2]), header[2].saturating_add(header[5]).max(end))
    });
    let size = end.checked_sub(start & !(page_size - 1))?.checked_next_multiple_of(page_size)?;
    Some(mapping.start..mapping.start.checked_add(size)?)
}
