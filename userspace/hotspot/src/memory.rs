//! Bounded reads of the target's memory.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use memsampler_process::{Mapping, Process, page_size};

/// Above any table of one method.
const MAX_READ: u64 = 4 << 20;
const MAX_TEXT: usize = 256;
/// The JVM's own library and its class archives have a few mappings each.
const MAX_FILE_MAPPINGS: usize = 24;

/// Each field is read at an offset from a base, since either may be garbage and the sum must wrap.
pub(crate) trait Memory {
    /// Gives the number of bytes that could be read.
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize;

    fn array<const N: usize>(&self, base: u64, offset: u64) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        (self.read(base.wrapping_add(offset), &mut bytes) == N).then_some(bytes)
    }

    fn word(&self, base: u64, offset: u64) -> Option<u64> {
        self.array(base, offset).map(u64::from_ne_bytes)
    }

    fn pointer(&self, base: u64, offset: u64) -> Option<u64> {
        self.word(base, offset).filter(|&pointer| pointer != 0)
    }

    fn int(&self, base: u64, offset: u64) -> Option<i32> {
        self.array(base, offset).map(i32::from_ne_bytes)
    }

    /// An `int` that may not be negative.
    fn count(&self, base: u64, offset: u64) -> Option<u64> {
        self.int(base, offset)?.try_into().ok()
    }

    fn short(&self, base: u64, offset: u64) -> Option<u64> {
        self.array(base, offset).map(|bytes| u16::from_ne_bytes(bytes).into())
    }

    fn flag(&self, base: u64, offset: u64) -> Option<bool> {
        self.array(base, offset).map(|[byte]| byte != 0)
    }

    /// As many of the bytes as can be read.
    fn some_bytes(&self, address: u64, length: u64) -> Vec<u8> {
        let mut bytes = vec![0; length.min(MAX_READ) as usize];
        let count = self.read(address, &mut bytes);
        bytes.truncate(count);
        bytes
    }

    fn bytes(&self, address: u64, length: u64) -> Option<Vec<u8>> {
        (length <= MAX_READ).then(|| self.some_bytes(address, length)).filter(|bytes| bytes.len() as u64 == length)
    }

    /// A C string, or the start of a long one.
    fn text(&self, address: u64) -> Option<String> {
        let mut bytes = [0; MAX_TEXT];
        let count = self.read(address, &mut bytes);
        let text = bytes[..count].split(|&byte| byte == 0).next().filter(|_| count > 0)?;
        Some(String::from_utf8_lossy(text).into_owned())
    }
}

/// A copy of a structure, in which addresses are offsets.
impl Memory for &[u8] {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        let rest = usize::try_from(address).ok().and_then(|start| self.get(start..)).unwrap_or_default();
        let count = rest.len().min(buffer.len());
        buffer[..count].copy_from_slice(&rest[..count]);
        count
    }
}

/// Reading a page that is absent would add it to the target's RSS, so those of files are read from the file.
pub(crate) struct Remote {
    memory: File,
    pagemap: File,
    files: Vec<(Mapping, File)>,
}

impl Remote {
    pub fn open(process: &Process, mappings: &[Mapping]) -> io::Result<Self> {
        let is_read = |mapping: &&Mapping| {
            let name = mapping.file_name();
            !mapping.executable && (crate::is_libjvm(mapping) || name.ends_with(".jsa") || name.ends_with(".aot"))
        };
        let files = mappings.iter().filter(is_read).take(MAX_FILE_MAPPINGS);
        let files = files.filter_map(|mapping| Some((mapping.clone(), process.open_mapped(mapping).ok()?))).collect();
        Ok(Self { memory: process.open_proc("mem")?, pagemap: process.open_proc("pagemap")?, files })
    }

    /// Neither in RAM nor in swap, so the process has not changed it.
    fn is_absent(&self, address: u64) -> bool {
        let mut entry = [0; 8];
        self.pagemap.read_exact_at(&mut entry, address / page_size() * 8).is_ok()
            && u64::from_ne_bytes(entry) >> 62 == 0
    }
}

impl Memory for Remote {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        let mut done = 0;
        while done < buffer.len() {
            let (at, rest) = (address.wrapping_add(done as u64), &mut buffer[done..]);
            let Some((mapping, file)) = self.files.iter().find(|(mapping, _)| mapping.contains(at)) else {
                return done + self.memory.read_at(rest, at).unwrap_or(0);
            };
            let length = rest.len().min((page_size() - at % page_size()) as usize);
            let read = match self.is_absent(at) {
                true => file.read_at(&mut rest[..length], mapping.offset.wrapping_add(at - mapping.start)),
                false => self.memory.read_at(&mut rest[..length], at),
            };
            let Ok(count @ 1..) = read else { break };
            done += count;
        }
        done
    }
}
