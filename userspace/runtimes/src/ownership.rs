//! Whether the name of a variable or a type is the application's own.

use memsampler_facts::own_frames::OwnFrames;

use crate::RUNTIMES;

/// The standard libraries of C++ and Rust, whose generic code is compiled into the program.
pub const STANDARD_NAMESPACES: &[&str] =
    &["std::", "__gnu_cxx::", "__cxxabiv1::", "alloc::", "core::", "hashbrown::", "__rust_", "__rdl_", "__rustc::"];

fn runtimes() -> impl Iterator<Item = &'static OwnFrames> {
    RUNTIMES.iter().map(|runtime| &runtime.own_frames)
}

/// Whether it lies outside the namespaces of every standard library and every widely used one. A note in brackets is
/// nobody's.
pub fn is_own_name(name: &str) -> bool {
    let of_runtimes =
        runtimes().flat_map(|own| own.namespaces.iter().chain(own.library_namespaces).chain(own.script_paths));
    let mut namespaces = STANDARD_NAMESPACES.iter().chain(of_runtimes);
    !name.is_empty() && !name.starts_with(['(', '[']) && !namespaces.any(|namespace| name.starts_with(namespace))
}

/// Whether it is one of the application's classes. Most built-in types, such as `dict` and `byte[]`, have no namespace
/// and are in lower case, and memsampler's descriptions of blocks have spaces.
pub fn is_own_type(name: &str) -> bool {
    let base = name.split('<').next().unwrap_or(name);
    let is_class = (base.contains(['.', ':']) || base.starts_with(char::is_uppercase)) && !base.contains(' ');
    is_class && name != "..." && is_own_name(name) && !runtimes().any(|own| own.builtin_types.contains(&name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_applications_classes_are_its_own() {
        for name in ["Route", "shop::Cart", "Shop.Cart", "main.histogram", "Page<int, string>"] {
            assert!(is_own_type(name), "{name}");
        }
        for name in
            ["dict", "Array", "byte[]", "System.String", "io.netty.Buffer", "std::string", "4.0 KiB, text", "..."]
        {
            assert!(!is_own_type(name), "{name}");
        }
    }
}
