//! Chooses the decoder at run time, so that either processor's code can be read on any host.

use crate::instruction::Instruction;
use crate::{aarch64, x86_64};

/// A processor's instruction set.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Arch {
    /// x86-64.
    X86_64,
    /// arm64.
    Aarch64,
}

impl Arch {
    /// The processor that memsampler was built for.
    pub const HOST: Self = if cfg!(target_arch = "aarch64") { Self::Aarch64 } else { Self::X86_64 };

    /// Decodes the start of `code`, which is at `address`. Returns `None` if that is not a whole, valid instruction.
    pub fn decode(self, code: &[u8], address: u64) -> Option<Instruction> {
        match self {
            Self::X86_64 => x86_64::decode(code, address),
            Self::Aarch64 => aarch64::decode(code, address),
        }
    }

    /// As [`Self::decode`], but arm64's stub for an import counts as one jump through a pointer, as x86-64's is.
    pub fn decode_with_stubs(self, code: &[u8], address: u64) -> Option<Instruction> {
        match self {
            Self::X86_64 => self.decode(code, address),
            Self::Aarch64 => aarch64::decode_import_stub(code, address).or_else(|| self.decode(code, address)),
        }
    }

    /// The addresses that `code`, which is at `address`, forms relative to itself, in order. That is how a function
    /// reaches global variables.
    pub fn global_addresses(self, code: &[u8], address: u64) -> Vec<u64> {
        match self {
            Self::X86_64 => x86_64::global_addresses(code, address),
            Self::Aarch64 => aarch64::global_addresses(code, address),
        }
    }

    /// Decodes all of `code`, with offsets for addresses. An invalid instruction yields `None` and ends the iterator.
    pub fn instructions(self, code: &[u8]) -> impl Iterator<Item = Option<Instruction>> + Clone {
        let shortest = if self == Self::Aarch64 { aarch64::INSTRUCTION_BYTES as usize } else { 1 };
        let decode_at = move |offset: u64| {
            let rest = code.get(offset as usize..).filter(|rest| rest.len() >= shortest)?;
            Some(self.decode(rest, offset))
        };
        std::iter::successors(decode_at(0), move |previous| {
            let previous = previous.as_ref()?;
            decode_at(previous.address + previous.size)
        })
    }
}
