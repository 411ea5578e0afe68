//! A PDB that is embedded in its assembly, behind an entry of the PE file's debug directory.

use std::fs::File;
use std::io::Read;

use flate2::read::DeflateDecoder;
use memsampler_process::Binary;
use object::pe::IMAGE_DIRECTORY_ENTRY_DEBUG;
use object::read::pe::{ImageNtHeaders, PeFile};
use object::{ReadRef, pe};

use crate::pdb::bytes::{Bytes, MAX_BYTES};
use crate::pdb::error::Error;

const ENTRY_BYTES: u32 = 28;
const MAX_ENTRIES: u32 = 64;
const EMBEDDED_PDB: u32 = 17;

/// Whether the assembly holds its PDB. Only headers are read.
pub fn has_embedded(assembly: &File) -> bool {
    locate(&Binary::new(assembly)).is_some()
}

pub(crate) fn embedded<'a>(assembly: impl ReadRef<'a>) -> Option<Result<Vec<u8>, Error>> {
    let (offset, size) = locate(assembly)?;
    if size > MAX_BYTES {
        return Some(Err(Error::TooLarge));
    }
    Some(assembly.read_bytes_at(offset, size).map_err(|()| Error::Damaged).and_then(inflate))
}

/// Decompresses an embedded PDB, which consists of `MPDB`, the size, and a deflate stream.
pub(crate) fn inflate(entry: &[u8]) -> Result<Vec<u8>, Error> {
    let mut entry = Bytes(entry.strip_prefix(b"MPDB").ok_or(Error::Damaged)?);
    let size = u64::from(entry.number(4).ok_or(Error::Damaged)?);
    if size > MAX_BYTES {
        return Err(Error::TooLarge);
    }
    let mut bytes = Vec::new();
    let read = DeflateDecoder::new(entry.0).take(size).read_to_end(&mut bytes);
    if read.is_ok_and(|read| read as u64 == size) { Ok(bytes) } else { Err(Error::Damaged) }
}

/// The offset and size of the PDB. An assembly for any processor has 32-bit headers.
fn locate<'a>(assembly: impl ReadRef<'a>) -> Option<(u64, u64)> {
    let (offset, size) =
        directory::<pe::ImageNtHeaders32>(assembly).or_else(|| directory::<pe::ImageNtHeaders64>(assembly))?;
    let entries = assembly.read_bytes_at(offset.into(), size.min(MAX_ENTRIES * ENTRY_BYTES).into()).ok()?;
    entries.chunks_exact(ENTRY_BYTES as usize).find_map(|entry| {
        let mut entry = Bytes(entry);
        let _flags_time_and_version = entry.take(12)?;
        let kind = entry.number(4)?;
        let size = entry.number(4)?;
        let _address = entry.take(4)?;
        let offset = entry.number(4)?;
        (kind == EMBEDDED_PDB).then_some((offset.into(), size.into()))
    })
}

fn directory<'a, Headers: ImageNtHeaders>(assembly: impl ReadRef<'a>) -> Option<(u32, u32)> {
    let file = PeFile::<Headers, _>::parse(assembly).ok()?;
    file.data_directory(IMAGE_DIRECTORY_ENTRY_DEBUG)?.file_range(&file.section_table()).ok()
}
