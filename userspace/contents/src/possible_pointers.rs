//! The thorough search for anything that could be a pointer, which only a block that seems lost is worth.

use memsampler_heapgraph::AddressFilter;
use memsampler_process::Mapping;

use crate::layout::is_device;
use crate::window::untagged;

/// Memory that was written and then protected counts too, as does generated code.
pub(crate) fn may_hold_pointers(mapping: &Mapping) -> bool {
    let is_written = mapping.writable || mapping.is_anonymous() || mapping.usage.anonymous > 0;
    (is_written || mapping.name.starts_with("/memfd:")) && !is_device(mapping)
}

/// Visits each six bytes that pass `filter`, wherever they lie, and says whether their place is odd. That finds the
/// pointers in packed structures and in code, and those that share a word with a tag or a count.
pub(crate) fn for_each_possible_pointer(
    start: u64,
    bytes: &[u8],
    filter: &AddressFilter,
    visit: &mut impl FnMut(u64, bool),
) {
    let (whole, rest) = bytes.as_chunks::<8>();
    let mut last = [0; 8];
    last[..rest.len()].copy_from_slice(rest);
    let mut low = 0;
    for high in whole.iter().chain([&last, &[0; 8]]).map(|word| u64::from_le_bytes(*word)) {
        if low | high != 0 {
            let pair = u128::from(high) << 64 | u128::from(low);
            for shift in 0..8 {
                let word = untagged((pair >> (8 * shift)) as u64);
                if filter.passes(word) {
                    visit(word, !(start + shift).is_multiple_of(8));
                }
            }
        }
        low = high;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pointer_is_found_at_any_offset() {
        const BLOCK: u64 = 0x5612_3456_7890;
        let mut filter = AddressFilter::default();
        filter.add(BLOCK, 16);
        for offset in 0..=15 {
            let mut bytes = [0xff; 21];
            bytes[offset..offset + 6].copy_from_slice(&BLOCK.to_le_bytes()[..6]);
            let mut found = Vec::new();
            for_each_possible_pointer(4096, &bytes, &filter, &mut |word, is_odd| found.push((word, is_odd)));
            assert!(found.contains(&(BLOCK, offset % 8 != 0)), "{offset}");
        }
    }
}
