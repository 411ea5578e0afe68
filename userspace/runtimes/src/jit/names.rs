//! From each runtime's label for a function to its name and place in the source.

use memsampler_facts::AddrRange;
use memsampler_facts::runtime::{Code, CodePart};

use crate::dotnet::names::{self as dotnet, Name};

const V8_FUNCTIONS: [&str; 6] = ["JS", "Eval", "Script", "Function", "LazyCompile", "InterpretedFunction"];
const V8_STUBS: [&str; 6] = ["Builtin", "BytecodeHandler", "Handler", "RegExp", "Stub", "Callback"];
/// Interpreted, baseline and the optimizing tiers.
const V8_TIERS: [char; 4] = ['~', '^', '+', '*'];
/// Both a name and a path may hold spaces.
const PATH_STARTS: [&str; 3] = [" /", " file:", " node:"];
const PYTHON: &str = "py::";

/// The function's file, and its first line or 0.
type Place<'a> = (&'a str, u32);

/// The code that `label` names, with the file's own `lines` unless the label knows better.
pub(super) fn describe(label: &str, time: u64, span: &AddrRange, lines: Vec<CodePart>) -> (Code, Box<[CodePart]>) {
    let (name, lines) = match v8(label).or_else(|| python(label)) {
        // V8's tables have bytecode offsets for baseline code, and an inlined function's lines under its caller's file.
        Some((name, (file, line))) => {
            let part = || CodePart { offset: 0, source: Some((crate::printable(file.to_owned()).into(), line)) };
            (name, (!file.is_empty()).then(part).into_iter().collect())
        }
        None => {
            (dotnet::perf_map_entry(label).or_else(|| mono(label)).unwrap_or_else(|| function(label)), lines.into())
        }
    };
    (name.into_code(time, span.start, Some((span.end - span.start) as u32)), lines)
}

fn function(text: impl Into<String>) -> Name {
    Name { text: text.into(), is_stub: false, is_dynamic: false }
}

fn stub(text: impl Into<String>) -> Name {
    Name { is_stub: true, ..function(text) }
}

/// `JS:*checkout /app/cart.js:12:9`, or `Builtin:ArrayMap`.
fn v8(label: &str) -> Option<(Name, Place<'_>)> {
    let (kind, rest) = label.split_once(':').filter(|(_, rest)| !rest.starts_with(':'))?;
    if V8_STUBS.contains(&kind) {
        return Some((stub(label), ("", 0)));
    }
    let rest = V8_FUNCTIONS.contains(&kind).then_some(rest)?;
    // A prime marks code that is specialized to one closure.
    let rest = rest.strip_prefix(V8_TIERS).map_or(rest, |rest| rest.strip_prefix('\'').unwrap_or(rest));
    // WebAssembly has no place.
    let Some((rest, last)) = without_number(rest) else { return Some((function(rest), ("", 0))) };
    let (rest, line) = without_number(rest).unwrap_or((rest, last));
    let space = PATH_STARTS.iter().filter_map(|start| rest.find(start)).min().or_else(|| rest.rfind(' '));
    let (name, file) = space.map_or((rest, ""), |space| (&rest[..space], &rest[space + 1..]));
    let file = file.strip_prefix("file://").unwrap_or(file);
    let name = match (name, file.rsplit('/').next().unwrap_or(file)) {
        ("", "") => function("<anonymous>"),
        ("", file) => function(format!("<anonymous {file}:{line}>")),
        _ => function(name),
    };
    Some((name, (file, line)))
}

fn without_number(text: &str) -> Option<(&str, u32)> {
    text.rsplit_once(':').and_then(|(rest, number)| Some((rest, number.parse().ok()?)))
}

/// `py::Cart.checkout:/app/cart.py`.
fn python(label: &str) -> Option<(Name, Place<'_>)> {
    let rest = label.strip_prefix(PYTHON)?;
    let (name, file) = rest.split_once(':').unwrap_or((rest, ""));
    Some((function(name.replace(".<locals>", "")), (file, 0)))
}

