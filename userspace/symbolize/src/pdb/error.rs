//! The errors of reading a PDB.

use std::io;

/// Why a PDB gives no lines. Each message continues a sentence that begins with the PDB's name.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Its id is not the assembly's.
    #[error("is from another build")]
    OtherBuild,
    /// It is in the Windows format, or no PDB at all.
    #[error("is not a portable PDB")]
    NotPortable,
    /// It contradicts the format.
    #[error("is damaged")]
    Damaged,
    /// It passes one of the reader's bounds.
    #[error("is too large")]
    TooLarge,
    /// Reading failed.
    #[error("cannot be read ({0})")]
    Io(#[from] io::Error),
}
