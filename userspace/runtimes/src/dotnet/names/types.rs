//! Types, in the runtime's three spellings: reflection's for declaring types, and one each for the signatures of
//! events and of perf maps.

use super::generated::Segment;
use super::syntax::{last_part, split_group, split_leading_group, split_outside_groups};

use memsampler_facts::text::{MAX_NAME, printable};

/// Deeper types read as `...`, which bounds the recursion.
const MAX_DEPTH: usize = 16;
/// Limits how deeply generated member names are unwrapped. A local function in a lambda in top-level statements has
/// three levels.
const MAX_NESTING: usize = 8;
/// The runtime's placeholder for any reference type, in code that several instantiations of a generic share.
const SHARED: &str = "System.__Canon";

/// The declaring type's arguments, to which a signature refers as `!0`, `!1` and so on.
#[derive(Clone, Copy, Default)]
pub(super) struct Generics<'a>(&'a [String]);

/// The type that declares a method, such as ``Shop.Box`1+Lid[System.Int32]``.
pub(super) struct DeclaringType<'a> {
    pub namespace: &'a str,
    nested: &'a str,
    arguments: Vec<String>,
}

impl<'a> DeclaringType<'a> {
    pub fn parse(text: &'a str) -> Self {
        let (path, arguments) = split_group(text, b'[', b']').unwrap_or((text, ""));
        let arguments = split_outside_groups(arguments, b',');
        let is_numbered = arguments.iter().filter(|&&argument| argument == SHARED).count() > 1;
        let render = |(index, &argument): (usize, &&str)| match argument {
            SHARED if is_numbered => format!("T{}", index + 1),
            _ => short_name(argument, Generics::default()),
        };
        let nested = last_part(path, b'.');
        let namespace = path[..path.len() - nested.len()].trim_end_matches('.');
        Self { namespace, nested, arguments: arguments.iter().enumerate().map(render).collect() }
    }

    pub fn generics(&self) -> Generics<'_> {
        Generics(&self.arguments)
    }

    pub fn nesting(&self) -> Nesting<'a> {
        nesting(self.nested, &self.arguments)
    }
}

fn nesting<'a>(nested: &'a str, arguments: &[String]) -> Nesting<'a> {
    Nesting::new(segments(nested, arguments))
}

/// Gives each of the nested types its own share of the arguments.
fn segments<'a, 'b>(nested: &'a str, mut arguments: &'b [String]) -> impl Iterator<Item = (&'a str, &'b [String])> {
    let with_share = move |segment| {
        let (name, arity) = split_arity(segment);
        (name, arguments.split_off(..arity.min(arguments.len())).unwrap_or_default())
    };
    split_outside_groups(nested, b'+').into_iter().take(MAX_DEPTH).map(with_share)
}

/// Names the type of an object, with its namespace. A compiler-generated type keeps its generated name, to distinguish
/// it from the type that contains it.
pub(super) fn object_type(text: &str) -> String {
    let is_array = |(_, rank): &(&str, &str)| rank.bytes().all(|byte| matches!(byte, b',' | b'*'));
    let without_rank = |text| split_group(text, b'[', b']').filter(is_array).map(|(element, _)| element);
    let element = std::iter::successors(Some(text), |&text| without_rank(text)).last().unwrap_or(text);
    let name = keyword(element).map(str::to_owned).unwrap_or_else(|| {
        let DeclaringType { namespace, nested, arguments } = DeclaringType::parse(element);
        // A nested type may come without the types around it, and so without their arities.
        let all = (!nested.contains('`')).then_some(&arguments[..]).filter(|_| !nested.contains('+'));
        let types = segments(nested, &arguments).map(|(name, share)| with_arguments(name, all.unwrap_or(share)));
        let namespace = (!namespace.is_empty()).then(|| namespace.to_owned());
        namespace.into_iter().chain(types).collect::<Vec<_>>().join(".")
    });
    name + &text[element.len()..]
}

fn split_arity(name: &str) -> (&str, usize) {
    name.rsplit_once('`').and_then(|(name, arity)| Some((name, arity.parse().ok()?))).unwrap_or((name, 0))
}

fn with_arguments(name: &str, arguments: &[String]) -> String {
    if arguments.is_empty() { name.to_owned() } else { format!("{name}<{}>", arguments.join(", ")) }
}

/// A parameter list, less the hidden parameters through which a local function gets its captured variables.
pub(super) fn parameters(list: &str, generics: Generics) -> String {
    let written = split_outside_groups(list, b',').into_iter().filter(|text| !text.contains("<>c__DisplayClass"));
    // Limit the total length, since a short signature can refer to a long generic argument many times.
    let mut bytes_left = MAX_NAME;
    let fits = |name: &String| bytes_left.checked_sub(name.len()).map(|left| bytes_left = left).is_some();
    written.map(|text| short_name(text, generics)).take_while(fits).collect::<Vec<_>>().join(", ")
}

/// A type without its namespace.
fn short_name(text: &str, generics: Generics) -> String {
    generics.render(text, MAX_DEPTH)
}

