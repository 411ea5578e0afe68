//! Recognizes a Go program, and the release that built it.

use crate::api::cursor::Cursor;
use crate::api::detection::parse_version;
use crate::api::elf::Elf;

pub(super) const TITLE: &str = "Go";

/// The release, such as `1.22.3`, if the program tells it.
#[derive(Debug, Clone, Default)]
pub(super) struct Version(pub Option<String>);

impl Version {
    /// `None` if `binary` is no Go program.
    pub fn of(binary: &Elf) -> Option<Self> {
        Some(Self(parse(&binary.section(".go.buildinfo", 128)?)))
    }

    /// The number after `1.`.
    pub fn minor(&self) -> Option<u32> {
        self.0.as_ref()?.strip_prefix("1.")?.split(|letter: char| !letter.is_ascii_digit()).next()?.parse().ok()
    }
}

/// Since Go 1.18 the version follows a header of 32 bytes, after its length.
fn parse(info: &[u8]) -> Option<String> {
    let mut cursor = Cursor::new(info);
    let length = cursor.skip(32)?.varint()?;
    parse_version(cursor.bytes(length as usize)?.strip_prefix(b"go")?.split(|&byte| byte == b' ').next()?)
}