/// `Shop.Cart:Checkout (int,string)`, or `(wrapper managed-to-native) Shop.Native:malloc (intptr)`.
fn mono(label: &str) -> Option<Name> {
    let wrapped = label.strip_prefix("(wrapper ").and_then(|rest| rest.split_once(") ")).map(|(_, method)| method);
    let (head, parameters) = wrapped.unwrap_or(label).strip_suffix(')')?.split_once(" (")?;
    let (owner, method) = head.split_once(':').filter(|(_, method)| !method.starts_with(':'))?;
    let text = format!("{owner}.{method}({})", parameters.replace(", ", ",").replace(',', ", ")).replace('/', ".");
    // The number of a type's parameters follows a backtick.
    let mut parts = text.split('`');
    let first = parts.next().unwrap_or_default().to_owned();
    let text = parts.fold(first, |text, part| text + part.trim_start_matches(|c: char| c.is_ascii_digit()));
    Some(if wrapped.is_some() { stub(text) } else { function(text) })
}

/// What a file's labels say about its writer.
#[derive(Default)]
pub(super) struct Evidence {
    has_other_than_python: bool,
    has_javascript: bool,
    names_interpreted: bool,
    last_interpreted: String,
}

impl Evidence {
    pub fn add(&mut self, label: &str, has_time: bool) {
        self.has_other_than_python |= !label.starts_with(PYTHON);
        let Some((_, rest)) = label.split_once(':').filter(|(kind, _)| V8_FUNCTIONS.contains(kind)) else { return };
        self.has_javascript = true;
        // A jitdump lists only machine code. A perf map always lists the bytecode, next to its trampoline if it has one.
        if !self.names_interpreted && rest.starts_with('~') {
            self.names_interpreted = has_time || self.last_interpreted == label;
            label.clone_into(&mut self.last_interpreted);
        }
    }

    /// Python never gives a trampoline to a second function.
    pub fn may_reuse_addresses(&self) -> bool {
        self.has_other_than_python
    }

    /// How to get the names that these files lack.
    pub fn advice<'a>(mut files: impl Iterator<Item = &'a Self> + Clone) -> Option<&'static str> {
        (files.clone().any(|file| file.has_javascript) && !files.any(|file| file.names_interpreted)).then_some(
            "JavaScript functions that are still interpreted have no names, so their callers may be blamed; restart Node \
             with --interpreted-frames-native-stack too",
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_read_as_in_source() {
        for (label, name, place) in [
            ("JS:*checkout /app/cart.js:12:9", "checkout", Some(("/app/cart.js", 12))),
            ("JS:+'get total file:///my app/a.mjs:3:1", "get total", Some(("/my app/a.mjs", 3))),
            ("JS:~ /app/a.js:3:40", "<anonymous a.js:3>", Some(("/app/a.js", 3))),
            ("JS:^alloc node:buffer:389:30", "alloc", Some(("node:buffer", 389))),
            ("LazyCompile:*get x lib/a.js:7", "get x", Some(("lib/a.js", 7))),
            ("JS:~evaluated :1:13", "evaluated", None),
            ("JS:add-0-liftoff", "add-0-liftoff", None),
            ("py::Cart.pay.<locals>.<lambda>:/a:b/cart.py", "Cart.pay.<lambda>", Some(("/a:b/cart.py", 0))),
            (
                "Shop.Cart/Line:Add (int,System.Func`2<int, string>)",
                "Shop.Cart.Line.Add(int, System.Func<int, string>)",
                None,
            ),
            ("void [Shop] Shop.Cart::Pay(int32)[QuickJitted]", "Shop.Cart.Pay(int)", None),
            ("Script::run (int)", "Script::run (int)", None),
            ("py::\x1b[2J:\x07", "?[2J", Some(("?", 0))),
        ] {
            let (code, lines) = describe(label, 0, &(0..8), Vec::new());
            let found = lines.first().and_then(|part| part.source.as_ref()).map(|(file, line)| (&**file, *line));
            assert_eq!((code.name.as_str(), found, code.is_stub), (name, place, false));
        }
        for label in ["Builtin:ArrayMap", "RegExp:a.b(c)", "(wrapper managed-to-native) Shop.Native:malloc (intptr)"] {
            assert!(describe(label, 0, &(0..8), Vec::new()).0.is_stub);
        }
    }
}
