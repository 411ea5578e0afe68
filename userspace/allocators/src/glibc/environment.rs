//! The environment variables that tune glibc's malloc.

const TUNABLES: &str = "GLIBC_TUNABLES";
const MAX_VARIABLES: usize = 16;
const MAX_LENGTH: usize = 1024;

/// The variables of `environment` that tune malloc. The target controls them, so their number and length are bounded.
pub(super) fn settings(environment: &[(String, String)]) -> Vec<(String, String)> {
    let mut variables = environment.to_vec();
    rejoin_tunables(&mut variables);
    // `MALLOC_CONF` belongs to other allocators.
    let is_glibcs = |key: &str| (key.starts_with("MALLOC_") && key != "MALLOC_CONF") || key == TUNABLES;
    variables.retain(|(key, value)| is_glibcs(key) && key.len() + value.len() < MAX_LENGTH);
    variables.truncate(MAX_VARIABLES);
    variables
}

/// Older versions of glibc write a NUL over the colon after each tunable that they know, so the later tunables look like
/// variables of their own.
fn rejoin_tunables(variables: &mut [(String, String)]) {
    let Some(position) = variables.iter().position(|(key, _)| key == TUNABLES) else { return };
    let [(_, joined), later @ ..] = &mut variables[position..] else { return };
    for (key, value) in later {
        let entry = format!("{key}={value}");
        let tunables: Vec<&str> =
            entry.split(':').filter(|part| part.starts_with("glibc.") && part.contains('=')).collect();
        if tunables.is_empty() {
            return;
        }
        joined.push(':');
        joined.push_str(&tunables.join(":"));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn split_tunables_are_rejoined_and_other_variables_are_left_out() {
        let owned = |(key, value): (&str, &str)| (key.to_owned(), value.to_owned());
        let environment = [
            ("MALLOC_ARENA_MAX", "2"),
            (TUNABLES, "glibc.malloc.tcache_count=0"),
            ("glibc.malloc.mxfast", "0"),
            ("HOME", "/root"),
        ];
        let expected = [("MALLOC_ARENA_MAX", "2"), (TUNABLES, "glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0")];
        assert_eq!(settings(&environment.map(owned)), expected.map(owned));
    }
}
