//! Finds and changes the parts of a 64-bit ELF file.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::Command;

const SECTION_HEADER: usize = 64;
const OFFSET: usize = 24;
const SIZE: usize = 32;

#[derive(Clone)]
pub struct Elf(pub Vec<u8>);

impl Elf {
    pub fn read(path: &Path) -> Self {
        Self(std::fs::read(path).unwrap())
    }

    /// A copy of `path` as objcopy makes it with `options`.
    pub fn copied(path: &Path, options: &[&str]) -> Self {
        let copy = tempfile::NamedTempFile::new().unwrap();
        assert!(Command::new("objcopy").args(options).arg(path).arg(copy.path()).status().unwrap().success());
        Self::read(copy.path())
    }

    pub fn write(&self, path: PathBuf) -> PathBuf {
        std::fs::write(&path, &self.0).unwrap();
        path
    }

    fn number(&self, at: usize, bytes: usize) -> usize {
        self.0[at..at + bytes].iter().rev().fold(0, |number, &byte| number << 8 | usize::from(byte))
    }

    pub fn set(&mut self, at: usize, value: u64) {
        self.0[at..at + 8].copy_from_slice(&value.to_le_bytes());
    }

    pub fn section_headers(&self) -> Range<usize> {
        let start = self.number(40, 8);
        start..start + self.number(60, 2) * SECTION_HEADER
    }

    fn header(&self, name: &str) -> usize {
        let names = self.number(self.section_headers().start + self.number(62, 2) * SECTION_HEADER + OFFSET, 8);
        let has_name = |&at: &usize| self.0[names + self.number(at, 4)..].starts_with(format!("{name}\0").as_bytes());
        self.section_headers().step_by(SECTION_HEADER).find(has_name).unwrap_or_else(|| panic!("no {name}"))
    }

    pub fn section(&self, name: &str) -> Range<usize> {
        let start = self.number(self.header(name) + OFFSET, 8);
        start..start + self.number(self.header(name) + SIZE, 8)
    }

    pub fn with_size(mut self, name: &str, size: u64) -> Self {
        self.set(self.header(name) + SIZE, size);
        self
    }

    pub fn with_contents(mut self, name: &str, contents: &[u8]) -> Self {
        self.set(self.header(name) + OFFSET, self.0.len() as u64);
        self.0.extend(contents);
        self.with_size(name, contents.len() as u64)
    }
}
