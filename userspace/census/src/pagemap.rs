//! Finds the pages that are in RAM, are private copies, or are guards. The shared zero page is left out, as it is from
//! the kernel's own count.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;

use memsampler_facts::AddrRange;
use memsampler_process::{Mapping, PagemapEntry, Process, page_size};

/// This many runs take 64 MB. A process has more only if it touches every other page of over 32 GB.
const MAX_RUNS: usize = 4 << 20;

/// What to look for.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Pages {
    Resident,
    /// Resident, and backed by no file.
    Anonymous,
    /// Guard pages made with `MADV_GUARD_INSTALL`. The kernel distinguishes them from swapped pages from 6.15 on.
    Guards,
}

/// The resident pages of `mappings`, which were read from `smaps`, in order.
pub fn resident_runs(process: &Process, mappings: &[Mapping]) -> io::Result<Vec<AddrRange>> {
    runs_of(process, mappings.iter(), Pages::Resident)
}

/// The pages of private file mappings that were written to, and so are copies, in order.
pub(crate) fn copied_runs(process: &Process, mappings: &[Mapping]) -> io::Result<Vec<AddrRange>> {
    runs_of(process, mappings.iter().filter(|mapping| mapping.is_private_file()), Pages::Anonymous)
}

/// The guard pages within `mappings`, in order, or none if the kernel does not tell.
pub(crate) fn guard_runs<'a>(
    process: &Process,
    mappings: impl Iterator<Item = &'a Mapping>,
) -> io::Result<Vec<AddrRange>> {
    let pagemap = process.open_proc("pagemap")?;
    let mut runs = Vec::new();
    for mapping in mappings.filter(|mapping| mapping.usage.resident < mapping.size()) {
        if !scan(&pagemap, mapping, Pages::Guards, &mut runs)? {
            break;
        }
    }
    Ok(runs)
}

fn runs_of<'a>(
    process: &Process,
    mappings: impl Iterator<Item = &'a Mapping>,
    pages: Pages,
) -> io::Result<Vec<AddrRange>> {
    let pagemap = process.open_proc("pagemap")?;
    let mut runs = Vec::new();
    let mut can_scan = true;
    for mapping in mappings {
        let expected = expected_bytes(mapping, pages);
        if expected >= mapping.size() {
            append(&mut runs, mapping.start..mapping.end)?;
        } else if expected > 0 {
            can_scan = can_scan && scan(&pagemap, mapping, pages, &mut runs)?;
            if !can_scan {
                read_entries(&pagemap, mapping, pages, &mut runs)?;
            }
        }
    }
    Ok(runs)
}

fn expected_bytes(mapping: &Mapping, pages: Pages) -> u64 {
    if pages == Pages::Anonymous { mapping.usage.anonymous } else { mapping.usage.resident + mapping.usage.hugetlb }
}

/// The frame that holds `page`. Only `CAP_SYS_ADMIN` may see it.
pub(crate) fn frame_of(pagemap: &File, page: u64) -> Option<u64> {
    PagemapEntry::read(pagemap, page)?.frame()
}

pub(crate) fn is_absent(process: &Process, page: u64) -> bool {
    let entry = process.open_proc("pagemap").ok().and_then(|pagemap| PagemapEntry::read(&pagemap, page));
    entry.is_some_and(|entry| !entry.is_present())
}

fn append(runs: &mut Vec<AddrRange>, run: AddrRange) -> io::Result<()> {
    let is_full = runs.len() >= MAX_RUNS;
    match runs.last_mut() {
        Some(last) if last.end >= run.start => last.end = last.end.max(run.end),
        _ if is_full => return Err(io::Error::other(format!("its pages lie in more than {MAX_RUNS} separate runs"))),
        _ => runs.push(run),
    }
    Ok(())
}

/// `struct pm_scan_arg` of `linux/fs.h`.
#[repr(C)]
#[derive(Default)]
struct ScanRequest {
    size: u64,
    flags: u64,
    start: u64,
    end: u64,
    walk_end: u64,
    regions: u64,
    region_count: u64,
    max_pages: u64,
    inverted: u64,
    all_of: u64,
    any_of: u64,
    returned: u64,
}

