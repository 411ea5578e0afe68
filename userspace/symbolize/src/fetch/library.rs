//! The recorded libraries whose frames lack names or lines.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::path::PathBuf;

use crate::native::FileSymbolizer;
use memsampler_facts::{FrameKind, Symbol};
use memsampler_recording::Tables;
use memsampler_recording::schema::Frame;

use crate::build_id::hex;
use crate::fetch::elf::DebugFile;

/// Linkers write 8 to 32 bytes. An id that is much shorter proves nothing.
const BUILD_ID_BYTES: std::ops::RangeInclusive<usize> = 4..=64;

/// One build of a library or a program, however often it was mapped.
#[derive(Default)]
pub(crate) struct Library {
    pub name: String,
    /// The build id, or nothing if it has no usable one.
    pub build_id: Vec<u8>,
    /// The ids of its frames that have no line.
    frames: Vec<u32>,
    /// How many of them have no name either.
    pub nameless: usize,
}

impl Library {
    /// Returns the libraries that lack names or lines, those with the most nameless frames first.
    pub fn missing_symbols(tables: &Tables) -> Vec<Self> {
        let place = |frame: &Frame| (frame.module, frame.offset);
        let has_dwarf: HashSet<_> = tables.frames().iter().filter(|frame| frame.inlined).map(place).collect();
        let mut libraries = BTreeMap::<_, Self>::new();
        for (id, frame) in (1..).zip(tables.frames()) {
            let is_lacking = frame.kind() == FrameKind::Native && frame.line == 0 && !has_dwarf.contains(&place(frame));
            let Some(module) = tables.module_of(frame).filter(|module| is_lacking && module.path != "[vdso]") else {
                continue;
            };
            let build_id = Some(&module.build_id[..]).filter(|id| BUILD_ID_BYTES.contains(&id.len()));
            let library = libraries.entry(build_id.ok_or(&module.path)).or_insert_with(|| Self {
                name: module.path.trim_end_matches(" (deleted)").rsplit('/').next().unwrap_or_default().to_owned(),
                build_id: build_id.unwrap_or_default().to_vec(),
                ..Self::default()
            });
            library.frames.push(id);
            library.nameless += usize::from(frame.name.is_empty());
        }
        let mut libraries: Vec<Self> = libraries.into_values().collect();
        libraries.sort_by_key(|library| std::cmp::Reverse(library.nameless));
        libraries
    }

    /// Returns the replacements for its frames, and a summary for the user.
    pub fn describe(&self, tables: &Tables, file: &DebugFile, folders: &[PathBuf]) -> (Vec<(u32, Vec<Frame>)>, String) {
        let names = FileSymbolizer::new(&file.path, folders);
        let mut replacements = Vec::new();
        let mut named = 0;
        let mut with_lines = 0;
        let mut unplaced = 0;
        for (&id, old) in self.frames.iter().filter_map(|id| Some((id, tables.frame(*id)?))) {
            let address = tables.module_of(old).and_then(|module| file.address(module, old.offset));
            unplaced += usize::from(address.is_none());
            let Some(symbols) = address.and_then(|address| names.at(address)) else { continue };
            named += usize::from(old.name.is_empty());
            with_lines += usize::from(symbols.iter().any(|symbol| symbol.line > 0));
            replacements.push((id, frames(old, symbols)));
        }
        let counts = [(named, self.nameless, "names"), (with_lines, self.frames.len(), "lines")];
        let counts = counts
            .iter()
            .filter(|count| count.1 > 0)
            .map(|(found, all, what)| format!("{found} of {all} missing {what}"));
        let counts = counts.collect::<Vec<_>>().join(" and ");
        let mut summary = format!("symbols: {}: {counts}, from {}", self.name, file.path.display());
        if unplaced > 0 {
            summary += &format!("; {unplaced} cannot be placed in that file, so give the unstripped library instead");
        }
        (replacements, summary)
    }
}

fn frames(old: &Frame, symbols: Vec<Symbol>) -> Vec<Frame> {
    let frames = symbols.into_iter().enumerate().map(|(depth, Symbol { name, file, line })| {
        // An exported name stays, since DWARF may know the function by an internal one.
        let name = if depth == 0 && !old.name.is_empty() { old.name.clone() } else { name };
        Frame { name, file, line, inlined: depth > 0, ..old.clone() }
    });
    frames.collect()
}

impl fmt::Display for Library {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.build_id[..] {
            [] => formatter.write_str(&self.name),
            id => write!(formatter, "{} (build id {})", self.name, hex(id)),
        }
    }
}
