//! Takes the breakpoints that a forked child has inherited out of it again.
//!
//! A fork copies the pages in which the kernel has put our breakpoints. With uprobe sessions the child then traps on every
//! malloc, for nothing. The kernel can be made to clear them, but only by visiting every process that maps the file,
//! which takes longer than many children live. Writing the original bytes back takes microseconds.

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::Mutex;

use memsampler_process::{Mapping, MemoryWriter, Process, lock};

use crate::sites::Site;

#[cfg(target_arch = "x86_64")]
const BREAKPOINT: [u8; 1] = [0xcc];
#[cfg(target_arch = "aarch64")]
const BREAKPOINT: [u8; 4] = 0xd420_00a0_u32.to_le_bytes();

/// This much code must match the file, which shows that the child has not started another program.
const COMPARED_BYTES: usize = 16;

/// A place in a process where a probe may be.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Breakpoint {
    address: u64,
    /// The code from there on, as the file has it.
    original: [u8; COMPARED_BYTES],
}

impl Breakpoint {
    /// Where `sites` of `file` are in a process with these mappings.
    pub(crate) fn locate(file: &File, sites: &[Site], mappings: &[Mapping]) -> Vec<Self> {
        let inode = file.metadata().map(|metadata| metadata.ino()).ok();
        let code = mappings.iter().filter(|mapping| mapping.executable && Some(mapping.file.inode) == inode);
        let locate = |mapping: &Mapping, site: &Site| {
            let offset = site.file_offset.checked_sub(mapping.offset).filter(|&offset| offset < mapping.size())?;
            let mut original = [0; COMPARED_BYTES];
            file.read_exact_at(&mut original, site.file_offset).ok()?;
            Some(Self { address: mapping.start + offset, original })
        };
        code.flat_map(|mapping| sites.iter().filter_map(move |site| locate(mapping, site))).collect()
    }

    /// Whether `code` is the original with this breakpoint in it, and perhaps further ones.
    fn is_in(&self, code: &[u8; COMPARED_BYTES]) -> bool {
        let mut pairs = code.chunks(BREAKPOINT.len()).zip(self.original.chunks(BREAKPOINT.len()));
        code.starts_with(&BREAKPOINT) && pairs.all(|(found, original)| found == original || found == BREAKPOINT)
    }

    /// One aligned write replaces the whole breakpoint, so a thread that runs there sees it or the original.
    fn clear(&self, memory: &MemoryWriter) -> std::io::Result<()> {
        let mut code = [0; COMPARED_BYTES];
        memory.read_faulting(self.address, &mut code)?;
        if self.is_in(&code) {
            memory.write(self.address, &self.original[..BREAKPOINT.len()])?;
        }
        Ok(())
    }
}

/// The breakpoints of each followed process.
#[derive(Default)]
pub(crate) struct InheritedBreakpoints {
    by_pid: Mutex<HashMap<u32, Vec<Breakpoint>>>,
}

impl InheritedBreakpoints {
    pub(crate) fn set(&self, pid: u32, breakpoints: Vec<Breakpoint>) {
        lock(&self.by_pid).insert(pid, breakpoints);
    }

    pub(crate) fn remove(&self, pid: u32) {
        lock(&self.by_pid).remove(&pid);
    }

    /// Clears the parent's breakpoints in `child`. A failure leaves them to the control thread's next sweep.
    pub(crate) fn clear(&self, parent: u32, child: u32) -> Option<()> {
        // The lock keeps the child from being followed meanwhile, after which the breakpoints would be its own.
        let by_pid = lock(&self.by_pid);
        let breakpoints = by_pid.get(&parent).filter(|some| !some.is_empty() && !by_pid.contains_key(&child))?;
        let memory = Process::open(child).ok()?.memory_writer().ok()?;
        for breakpoint in breakpoints {
            // A library may be missing from the child, which leaves the others to be cleared.
            let _ = breakpoint.clear(&memory);
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_probed_code_is_written_to() {
        let breakpoint = Breakpoint { address: 0, original: std::array::from_fn(|index| index as u8) };
        let with_breakpoints = |offsets: &[usize]| {
            let mut code = breakpoint.original;
            for &offset in offsets {
                code[offset..][..BREAKPOINT.len()].copy_from_slice(&BREAKPOINT);
            }
            code
        };
        assert!(breakpoint.is_in(&with_breakpoints(&[0])) && breakpoint.is_in(&with_breakpoints(&[0, 8])));
        assert!(!breakpoint.is_in(&with_breakpoints(&[8])));
        let mut other_program = with_breakpoints(&[0]);
        other_program[12] = 99;
        assert!(!breakpoint.is_in(&other_program));
    }
}
