//! Reading words from a copied stack.

use memsampler_facts::StackCopy;

/// The word at `address`. Where a call pushes its return address, that is as it would be without return probes.
pub fn read(stack: &StackCopy<'_>, address: u64) -> Option<u64> {
    let in_run =
        |&(start, words): &(u64, &[u64])| words.get(usize::try_from(address.checked_sub(start)? / 8).ok()?).copied();
    let word = stack.runs.iter().chain([&stack.second.run]).find_map(in_run).or_else(|| in_links(stack, address))?;
    if word != stack.trampoline || cfg!(target_arch = "aarch64") {
        return Some(word);
    }
    Some(stack.hijacks.iter().find(|[slot, _]| *slot == address).map_or(word, |[_, original]| *original))
}

fn in_links(stack: &StackCopy<'_>, address: u64) -> Option<u64> {
    let offset = address.checked_sub(stack.sp)?;
    stack.links.iter().find_map(|link| match offset.checked_sub(link.at.into())? {
        0 => Some(stack.sp + u64::from(link.next)),
        8 => Some(link.return_address),
        _ => None,
    })
}

/// Whether `address` is within `distance` of the top of the stack, or of the second one.
pub(crate) fn is_near_top(stack: &StackCopy<'_>, address: u64, distance: u64) -> bool {
    let end = |(start, words): &(u64, &[u64])| start.saturating_add(8 * words.len() as u64);
    let mut tops = stack.runs.iter().map(end).max().into_iter().chain([end(&stack.second.run)]);
    tops.any(|top| top.abs_diff(address) <= distance)
}

#[cfg(test)]
mod tests {
    use memsampler_facts::FrameLink;

    use super::*;

    #[test]
    fn undoes_a_return_probe_and_reads_beyond_the_copy() {
        let stack = StackCopy {
            sp: 0x1000,
            runs: [(0x1000, &[7, 0xf00, 0xf00]), (0x9000, &[9])],
            links: &[FrameLink { at: 0x4000, next: 0x8000, return_address: 55 }],
            trampoline: 0xf00,
            // The first is stale: its slot holds something else now.
            hijacks: &[[0x1000, 1], [0x1008, 42]],
            ..StackCopy::default()
        };
        let words = [0x1000, 0x1008, 0x1010, 0x1018, 0x5000, 0x5008, 0x9000, 0].map(|address| read(&stack, address));
        let replaced = if cfg!(target_arch = "aarch64") { 0xf00 } else { 42 };
        assert_eq!(words, [Some(7), Some(replaced), Some(0xf00), None, Some(0x9000), Some(55), Some(9), None]);
    }
}
