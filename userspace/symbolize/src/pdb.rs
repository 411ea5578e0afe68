//! Files and lines of managed code, from portable PDBs.
//!
//! The format is in `docs/design/specs/PortablePdb-Metadata.md` of dotnet/runtime, and builds on ECMA-335 II.24. The
//! bytes come from the target, so nothing here panics or allocates without a bound.

mod assembly;
mod bytes;
mod error;
mod fields;
mod metadata;
mod points;
pub mod tables;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::Read;
use std::sync::Arc;

pub use assembly::has_embedded;
pub use bytes::Bytes;
use bytes::MAX_BYTES;
pub use error::Error;
pub use fields::{DeclaredType, declared_types};
pub use metadata::Id;
use metadata::Metadata;
pub use points::Point;

/// The table of method definitions, which is the top byte of a method's token.
const METHOD_TABLE: u32 = 0x06;

/// The lines of one assembly's methods. All else in its PDB, such as embedded sources, is left behind.
#[derive(Debug)]
pub struct Pdb {
    documents: Vec<Arc<str>>,
    points: Vec<Point>,
    /// Where each method's points begin, and then where the last one's end.
    bounds: Vec<u32>,
}

impl Pdb {
    /// Reads a `.pdb` file, if it has this id.
    pub fn read(file: &File, id: Id) -> Result<Self, Error> {
        let size = file.metadata()?.len();
        if size > MAX_BYTES {
            return Err(Error::TooLarge);
        }
        let mut bytes = Vec::with_capacity(size as usize);
        file.take(size).read_to_end(&mut bytes)?;
        Self::parse(&bytes, id)
    }

    /// Reads the PDB inside an assembly, if there is one and it has this id.
    pub fn embedded_in(assembly: &File, id: Id) -> Option<Result<Self, Error>> {
        assembly::embedded(&memsampler_process::Binary::new(assembly)).map(|bytes| Self::parse(&bytes?, id))
    }

    fn parse(bytes: &[u8], id: Id) -> Result<Self, Error> {
        let metadata = Metadata::parse(bytes)?;
        if metadata.id != id {
            return Err(Error::OtherBuild);
        }
        let mut pdb = Self { documents: metadata.documents()?, points: Vec::new(), bounds: vec![0] };
        // Methods may share a blob, so the file's size does not bound the work.
        let mut bytes_left = MAX_BYTES as usize / 4;
        for method in metadata.methods() {
            let (document, blob) = method.ok_or(Error::Damaged)?;
            bytes_left = bytes_left.checked_sub(blob.len() + 1).ok_or(Error::TooLarge)?;
            points::decode(blob, document, &mut pdb.points).ok_or(Error::Damaged)?;
            pdb.bounds.push(pdb.points.len() as u32);
        }
        pdb.points.shrink_to_fit();
        Ok(pdb)
    }

    /// The sequence points of the method with this metadata token, in order of IL offset.
    pub fn points(&self, token: u32) -> &[Point] {
        let row = (token & 0xff_ffff) as usize;
        match self.bounds.get(row.wrapping_sub(1)..=row) {
            Some(&[start, end]) if token >> 24 == METHOD_TABLE => &self.points[start as usize..end as usize],
            _ => &[],
        }
    }

    /// The path of a point's source file, as the compiler saw it.
    pub fn file(&self, point: &Point) -> Option<&Arc<str>> {
        self.documents.get((point.document as usize).checked_sub(1)?)
    }

    /// About how much memory it takes.
    pub fn weight(&self) -> usize {
        let documents: usize = self.documents.iter().map(|path| path.len() + 32).sum();
        documents + size_of_val(&self.points[..]) + size_of_val(&self.bounds[..])
    }
}

/// Reads `bytes` as a PDB, and as an assembly.
#[cfg(any(test, fuzzing))]
pub fn fuzz(bytes: &[u8]) {
    fields::declared_in(bytes);
    let embedded = assembly::embedded(bytes).and_then(Result::ok);
    let bytes = embedded.as_deref().unwrap_or(bytes);
    let Ok(pdb) = Metadata::parse(bytes).and_then(|metadata| Pdb::parse(bytes, metadata.id)) else { return };
    for row in 0..=pdb.bounds.len() as u32 {
        assert!(pdb.points(METHOD_TABLE << 24 | row).is_sorted_by(|one, next| one.offset < next.offset));
    }
}
