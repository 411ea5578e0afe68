//! The labels that V8 writes to perf maps and jitdumps.

use crate::api::names::{Coverage, CoverageCheck, Label, Name};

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
    let file = file.strip_prefix("file://").unwrap_or(file);
    let name = match (name, file.rsplit('/').next().unwrap_or(file)) {
        ("", "") => Name::function("<anonymous>"),
        ("", file) => Name::function(format!("<anonymous {file}:{line}>")),
        _ => Name::function(name),
    };
    Some(Label { name, source: Some((file, line)) })
}

fn without_number(text: &str) -> Option<(&str, u32)> {
    text.rsplit_once(':').and_then(|(rest, number)| Some((rest, number.parse().ok()?)))
}

/// Checks whether interpreted functions have trampolines, without which they are on no stack.
#[derive(Default)]
pub(super) struct InterpreterCheck {
    has_javascript: bool,
    names_interpreted: bool,
    last_interpreted: String,
}

impl CoverageCheck for InterpreterCheck {
    fn add(&mut self, label: &str, has_time: bool) {
        let Some((_, rest)) = label.split_once(':').filter(|(kind, _)| FUNCTIONS.contains(kind)) else { return };
        self.has_javascript = true;
        // A jitdump lists only machine code. A perf map always lists the bytecode, next to its trampoline if it has one.
        if !self.names_interpreted && rest.starts_with('~') {
            self.names_interpreted = has_time || self.last_interpreted == label;
            label.clone_into(&mut self.last_interpreted);
        }
    }

    fn coverage(&self) -> Coverage {
        if self.names_interpreted {
            Coverage::Complete
        } else if self.has_javascript {
            Coverage::Partial(
                "JavaScript functions that are still interpreted have no names, so their callers may be blamed; restart \
                 Node with --interpreted-frames-native-stack too",
            )
        } else {
            Coverage::Unused
        }
    }
}
