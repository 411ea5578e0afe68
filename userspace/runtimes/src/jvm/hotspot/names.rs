//! Names that read as in source: `shop.Cart.checkout(int, String)`.

use memsampler_facts::text::printable;

/// The name of a method.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Name {
    /// With its package, its class and the types of its parameters.
    pub text: String,
    /// Whether the JVM made it to link a lambda or a method handle. Java's own stack traces leave these out.
    pub is_stub: bool,
}

/// Builds a name from the JVM's internal forms, such as `shop/Cart`, `checkout` and `(ILjava/lang/String;)V`.
pub(crate) fn of_method(class: &str, method: &str, signature: &str) -> Option<Name> {
    let mut rest = signature.strip_prefix('(')?;
    let mut parameters = Vec::new();
    // A very long signature was truncated when it was read, so the `)` may be missing.
    while !rest.is_empty() && !rest.starts_with(')') {
        let element = rest.trim_start_matches('[');
        let brackets = "[]".repeat(rest.len() - element.len());
        let (name, after) = match element.split_at_checked(1)? {
            ("L", class) => class.split_once(';').unwrap_or((class, "")),
            (letter, after) => (primitive(letter)?, after),
        };
        parameters.push(name.replace('/', ".") + &brackets);
        rest = after;
    }
    // A hidden class ends in its address, which differs from run to run.
    let class = class.split_once("+0x").map_or(class, |(name, _)| name);
    Some(join(&class.replace('/', "."), method, parameters.iter().map(String::as_str)))
}

/// Parses an entry of the JVM's perf map, such as `void shop.Cart.checkout(int, java.lang.String)`.
pub fn of_perf_map(entry: &str) -> Option<Name> {
    let (path, parameters) = entry.split_once(' ')?.1.rsplit_once(')')?.0.split_once('(')?;
    let (class, method) = path.rsplit_once('.')?;
    let class = class.split_once("/0x").map_or(class, |(name, _)| name);
    Some(join(class, method, parameters.split(", ")))
}

/// Spells a class as Java does, from an internal form such as `java/util/HashMap$Node` or `[[B`.
pub(crate) fn of_class(internal: &str) -> Option<String> {
    let element = internal.trim_start_matches('[');
    let brackets = "[]".repeat(internal.len() - element.len());
    let name = match element.strip_prefix('L').and_then(|rest| rest.strip_suffix(';')) {
        _ if brackets.is_empty() => element,
        Some(class) => class,
        None => primitive(element).filter(|_| element.len() == 1)?,
    };
    // The address of a hidden class and the number of a lambda differ from run to run.
    let name = name.split_once("+0x").map_or(name, |(name, _)| name);
    let name = name.find("$$Lambda$").map_or(name, |start| &name[..start + "$$Lambda".len()]);
    is_identifier(name).then(|| printable(name.replace('/', ".") + &brackets))
}

/// Whether a compiler could have given this name to a class or a field.
pub(crate) fn is_identifier(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "/$_-+<>!?*=#@".contains(c))
}

fn primitive(letter: &str) -> Option<&'static str> {
    const NAMES: [&str; 8] = ["boolean", "byte", "char", "short", "int", "long", "float", "double"];
    "ZBCSIJFD".find(letter).map(|index| NAMES[index])
}

fn join<'a>(class: &str, method: &str, parameters: impl Iterator<Item = &'a str>) -> Name {
    let is_handle = class.strip_prefix("java.lang.invoke.").is_some_and(|name| {
        name.starts_with("LambdaForm$") || name.ends_with("$Holder") || method.starts_with("linkTo")
    });
    let is_stub = is_handle || class.contains("$$Lambda");
    // javac calls the body of a lambda `lambda$checkout$0`, and the number changes with every edit.
    let lambda = method.strip_prefix("lambda$").and_then(|rest| rest.split_once('$'));
    let method = lambda.map_or(method.to_owned(), |(within, _)| format!("{within}.{{lambda}}"));
    let parameters: Vec<String> = parameters.map(|name| nested(name.rsplit('.').next().unwrap_or(name))).collect();
    Name { text: printable(format!("{}.{method}({})", nested(class), parameters.join(", "))), is_stub }
}

/// `Map$Entry` is `Map.Entry` in source. Anonymous and generated classes have no name there, and keep theirs.
fn nested(class: &str) -> String {
    let parts = class.split('$');
    let is_member = |part: &str| part.starts_with(char::is_alphabetic) && !part.ends_with('.');
    if parts.clone().all(is_member) { parts.collect::<Vec<_>>().join(".") } else { class.to_owned() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn classes_are_spelled_as_in_java() {
        for (internal, name) in [
            ("[[B", Some("byte[][]")),
            ("[Ljava/util/HashMap$Node;", Some("java.util.HashMap$Node[]")),
            ("List", Some("List")),
            ("a/B$$Lambda$12+0x7f00", Some("a.B$$Lambda")),
            ("[La/B$$Lambda+0x7f00;", Some("a.B$$Lambda[]")),
            ("[", None),
            ("not a name", None),
        ] {
            assert_eq!(of_class(internal).as_deref(), name);
        }
    }

    #[test]
    fn the_tables_and_a_perf_map_give_the_same_names() {
        for (class, method, signature, entry, name, is_stub) in [
            (
                "shop/Cart",
                "add",
                "(J[[ZLjava/util/Map$Entry;)[I",
                "int[] shop.Cart.add(long, boolean[][], java.util.Map$Entry)",
                "shop.Cart.add(long, boolean[][], Map.Entry)",
                false,
            ),
            ("a/B$C", "<init>", "()V", "void a.B$C.<init>()", "a.B.C.<init>()", false),
            ("a/B$1", "lambda$run$3", "(I)V", "void a.B$1.lambda$run$3(int)", "a.B$1.run.{lambda}(int)", false),
            ("a/B$$Lambda+0x7f", "run", "()V", "void a.B$$Lambda/0x7f.run()", "a.B$$Lambda.run()", true),
            ("jdk/$Proxy3", "m\x1b", "()V", "void jdk.$Proxy3.m\x1b()", "jdk.$Proxy3.m?()", false),
        ] {
            let expected = Some(Name { text: name.to_owned(), is_stub });
            assert_eq!((of_method(class, method, signature), of_perf_map(entry)), (expected.clone(), expected));
        }
        assert_eq!(
            (of_method("a", "b", "(Q)V"), of_method("a", "b", "I"), of_perf_map("Interpreter")),
            (None, None, None)
        );
    }
}
