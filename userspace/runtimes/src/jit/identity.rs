//! Recognizes the runtimes that cannot be asked who they are, by the files that a process has mapped as code.

use memsampler_process::{FileId, Mapping, Process};

use crate::RUNTIMES;
use crate::api::descriptor::Runtime;
use crate::api::detection::Identity;
use crate::api::elf::Elf;

const MAX_FILES: usize = 16;
#[derive(Default)]
pub(super) struct Identifier {
    examined: Vec<FileId>,
    found: Option<(&'static Runtime, Identity)>,
}

impl Identifier {
    pub fn keeps_perf_map_open(&self) -> bool {
        self.found.as_ref().is_some_and(|(runtime, _)| runtime.names.keeps_perf_map_open)
    }

    pub fn inherits_perf_maps(&self) -> bool {
        self.found.as_ref().is_some_and(|(runtime, _)| runtime.names.inherits_perf_maps)
    }

    /// The advice for a runtime that writes no names.
    pub fn how_to_get_names(&self) -> Option<&'static str> {
        let (runtime, identity) = self.found.as_ref()?;
        (runtime.names.how_to_enable)(identity.version.as_deref())
    }

    /// The runtime's name and version, if this call has found out either.
    pub fn look(&mut self, process: &Process, mappings: &[Mapping]) -> Option<String> {
        let mut has_changed = self.found.is_none();
        if self.found.is_none() {
            self.found = self.examine_new_files(process, mappings);
        }
        let (_, Identity { title, version, read_version }) = self.found.as_mut()?;
        if version.is_none() {
            *version = read_version.as_ref().and_then(|read| read(process));
            has_changed |= version.is_some();
        }
        has_changed.then(|| version.as_ref().map_or(title.to_string(), |version| format!("{title} {version}")))
    }

    fn examine_new_files(&mut self, process: &Process, mappings: &[Mapping]) -> Option<(&'static Runtime, Identity)> {
        let start_of_code = process.stat().ok()?.startcode;
        let code = || mappings.iter().filter(|mapping| mapping.executable && !mapping.is_anonymous());
        for candidate in code().filter(|mapping| mapping.contains(start_of_code) || may_hold_runtime(mapping)) {
            if self.examined.len() >= MAX_FILES || self.examined.contains(&candidate.file) {
                continue;
            }
            self.examined.push(candidate.file);
            // A runtime may map a part of its own code a second time, as V8 does.
            let largest =
                code().filter(|mapping| mapping.file == candidate.file).max_by_key(|mapping| mapping.size())?;
            let Some(binary) = Elf::open(process, largest) else { continue };
            for &runtime in RUNTIMES {
                if let Some(identity) = (runtime.detection.identify)(&binary, largest) {
                    return Some((runtime, identity));
                }
            }
        }
        None
    }
}

fn may_hold_runtime(library: &Mapping) -> bool {
    let mut prefixes = RUNTIMES.iter().flat_map(|runtime| runtime.detection.library_prefixes);
    prefixes.any(|prefix| library.file_name().starts_with(prefix))
}
