//! Has the runtimes interpret the labels in a perf map or a jitdump.

use memsampler_facts::AddrRange;
use memsampler_facts::runtime::{Code, CodePart};
use memsampler_facts::text::printable;

use crate::RUNTIMES;
use crate::api::names::Name;

/// Parses `label` into the code that it names. A source location in the label takes precedence over `lines`.
pub(super) fn describe(label: &str, time: u64, range: &AddrRange, lines: Vec<CodePart>) -> (Code, Box<[CodePart]>) {
    let parsed = RUNTIMES.iter().find_map(|runtime| (runtime.names.parse_label)(label));
    let parsed = parsed.unwrap_or_else(|| Name::function(label).into());
    let lines = match parsed.source {
        None => lines,
        Some(("", _)) => Vec::new(),
        Some((file, line)) => vec![CodePart { offset: 0, source: Some((printable(file.to_owned()).into(), line)) }],
    };
    (parsed.name.into_code(time, range.start, Some((range.end - range.start) as u32)), lines.into())
}

/// Whether the address of the code with this label may later go to other code.
pub(super) fn may_be_replaced(label: &str) -> bool {
    !RUNTIMES.iter().any(|runtime| (runtime.names.is_permanent)(label))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_some_code_keeps_its_address() {
        assert_eq!(["py::pay:/cart.py", "main"].map(may_be_replaced), [false, true]);
    }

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
