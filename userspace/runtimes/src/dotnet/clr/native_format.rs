//! The compact numbers and sparse arrays of a ReadyToRun image, which `src/coreclr/vm/nativeformatreader.h` reads.

use memsampler_process::TargetMemory;

/// An array's elements are in blocks of this many, each of which is a binary tree.
const BLOCK_SIZE: u32 = 16;
/// The flags of a tree's node. The lower half follows it, and its other bits give the distance to the upper half. In a
/// node with neither flag they give the index of the only element below it, which follows.
const HAS_LOWER_HALF: u32 = 1;
const HAS_UPPER_HALF: u32 = 2;
const FLAG_BITS: u32 = 2;

/// The number at `address`, and the address after it. Its lowest bits have a one for each further byte.
pub(super) fn number(memory: &dyn TargetMemory, address: u64) -> Option<(u32, u64)> {
    match memory.u8_at(address)?.trailing_ones() + 1 {
        length @ 1..=4 => {
            let mut bytes = [0; 4];
            memory.read_exact(address, &mut bytes[..length as usize])?;
            Some((u32::from_le_bytes(bytes) >> length, address + u64::from(length)))
        }
        5 => Some((memory.u32_at(address + 1)?, address + 5)),
        _ => None,
    }
}

/// The address of an element of the array at `array`, if it has one at this index.
pub(super) fn element(memory: &dyn TargetMemory, array: u64, index: u32) -> Option<u64> {
    let (header, blocks) = number(memory, array)?;
    (index < header >> FLAG_BITS).then_some(())?;
    let block = u64::from(index / BLOCK_SIZE);
    let distance = match header & 3 {
        0 => memory.u8_at(blocks + block)?.into(),
        1 => memory.u16_at(blocks + 2 * block)?.into(),
        _ => memory.u32_at(blocks + 4 * block)?,
    };
    let mut address = blocks + u64::from(distance);
    for level in (0..BLOCK_SIZE.ilog2()).rev() {
        let (node, next) = number(memory, address)?;
        address = match index >> level & 1 {
            0 if node & HAS_LOWER_HALF != 0 => next,
            1 if node & HAS_UPPER_HALF != 0 => address + u64::from(node >> FLAG_BITS),
            _ => return (node == (index % BLOCK_SIZE) << FLAG_BITS).then_some(next),
        };
    }
    Some(address)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_take_one_to_five_bytes() {
        let read = |bytes: &[u8]| number(&bytes, 0);
        assert_eq!(read(&[0x18]), Some((12, 1)));
        assert_eq!(read(&[0xa1, 0x0f]), Some((1000, 2)));
        assert_eq!(read(&[0x03, 0x00, 0x80]), Some((1 << 20, 3)));
        assert_eq!(read(&[0xf7, 0xff, 0xff, 0xff]), Some(((1 << 28) - 1, 4)));
        assert_eq!(read(&[0x0f, 0xff, 0xff, 0xff, 0xff]), Some((u32::MAX, 5)));
        assert_eq!(read(&[0x1f; 9]), None);
        assert_eq!(read(&[0xa1]), None);
    }

    #[test]
    fn an_array_has_only_the_elements_that_were_put_in_it() {
        // The first block has elements 2, 3 and 9, and the second has element 17. Each is its own index.
        let nodes = [20 << 2, 6 << 2 | 3, 1, 1 << 2 | 2, 2 << 2 | 3, 9 << 2, 1 << 2];
        let [header, root, eight, four, two, only_9, only_17] = nodes.map(|node: u8| node << 1);
        let bytes = [header, 2, 10, root, eight, four, two, 2, 3, only_9, 9, only_17, 17];
        let memory = &bytes[..];
        let found = (0..40).filter_map(|index| Some((index, bytes[element(&memory, 0, index)? as usize])));
        assert_eq!(found.collect::<Vec<_>>(), [(2, 2), (3, 3), (9, 9), (17, 17)]);
    }
}
