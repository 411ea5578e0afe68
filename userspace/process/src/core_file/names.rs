//! Finds the mappings that the kernel would name, such as `[heap]`, and the threads' stacks. A core marks none of them.

use super::dump::{Dump, Writer};
use super::image::Image;
use super::layout::{Omitted, Region};
use super::segments::{Access, Machine};

/// The kernel puts the break at a random distance of up to 1 GiB from where it would be.
const MAX_BREAK_DISTANCE: u64 = (1 << 30) + (1 << 20);

/// Names the regions, and gives the inode of the program.
pub(super) fn name_regions(dump: &Dump, regions: &mut Vec<Region>) -> Option<u64> {
    for (key, name) in [(libc::AT_RANDOM, "[stack]"), (libc::AT_SYSINFO_EHDR, "[vdso]")] {
        if let Some(index) = dump.notes.auxiliary_value(key).and_then(|address| anonymous_at(regions, address)) {
            regions[index].mapping.name = name.to_owned();
        }
    }
    mark_thread_stacks(dump, regions);
    // A core of gcore's that is truncated has lost its notes. The program is nearly always lowest.
    let headers = dump.notes.auxiliary_value(libc::AT_PHDR);
    let program = &regions.get(headers.map_or(Some(0), |address| index_at(regions, address))?)?.mapping;
    let inode = (!program.is_anonymous()).then_some(program.file.inode);
    if let Some(lowest) = lowest_break(dump, program.start.saturating_sub(program.offset)) {
        name_heap(regions, lowest);
    }
    inode
}

fn index_at(regions: &[Region], address: u64) -> Option<usize> {
    let index = regions.partition_point(|region| region.mapping.end <= address);
    regions.get(index).filter(|region| region.mapping.contains(address)).map(|_| index)
}

fn anonymous_at(regions: &[Region], address: u64) -> Option<usize> {
    index_at(regions, address).filter(|&index| is_nameless(&regions[index]))
}

fn is_nameless(region: &Region) -> bool {
    region.mapping.is_anonymous() && region.mapping.name.is_empty()
}

/// Gives each thread's stack the marks by which a census knows one: no huge pages, and a guard, which createdump omits.
fn mark_thread_stacks(dump: &Dump, regions: &mut Vec<Region>) {
    let mut guards = Vec::new();
    for thread in &dump.notes.threads {
        let Some(index) = anonymous_at(regions, thread.stack_pointer) else { continue };
        let is_new = !std::mem::replace(&mut regions[index].mapping.usage.no_huge_pages, true);
        let start = regions[index].mapping.start;
        let has_room = index > 0 && regions[index - 1].mapping.end < start;
        if is_new && has_room && matches!(dump.writer, Writer::Full | Writer::Selective) {
            guards.push(Region::anonymous(start - dump.page_size..start, Access::default(), Omitted::Unknown));
        }
    }
    regions.append(&mut guards);
    regions.sort_by_key(|region| region.mapping.start);
}

/// Where the brk heap begins if its place is not random: after the program at `base`. A static PIE lies among the
/// other mappings, so its heap is at `ELF_ET_DYN_BASE`.
fn lowest_break(dump: &Dump, base: u64) -> Option<u64> {
    let image = Image::parse(&dump.page_at(base)?, dump.page_size)?;
    Some(match dump.machine {
        _ if !image.is_static_pie => base + image.size(),
        Machine::X86_64 => 0x5555_5555_0000,
        Machine::Arm64 => 0xaaaa_aaaa_0000,
    })
}

/// The heap may have merged with the program's zero-filled data, and may be several mappings after a fork.
fn name_heap(regions: &mut [Region], lowest: u64) {
    let first = regions.partition_point(|region| region.mapping.end <= lowest);
    let mut reach = lowest + MAX_BREAK_DISTANCE;
    for region in regions[first..].iter_mut().take_while(|region| is_nameless(region)) {
        if region.mapping.start > reach {
            break;
        }
        reach = region.mapping.end;
        region.mapping.name = "[heap]".to_owned();
    }
}
