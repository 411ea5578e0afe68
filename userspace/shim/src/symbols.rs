//! Which of the functions that the shim can wrap are the allocator's in one process.

use crate::image::layout::NAMES;
use crate::module::{Export, Module};

/// One for each of [`NAMES`].
pub(crate) type Exports = [Option<Export>; NAMES.len()];

/// An allocator that exports one of these takes a block from its malloc for one from its `new`.
const INTERCHANGEABLE: [&str; 3] = ["mallctl", "mi_malloc", "tc_malloc"];
/// tcmalloc's debugging build does not, and ends the program.
const STRICT: &str = "_Z19__malloctrace_writePKcm";

/// How each of [`NAMES`] reads in a stack.
pub(crate) const READABLE: [&str; NAMES.len()] = {
    let mut names = NAMES;
    let mut index = 0;
    while index < names.len() {
        if let [b'_', b'Z', b'n', ..] = names[index].as_bytes() {
            names[index] = "operator new";
        }
        index += 1;
    }
    names
};

/// The functions from which the wrapper of this form of `new` takes its blocks.
fn sources_of(name: &str) -> Option<[&'static str; 2]> {
    let forms = [
        ("_Zn", ["malloc", "memalign"]),
        ("mi_new", ["mi_malloc", "mi_memalign"]),
        ("tc_new", ["tc_malloc", "tc_memalign"]),
    ];
    forms.into_iter().find(|(start, _)| name.starts_with(start)).map(|(_, sources)| sources)
}

/// `global` is in the order of lookup, and begins with the program.
pub(crate) fn find(global: &[Module]) -> Exports {
    let lookup = |name: &str| global.iter().enumerate().find_map(|(at, module)| Some((at, module.export(name)?)));
    let owner = |name: &str| lookup(name).map(|(at, _)| at);
    NAMES.map(|name| {
        let (at, export) = lookup(name)?;
        let has = |name: &str| global[at].export(name).is_some();
        let is_wanted = match sources_of(name) {
            Some(sources) => {
                sources.into_iter().all(|source| owner(source) == Some(at))
                    && INTERCHANGEABLE.into_iter().any(has)
                    && !has(STRICT)
            }
            // The C library's own versions call `malloc`.
            None if matches!(name, "strdup" | "strndup") => has("mi_strdup"),
            // The C++ library's own operators call `free`.
            None => !name.starts_with("_Zd") || owner("malloc") == Some(at),
        };
        // The program's calls to a second allocator of its own go through no import, so its frees would be missed.
        let is_second_in_program = at == 0 && owner("malloc") != Some(0);
        (is_wanted && !is_second_in_program).then_some(export)
    })
}
