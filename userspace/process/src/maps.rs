//! `/proc/PID/maps` and `smaps`.
//!
//! The procfs crate builds a hash map per mapping and rejects names that are not UTF-8. A census reads up to 100,000
//! mappings every few seconds and must not fail on a name that the target chose.

use std::io::{self, BufRead};

/// Above any `vm.max_map_count` in use.
const MAX_MAPPINGS: usize = 4 << 20;

/// A file's identity. Both parts are zero for anonymous memory.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct FileId {
    /// The device in the kernel's encoding: the major number above 20 bits of minor number.
    pub device: u32,
    /// The inode number.
    pub inode: u64,
}

/// One line of `maps`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Mapping {
    /// The first address.
    pub start: u64,
    /// One past the last address.
    pub end: u64,
    /// `PROT_READ`.
    pub readable: bool,
    /// `PROT_WRITE`.
    pub writable: bool,
    /// `PROT_EXEC`.
    pub executable: bool,
    /// `MAP_SHARED`.
    pub shared: bool,
    /// The file offset of `start`.
    pub offset: u64,
    /// The file behind it.
    pub file: FileId,
    /// A path, a name such as `[heap]`, or nothing.
    pub name: String,
    /// All zero unless read from `smaps`.
    pub usage: MappingUsage,
}

/// What `smaps` adds, in bytes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct MappingUsage {
    /// `Rss`.
    pub resident: u64,
    /// `Pss`: `resident`, with each page divided among the processes that map it.
    pub proportional: u64,
    /// The part of `resident` that another process maps too.
    pub shared: u64,
    /// The part of `resident` that no file backs.
    pub anonymous: u64,
    /// The part of `anonymous` that was given up with `MADV_FREE`, and that the kernel may take at any time.
    pub lazy_free: u64,
    /// Swapped out.
    pub swap: u64,
    /// The part of `resident` in transparent huge pages.
    pub huge: u64,
    /// hugetlbfs pages, which the kernel leaves out of `Rss`.
    pub hugetlb: u64,
    /// Whether a fault here may bring a transparent huge page.
    pub huge_eligible: bool,
    /// `MADV_DONTDUMP`.
    pub dont_dump: bool,
    /// `MADV_NOHUGEPAGE`, which `MAP_STACK` implies from Linux 6.7 on.
    pub no_huge_pages: bool,
    /// `MAP_NORESERVE`.
    pub no_reserve: bool,
}

impl Mapping {
    /// Its size in bytes.
    pub fn size(&self) -> u64 {
        self.end - self.start
    }

    /// Whether it is anything but `PROT_NONE`.
    pub fn accessible(&self) -> bool {
        self.readable || self.writable || self.executable
    }

    /// Whether `address` lies in it.
    pub fn contains(&self, address: u64) -> bool {
        (self.start..self.end).contains(&address)
    }

    /// Whether no file backs it.
    pub fn is_anonymous(&self) -> bool {
        self.file == FileId::default()
    }

    /// Whether a file backs it until it is written to.
    pub fn is_private_file(&self) -> bool {
        !self.is_anonymous() && !self.shared
    }

    /// The anonymous bytes that it still shares with a parent, a child or a sibling since a fork. The kernel does not say
    /// which of a file mapping's shared pages are copies, so there this is the least that they can be.
    pub fn copy_on_write(&self) -> u64 {
        self.usage.shared.saturating_sub(self.usage.resident.saturating_sub(self.usage.anonymous))
    }

    /// The last part of its path, without the kernel's ` (deleted)`.
    pub fn file_name(&self) -> &str {
        let path = self.name.strip_suffix(" (deleted)").unwrap_or(&self.name);
        path.rsplit('/').next().unwrap_or(path)
    }
}

pub(crate) fn parse(input: impl BufRead) -> io::Result<Vec<Mapping>> {
    parse_up_to(MAX_MAPPINGS, input)
}

fn parse_up_to(limit: usize, mut input: impl BufRead) -> io::Result<Vec<Mapping>> {
    let mut mappings: Vec<Mapping> = Vec::new();
    let mut line = Vec::new();
    // The figures below a header that is left out are not those of the mapping before it.
    let mut is_left_out = false;
    while mappings.len() <= limit {
        line.clear();
        if input.read_until(b'\n', &mut line)? == 0 {
            return Ok(mappings);
        }
        if line[0].is_ascii_uppercase() {
            if let Some(mapping) = mappings.last_mut().filter(|_| !is_left_out) {
                add_usage(&mut mapping.usage, &line);
            }
            continue;
        }
        let header = parse_header(String::from_utf8_lossy(&line).trim_end_matches('\n'));
        is_left_out = header.is_none();
        if let Some(mapping) = header {
            // The kernel lets go of the lock between reads, so a mapping that grew can overlap those before it.
            while mappings.pop_if(|last| last.start >= mapping.start).is_some() {}
            if let Some(last) = mappings.last_mut().filter(|last| last.end > mapping.start) {
                last.end = mapping.start;
                let size = last.size();
                let MappingUsage { resident, proportional, shared, anonymous, lazy_free, swap, huge, .. } =
                    &mut last.usage;
                for bytes in [resident, proportional, shared, anonymous, lazy_free, swap, huge] {
                    *bytes = size.min(*bytes);
                }
            }
            mappings.push(mapping);
        }
    }
    Err(io::Error::other(format!("more than {limit} mappings")))
}

