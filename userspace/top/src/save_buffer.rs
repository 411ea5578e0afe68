//! The encoded recording, kept in memory for the key that saves it.

use std::io;

use memsampler_recording::schema::End;
use memsampler_recording::{Chunk, Recording, Writer};

/// The limit on the encoded recording, which is enough for hours of a busy service.
const CAPACITY: usize = 32 << 20;
const COARSE: &str = "This was saved late in a long run of top, so --from and --to are coarse.";

pub(crate) struct SaveBuffer {
    /// Every chunk, or `None` once they have outgrown `capacity`.
    all: Option<Writer<Vec<u8>>>,
    /// The header and the definitions, which a thinned recording needs too.
    preface: Writer<Vec<u8>>,
    pub(crate) capacity: usize,
}

/// All but the header and the definitions, with a warning that the times are coarse.
fn coarse_chunks(history: &Recording) -> impl Iterator<Item = Chunk> {
    history.processes.iter().flat_map(|(&process, record)| record.chunks(process)).map(|mut chunk| {
        if let Chunk::Quality(quality) = &mut chunk {
            quality.warnings.push(COARSE.to_owned());
        }
        chunk
    })
}

impl SaveBuffer {
    pub(crate) fn new() -> io::Result<Self> {
        Ok(Self { all: Some(Writer::new(Vec::new())?), preface: Writer::new(Vec::new())?, capacity: CAPACITY })
    }

    /// Appends a chunk. The error is a warning to show to the user.
    pub(crate) fn add(&mut self, chunk: &Chunk) -> Result<(), String> {
        let preface = matches!(chunk.inner(), Chunk::Header(_) | Chunk::Definitions(_)).then_some(&mut self.preface);
        let written = preface.into_iter().chain(&mut self.all).try_for_each(|writer| writer.write(chunk));
        written.map_err(|error| format!("part of the recording cannot be saved: {error}"))?;
        match self.all.take_if(|all| all.output().len() > self.capacity) {
            Some(_) => {
                Err("the recording has filled its room in memory, so `s` now saves all but the last half minute \
                            in coarser steps, and no single events; -o keeps everything"
                    .to_owned())
            }
            None => Ok(()),
        }
    }

    /// Returns a finished recording of everything so far. `history` stands in for the chunks if they did not all fit.
    pub(crate) fn finished_copy(&mut self, history: &Recording) -> io::Result<Vec<u8>> {
        let mut copy = Writer::new(Vec::new())?;
        copy.output().clone_from(self.all.as_mut().unwrap_or(&mut self.preface).output());
        if self.all.is_none() {
            coarse_chunks(history).try_for_each(|chunk| copy.write(&chunk))?;
            for (&id, member) in &history.members {
                coarse_chunks(member).try_for_each(|chunk| copy.write(&Chunk::Member(id, Box::new(chunk))))?;
            }
        }
        copy.write(&Chunk::End(End { time: history.duration }))?;
        Ok(std::mem::take(copy.output()))
    }
}
