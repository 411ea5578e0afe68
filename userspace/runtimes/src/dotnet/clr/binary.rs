//! Recognizes the file that holds the runtime: `libcoreclr.so`, or the program itself in a single-file application.

use std::ops::RangeInclusive;

use memsampler_facts::AddrRange;
use memsampler_process::{FileSource, Mapping};

use crate::api::elf::Elf;
use crate::dotnet::identity::major_version;
use crate::dotnet::locate::version_in_path;

/// The major versions whose structures are known.
pub(crate) const KNOWN_VERSIONS: RangeInclusive<u32> = 6..=10;
/// A file with less code than this cannot hold the runtime.
const SMALLEST_CODE: u64 = 2 << 20;
/// The most of a section that is searched for the version.
const MAX_SECTION: u64 = 64 << 20;
const VERSION_MARK: &[u8] = b"@(#)Version ";

#[derive(Debug, Clone)]
pub(crate) struct Binary {
    /// The major version, or 0 if it is unknown.
    pub version: u32,
    /// The address of `g_dacTable`, which locates the globals that a debugger needs.
    pub globals_table: u64,
    /// The mapping of its code.
    pub code: AddrRange,
}

impl Binary {
    /// `code` is an executable mapping. Gives `None` if its file does not hold the runtime.
    pub fn open(files: &dyn FileSource, code: &Mapping) -> Option<Self> {
        if code.size() < SMALLEST_CODE {
            return None;
        }
        let elf = Elf::open(files, code)?;
        let globals_table = elf.address_of("g_dacTable")?;
        let marked = [".data", ".rodata"].iter().find_map(|name| marked_version(&elf.section(name, MAX_SECTION)?));
        let version = marked.or_else(|| version_in_path(&code.name).map(major_version)).unwrap_or(0);
        Some(Self { version, globals_table, code: code.start..code.end })
    }
}

fn marked_version(section: &[u8]) -> Option<u32> {
    let start = section.windows(VERSION_MARK.len()).position(|window| window == VERSION_MARK)?;
    let digits = section[start + VERSION_MARK.len()..].split(|&byte| byte == b'.').next()?;
    // A build from source that was given no version calls itself 42.
    std::str::from_utf8(digits).ok()?.parse().ok().filter(|&version| version != 42)
}
