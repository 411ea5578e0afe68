//! The outer layer of a stream: a magic string, then tagged objects, or from version 6 on plain blocks.

use std::io::{self, Read};

use super::format::{BlockKind, Trace, parse_clock};
use super::version_6;
use crate::api::cursor::Cursor;
use crate::api::trace::{Error, ErrorKind};

pub(super) const MAGIC: &[u8; 8] = b"Nettrace";
pub(super) const SERIALIZER: &[u8; 20] = b"!FastSerialization.1";
pub(super) const TAG_NULL: u8 = 1;
pub(super) const TAG_BEGIN: u8 = 5;
pub(super) const TAG_END: u8 = 6;

const OLDEST_FORMAT: u32 = 4;
const NEWEST_FORMAT: u32 = 5;
const NEWEST_BLOCK: u32 = 2;
const MAX_TYPE_NAME: usize = 64;
/// The runtime writes blocks of 100 KB.
const MAX_BLOCK: u32 = 16 << 20;

struct ObjectType {
    /// `None` for the object that opens the stream.
    block: Option<BlockKind>,
    version: u32,
    oldest_reader: u32,
}

pub(super) struct Framing<R> {
    input: R,
    offset: u64,
}

impl<R: Read> Framing<R> {
    pub fn new(input: R) -> Self {
        Self { input, offset: 0 }
    }

    pub fn read_trace(&mut self) -> Result<Trace, Error> {
        if &self.array()? != MAGIC {
            return Err(Error { offset: 0, kind: ErrorKind::WrongFormat("nettrace") });
        }
        let offset = self.offset;
        let length = self.u32()?;
        // From version 6 on, a zero and the version stand where the serializer's name did.
        if length == 0 {
            return self.read_trace_block(offset);
        }
        if length as usize != SERIALIZER.len() || &self.array()? != SERIALIZER {
            return Err(Error { offset, kind: ErrorKind::WrongFormat("nettrace") });
        }
        let offset = self.offset;
        let damaged = || Error { offset, kind: ErrorKind::Damaged("trace header") };
        let object = self.read_type()?.filter(|object| object.block.is_none()).ok_or_else(damaged)?;
        if object.version < OLDEST_FORMAT || object.oldest_reader > NEWEST_FORMAT {
            return Err(Error { offset, kind: ErrorKind::UnsupportedVersion("nettrace", object.version) });
        }
        let trace = parse_trace(&self.array::<48>()?).ok_or_else(damaged)?;
        self.expect(TAG_END)?;
        Ok(trace)
    }

    fn read_trace_block(&mut self, offset: u64) -> Result<Trace, Error> {
        let major = self.u32()?;
        if major != 6 {
            return Err(Error { offset, kind: ErrorKind::UnsupportedVersion("nettrace", major) });
        }
        // A later minor version only adds what a reader may skip.
        let _minor = self.u32()?;
        let damaged = Error { offset: self.offset, kind: ErrorKind::Damaged("trace header") };
        let mut content = Vec::new();
        let kind = self.read_sized(&mut content)?;
        version_6::parse_trace(&content).filter(|_| kind == version_6::TRACE_BLOCK).ok_or(damaged)
    }

    /// Fills `content` with a block of version 6, and gives the number of its kind. Its size has 24 bits.
    fn read_sized(&mut self, content: &mut Vec<u8>) -> Result<u8, Error> {
        let [low, middle, high, kind] = self.array()?;
        content.resize(u32::from_le_bytes([low, middle, high, 0]) as usize, 0);
        self.fill(content)?;
        Ok(kind)
    }

    /// Fills `content` with a block of version 6, and gives its kind and offset, or `None` at the end mark.
    pub fn read_block(&mut self, content: &mut Vec<u8>) -> Result<Option<(BlockKind, u64)>, Error> {
        let kind = version_6::block_kind(self.read_sized(content)?);
        Ok(kind.map(|kind| (kind, self.offset - content.len() as u64)))
    }

    /// Does what `read_block` does, for versions 4 and 5.
    pub fn read_object(&mut self, content: &mut Vec<u8>) -> Result<Option<(BlockKind, u64)>, Error> {
        let offset = self.offset;
        let Some(object) = self.read_type()? else { return Ok(None) };
        let kind = object.block.ok_or(Error { offset, kind: ErrorKind::Damaged("block type") })?;
        if object.oldest_reader > NEWEST_BLOCK && !matches!(kind, BlockKind::Unknown) {
            return Err(Error { offset, kind: ErrorKind::UnsupportedVersion("nettrace block", object.version) });
        }
        let size = self.u32()?;
        if size > MAX_BLOCK {
            return Err(Error { offset, kind: ErrorKind::Oversized("block") });
        }
        let padding = self.offset.wrapping_neg() % 4;
        self.fill(&mut [0; 3][..padding as usize])?;
        let content_offset = self.offset;
        content.resize(size as usize, 0);
        self.fill(content)?;
        self.expect(TAG_END)?;
        Ok(Some((kind, content_offset)))
    }

    fn read_type(&mut self) -> Result<Option<ObjectType>, Error> {
        let damaged = Error { offset: self.offset, kind: ErrorKind::Damaged("object header") };
        match self.array()? {
            [TAG_NULL] => return Ok(None),
            [TAG_BEGIN] if self.array()? == [TAG_BEGIN, TAG_NULL] => {}
            _ => return Err(damaged),
        }
        let version = self.u32()?;
        let oldest_reader = self.u32()?;
        let length = self.u32()?;
        let mut name = [0; MAX_TYPE_NAME];
        let name = name.get_mut(..length as usize).ok_or(damaged)?;
        self.fill(name)?;
        self.expect(TAG_END)?;
        let block = match &*name {
            b"Trace" => None,
            b"EventBlock" => Some(BlockKind::Events),
            b"MetadataBlock" => Some(BlockKind::Metadata),
            b"StackBlock" => Some(BlockKind::Stacks),
            b"SPBlock" => Some(BlockKind::SequencePoint),
            _ => Some(BlockKind::Unknown),
        };
        Ok(Some(ObjectType { block, version, oldest_reader }))
    }

    fn expect(&mut self, tag: u8) -> Result<(), Error> {
        let offset = self.offset;
        if self.array()? == [tag] { Ok(()) } else { Err(Error { offset, kind: ErrorKind::Damaged("end of object") }) }
    }

    fn u32(&mut self) -> Result<u32, Error> {
        self.array().map(u32::from_le_bytes)
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N], Error> {
        let mut bytes = [0; N];
        self.fill(&mut bytes)?;
        Ok(bytes)
    }

    /// Fills `buffer` from the input. Unlike `read_exact`, this reports the offset at which it failed.
    fn fill(&mut self, mut buffer: &mut [u8]) -> Result<(), Error> {
        while !buffer.is_empty() {
            match self.input.read(buffer) {
                Ok(0) => return Err(Error { offset: self.offset, kind: ErrorKind::Truncated }),
                Ok(count) => {
                    self.offset += count as u64;
                    buffer = &mut buffer[count..];
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(Error { offset: self.offset, kind: ErrorKind::Io(error) }),
            }
        }
        Ok(())
    }
}

fn parse_trace(body: &[u8]) -> Option<Trace> {
    let mut fields = Cursor::new(body);
    let trace = parse_clock(&mut fields)?;
    Some(Trace { pid: fields.u32()?, ..trace })
}
