//! The records of an event or metadata block, and their headers in both encodings.

use crate::api::cursor::Cursor;
use crate::api::trace::ErrorKind;

pub(super) const BLOCK_IS_COMPRESSED: u16 = 1;

// The first byte of a compressed header says which fields differ from the record before.
pub(super) const HAS_METADATA_ID: u8 = 1;
pub(super) const HAS_SEQUENCE: u8 = 2;
pub(super) const HAS_THREAD: u8 = 4;
pub(super) const HAS_STACK_ID: u8 = 8;
/// In version 6 this flag stands for a list of labels, and `HAS_RELATED_ACTIVITY` is unused.
pub(super) const HAS_ACTIVITY: u8 = 16;
pub(super) const HAS_RELATED_ACTIVITY: u8 = 32;
pub(super) const IS_SORTED: u8 = 64;
pub(super) const HAS_PAYLOAD_SIZE: u8 = 128;

/// A flag in the metadata id of an uncompressed header.
pub(super) const IS_UNSORTED: u32 = 1 << 31;
pub(super) const GUID_SIZE: usize = 16;
const LABEL_LIST_SIZE: usize = 4;

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Header {
    pub metadata_id: u32,
    pub sequence: u32,
    /// The thread that wrote the event, and whose numbering `sequence` follows.
    pub capture_thread: u64,
    pub thread: u64,
    pub stack_id: u32,
    pub timestamp: u64,
    pub is_sorted: bool,
    pub payload_size: u32,
}

/// A position in a block.
pub(super) struct Records {
    position: usize,
    is_compressed: bool,
    is_version_6: bool,
    header: Header,
}

impl Records {
    pub fn new(block: &[u8], is_version_6: bool) -> Result<Self, ErrorKind> {
        let mut fields = Cursor::new(block);
        match fields.u16().map(usize::from).zip(fields.u16()) {
            Some((position, flags)) if (4..=block.len()).contains(&position) => Ok(Self {
                position,
                is_compressed: flags & BLOCK_IS_COMPRESSED != 0,
                is_version_6,
                header: Header::default(),
            }),
            _ => Err(ErrorKind::Damaged("block header")),
        }
    }

    pub fn position(&self) -> usize {
        self.position
    }

    pub fn next<'a>(&mut self, block: &'a [u8]) -> Result<Option<(Header, &'a [u8])>, ErrorKind> {
        let Some(rest @ [_, ..]) = block.get(self.position..) else { return Ok(None) };
        let mut fields = Cursor::new(rest);
        let read = if self.is_compressed { self.read_compressed(&mut fields) } else { self.read_plain(&mut fields) };
        let payload = read.and_then(|()| fields.bytes(self.header.payload_size as usize));
        let Some(payload) = payload else { return Err(ErrorKind::Damaged("event")) };
        let end = block.len() - fields.rest().len();
        self.position = if self.is_compressed || self.is_version_6 { end } else { end.next_multiple_of(4) };
        Ok(Some((self.header, payload)))
    }

    fn read_compressed(&mut self, fields: &mut Cursor) -> Option<()> {
        let header = &mut self.header;
        let flags = fields.u8()?;
        let has = |flag| flags & flag != 0;
        if has(HAS_METADATA_ID) {
            header.metadata_id = fields.varint()? as u32;
        }
        if has(HAS_SEQUENCE) {
            header.sequence = header.sequence.wrapping_add(fields.varint()? as u32).wrapping_add(1);
            header.capture_thread = fields.varint()?;
            let _processor = fields.varint()?;
        } else if header.metadata_id != 0 || self.is_version_6 {
            header.sequence = header.sequence.wrapping_add(1);
        }
        if has(HAS_THREAD) {
            header.thread = fields.varint()?;
        }
        if has(HAS_STACK_ID) {
            header.stack_id = fields.varint()? as u32;
        }
        header.timestamp = header.timestamp.wrapping_add(fields.varint()?);
        if !self.is_version_6 {
            fields.skip(GUID_SIZE * (usize::from(has(HAS_ACTIVITY)) + usize::from(has(HAS_RELATED_ACTIVITY))))?;
        } else if has(HAS_ACTIVITY) {
            let _label_list = fields.varint()?;
        }
        header.is_sorted = has(IS_SORTED);
        if has(HAS_PAYLOAD_SIZE) {
            header.payload_size = fields.varint()? as u32;
        }
        Some(())
    }

    fn read_plain(&mut self, fields: &mut Cursor) -> Option<()> {
        let _record_size = fields.u32()?;
        let marked_id = fields.u32()?;
        let sequence = fields.u32()?;
        let thread = fields.u64()?;
        let capture_thread = fields.u64()?;
        let _processor = fields.u32()?;
        self.header = Header {
            metadata_id: marked_id & !IS_UNSORTED,
            is_sorted: marked_id & IS_UNSORTED == 0,
            sequence,
            thread,
            capture_thread,
            stack_id: fields.u32()?,
            timestamp: fields.u64()?,
            payload_size: fields.skip(if self.is_version_6 { LABEL_LIST_SIZE } else { 2 * GUID_SIZE })?.u32()?,
        };
        Some(())
    }
}
