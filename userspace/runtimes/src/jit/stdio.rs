//! What the target has written to a file through glibc's stdio, but not flushed.
//!
//! V8 and CPython flush a jitdump only when their buffer is full. Without reading that buffer, the newest functions
//! would have no name, or the name of a function that had their address before.

use std::os::unix::fs::MetadataExt;

use memsampler_process::{LiveMemory, Mapping, Process, TargetMemory};

use crate::api::cursor::Cursor;
use crate::api::elf::Elf;

const MAX_STREAMS: usize = 1024;
const MAX_BUFFER: u64 = 4 << 20;
const MAGIC: u32 = 0xfbad;

/// The fields of a `FILE` that are part of glibc's ABI.
#[derive(PartialEq)]
struct Fields {
    write_base: u64,
    write_end: u64,
    next: u64,
    descriptor: u32,
}

impl Fields {
    fn read(memory: &impl TargetMemory, address: u64) -> Option<Self> {
        let mut bytes = [0; 116];
        memory.read_exact(address, &mut bytes)?;
        let mut cursor = Cursor::new(&bytes);
        cursor.u32().filter(|flags| flags >> 16 == MAGIC)?;
        let write_base = cursor.skip(28)?.u64()?;
        let write_end = cursor.u64()?;
        Some(Self { write_base, write_end, next: cursor.skip(56)?.u64()?, descriptor: cursor.u32()? })
    }
}

#[derive(Default)]
pub(super) struct Stream {
    /// Where the list of all streams begins, once that has been looked up.
    list: Option<Option<u64>>,
    /// The target's memory, the address of the `FILE`, and its descriptor.
    found: Option<(LiveMemory, u64, u32)>,
}

impl Stream {
    /// Looks for the stream on the file with this device and inode.
    pub fn look(&mut self, process: &Process, mappings: &[Mapping], identity: (u64, u64)) {
        let is_glibc = |mapping: &&Mapping| {
            mapping.executable && ["libc.so.6", "libc-2."].iter().any(|start| mapping.file_name().starts_with(start))
        };
        let look_up = || Elf::open(process, mappings.iter().find(is_glibc)?)?.address_of("_IO_list_all");
        if self.found.is_none() {
            self.found = self.list.get_or_insert_with(look_up).and_then(|list| find(process, list, identity));
        }
    }

    /// Reads the stream's buffer. Returns `None` without a stream, and `Some(None)` if it changed while it was read.
    pub fn unflushed(&mut self) -> Option<Option<Vec<u8>>> {
        let (memory, address, descriptor) = self.found.as_ref()?;
        let fields = Fields::read(memory, *address).filter(|fields| fields.descriptor == *descriptor);
        let size = fields.as_ref().and_then(|fields| fields.write_end.checked_sub(fields.write_base));
        let Some((fields, size)) = fields.zip(size.filter(|&size| size <= MAX_BUFFER)) else {
            self.found = None;
            return None;
        };
        let mut bytes = vec![0; size as usize];
        let is_steady = size == 0
            || (memory.read_exact(fields.write_base, &mut bytes).is_some()
                && Fields::read(memory, *address) == Some(fields));
        Some(is_steady.then_some(bytes))
    }
}

fn find(process: &Process, list: u64, identity: (u64, u64)) -> Option<(LiveMemory, u64, u32)> {
    let memory = process.memory().ok()?;
    let mut first = [0; 8];
    memory.read_exact(list, &mut first)?;
    let mut address = u64::from_le_bytes(first);
    for _ in 0..MAX_STREAMS {
        let Fields { next, descriptor, .. } = Fields::read(&memory, address)?;
        let file = std::fs::metadata(process.proc_path(&format!("fd/{descriptor}")));
        // Skip the standard streams, which the process may share with other programs.
        if descriptor > 2 && file.is_ok_and(|file| (file.dev(), file.ino()) == identity) {
            return Some((memory, address, descriptor));
        }
        address = next;
    }
    None
}
