//! Keeps a bounded number of looks at the heaps.

/// The index of the look to drop, among those at these rising times: the one with the closest neighbours. So the first
/// and the last stay, and the rest are spread evenly.
pub(super) fn most_dispensable(times: &[u64]) -> Option<usize> {
    (1..times.len().saturating_sub(1)).min_by_key(|&index| times[index + 1].saturating_sub(times[index - 1]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ends_stay() {
        assert_eq!(most_dispensable(&[0, 50, 60, 65, 200]), Some(2));
        assert_eq!(most_dispensable(&[0, 1]), None);
    }
}
