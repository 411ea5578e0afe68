//! The names that the C# compiler invents: `<Source>` followed by a letter for the kind.

use super::syntax::split_leading_group;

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
    pub fn classify(name: &'a str) -> Self {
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
