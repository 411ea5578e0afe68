//! Keeps a session's chunks, and shows its progress.

use std::io::{self, BufReader, Read, Seek, Write};
use std::time::Duration;

use anyhow::Result;
use memsampler_facts::units;
use memsampler_recording::{Chunk, Recording, Writer};
use memsampler_session::{Progress, Sink};

use super::early_verdict::EarlyVerdict;
use crate::console::ProgressLine;
use crate::output::{self, OutputFile};

/// The size at which a recording without a file ends. It holds days of a busy service.
pub(super) const MAX_IN_MEMORY: usize = 256 << 20;

/// A recording's bytes: in the file for as long as it takes them, and from there on in memory.
pub(super) struct Store {
    output: Option<OutputFile>,
    in_file: u64,
    in_memory: Vec<u8>,
    pub(super) failure: Option<anyhow::Error>,
}

impl Write for Store {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if let Some(output) = self.output.as_mut().filter(|_| self.failure.is_none()) {
            match output.append(bytes) {
                Ok(()) if output.readable().is_some() => {
                    self.in_file += bytes.len() as u64;
                    return Ok(bytes.len());
                }
                Ok(()) => {}
                Err(error) => self.failure = Some(output::write_error(&output.path, &error)),
            }
        }
        self.in_memory.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Store {
    pub(super) fn read_back(&self) -> Result<Recording> {
        let Some(mut file) = self.output.as_ref().and_then(OutputFile::readable).filter(|_| self.in_file > 0) else {
            return Ok(Recording::read(&self.in_memory[..])?);
        };
        file.rewind()?;
        Ok(Recording::read(BufReader::new(file).take(self.in_file).chain(&self.in_memory[..]))?)
    }
}

pub(super) struct Recorder {
    /// The writer is created with the first chunk, so that a failed attach leaves an older recording alone.
    pub(super) writer: Option<Writer<Store>>,
    unopened: Option<Store>,
    pub(super) progress: ProgressLine,
    pub(super) early_verdict: Option<EarlyVerdict>,
}

impl Sink for Recorder {
    fn chunk(&mut self, chunk: Chunk) {
        if let Some(store) = self.unopened.take() {
            self.writer = Writer::new(store).ok();
        }
        if let Some(Err(error)) = self.writer.as_mut().map(|writer| writer.write(&chunk)) {
            self.warning(&format!("part of the recording is lost: {error}"));
        }
        if let Some(line) = self.early_verdict.as_mut().and_then(|verdict| verdict.add(&chunk)) {
            self.message(&line);
        }
    }

    fn warning(&mut self, message: &str) {
        self.progress.say(&format!("warning: {message}"));
    }

    fn message(&mut self, message: &str) {
        self.progress.say(message);
    }

    fn looking(&mut self, fraction: Option<f64>) {
        // The recording has ended, and the report is on its way.
        self.early_verdict = None;
        fraction.into_iter().for_each(|fraction| self.progress.show_look(fraction));
    }
}

impl Recorder {
    pub(super) fn new(output: Option<OutputFile>, progress: ProgressLine) -> Self {
        let store = Store { output, in_file: 0, in_memory: Vec::new(), failure: None };
        Self { writer: None, unopened: Some(store), progress, early_verdict: None }
    }

    pub(super) fn show_progress(&mut self, elapsed: Duration, now: Progress) -> bool {
        let lost = if now.lost > 0 { format!(", {} lost", units::count(now.lost)) } else { String::new() };
        let processes = if now.processes > 1 { format!("{} processes  ", now.processes) } else { String::new() };
        self.progress.set(format!(
            "{:>4} s  {processes}resident {}  malloc {} {}  {}{lost}",
            elapsed.as_secs(),
            units::size(now.resident),
            if now.bursting { "candidates" } else { "not freed" },
            units::size(now.malloc_live),
            units::plural(now.samples, "stack"),
        ));
        let Some(store) = self.writer.as_mut().map(Writer::output) else { return false };
        if store.in_memory.len() > MAX_IN_MEMORY {
            self.warning("the recording has filled its room in memory, and ends here; give -o a file for a longer one");
            return false;
        }
        // A file that fails ends the recording, so that the user hears of it now, and still gets the report.
        store.failure.is_none()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_recording_without_a_file_ends_at_the_memory_limit() {
        let mut recorder = Recorder::new(None, ProgressLine::new(false));
        recorder.chunk(Chunk::Header(Default::default()));
        let progress = Progress::default();
        assert!(recorder.show_progress(Duration::ZERO, progress));
        recorder.writer.as_mut().unwrap().output().in_memory = vec![0; (256 << 20) + 1];
        assert!(!recorder.show_progress(Duration::ZERO, progress));
    }
}
