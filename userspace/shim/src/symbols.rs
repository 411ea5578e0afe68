//! Which of the functions that the shim can wrap are the allocator's in one process.

use memsampler_allocators::{ALLOCATORS, OwnNew, Wrapping};

use crate::layout::NAMES;
use crate::module::{Export, Module};

/// The allocator's export for each of [`NAMES`], if the shim is to wrap it.
pub(crate) type Exports = [Option<Export>; NAMES.len()];

const OPERATOR_NEW: OwnNew = OwnNew { prefix: "_Zn", sources: ["malloc", "memalign"] };

/// The name in a stack of each of [`NAMES`].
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
    let mut forms = [OPERATOR_NEW].into_iter().chain(wrappings().filter_map(|wrapping| wrapping.own_new));
    forms.find(|form| name.starts_with(form.prefix)).map(|form| form.sources)
}

fn wrappings() -> impl Iterator<Item = &'static Wrapping> {
    ALLOCATORS.iter().filter_map(|allocator| allocator.wrapping())
}

/// Whether `module` exports the symbol that `marker` picks from any allocator's description.
fn exports_any(module: &Module, marker: fn(&Wrapping) -> Option<&'static str>) -> bool {
    wrappings().filter_map(marker).any(|name| module.export(name).is_some())
}

/// Whether the `malloc` of `module` is known to call no other entry point.
pub(crate) fn has_leaf_malloc(module: &Module) -> bool {
    exports_any(module, |wrapping| wrapping.has_leaf_malloc.then_some(wrapping.marker))
}

fn deletes_malloc_blocks(module: &Module) -> bool {
    exports_any(module, |wrapping| wrapping.deletes_malloc_blocks.then_some(wrapping.marker))
        && !exports_any(module, |wrapping| wrapping.strict_build_marker)
}

fn has_own_strdup(module: &Module) -> bool {
    exports_any(module, |wrapping| wrapping.own_strdup_marker)
}

/// Chooses the functions to wrap. `global` is in the order in which symbols are looked up, and begins with the program.
pub(crate) fn find(global: &[Module]) -> Exports {
    let lookup = |name: &str| global.iter().enumerate().find_map(|(at, module)| Some((at, module.export(name)?)));
    let owner = |name: &str| lookup(name).map(|(at, _)| at);
    NAMES.map(|name| {
        let (at, export) = lookup(name)?;
        let is_wanted = match sources_of(name) {
            Some(sources) => {
                sources.into_iter().all(|source| owner(source) == Some(at)) && deletes_malloc_blocks(&global[at])
            }
            // The C library's own versions call `malloc`.
            None if matches!(name, "strdup" | "strndup") => has_own_strdup(&global[at]),
            // The C++ library's own operators call `free`.
            None => !name.starts_with("_Zd") || owner("malloc") == Some(at),
        };
        // The program's calls to a second allocator of its own go through no import, so its frees would be missed.
        let is_second_in_program = at == 0 && owner("malloc") != Some(0);
        (is_wanted && !is_second_in_program).then_some(export)
    })
}