impl Generics<'_> {
    fn render(self, text: &str, depth: usize) -> String {
        let Some(depth) = depth.checked_sub(1) else { return "...".to_owned() };
        let text = without_annotations(text);
        if let Some(target) = text.strip_suffix('&') {
            return format!("ref {}", self.render(target, depth));
        }
        if let Some(target) = text.strip_suffix('*') {
            return self.render(target, depth) + "*";
        }
        if let Some((head, inner)) = split_group(text, b'[', b']') {
            return if inner.bytes().any(|byte| byte.is_ascii_alphabetic()) {
                named(head, &self.render_list(inner, depth))
            } else {
                format!("{}[{}]", self.render(head, depth), ",".repeat(inner.matches(',').count()))
            };
        }
        if let Some((head, inner)) = split_group(text, b'(', b')') {
            return self.function_pointer(head, inner, depth);
        }
        if let Some((head, inner)) = split_group(text, b'<', b'>').filter(|(head, _)| !head.is_empty()) {
            return named(head, &self.render_list(inner, depth));
        }
        self.variable(text).unwrap_or_else(|| keyword(text).map_or_else(|| named(text, &[]), str::to_owned))
    }

    fn render_list(self, list: &str, depth: usize) -> Vec<String> {
        const MAX_ITEMS: usize = 32;
        let items = split_outside_groups(list, b',').into_iter().take(MAX_ITEMS);
        items.map(|item| printable(self.render(item, depth))).collect()
    }

    fn function_pointer(self, head: &str, parameters: &str, depth: usize) -> String {
        const NOISE: [&str; 7] = ["fnptr ", "method ", "unmanaged ", "cdecl ", "stdcall ", "thiscall ", "fastcall "];
        let result = NOISE.iter().fold(head, |head, word| head.strip_prefix(word).unwrap_or(head));
        let mut types = self.render_list(parameters, depth);
        types.push(self.render(result.strip_suffix(" *").unwrap_or(result), depth));
        with_arguments("delegate*", &types)
    }

    /// Names a type variable: `!0` is the type's and `!!0` the method's. The runtime does not give a generic method's
    /// own arguments, so those get placeholder letters.
    fn variable(self, text: &str) -> Option<String> {
        let number = text.strip_prefix('!')?;
        let index = number.trim_start_matches('!').parse::<u16>().ok().map(usize::from)?;
        let (known, letter) = match number.starts_with('!') {
            true => (None, if self.0.is_empty() { "T" } else { "U" }),
            false => (self.0.get(index).cloned(), "T"),
        };
        Some(known.unwrap_or_else(|| if index == 0 { letter.to_owned() } else { format!("{letter}{}", index + 1) }))
    }
}

/// Drops what C# does not show: `class`, `[Assembly]`, modifiers and comments.
fn without_annotations(text: &str) -> &str {
    const PREFIXES: [&str; 5] = ["required_modifier ", "optional_modifier ", "value class ", "valuetype ", "class "];
    let mut text = text.trim();
    while let Some(rest) = PREFIXES[..2].iter().find_map(|prefix| text.strip_prefix(prefix)) {
        text = rest.split_once(' ').map_or(rest, |(_modifier, modified)| modified);
    }
    text = PREFIXES[2..].iter().find_map(|prefix| text.strip_prefix(prefix)).unwrap_or(text);
    if text.starts_with('[') {
        text = text.split_once(']').map_or(text, |(_assembly, name)| name);
    }
    if text.ends_with("*/") {
        text = text.rsplit_once(" /*").map_or(text, |(name, _comment)| name);
    }
    let modified = |text| {
        let (head, _) = split_group(text, b'(', b')')?;
        head.strip_suffix(" modreq").or(head.strip_suffix(" modopt"))
    };
    std::iter::successors(Some(text), |&text| modified(text)).last().unwrap_or(text)
}

fn named(path: &str, arguments: &[String]) -> String {
    match (path, arguments) {
        // A dynamic method's signature has only the address of the type.
        _ if path.starts_with("pMT:") => with_arguments("?", arguments),
        ("System.Nullable`1", [value]) => format!("{value}?"),
        (_, [_, _, ..]) if path.starts_with("System.ValueTuple`") => format!("({})", arguments.join(", ")),
        _ => {
            // Events leave out the types around a nested parameter type. Perf maps put them before a slash.
            let nested = last_part(last_part(path, b'/'), b'.');
            let alone = || Nesting::new([(split_arity(nested).0, arguments)]);
            if nested.contains('+') { nesting(nested, arguments) } else { alone() }.path.join(".")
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

/// `System.IDisposable.Dispose` reads as `IDisposable.Dispose`.
fn explicit_implementation(name: &str) -> String {
    match split_outside_groups(name, b'.')[..] {
        // A generated type is never an implemented interface. Skipping those also prevents endless recursion between
        // the naming of members and of types.
        [.., interface, member] if !interface.is_empty() && !has_generated_type(interface) => {
            format!("{}.{member}", short_name(interface, Generics::default()))
        }
        _ => name.to_owned(),
    }
}

/// Only a generated name has a `<` that follows no identifier.
fn has_generated_type(text: &str) -> bool {
    let follows_identifier = |position| text[..position].ends_with(char::is_alphanumeric);
    text.match_indices('<').any(|(position, _)| !follows_identifier(position))
}

fn keyword(name: &str) -> Option<&'static str> {
    Some(match name {
        "System.Void" => "void",
        "System.Boolean" => "bool",
        "System.Char" | "wchar" => "char",
        "System.SByte" | "int8" => "sbyte",
        "System.Byte" | "uint8" | "unsigned int8" => "byte",
        "System.Int16" | "int16" => "short",
        "System.UInt16" | "uint16" | "unsigned int16" => "ushort",
        "System.Int32" | "int32" => "int",
        "System.UInt32" | "uint32" | "unsigned int32" => "uint",
        "System.Int64" | "int64" => "long",
        "System.UInt64" | "uint64" | "unsigned int64" => "ulong",
        "System.IntPtr" | "int" | "native int" => "nint",
        "System.UIntPtr" | "unsigned int" | "native uint" | "native unsigned int" => "nuint",
        "System.Single" | "float32" => "float",
        "System.Double" | "float64" => "double",
        "System.Decimal" => "decimal",
        "System.String" => "string",
        "System.Object" => "object",
        "refany" | "typedref" => "TypedReference",
        SHARED => "T",
        _ => return None,
    })
}
