//! From the runtime's spelling of a method to the one in its source.

mod generated;
mod syntax;
#[cfg(test)]
mod tests;
mod types;

use memsampler_facts::runtime::Code;

use generated::{Nesting, Segment};
use syntax::{split_group, split_outside_groups};
use types::{DeclaringType, Generics};

/// The runtime's name for the type of a method that has none.
const NO_TYPE: &str = "dynamicClass";

#[derive(Debug, PartialEq)]
pub(crate) struct Name {
    pub text: String,
    pub is_stub: bool,
    pub is_dynamic: bool,
}

impl Name {
    fn stub(kind: &str) -> Self {
        Self { text: format!("[{kind} stub]"), is_stub: true, is_dynamic: false }
    }

    pub fn into_code(self, time: u64, start: u64, size: Option<u32>) -> Code {
        Code {
            time,
            start,
            size,
            name: crate::printable(self.text),
            is_stub: self.is_stub,
            is_dynamic: self.is_dynamic,
        }
    }
}

/// Names a method from the three strings of an event.
pub(crate) fn method(declaring_type: &str, method: &str, signature: &str) -> Name {
    let parameters = split_group(signature.trim_end(), b'(', b')').map_or("", |(_, parameters)| parameters);
    if let Some(kind) = method.strip_prefix("IL_STUB_") {
        return Name::stub(kind);
    }
    if declaring_type != NO_TYPE {
        return Name { text: declared_method(declaring_type, method, parameters), is_stub: false, is_dynamic: false };
    }
    if method.starts_with("InvokeStub_") {
        return Name::stub("reflection");
    }
    let text = format!("{method}({})", types::parameters(parameters, Generics::default()));
    Name { text, is_stub: false, is_dynamic: true }
}

/// Names the type of an object from reflection's spelling.
pub(crate) fn type_name(text: &str) -> String {
    crate::printable(types::object_type(text))
}

/// Names a line of a perf map, if .NET wrote it: `RETURN [ASSEMBLY] TYPE::METHOD(PARAMETERS)[TIER]` or a stub.
pub(crate) fn perf_map_entry(entry: &str) -> Option<Name> {
    if entry.starts_with("stub<") || entry.starts_with("stub ") {
        return entry.ends_with('>').then(|| Name::stub("runtime"));
    }
    let entry = split_group(entry, b'[', b']').map_or(entry, |(untiered, _)| untiered);
    let (head, _) = split_group(entry, b'(', b')')?;
    let (owner, method_name) = head.split_once("::")?;
    let (_, declaring_type) = owner.rsplit_once("] ").filter(|(before, _)| before.contains(" ["))?;
    Some(method(declaring_type, method_name, &entry[head.len()..]))
}

fn declared_method(declaring_type: &str, method: &str, parameters: &str) -> String {
    let declaring_type = DeclaringType::parse(declaring_type);
    let parameters = types::parameters(parameters, declaring_type.generics());
    let Nesting { mut path, class, innermost } = declaring_type.nesting();
    match innermost {
        Segment::StateMachine(_) if method == "MoveNext" || method.starts_with("<>m__Finally") => {
            return with_namespace(declaring_type.namespace, &path, "");
        }
        Segment::StateMachine(_) => path.push("{state machine}".to_owned()),
        Segment::Closure if method.starts_with('<') => drop(path.pop()),
        Segment::Closure | Segment::Written(_) => {}
    }
    let is_generated = !matches!(innermost, Segment::Written(_));
    path.push(generated::member(method, if is_generated && method == ".ctor" { "{constructor}" } else { class }));
    with_namespace(declaring_type.namespace, &path, &parameters)
}

fn with_namespace(namespace: &str, path: &[String], parameters: &str) -> String {
    [namespace, if namespace.is_empty() { "" } else { "." }, &path.join("."), "(", parameters, ")"].concat()
}

/// `System.IDisposable.Dispose` reads as `IDisposable.Dispose`.
fn explicit_implementation(name: &str) -> String {
    match split_outside_groups(name, b'.')[..] {
        // Nobody implements a generated type. Leaving those alone keeps members and types from recursing into each other.
        [.., interface, member] if !interface.is_empty() && !has_generated_type(interface) => {
            format!("{}.{member}", types::short_name(interface, Generics::default()))
        }
        _ => name.to_owned(),
    }
}

/// Only a generated name has a `<` that follows no identifier.
fn has_generated_type(text: &str) -> bool {
    let follows_identifier = |position| text[..position].ends_with(char::is_alphanumeric);
    text.match_indices('<').any(|(position, _)| !follows_identifier(position))
}
