//! The labels that V8 writes to perf maps and jitdumps.

use crate::api::names::{Label, Name};

const FUNCTIONS: [&str; 6] = ["JS", "Eval", "Script", "Function", "LazyCompile", "InterpretedFunction"];
const STUBS: [&str; 6] = ["Builtin", "BytecodeHandler", "Handler", "RegExp", "Stub", "Callback"];
/// Interpreted, baseline and the optimizing tiers.
const TIERS: [char; 4] = ['~', '^', '+', '*'];
/// Both a name and a path may hold spaces.
const PATH_STARTS: [&str; 3] = [" /", " file:", " node:"];
const NO_SOURCE: Option<(&str, u32)> = Some(("", 0));

/// Parses `JS:*checkout /app/cart.js:12:9` or `Builtin:ArrayMap`.
///
/// The label's source always replaces a jitdump's lines. V8's tables have bytecode offsets for baseline code, and an
/// inlined function's lines under its caller's file.
pub(super) fn parse(label: &str) -> Option<Label<'_>> {
    let (kind, rest) = label.split_once(':').filter(|(_, rest)| !rest.starts_with(':'))?;
    if STUBS.contains(&kind) {
        return Some(Label { name: Name::stub(label), source: NO_SOURCE });
    }
    let rest = FUNCTIONS.contains(&kind).then_some(rest)?;
    // A prime marks code that is specialized to one closure.
    let rest = rest.strip_prefix(TIERS).map_or(rest, |rest| rest.strip_prefix('\'').unwrap_or(rest));
    // WebAssembly has no place.
    let Some((rest, last)) = without_number(rest) else {
        return Some(Label { name: Name::function(rest), source: NO_SOURCE });
    };
    let (rest, line) = without_number(rest).unwrap_or((rest, last));
    let space = PATH_STARTS.iter().filter_map(|start| rest.find(start)).min().or_else(|| rest.rfind(' '));
    let (name, file) = space.map_or((rest, ""), |space| (&rest[..space], &rest[space + 1..]));
    let file = path_of(file);
    Some(Label { name: Name::function(function_name(name, file, line)), source: Some((file, line)) })
}

/// An ES module is known by its URL.
pub(super) fn path_of(script: &str) -> &str {
    script.strip_prefix("file://").unwrap_or(script)
}

/// A function without a name is known by the place where it begins.
pub(super) fn function_name(name: &str, file: &str, first_line: u32) -> String {
    match (name, file.rsplit('/').next().unwrap_or(file)) {
        ("", "") => "<anonymous>".to_owned(),
        ("", file) => format!("<anonymous {file}:{first_line}>"),
        _ => name.to_owned(),
    }
}

fn without_number(text: &str) -> Option<(&str, u32)> {
    text.rsplit_once(':').and_then(|(rest, number)| Some((rest, number.parse().ok()?)))
}
