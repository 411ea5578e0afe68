//! The bytes around the chunks: a signature, and for each chunk its kind, sizes and checksum.

use std::io::{self, Read, Seek, Write};

use prost::Message;

use crate::chunk::{Chunk, ENVELOPE, Envelope, FORMAT_VERSION};
use crate::error::{ReadError, damage};
use crate::shape;
use crate::size_limit::SizeLimit;

/// The first bytes of every recording.
pub const SIGNATURE: &[u8; 8] = b"MSREC\r\n\x1a";
/// This is far above any real chunk, and small enough to allocate when an untrusted header asks for it.
const MAX_CHUNK_BYTES: usize = 64 << 20;
const COMPRESSION_LEVEL: i32 = 3;

/// Appends chunks to a recording.
pub struct Writer<W> {
    output: W,
    compressor: zstd::bulk::Compressor<'static>,
}

impl<W: Write> Writer<W> {
    /// Writes the signature.
    pub fn new(mut output: W) -> io::Result<Self> {
        output.write_all(&[&SIGNATURE[..], &FORMAT_VERSION.to_le_bytes()].concat())?;
        Ok(Self { output, compressor: zstd::bulk::Compressor::new(COMPRESSION_LEVEL)? })
    }

    /// Appends a chunk in one write, so that whatever reaches the file is readable.
    pub fn write(&mut self, chunk: &Chunk) -> io::Result<()> {
        let (kind, message) = chunk.encode();
        self.write_raw(kind, &message)
    }

    pub(crate) fn write_raw(&mut self, kind: u32, message: &[u8]) -> io::Result<()> {
        let body = self.compressor.compress(message)?;
        if message.len().max(body.len()) > MAX_CHUNK_BYTES {
            return Err(io::Error::other(format!("a chunk of {} bytes is too large for the format", message.len())));
        }
        let fields = [kind, body.len() as u32, message.len() as u32].map(u32::to_le_bytes).concat();
        self.output.write_all(&[&fields[..], &checksum(&fields, &body).to_le_bytes(), &body].concat())
    }

    /// Returns the underlying output.
    pub fn output(&mut self) -> &mut W {
        &mut self.output
    }
}

fn checksum(fields: &[u8], body: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(fields);
    hasher.update(body);
    hasher.finalize()
}

pub(crate) struct ChunkReader<R> {
    input: R,
    decompressor: zstd::bulk::Decompressor<'static>,
    /// Where the chunk that was read last begins.
    pub(crate) offset: u64,
    next_offset: u64,
    size_limit: SizeLimit,
}

impl<R: Read> ChunkReader<R> {
    pub(crate) fn new(input: R) -> Result<Self, ReadError> {
        let decompressor = zstd::bulk::Decompressor::new()?;
        let mut reader = Self { input, decompressor, offset: 0, next_offset: 0, size_limit: SizeLimit::new() };
        let start = reader.take(SIGNATURE.len() + 4)?;
        let version = start.strip_prefix(SIGNATURE).and_then(|rest| rest.try_into().ok()).map(u32::from_le_bytes);
        match version {
            None | Some(0) => Err(ReadError::NotARecording),
            Some(1..=FORMAT_VERSION) => Ok(reader),
            Some(newer) => Err(ReadError::TooNew(newer)),
        }
    }

    fn take(&mut self, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(length.min(1 << 20));
        self.next_offset += self.input.by_ref().take(length as u64).read_to_end(&mut bytes)? as u64;
        Ok(bytes)
    }

    /// The next chunk of a known kind, or `None` at the end of the file.
    pub(crate) fn next(&mut self) -> Result<Option<Chunk>, ReadError> {
        let cut_short = || damage("the file ends inside a chunk");
        loop {
            self.offset = self.next_offset;
            let head = self.take(16)?;
            if head.is_empty() {
                return Ok(None);
            }
            let (&[kind, stored, size, sum], _) = head.as_chunks::<4>() else { return Err(cut_short()) };
            let [stored, size] = [stored, size].map(|field| u32::from_le_bytes(field) as usize);
            if stored.max(size) > MAX_CHUNK_BYTES {
                return Err(damage("a chunk's size is impossible"));
            }
            let body = self.take(stored)?;
            if body.len() < stored {
                return Err(cut_short());
            }
            if checksum(&head[..12], &body) != u32::from_le_bytes(sum) {
                return Err(damage("a chunk's checksum is wrong"));
            }
            let kind = u32::from_le_bytes(kind);
            if kind != ENVELOPE && Chunk::decoder(kind).is_none() {
                continue;
            }
            self.size_limit.reserve((size_of::<Chunk>() + size) as u64, self.next_offset)?;
            let message = self.decompressor.decompress(&body, size)?;
            if kind != ENVELOPE {
                return self.decode(kind, &message);
            }
            let envelope = Envelope::decode(&message[..]).map_err(damage)?;
            if let Some(inner) = self.decode(envelope.kind, &envelope.message)? {
                return Ok(Some(Chunk::Member(envelope.member, Box::new(inner))));
            }
        }
    }

    /// `None` for a kind that this version does not know, and for an envelope, which cannot be inside another.
    fn decode(&mut self, kind: u32, message: &[u8]) -> Result<Option<Chunk>, ReadError> {
        let Some((decode, shape)) = Chunk::decoder(kind) else { return Ok(None) };
        let growth = shape::growth(message, shape, self.size_limit.left(self.next_offset));
        self.size_limit.reserve(growth.ok_or_else(|| damage("a chunk is malformed"))?, self.next_offset)?;
        decode(message).map(Some).map_err(damage)
    }
}

impl<R: Read + Seek> ChunkReader<R> {
    /// Steps over the next chunks for as long as they are of this kind, without reading their bodies.
    pub(crate) fn skip_all(&mut self, kind: u32) -> io::Result<()> {
        loop {
            let mut head = [[0; 4]; 4];
            self.input.read_exact(head.as_flattened_mut())?;
            let [found, stored, ..] = head.map(u32::from_le_bytes);
            if found != kind {
                return self.input.seek_relative(-16);
            }
            self.input.seek_relative(stored.into())?;
            self.next_offset += 16 + u64::from(stored);
        }
    }
}
