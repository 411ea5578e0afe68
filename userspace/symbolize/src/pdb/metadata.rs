//! The streams of a PDB, and its first two tables.

use std::ops::Range;
use std::sync::Arc;

use crate::pdb::bytes::Bytes;
use crate::pdb::error::Error;

/// The GUID that the compiler gives to both an assembly and its PDB.
pub type Id = [u8; 16];

const DOCUMENT_TABLE: usize = 0x30;
const METHOD_TABLE: usize = 0x31;
const MAX_DOCUMENTS: usize = 1 << 16;
const MAX_PATH: usize = 1024;

pub(crate) struct Metadata<'a> {
    pub id: Id,
    blobs: &'a [u8],
    documents: Table<'a>,
    methods: Table<'a>,
    blob_index_size: usize,
}

struct Table<'a> {
    bytes: &'a [u8],
    row_size: usize,
}

impl<'a> Table<'a> {
    fn take(stream: &mut Bytes<'a>, rows: u32, row_size: usize) -> Option<Self> {
        Some(Self { bytes: stream.take((rows as usize).checked_mul(row_size)?)?, row_size })
    }

    fn rows(&self) -> impl ExactSizeIterator<Item = Bytes<'a>> {
        self.bytes.chunks_exact(self.row_size).map(Bytes)
    }
}

impl<'a> Metadata<'a> {
    pub fn parse(file: &'a [u8]) -> Result<Self, Error> {
        if file.starts_with(b"BSJB") { Self::read(file).ok_or(Error::Damaged) } else { Err(Error::NotPortable) }
    }

    fn read(file: &'a [u8]) -> Option<Self> {
        let mut tables = Bytes(stream(file, b"#~")?);
        let (heap_sizes, rows) = table_rows(&mut tables)?;
        // The assembly's own tables would come first, and a PDB has none of them.
        if rows[..DOCUMENT_TABLE].iter().any(|&rows| rows > 0) {
            return None;
        }
        let index_size = |is_large| if is_large { 4 } else { 2 };
        let guid = index_size(heap_sizes & 2 != 0);
        let blob = index_size(heap_sizes & 4 != 0);
        let document = index_size(rows[DOCUMENT_TABLE] > 0xffff);
        Some(Self {
            id: *stream(file, b"#Pdb")?.first_chunk()?,
            blobs: stream(file, b"#Blob").unwrap_or(&[0]),
            documents: Table::take(&mut tables, rows[DOCUMENT_TABLE], 2 * (blob + guid))?,
            methods: Table::take(&mut tables, rows[METHOD_TABLE], document + blob)?,
            blob_index_size: blob,
        })
    }

    fn blob(&self, index: u32) -> Option<&'a [u8]> {
        let mut heap = Bytes(self.blobs.get(index as usize..)?);
        let size = heap.unsigned()?;
        heap.take(size as usize)
    }

    pub fn documents(&self) -> Result<Vec<Arc<str>>, Error> {
        if self.documents.rows().len() > MAX_DOCUMENTS {
            return Err(Error::TooLarge);
        }
        let paths = self.documents.rows().map(|mut row| self.path(row.number(self.blob_index_size)?));
        paths.collect::<Option<_>>().ok_or(Error::Damaged)
    }

    /// A path is a separator, and then the blobs of its parts. One that is too long is left empty.
    fn path(&self, index: u32) -> Option<Arc<str>> {
        let mut name = Bytes(self.blob(index)?);
        let separator = name.take(1).map(|separator| if separator == [0] { &[] } else { separator })?;
        if name.0.len() > MAX_PATH {
            return Some("".into());
        }
        let mut parts = Vec::new();
        while !name.0.is_empty() {
            parts.push(self.blob(name.unsigned()?)?);
        }
        let fits = parts.iter().map(|part| part.len() + 1).sum::<usize>() <= MAX_PATH;
        let path = if fits { parts.join(separator) } else { Vec::new() };
        Some(String::from_utf8_lossy(&path).replace(char::is_control, "?").into())
    }

    /// Each method's document, or 0 if it has several, and its sequence points.
    pub fn methods(&self) -> impl Iterator<Item = Option<(u32, &'a [u8])>> {
        self.methods.rows().map(|mut row| {
            let document = row.number(self.methods.row_size - self.blob_index_size)?;
            Some((document, self.blob(row.number(self.blob_index_size)?)?))
        })
    }
}

/// Reads the header of the `#~` stream: which heaps have wide indices, and how many rows each table has.
pub(crate) fn table_rows(tables: &mut Bytes) -> Option<(u32, [u32; 64])> {
    let _reserved_and_version = tables.take(6)?;
    let heap_sizes = tables.number(1)?;
    let _reserved = tables.take(1)?;
    let present = u64::from_le_bytes(*tables.take(16)?.first_chunk()?);
    let mut rows = [0; 64];
    for table in (0..64).filter(|table| present >> table & 1 == 1) {
        rows[table] = tables.number(4)?;
    }
    Some((heap_sizes, rows))
}

pub(crate) fn stream<'a>(file: &'a [u8], wanted: &[u8]) -> Option<&'a [u8]> {
    file.get(stream_range(file, wanted)?)
}

/// Where a stream lies in the metadata that begins with `root`.
pub fn stream_range(root: &[u8], wanted: &[u8]) -> Option<Range<usize>> {
    let mut header = Bytes(root);
    let _magic_and_version = header.take(12)?;
    let version_size = header.number(4)?;
    let _version = header.take(version_size as usize)?;
    let _flags = header.take(2)?;
    let streams = header.number(2)?;
    for _ in 0..streams {
        let offset = header.number(4)? as usize;
        let size = header.number(4)? as usize;
        let length = header.0.iter().position(|&byte| byte == 0)?;
        if &header.take((length + 1).next_multiple_of(4))?[..length] == wanted {
            return Some(offset..offset + size);
        }
    }
    None
}
