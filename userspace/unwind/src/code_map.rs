//! Where a process has code at this point of the event stream.

use std::os::unix::fs::FileExt;
use std::sync::Arc;

use memsampler_facts::{Change, RangeMap, SECOND};
use memsampler_process::{FileId, LiveMemory, Mapping, Process, TargetMemory, now};
use rustc_hash::FxHashMap;

use crate::file::CodeFile;
use crate::image::Image;

/// Each image holds a file descriptor. Code in further files is unwound as if it were generated.
const MAX_IMAGES: usize = 16_384;

pub(crate) struct CodeMap {
    process: Arc<Process>,
    memory: Option<LiveMemory>,
    /// The number of each range's image, or `None` for code without a file.
    regions: RangeMap<Option<u32>>,
    pub(crate) images: Vec<Arc<Image>>,
    files: FxHashMap<FileId, Arc<CodeFile>>,
    numbers: FxHashMap<(FileId, u64, u64), u32>,
    /// A JIT compiler maps its one memory file thousands of times.
    jit_file: Option<FileId>,
    next_refresh: u64,
    next_recheck: u64,
}

impl CodeMap {
    pub(crate) fn new(process: Arc<Process>) -> Self {
        let mut map = Self {
            memory: process.memory().ok(),
            process,
            regions: RangeMap::default(),
            images: Vec::new(),
            files: FxHashMap::default(),
            numbers: FxHashMap::default(),
            jit_file: None,
            next_refresh: 0,
            next_recheck: 0,
        };
        map.refresh();
        // Code that is mapped between now and the first event is found at the first miss.
        map.next_refresh = 0;
        map
    }

    /// Applies a change to the address space, and says whether any code went away.
    pub(crate) fn apply(&mut self, change: &Change) -> bool {
        let removed = match change {
            Change::Mapped { range, executable: true, .. } => self.regions.insert(range.clone(), None),
            Change::Mapped { range, .. } | Change::Unmapped(range) => self.regions.take(range),
            Change::Protected { range, executable: true, .. } => {
                self.regions.gaps(range).into_iter().flat_map(|gap| self.regions.insert(gap, None)).collect()
            }
            Change::Executed => {
                self.memory = self.process.memory().ok();
                self.next_refresh = 0;
                self.regions.take(&(0..u64::MAX))
            }
            _ => Vec::new(),
        };
        !removed.is_empty()
    }

    pub(crate) fn add(&mut self, mapping: Mapping) {
        let range = mapping.start..mapping.end;
        let image = self.image_for(mapping);
        self.regions.insert(range, image);
    }

    fn image_for(&mut self, mapping: Mapping) -> Option<u32> {
        let key = (mapping.file, mapping.start, mapping.offset);
        // A library may have been unloaded, overwritten in place and loaded again.
        if let Some(&known) = self.numbers.get(&key).filter(|&&known| self.images[known as usize].is_unchanged()) {
            return Some(known);
        }
        let has_no_file = mapping.is_anonymous() && mapping.name != "[vdso]";
        if has_no_file || self.jit_file == Some(mapping.file) || self.images.len() >= MAX_IMAGES {
            return None;
        }
        let known = self.files.get(&mapping.file).filter(|file| file.is_unchanged()).cloned();
        let Some(file) = known.or_else(|| CodeFile::open(&*self.process, &mapping)) else {
            self.jit_file = Some(mapping.file).filter(|_| mapping.name.starts_with("/memfd:")).or(self.jit_file);
            return None;
        };
        self.files.insert(mapping.file, file.clone());
        let number = self.images.len() as u32;
        self.images.push(Arc::new(Image::new(mapping, file, Some(self.process.clone()))));
        self.numbers.insert(key, number);
        Some(number)
    }

    /// Adds code that no event told of: what was there first, what the kernel mapped, and what was lost.
    fn refresh(&mut self) {
        let started = now();
        let mappings = self.process.maps().unwrap_or_default();
        // At most a fiftieth of the time goes on this, however broken the stacks are.
        self.next_refresh = now() + (50 * (now() - started)).max(SECOND / 20);
        for mapping in mappings {
            if mapping.executable && !self.regions.gaps(&(mapping.start..mapping.end)).is_empty() {
                self.add(mapping);
            }
        }
    }

