//! Where a process has code at this point of the event stream.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use memsampler_facts::{Change, RangeMap, SECOND};
use memsampler_process::{FileId, Mapping, Process, now};
use rustc_hash::FxHashMap;

use crate::file::CodeFile;
use crate::image::Image;

/// Each holds a descriptor. Code in further files is unwound as if it were generated.
const MAX_IMAGES: usize = 16_384;

pub(crate) struct CodeMap {
    process: Arc<Process>,
    memory: Option<File>,
    /// `None` is code without a file.
    regions: RangeMap<Option<u32>>,
    pub(crate) images: Vec<Arc<Image>>,
    files: FxHashMap<FileId, Option<Arc<CodeFile>>>,
    numbers: FxHashMap<(FileId, u64, u64), u32>,
    next_refresh: u64,
}

impl CodeMap {
    pub(crate) fn new(process: Arc<Process>) -> Self {
        let memory = process.open_proc("mem").ok();
        let (regions, images, files, numbers) = Default::default();
        let mut map = Self { process, memory, regions, images, files, numbers, next_refresh: 0 };
        map.refresh();
        // Code that is mapped between now and the first event is found at the first miss.
        map.next_refresh = 0;
        map
    }

    /// Says whether any code went away.
    pub(crate) fn apply(&mut self, change: &Change) -> bool {
        let removed = match change {
            Change::Mapped { span, executable: true, .. } => self.regions.insert(span.clone(), None),
            Change::Mapped { span, .. } | Change::Unmapped(span) => self.regions.take(span),
            Change::Protected { span, executable: true, .. } => {
                self.regions.gaps(span).into_iter().flat_map(|gap| self.regions.insert(gap, None)).collect()
            }
            Change::Executed => {
                (self.memory, self.next_refresh) = (self.process.open_proc("mem").ok(), 0);
                self.regions.take(&(0..u64::MAX))
            }
            _ => Vec::new(),
        };
        !removed.is_empty()
    }

    pub(crate) fn add(&mut self, mapping: Mapping) {
        let span = mapping.start..mapping.end;
        let image = self.image_for(mapping);
        self.regions.insert(span, image);
    }

    fn image_for(&mut self, mapping: Mapping) -> Option<u32> {
        let key = (mapping.file, mapping.start, mapping.offset);
        if let Some(&known) = self.numbers.get(&key) {
            return Some(known);
        }
        let has_no_file = mapping.is_anonymous() && mapping.name != "[vdso]";
        if has_no_file || self.images.len().max(self.files.len()) >= MAX_IMAGES {
            return None;
        }
        let open = || CodeFile::open(&self.process, &mapping);
        let file = self.files.entry(mapping.file).or_insert_with(open).clone()?;
        let number = self.images.len() as u32;
        self.images.push(Arc::new(Image::new(mapping, file, self.process.clone())));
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

    /// The image at `address`: `None` if there is no code, and `Some(None)` for code without a file.
    pub(crate) fn find(&mut self, address: u64) -> Option<Option<u32>> {
        if self.regions.get(address).is_none() && now() >= self.next_refresh {
            self.refresh();
        }
        self.regions.get(address).map(|(_, image)| *image)
    }

    /// Reads code, from its file where it has one, so that none of the target's pages is faulted in.
    pub(crate) fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        let Some((region, image)) = self.regions.get(address) else { return 0 };
        let length = buffer.len().min((region.end - address) as usize);
        let read = match (image.map(|number| &self.images[number as usize]), &self.memory) {
            (Some(image), _) => image.file.read_at(&mut buffer[..length], image.file_offset(address)),
            (None, Some(memory)) => memory.read_at(&mut buffer[..length], address),
            (None, None) => Ok(0),
        };
        read.unwrap_or(0)
    }
}
