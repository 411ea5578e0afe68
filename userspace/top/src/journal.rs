//! The recording's bytes, for the key that saves it.

use std::io;

use memsampler_recording::schema::End;
use memsampler_recording::{Chunk, Recording, Writer};

/// Hours of a busy service.
const ROOM: usize = 32 << 20;
const COARSE: &str = "This was saved late in a long run of top, so --from and --to are coarse.";

pub(crate) struct Journal {
    /// Every chunk, for as long as there is room.
    all: Option<Writer<Vec<u8>>>,
    /// The header and the definitions, which a thinned recording needs too.
    preface: Writer<Vec<u8>>,
    pub(crate) room: usize,
}

impl Journal {
    pub(crate) fn new() -> io::Result<Self> {
        Ok(Self { all: Some(Writer::new(Vec::new())?), preface: Writer::new(Vec::new())?, room: ROOM })
    }

    /// An error is a warning for the user.
    pub(crate) fn add(&mut self, chunk: &Chunk) -> Result<(), String> {
        let preface = matches!(chunk, Chunk::Header(_) | Chunk::Definitions(_)).then_some(&mut self.preface);
        let written = preface.into_iter().chain(&mut self.all).try_for_each(|writer| writer.write(chunk));
        written.map_err(|error| format!("part of the recording cannot be saved: {error}"))?;
        match self.all.take_if(|all| all.output().len() > self.room) {
            Some(_) => {
                Err("the recording has filled its room in memory, so `s` now saves all but the last half minute \
                            in coarser steps, and no single events; -o keeps everything"
                    .to_owned())
            }
            None => Ok(()),
        }
    }

    /// A finished recording of everything so far. `history` stands in for the chunks that had no room.
    pub(crate) fn whole(&mut self, history: &Recording) -> io::Result<Vec<u8>> {
        let mut copy = Writer::new(Vec::new())?;
        copy.output().clone_from(self.all.as_mut().unwrap_or(&mut self.preface).output());
        for (&process, record) in history.processes.iter().filter(|_| self.all.is_none()) {
            for mut chunk in record.chunks(process) {
                if let Chunk::Quality(quality) = &mut chunk {
                    quality.warnings.push(COARSE.to_owned());
                }
                copy.write(&chunk)?;
            }
        }
        copy.write(&Chunk::End(End { time: history.duration }))?;
        Ok(std::mem::take(copy.output()))
    }
}
