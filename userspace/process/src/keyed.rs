//! Files of `key value` lines for which procfs has no parser, such as a cgroup's `memory.stat`.

/// The number after `key` in a file of lines such as `key 12` or `Key: 12 kB`, in bytes where it has that unit.
pub fn keyed_number(text: &str, key: &str) -> Option<u64> {
    text.lines().find_map(|line| {
        let mut words = line.strip_prefix(key)?.strip_prefix([' ', ':'])?.split_whitespace();
        words.next()?.parse::<u64>().ok()?.checked_mul(if words.next() == Some("kB") { 1024 } else { 1 })
    })
}
