//! What events refer to by number: their types and their stacks.

use std::collections::HashMap;
use std::ops::Range;

use crate::api::cursor::Cursor;
use crate::api::trace::ErrorKind;

use memsampler_facts::text::shortened;

/// Writers number the types from 1, and a large application has a few thousand.
const MAX_METADATA_ID: usize = 1 << 16;
const MAX_METADATA_BYTES: usize = 16 << 20;
/// The runtime starts its stacks afresh after every 10 MB of events.
const MAX_STACK_BYTES: usize = 32 << 20;
const MAX_STACKS: usize = 1 << 19;

/// A type of event.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Metadata {
    /// Such as `Microsoft-Windows-DotNETRuntime`.
    pub provider: String,
    /// Unique within the provider.
    pub event_id: u32,
    /// Empty for most of the runtime's own events.
    pub name: String,
    /// The keywords that enable it.
    pub keywords: u64,
    /// A later version only appends fields.
    pub version: u32,
    /// From 1, critical, to 5, verbose.
    pub level: u32,
    /// The description of its fields and any tags of version 5, still encoded. The runtime's own events have none.
    pub schema: Vec<u8>,
    /// Whether `schema` has the encoding of version 6.
    pub is_version_6: bool,
}

#[derive(Default)]
pub(super) struct MetadataTable {
    /// The types by id, each with a number that is unique in the stream. The id is not unique, since it may be reused.
    by_id: Vec<Option<(Metadata, usize)>>,
    bytes: usize,
}

impl MetadataTable {
    pub fn get(&self, id: u32) -> Option<&(Metadata, usize)> {
        self.by_id.get(id as usize)?.as_ref()
    }

    pub fn add(&mut self, payload: &[u8]) -> Result<(), ErrorKind> {
        let (id, metadata) = parse_metadata(payload).ok_or(ErrorKind::Damaged("metadata"))?;
        self.insert(id, metadata, payload.len())
    }

    /// Adds a type. `size` is the size of its encoding and is never 0, so the running total is a unique number for it.
    pub fn insert(&mut self, id: usize, metadata: Metadata, size: usize) -> Result<(), ErrorKind> {
        self.bytes += size;
        if id > MAX_METADATA_ID || self.bytes > MAX_METADATA_BYTES {
            return Err(ErrorKind::Oversized("metadata"));
        }
        self.by_id.resize(self.by_id.len().max(id + 1), None);
        self.by_id[id] = Some((metadata, self.bytes));
        Ok(())
    }

    pub fn clear(&mut self) {
        self.by_id.clear();
    }
}

fn parse_metadata(payload: &[u8]) -> Option<(usize, Metadata)> {
    let mut fields = Cursor::new(payload);
    let id = fields.u32()? as usize;
    let metadata = Metadata {
        provider: shortened(fields.string()?),
        event_id: fields.u32()?,
        name: shortened(fields.string()?),
        keywords: fields.u64()?,
        version: fields.u32()?,
        level: fields.u32()?,
        schema: fields.rest().to_vec(),
        is_version_6: false,
    };
    Some((id, metadata))
}

/// The stacks since the last sequence point.
#[derive(Debug, Default)]
pub(super) struct StackTable {
    by_id: HashMap<u32, Range<usize>>,
    bytes: Vec<u8>,
}

impl StackTable {
    pub fn get(&self, id: u32) -> &[u8] {
        self.by_id.get(&id).and_then(|range| self.bytes.get(range.clone())).unwrap_or_default()
    }

    pub fn add_block(&mut self, block: &[u8]) -> Result<(), ErrorKind> {
        let damaged = || ErrorKind::Damaged("stack block");
        let mut fields = Cursor::new(block);
        let (first_id, count) = fields.u32().zip(fields.u32()).ok_or_else(damaged)?;
        for index in 0..count {
            let stack = fields.u32().and_then(|size| fields.bytes(size as usize)).ok_or_else(damaged)?;
            let range = self.bytes.len()..self.bytes.len() + stack.len();
            if range.end > MAX_STACK_BYTES || self.by_id.len() == MAX_STACKS {
                return Err(ErrorKind::Oversized("stack table"));
            }
            self.bytes.extend_from_slice(stack);
            self.by_id.insert(first_id.wrapping_add(index), range);
        }
        Ok(())
    }

    pub fn clear(&mut self) {
        self.by_id.clear();
        self.bytes.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dotnet::nettrace::writer::words;

    #[test]
    fn metadata_past_either_limit_is_refused() {
        let add = |id: usize, bytes| MetadataTable::default().add(&[words(&[id as u32]), vec![0; bytes]].concat());
        assert!(add(MAX_METADATA_ID, 28).is_ok());
        for refused in [add(MAX_METADATA_ID + 1, 28), add(1, MAX_METADATA_BYTES)] {
            assert!(matches!(refused, Err(ErrorKind::Oversized(_))));
        }
    }

    #[test]
    fn stacks_past_either_limit_are_refused() {
        let many = [words(&[1, MAX_STACKS as u32 + 1]), vec![0; 4 * (MAX_STACKS + 1)]];
        let large = [words(&[1, 1, MAX_STACK_BYTES as u32 + 1]), vec![0; MAX_STACK_BYTES + 1]];
        for block in [many, large] {
            assert!(matches!(StackTable::default().add_block(&block.concat()), Err(ErrorKind::Oversized(_))));
        }
    }
}