/// Asks for runs with `PAGEMAP_SCAN`, and says whether the kernel has it (6.7 and later) and knows such pages.
#[expect(unsafe_code, reason = "no crate wraps this ioctl")]
fn scan(pagemap: &File, mapping: &Mapping, pages: Pages, runs: &mut Vec<AddrRange>) -> io::Result<bool> {
    const PAGEMAP_SCAN: libc::Ioctl = 0xc060_6610_u32 as libc::Ioctl;
    const IS_FILE: u64 = 1 << 2;
    const IS_PRESENT: u64 = 1 << 3;
    const IS_ZERO_PAGE: u64 = 1 << 5;
    const IS_GUARD: u64 = 1 << 8;
    // The kernel holds the target's address space locked for one request, so each is kept short.
    const PAGES_PER_REQUEST: u64 = 1 << 16;

    let (wanted, unwanted) = match pages {
        Pages::Resident => (IS_PRESENT, IS_ZERO_PAGE),
        Pages::Anonymous => (IS_PRESENT, IS_ZERO_PAGE | IS_FILE),
        Pages::Guards => (IS_GUARD, 0),
    };
    // Only pages that are found count towards the kernel's limit, so a search for rare ones is bounded by its range.
    let longest = if pages == Pages::Resident { mapping.size() } else { PAGES_PER_REQUEST * page_size() };
    let mut regions = [[0u64; 3]; 512];
    let mut start = mapping.start;
    while start < mapping.end {
        let mut request = ScanRequest {
            size: size_of::<ScanRequest>() as u64,
            start,
            end: mapping.end.min(start + longest),
            regions: regions.as_mut_ptr() as u64,
            region_count: regions.len() as u64,
            max_pages: PAGES_PER_REQUEST,
            inverted: unwanted,
            all_of: wanted | unwanted,
            returned: wanted,
            ..ScanRequest::default()
        };
        // SAFETY: the kernel writes to `request` and to at most `region_count` of `regions`, and both outlive the call.
        let found = unsafe { libc::ioctl(pagemap.as_raw_fd(), PAGEMAP_SCAN, &raw mut request) };
        let Ok(found) = usize::try_from(found) else { return Ok(false) };
        regions.iter().take(found).try_for_each(|&[start, end, _]| append(runs, start..end))?;
        start = if request.walk_end > start { request.walk_end } else { request.end };
    }
    Ok(true)
}

fn read_entries(pagemap: &File, mapping: &Mapping, pages: Pages, runs: &mut Vec<AddrRange>) -> io::Result<()> {
    const ENTRIES_PER_READ: u64 = 8192;
    // A huge sparse mapping takes long to read, so the reading stops once its pages have all been found.
    const READ_WHOLE_UP_TO: u64 = 1 << 30;
    static ZERO_PAGE: LazyLock<Option<u64>> = LazyLock::new(zero_page_frame);

    let page = page_size();
    let mut buffer = vec![0; 8 * ENTRIES_PER_READ.min(mapping.size() / page) as usize];
    let mut found = 0;
    for start in (mapping.start..mapping.end).step_by((ENTRIES_PER_READ * page) as usize) {
        if found >= expected_bytes(mapping, pages) && start - mapping.start > READ_WHOLE_UP_TO {
            break;
        }
        let length = pagemap.read_at(&mut buffer, start / page * 8)?;
        let entries = buffer[..length].as_chunks().0.iter().copied().map(PagemapEntry::from_bytes);
        for (address, entry) in (start..mapping.end).step_by(page as usize).zip(entries) {
            // The huge zero page is the only "file" page in anonymous memory.
            let is_zero = (ZERO_PAGE.is_some() && entry.frame() == *ZERO_PAGE)
                || (mapping.name.is_empty() && entry.is_file_backed());
            let is_wanted = pages != Pages::Anonymous || !entry.is_file_backed();
            if entry.is_present() && !is_zero && is_wanted {
                found += page;
                append(runs, address..address + page)?;
            }
        }
    }
    Ok(())
}

/// Reading memory that was never written maps the zero page, and root can see which frame that is.
fn zero_page_frame() -> Option<u64> {
    // Large enough to come straight from mmap, and too small for a huge page.
    let untouched = std::hint::black_box(vec![0u8; 1 << 20]);
    let middle = std::hint::black_box(&untouched[untouched.len() / 2]);
    std::hint::black_box(*middle);
    frame_of(&File::open("/proc/self/pagemap").ok()?, std::ptr::from_ref(middle) as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn too_many_runs_are_an_error() {
        let mut runs = Vec::new();
        let error = (0..).find_map(|run| append(&mut runs, 2 * run..2 * run + 1).err()).unwrap();
        assert_eq!((runs.len(), error.to_string().contains("separate runs")), (4_194_304, true));
    }

    #[test]
    fn both_ways_count_written_pages_and_not_the_zero_page() {
        if !rustix::process::geteuid().is_root() {
            return println!("SKIPPED: only root sees frame numbers");
        }
        let page = page_size() as usize;
        // Above glibc's largest threshold, so it comes untouched from mmap.
        let mut memory = std::hint::black_box(vec![0u8; 64 << 20]);
        let base = memory.as_ptr().align_offset(page);
        rustix::thread::disable_transparent_huge_pages(true).unwrap();
        [10, 11, 20].iter().for_each(|index| memory[base + index * page] = 1);
        assert_eq!(std::hint::black_box(&memory)[base + 15 * page], 0);

        let at = |index: usize| memory.as_ptr() as u64 + (base + index * page) as u64;
        let mut mapping = Mapping { start: at(5), end: at(30), ..Mapping::default() };
        mapping.usage.resident = 3 * page as u64;
        let expected = [at(10)..at(12), at(20)..at(21)];
        assert_eq!(resident_runs(&Process::open(std::process::id()).unwrap(), &[mapping.clone()]).unwrap(), expected);
        let mut by_entries = Vec::new();
        read_entries(&File::open("/proc/self/pagemap").unwrap(), &mapping, Pages::Resident, &mut by_entries).unwrap();
        assert_eq!(by_entries, expected);
    }
}
