//! Reading unwind tables before the first stack needs them. The ring can fill while a large one is being checked.

use std::sync::Arc;
use std::time::{Duration, Instant};

use memsampler_process::Process;

use crate::file::CodeFile;

/// The table of a smaller file is read in a moment, and most are never needed.
const LARGE_CODE: u64 = 1 << 20;
const MAX_CODE: u64 = 256 << 20;
const TIME_LIMIT: Duration = Duration::from_millis(500);

/// Keeps the tables of a process's larger files in memory, where every [`crate::Unwinder`] finds them.
#[derive(Debug, Default)]
pub struct Preloaded {
    _files: Vec<Arc<CodeFile>>,
}

impl Preloaded {
    /// Reads as many as it can in about half a second.
    pub fn of(process: &Process) -> Self {
        let began = Instant::now();
        let mut budget = MAX_CODE;
        let mut files = Vec::new();
        let mappings = process.maps().unwrap_or_default();
        for code in mappings.iter().filter(|mapping| mapping.executable && !mapping.is_anonymous()) {
            if (LARGE_CODE..=budget).contains(&code.size()) && began.elapsed() < TIME_LIMIT {
                budget -= code.size();
                if let Some(file) = CodeFile::open(process, code) {
                    file.tables();
                    files.push(file);
                }
            }
        }
        Self { _files: files }
    }
}
