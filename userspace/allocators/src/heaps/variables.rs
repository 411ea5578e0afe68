//! Picks an allocator's variables out of an environment.

const MAX_VARIABLES: usize = 16;
const MAX_LENGTH: usize = 1024;

/// The variables whose names start with one of `prefixes`, in either case. The target controls them, so their number
/// and length are bounded.
pub(crate) fn with_prefixes(environment: &[(String, String)], prefixes: &[&str]) -> Vec<(String, String)> {
    let is_wanted = |key: &str| prefixes.iter().any(|prefix| key.to_ascii_uppercase().starts_with(prefix));
    let wanted = environment.iter().filter(|(key, value)| key.len() + value.len() < MAX_LENGTH && is_wanted(key));
    wanted.take(MAX_VARIABLES).cloned().collect()
}
