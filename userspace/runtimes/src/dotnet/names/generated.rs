//! The names that the C# compiler invents: `<Source>` followed by a letter for the kind.

use super::explicit_implementation;
use super::syntax::split_leading_group;
use super::types::with_arguments;

/// A local function in a lambda in top-level statements has three levels.
const MAX_NESTING: usize = 8;

/// One of the nested types that lead to a method.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Segment<'a> {
    Written(&'a str),
    /// Holds lambdas and the variables that they capture.
    Closure,
    /// The body of this async or iterator method.
    StateMachine(&'a str),
}

impl<'a> Segment<'a> {
    fn classify(name: &'a str) -> Self {
        match split_leading_group(name) {
            Some(("", kind)) if kind.starts_with('c') => Self::Closure,
            Some(("", kind)) if kind.starts_with("f__AnonymousType") => Self::Written("{anonymous}"),
            Some((source, kind)) if kind.starts_with('d') && !source.is_empty() => Self::StateMachine(source),
            // A type declared with `file` carries its file's name and a hash.
            Some((_, kind)) if kind.starts_with('F') => {
                Self::Written(kind.split_once("__").map_or(name, |(_, own)| own))
            }
            _ => Self::Written(name),
        }
    }
}

/// A chain of nested types, as the source would name it.
pub(super) struct Nesting<'a> {
    pub path: Vec<String>,
    /// The innermost type that the programmer wrote, which names its constructors.
    pub class: &'a str,
    pub innermost: Segment<'a>,
}

impl<'a> Nesting<'a> {
    /// Takes each type's name and its own generic arguments, from the outermost inwards.
    pub fn new<'b>(types: impl IntoIterator<Item = (&'a str, &'b [String])>) -> Self {
        let mut path = Vec::new();
        let mut class = "";
        let mut innermost = Segment::Written("");
        for (name, arguments) in types {
            // A closure class only holds a method's variables, so what it contains is named without it.
            if innermost == Segment::Closure {
                path.pop();
            }
            innermost = Segment::classify(name);
            path.push(match innermost {
                Segment::Written(name) => {
                    class = name;
                    with_arguments(name, arguments)
                }
                Segment::Closure => "{closure}".to_owned(),
                Segment::StateMachine(source) => member(source, class),
            });
        }
        Self { path, class, innermost }
    }
}

/// The source's name for a member of `class`.
pub(super) fn member(name: &str, class: &str) -> String {
    nested_member(name, class, MAX_NESTING)
}

fn nested_member(name: &str, class: &str, levels: usize) -> String {
    if let Some((source, kind)) = split_leading_group(name).filter(|(source, _)| !source.is_empty() && levels > 0) {
        let enclosing = nested_member(source, class, levels - 1);
        return match kind.split_once("__") {
            Some(("b", _)) => format!("{enclosing}.{{lambda}}"),
            Some(("g", local)) => format!("{enclosing}.{}", local.split('|').next().unwrap_or(local)),
            // `<Main>$` holds the top-level statements, and `<Main>` awaits them.
            _ => enclosing,
        };
    }
    // Within a type's name, the compiler writes dashes for dots.
    match &*name.replace('-', ".").replace('\\', "") {
        ".ctor" => class.to_owned(),
        ".cctor" => "{static constructor}".to_owned(),
        name => explicit_implementation(name),
    }
}
