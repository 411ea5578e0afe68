//! Demangles with a bound. A mangled name refers back to its own parts, so 200 bytes can stand for gigabytes.

use std::fmt::{self, Write};

const MAX_NAME: usize = 4096;

#[derive(Default)]
struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let fits = text.char_indices().take_while(|(at, _)| self.0.len() + at < MAX_NAME).map(|(_, letter)| letter);
        let part: String = fits.collect();
        self.0 += &part;
        if part.len() == text.len() { Ok(()) } else { Err(fmt::Error) }
    }
}

/// Text that a target chose, cut to the longest name.
pub(super) fn cut(text: &str) -> String {
    let mut output = Bounded::default();
    let end = if output.write_str(text).is_ok() { "" } else { "..." };
    output.0 + end
}

/// As in source, if it is a name of Rust or C++.
pub(crate) fn readable(name: &str) -> String {
    let mut output = Bounded::default();
    let outcome = match rustc_demangle::try_demangle(name) {
        _ if name.len() > 4 * MAX_NAME => Err(fmt::Error),
        Ok(rust) => write!(output, "{rust:#}"),
        // Without the prefix, a C function named `f` would read as the type `float`.
        Err(_) if name.starts_with("_Z") => cpp_demangle::Symbol::new(name)
            .map_or(Err(fmt::Error), |symbol| symbol.structured_demangle(&mut output, &Default::default())),
        Err(_) => Err(fmt::Error),
    };
    match outcome {
        Ok(()) => output.0,
        Err(_) if output.0.len() >= MAX_NAME => output.0 + "...",
        Err(_) => cut(name),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn knows_rust_and_cpp_and_leaves_c_alone() {
        let names = ["_ZN4shop4cart3add17h0123456789abcdefE", "_ZN4shop4Cart3addEi", "f", "_Znot"].map(readable);
        assert_eq!(names, ["shop::cart::add", "shop::Cart::add(int)", "f", "_Znot"]);
    }

    #[test]
    fn a_name_that_doubles_at_each_step_is_cut() {
        let pairs = ('1'..='9').chain('A'..='Y').map(|earlier| format!("S0_IS{earlier}_S{earlier}_E"));
        let name = readable(&format!("_Z1f1A1BIS_S_E{}", pairs.collect::<String>()));
        assert!(name.starts_with("f(A, B<A, A>, B<B<A, A>") && name.ends_with("...") && name.len() == MAX_NAME + 3);
    }
}
