//! Converts the runtime's spelling of a method's name to the spelling in its source.

mod generated;
mod syntax;
#[cfg(test)]
mod tests;
mod types;

use crate::api::names::Name;
use generated::Segment;
use memsampler_facts::text::printable;
use syntax::split_group;
use types::{DeclaringType, Generics, Nesting};

/// The runtime's name for the type of a method that has none.
pub(super) const NO_TYPE: &str = "dynamicClass";
/// Stands for a type that the runtime did not name.
pub(super) const UNKNOWN_TYPE: &str = "[unknown type]";

pub(super) fn stub(kind: &str) -> Name {
    Name::stub(format!("[{kind} stub]"))
}

/// Names a method from the three strings of an event.
pub(crate) fn method(declaring_type: &str, method: &str, signature: &str) -> Name {
    let parameters = split_group(signature.trim_end(), b'(', b')').map_or("", |(_, parameters)| parameters);
    if let Some(kind) = method.strip_prefix("IL_STUB_") {
        return stub(kind);
    }
    if declaring_type != NO_TYPE {
        return Name::function(declared_method(declaring_type, method, parameters));
    }
    if method.starts_with("InvokeStub_") {
        return stub("reflection");
    }
    let text = format!("{method}({})", types::parameters(parameters, Generics::default()));
    Name { text, is_stub: false, is_dynamic: true }
}

/// Names the type of an object from reflection's spelling.
pub(crate) fn type_name(text: &str) -> String {
    printable(types::object_type(text))
}

/// Names a static field, with its type, which is in reflection's spelling.
pub(crate) fn static_field(declarer: &str, field: &str) -> String {
    printable(format!("{}.{}", types::object_type(declarer), source_field(field)))
}

/// An automatic property keeps its value in `<Name>k__BackingField`.
pub(crate) fn source_field(field: &str) -> &str {
    field.strip_prefix('<').and_then(|name| name.strip_suffix(">k__BackingField")).unwrap_or(field)
}

/// Names a line of a perf map, if .NET wrote it: `RETURN [ASSEMBLY] TYPE::METHOD(PARAMETERS)[TIER]` or a stub.
pub(crate) fn perf_map_entry(entry: &str) -> Option<Name> {
    if entry.starts_with("stub<") || entry.starts_with("stub ") {
        return entry.ends_with('>').then(|| stub("runtime"));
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
        Segment::Closure if method.starts_with('<') => {
            path.pop();
        }
        Segment::Closure | Segment::Written(_) => {}
    }
    let is_generated = !matches!(innermost, Segment::Written(_));
    path.push(types::member(method, if is_generated && method == ".ctor" { "{constructor}" } else { class }));
    with_namespace(declaring_type.namespace, &path, &parameters)
}

fn with_namespace(namespace: &str, path: &[String], parameters: &str) -> String {
    [namespace, if namespace.is_empty() { "" } else { "." }, &path.join("."), "(", parameters, ")"].concat()
}
