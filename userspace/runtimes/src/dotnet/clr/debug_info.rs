//! The map from machine code to IL, as `src/coreclr/vm/debuginfostore.cpp` compresses it for the JIT, and as ReadyToRun
//! images hold it.

use memsampler_process::TargetMemory;

use crate::api::words::is_address;

const HAS_PATCHPOINTS: u8 = 1;
const HAS_INLINING: u8 = 2;
const MAX_BYTES: u32 = 1 << 16;
/// The two sizes at the start take at most this many bytes.
const HEADER_BYTES: usize = 12;
/// IL offsets are stored with this added, since those of the prologue and the like are negative.
const IL_BIAS: u32 = 3;
/// The flag of an entry that marks a call within a statement, before .NET 10, and the kind of such an entry since.
const IS_CALL: u32 = 0x10;
const CALL_KIND: u64 = 1;
const KIND_BITS: u32 = 2;

/// Where one method's map is.
#[derive(Debug, Clone, Copy)]
pub(crate) struct DebugInfo {
    /// The address of the two sizes with which it begins.
    pub start: u64,
    /// Whether its entries have the form of .NET 10.
    pub is_packed: bool,
}

impl DebugInfo {
    /// `address` is where the JIT keeps the map, behind whatever else it notes of the method.
    pub fn of_compiled(memory: &dyn TargetMemory, version: u32, address: u64) -> Option<Self> {
        is_address(address).then_some(())?;
        Some(Self { start: skip_extras(memory, version, address)?, is_packed: version >= 10 })
    }

    /// The offset in the machine code and in the IL at which each statement begins.
    pub fn statement_starts(self, memory: &dyn TargetMemory) -> Option<Vec<(u32, u32)>> {
        let mut header = [0; HEADER_BYTES];
        memory.read(self.start, &mut header);
        let mut sizes = Nibbles { bytes: &header, position: 0 };
        let size = sizes.number().filter(|&size| size <= MAX_BYTES)?;
        let _size_of_variables = sizes.number()?;
        let mut bytes = vec![0; size as usize];
        memory.read_exact(self.start + sizes.bytes_read() as u64, &mut bytes)?;
        let nibbles = Nibbles { bytes: &bytes, position: 0 };
        if self.is_packed { packed_entries(nibbles) } else { nibble_entries(nibbles) }
    }
}

fn skip_extras(memory: &dyn TargetMemory, version: u32, address: u64) -> Option<u64> {
    let flags = memory.u8_at(address).filter(|flags| flags & !(HAS_PATCHPOINTS | HAS_INLINING) == 0)?;
    let mut next = address + 1;
    if flags & HAS_PATCHPOINTS != 0 {
        // A `PatchpointInfo` ends with the place of each local variable.
        let (size, count_offset) = match version {
            6 => (20, 0),
            7..=9 => (32, 8),
            _ => (40, 16),
        };
        next += size + 4 * u64::from(memory.u32_at(next + count_offset)?);
    }
    if flags & HAS_INLINING != 0 {
        next += 4 + u64::from(memory.u32_at(next)?);
    }
    Some(next)
}

fn nibble_entries(mut nibbles: Nibbles<'_>) -> Option<Vec<(u32, u32)>> {
    let mut entries = Vec::new();
    let mut offset = 0u32;
    for _ in 0..nibbles.number()? {
        offset = offset.checked_add(nibbles.number()?)?;
        let il = nibbles.number()?.wrapping_sub(IL_BIAS);
        if nibbles.number()? & IS_CALL == 0 {
            entries.push((offset, il));
        }
    }
    Some(entries)
}

/// Each entry has the same number of bits: its kind, its distance from the one before, and its IL offset.
fn packed_entries(mut nibbles: Nibbles<'_>) -> Option<Vec<(u32, u32)>> {
    let count = nibbles.number()?;
    let distance_bits = nibbles.number().filter(|&bits| bits < 32)? + 1;
    let il_bits = nibbles.number().filter(|&bits| bits < 32)? + 1;
    let bytes = nibbles.bytes.get(nibbles.bytes_read()..)?;
    let mut bits = bytes.iter().flat_map(|byte| (0..8).map(move |shift| u64::from(byte >> shift & 1)));
    let mut take = |width: u32| (0..width).try_fold(0, |value, shift| Some(value | bits.next()? << shift));
    let mut entries = Vec::new();
    let mut offset = 0u32;
    for _ in 0..count {
        let kind = take(KIND_BITS)?;
        offset = offset.checked_add(take(distance_bits)? as u32)?;
        let il = (take(il_bits)? as u32).wrapping_sub(IL_BIAS);
        if kind != CALL_KIND {
            entries.push((offset, il));
        }
    }
    Some(entries)
}

/// Numbers with three bits in each nibble, highest first. A nibble's top bit says that another follows.
struct Nibbles<'a> {
    bytes: &'a [u8],
    position: usize,
}

impl Nibbles<'_> {
    fn number(&mut self) -> Option<u32> {
        let mut value = 0u32;
        loop {
            let nibble = self.bytes.get(self.position / 2)? >> (4 * (self.position % 2)) & 0xf;
            self.position += 1;
            value = value.checked_mul(8)? | u32::from(nibble & 7);
            if nibble < 8 {
                return Some(value);
            }
        }
    }

    fn bytes_read(&self) -> usize {
        self.position.div_ceil(2)
    }
}