fn parse_header(line: &str) -> Option<Mapping> {
    let hex = |text| u64::from_str_radix(text, 16).ok();
    let mut fields = line.splitn(6, ' ');
    let (start, end) = fields.next()?.split_once('-')?;
    let permissions = fields.next()?;
    let offset = hex(fields.next()?)?;
    let (major, minor) = fields.next()?.split_once(':')?;
    let mapping = Mapping {
        start: hex(start)?,
        end: hex(end)?,
        readable: permissions.contains('r'),
        writable: permissions.contains('w'),
        executable: permissions.contains('x'),
        shared: permissions.contains('s'),
        offset,
        file: FileId { device: (hex(major)? << 20 | hex(minor)?) as u32, inode: fields.next()?.parse().ok()? },
        name: fields.next().unwrap_or("").trim_start().to_owned(),
        usage: MappingUsage::default(),
    };
    // `[vsyscall]` is listed, but is no mapping of the process.
    (mapping.start < mapping.end && mapping.start < 1 << 63).then_some(mapping)
}

fn add_usage(usage: &mut MappingUsage, line: &[u8]) {
    let Some(colon) = line.iter().position(|&byte| byte == b':') else { return };
    let (key, value) = line.split_at(colon);
    let digits = value.iter().filter(|byte| byte.is_ascii_digit());
    let bytes = || digits.clone().fold(0, |sum: u64, digit| sum.wrapping_mul(10) + u64::from(digit - b'0')) << 10;
    match key {
        b"Rss" => usage.resident = bytes(),
        b"Pss" => usage.proportional = bytes(),
        b"Shared_Clean" | b"Shared_Dirty" => usage.shared += bytes(),
        b"Anonymous" => usage.anonymous = bytes(),
        b"LazyFree" => usage.lazy_free = bytes(),
        b"Swap" => usage.swap = bytes(),
        b"AnonHugePages" | b"ShmemPmdMapped" | b"FilePmdMapped" => usage.huge += bytes(),
        b"Shared_Hugetlb" | b"Private_Hugetlb" => usage.hugetlb += bytes(),
        b"THPeligible" => usage.huge_eligible = bytes() != 0,
        b"VmFlags" => {
            let has = |flag: &[u8]| value.split(u8::is_ascii_whitespace).any(|word| word == flag);
            usage.dont_dump = has(b"dd");
            usage.no_huge_pages = has(b"nh");
            usage.no_reserve = has(b"nr");
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_usage_and_odd_names() {
        let text = b"1000-3000 r-xs 0000a000 fe:01 77     /tmp/a \xff b (deleted)\nRss:   8 kB\nSwap: 4 kB\n\
                     VmFlags: rd dd \n3000-4000 ---p 00000000 00:00 0 \n\
                     ffffffffff600000-ffffffffff601000 --xp 00000000 00:00 0  [vsyscall]\n";
        let mappings = parse(&text[..]).unwrap();
        assert_eq!(mappings.len(), 2);
        assert_eq!(mappings[0].file_name(), "a \u{fffd} b");
        assert_eq!(mappings[0].file, FileId { device: 0xfe << 20 | 1, inode: 77 });
        assert_eq!((mappings[0].usage.resident, mappings[0].usage.swap), (8192, 4096));
        assert!(mappings[0].usage.dont_dump && mappings[0].shared && mappings[0].executable);
        assert!(mappings[1].is_anonymous() && !mappings[1].accessible());
    }

    #[test]
    fn the_figures_of_vsyscall_do_not_replace_those_of_the_stack() {
        let smaps = "7ffe45c38000-7ffe45c59000 rw-p 00000000 00:00 0 [stack]\nRss: 20 kB\n\
                     ffffffffff600000-ffffffffff601000 --xp 00000000 00:00 0 [vsyscall]\nRss: 0 kB\n";
        let mappings = parse(smaps.as_bytes()).unwrap();
        assert_eq!((mappings.len(), mappings[0].usage.resident), (1, 20 << 10));
    }

    #[test]
    fn too_many_mappings_are_an_error() {
        let text = b"1000-2000 rw-p 00000000 00:00 0\n3000-5000 rw-p 00000000 00:00 0\n";
        assert_eq!(parse_up_to(2, &text[..]).unwrap().len(), 2);
        assert_eq!(parse_up_to(1, &text[..]).unwrap_err().to_string(), "more than 1 mappings");
    }

    #[test]
    fn a_mapping_that_grew_between_reads_counts_once() {
        let text = b"1000-2000 rw-p 00000000 00:00 0\n1000-5000 rw-p 00000000 00:00 0\n";
        assert_eq!(parse(&text[..]).unwrap().iter().map(Mapping::size).collect::<Vec<_>>(), [0x4000]);
    }

    #[test]
    fn a_mapping_that_lost_its_tail_between_reads_keeps_the_rest() {
        let text = b"1000-5000 rw-p 00000000 00:00 0\nRss: 16 kB\n3000-6000 ---p 00000000 00:00 0\n";
        let found = parse(&text[..]).unwrap().into_iter().map(|mapping| (mapping.size(), mapping.usage.resident));
        assert_eq!(found.collect::<Vec<_>>(), [(0x2000, 0x2000), (0x3000, 0)]);
    }
}
