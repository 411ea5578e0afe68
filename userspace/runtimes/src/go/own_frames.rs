//! The frames that are the runtime's own.

use memsampler_facts::own_frames::OwnFrames;

pub(super) const OWN_FRAMES: OwnFrames = OwnFrames {
    // A Go program holds Go's runtime, and the glue of cgo.
    linked_functions: &["runtime.", "runtime/", "internal/", "syscall.", "_cgo_", "x_cgo_", "crosscall"],
    is_standard_function,
    ..OwnFrames::NONE
};

/// The first parts of the standard library's import paths.
const PACKAGES: &[&str] = &[
    "archive",
    "bufio",
    "bytes",
    "compress",
    "container",
    "context",
    "crypto",
    "database",
    "encoding",
    "fmt",
    "hash",
    "html",
    "image",
    "io",
    "log",
    "maps",
    "math",
    "mime",
    "net",
    "os",
    "path",
    "reflect",
    "regexp",
    "slices",
    "sort",
    "strconv",
    "strings",
    "sync",
    "text",
    "time",
    "unicode",
    "unique",
    "vendor",
];

fn is_standard_function(name: &str) -> bool {
    // cgo generates a Go function for each C function, in the package that calls it.
    name.contains("._Cfunc_")
        || name.contains("._cgo_")
        || name.split_once(['.', '/']).is_some_and(|(package, rest)| PACKAGES.contains(&package) && !is_clone(rest))
}

/// Whether this is the suffix that a C compiler gives to a specialised copy of a function, as in `hash.part.0`.
fn is_clone(suffix: &str) -> bool {
    ["part.", "isra.", "constprop.", "cold"].iter().any(|start| suffix.starts_with(start))
}