    /// Brings the files' code in line with the process's maps, and says whether any of it was stale. It is for times
    /// when mapping calls go unseen, and one library may have taken another's place.
    pub(crate) fn recheck(&mut self) -> bool {
        let started = now();
        if started < self.next_recheck {
            return false;
        }
        let mappings = self.process.maps().unwrap_or_default();
        self.next_recheck = now() + (1000 * (now() - started)).max(SECOND / 4);
        let mut was_stale = false;
        for mapping in mappings.into_iter().filter(|mapping| mapping.executable) {
            let range = mapping.start..mapping.end;
            let known: Vec<Option<u32>> = self.regions.within(&range).map(|(_, image)| *image).collect();
            let is_right = |image: &Option<u32>| match image.map(|number| &self.images[number as usize]) {
                Some(image) => {
                    image.mapping.file.inode == mapping.file.inode && image.file_offset(range.start) == mapping.offset
                }
                None => mapping.is_anonymous() || self.jit_file == Some(mapping.file),
            };
            if known.is_empty() || !known.iter().all(is_right) {
                was_stale |= !known.is_empty();
                self.add(mapping);
            }
        }
        was_stale
    }

    /// The image at `address`: `None` if there is no code, and `Some(None)` for code without a file.
    pub(crate) fn find(&mut self, address: u64) -> Option<Option<u32>> {
        if self.regions.get(address).is_none() && now() >= self.next_refresh {
            self.refresh();
        }
        self.regions.get(address).map(|(_, image)| *image)
    }

    /// Reads code, from its file where it has one, since that has no breakpoints of probes in it.
    pub(crate) fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        let Some((region, image)) = self.regions.get(address) else { return 0 };
        let length = buffer.len().min((region.end - address) as usize);
        let buffer = &mut buffer[..length];
        match image.map(|number| &self.images[number as usize]) {
            Some(image) => image.file.read_at(buffer, image.file_offset(address)).unwrap_or(0),
            None => self.memory.as_ref().map_or(0, |memory| memory.read(address, buffer)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::fs::File;
    use std::os::unix::fs::MetadataExt;

    /// A map of this process, and a mapping of a new, empty file, which is deleted after `test`.
    fn with_library(name: &str, test: impl FnOnce(CodeMap, Mapping)) {
        let path = std::env::temp_dir().join(format!("memsampler-{name}-{}.so", std::process::id()));
        let file = FileId { device: 0, inode: File::create_new(&path).unwrap().metadata().unwrap().ino() };
        let mapping =
            Mapping { start: 0x1000, end: 0x2000, name: path.to_str().unwrap().into(), file, ..Mapping::default() };
        test(CodeMap::new(Arc::new(Process::open(std::process::id()).unwrap())), mapping);
        std::fs::remove_file(path).unwrap();
    }

    #[test]
    fn a_file_that_is_written_anew_and_loaded_again_is_another_image() {
        with_library("anew", |mut map, mapping| {
            let mut load = |contents: &str| {
                std::fs::write(&mapping.name, contents).unwrap();
                let number = map.image_for(mapping.clone());
                assert_eq!(map.image_for(mapping.clone()), number);
                number.inspect(|&number| assert!(map.images[number as usize].is_unchanged()))
            };
            let [unfinished, first, second] = ["", "\x7fELF", "\x7fELF, longer"].map(&mut load);
            assert!(unfinished.is_none() && first.is_some() && second > first);
        });
    }

    #[test]
    fn code_past_the_limit_has_no_file() {
        with_library("many", |mut map, mapping| {
            std::fs::write(&mapping.name, "\x7fELF").unwrap();
            for start in (1..=MAX_IMAGES as u64 + 1).map(|page| page << 12) {
                map.add(Mapping { start, end: start + 0x1000, ..mapping.clone() });
            }
            assert!(map.images.len() == MAX_IMAGES && matches!(map.find(0x1000), Some(Some(_))));
            assert_eq!(map.find((MAX_IMAGES as u64 + 1) << 12), Some(None));
        });
    }
}
