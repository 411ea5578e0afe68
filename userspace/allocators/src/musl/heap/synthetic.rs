//! A made-up target with mallocng: a mapped group of four slots, of which one has a block and one a nested group.

use super::Inspector;
use super::group::UNIT;
use crate::heaps::made_up::MadeUp;

const AREA: u64 = 1 << 30;
const OUTER: u64 = 1 << 32;
const OUTER_SLOT: u64 = 63 * UNIT;
const NESTED: u64 = OUTER + UNIT + OUTER_SLOT;
#[cfg(test)]
const NESTED_SLOT: u64 = 31 * UNIT;
const FREEABLE: u64 = 1 << 5;

/// Writes the header before `block`.
fn write_header(target: &mut MadeUp, block: u64, kind: u64, offset: u64) {
    target.write(block - 8, &[kind << 45 | offset << 48]);
}

fn target() -> MadeUp {
    let mut target = MadeUp::default();
    target.map(AREA - 4096..AREA, "/program");
    target.map(AREA..AREA + 4096, "[heap]");
    target.map(OUTER..OUTER + 4096, "");
    target.write(AREA, &[0x5ec2e7, 0, 101]);
    target.write(AREA + 24, &[0, 0, OUTER, 0b0100 | 0b1000 << 32, 3 | FREEABLE | 19 << 6 | 1 << 12]);
    target.write(AREA + 64, &[0, 0, NESTED, 0b10, 1 | FREEABLE | 15 << 6]);
    target.write(OUTER, &[AREA + 24]);
    target.write(NESTED, &[AREA + 64]);
    // The first block is moved by two units, and leaves three bytes unused.
    write_header(&mut target, OUTER + UNIT, 7, 2);
    write_header(&mut target, OUTER + 3 * UNIT, 3, 2);
    write_header(&mut target, NESTED, 6, 0);
    write_header(&mut target, NESTED + UNIT, 0, 0);
    target
}

/// Reads a heap that `input` has corrupted.
pub fn fuzz(input: &[u8]) {
    target().fuzz(&mut Inspector::default(), input);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::heaps::made_up::with_seeded_inputs;

    #[test]
    fn a_nested_group_is_no_block() {
        let (heaps, blocks) = target().inspect(&mut Inspector::default());
        assert_eq!(blocks, [OUTER + 3 * UNIT..NESTED - 4 - 3, NESTED + UNIT..NESTED + UNIT + NESTED_SLOT - 4]);
        let usage = heaps[0].usage.unwrap();
        assert_eq!((usage.in_use, usage.free), (OUTER_SLOT + NESTED_SLOT, 2 * OUTER_SLOT + NESTED_SLOT));
    }

    #[test]
    fn a_corrupt_heap_is_read_safely() {
        with_seeded_inputs(1000, fuzz);
    }
}
