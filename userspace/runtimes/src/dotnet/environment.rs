//! The environment that the target started with, read as .NET reads it.

use crate::api::environment::Environment;

/// The runtime's settings, which its documentation calls knobs.
pub(super) trait Knobs {
    /// Looks up a setting under the prefix `DOTNET_`, and then under `COMPlus_`.
    fn knob(&self, name: &str) -> Option<&str>;

    /// Numbers in the environment are hexadecimal, with or without `0x`.
    fn number(&self, name: &str) -> Option<u64> {
        leading_number(self.knob(name)?, 16)
    }
}

impl Knobs for Environment {
    fn knob(&self, name: &str) -> Option<&str> {
        self.prefixed("DOTNET_", name).or_else(|| self.prefixed("COMPlus_", name))
    }
}

/// Reads a number as C's `strtoull` does: after `0x` it is hexadecimal, and whatever follows the digits is ignored.
pub(super) fn leading_number(text: &str, radix: u32) -> Option<u64> {
    let text = text.trim_start().to_ascii_lowercase();
    let (digits, radix) = text.strip_prefix("0x").map_or((text.as_str(), radix), |digits| (digits, 16));
    u64::from_str_radix(digits.split(|letter: char| !letter.is_digit(radix)).next()?, radix).ok()
}
