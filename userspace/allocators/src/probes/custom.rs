//! A function that the user describes with `--alloc-fn`.

use std::fmt;
use std::str::FromStr;

use super::signature::{Kind, Signature};

const EXAMPLE: &str = "write it like 'pool_get(_, size)' or 'pool_put(_, block)'";
const ROLES: [&str; 3] = ["block", "count", "size"];

/// A function of a custom allocator: `[LIBRARY:]NAME(ARGUMENT, ...)`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CustomFunction {
    library: Option<String>,
    name: String,
    signature: Signature,
}

impl CustomFunction {
    /// The function's name, as the user wrote it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its arguments. Nothing is known of its code, so it is taken to be able to throw.
    pub fn signature(&self) -> Signature {
        self.signature
    }

    pub(super) fn library(&self) -> Option<&str> {
        self.library.as_deref()
    }

    /// Whether a file of this name may define it. The library `libpool` or `libpool.so` also matches `libpool.so.1`.
    pub(super) fn may_be_in(&self, file: &str) -> bool {
        let is_named =
            |library| file.strip_prefix(library).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '-']));
        self.library.as_deref().is_none_or(is_named)
    }
}

impl FromStr for CustomFunction {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parts = text.trim().strip_suffix(')').and_then(|rest| rest.rsplit_once('('));
        let (place, arguments) = parts.ok_or_else(|| format!("the arguments are missing; {EXAMPLE}"))?;
        // A pair of colons belongs to a C++ name.
        let is_lone = |&at: &usize| !place[..at].ends_with(':') && !place[at + 1..].starts_with(':');
        let (library, name) = match place.match_indices(':').map(|(at, _)| at).rfind(is_lone) {
            Some(at) => (Some(place[..at].trim()), place[at + 1..].trim()),
            None => (None, place.trim()),
        };
        if name.is_empty() || library == Some("") {
            return Err(format!("a name is missing; {EXAMPLE}, or 'libpool.so:pool_get(_, size)'"));
        }
        if name.contains(|c: char| c.is_whitespace() || c.is_control()) {
            return Err(format!("give the function's name alone, without a type; {EXAMPLE}"));
        }
        let library = library.map(|path| path.rsplit('/').next().unwrap_or(path).to_owned());
        Ok(Self { library, name: name.to_owned(), signature: parse_signature(arguments)? })
    }
}

fn parse_signature(arguments: &str) -> Result<Signature, String> {
    let mut words: Vec<&str> = arguments.split(',').map(str::trim).collect();
    let fixed = words.last().and_then(|last| last.strip_prefix("size")?.trim_start().strip_prefix('='));
    let fixed_size = fixed.map(parse_fixed_size).transpose()?;
    words.truncate(words.len() - usize::from(fixed.is_some() || arguments.trim().is_empty()));
    if let Some(word) = words.iter().find(|word| **word != "_" && !ROLES.contains(word)) {
        return Err(format!("{word:?} is not size, count, block or _, and size=BYTES comes last; {EXAMPLE}"));
    }
    let position = |role: &str| match words.iter().enumerate().filter(|(_, word)| **word == role).collect::<Vec<_>>()[..]
    {
        [] => Ok(0),
        [(index, _)] if index < Signature::MAX_ARGUMENTS.into() => Ok(index as u8 + 1),
        [_] => Err(format!(
            "{role} must be among the first {} arguments, which are in registers",
            Signature::MAX_ARGUMENTS
        )),
        _ => Err(format!("{role} is there twice; write _ for an argument that does not matter")),
    };
    let block = position("block")?;
    let count = position("count")?;
    let size = position("size")?;
    let kind = match (block != 0, size != 0 || fixed.is_some()) {
        _ if size != 0 && fixed.is_some() => return Err("give size or size=BYTES, and not both".into()),
        (_, false) if count != 0 => return Err("count needs a size to multiply; add size, or size=BYTES".into()),
        (false, false) => {
            return Err(format!("an allocation needs size or size=BYTES, and a free needs block; {EXAMPLE}"));
        }
        (true, false) => return Ok(Signature::free(block)),
        (true, true) => Kind::Resize,
        (false, true) => Kind::Allocate,
    };
    Ok(Signature { size, count, fixed_size: fixed_size.unwrap_or(0), ..Signature::of(kind, block) }.throwing())
}

fn parse_fixed_size(text: &str) -> Result<u32, String> {
    let limit = 1 << Signature::FIXED_SIZE_BITS;
    let bytes = text.trim().parse().ok().filter(|bytes| (1..limit).contains(bytes));
    bytes.ok_or_else(|| format!("size= takes a number of bytes from 1 to {}, such as size=48", limit - 1))
}

impl fmt::Display for CustomFunction {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let positions = [self.signature.block, self.signature.count, self.signature.size];
        let word = |position| positions.iter().position(|&found| found == position).map_or("_", |role| ROLES[role]);
        let fixed = (self.signature.fixed_size != 0).then(|| format!("size={}", self.signature.fixed_size));
        let last = positions.into_iter().max().unwrap_or(0);
        let words: Vec<&str> = (1..=last).map(word).chain(fixed.as_deref()).collect();
        let library = self.library.as_ref().map(|library| format!("{library}:")).unwrap_or_default();
        write!(formatter, "{library}{}({})", self.name, words.join(", "))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn parse(text: &str) -> Result<CustomFunction, String> {
        text.parse()
    }

    #[test]
    fn reads_each_signature() {
        for (text, signature) in [
            ("pool_get(_, size)", Signature::allocate(2).throwing()),
            (" zeroed ( count,size,_ ) ", Signature::allocate(2).times(1).throwing()),
            ("grow(_, block, _, size)", Signature::resize(2, 4).throwing()),
            ("pool_put(_, block, _)", Signature::free(2)),
            ("node(size = 48)", Signature { fixed_size: 48, ..Signature::allocate(0).throwing() }),
        ] {
            assert_eq!(parse(text).unwrap().signature, signature, "{text}");
        }
        let method = parse("/opt/libpool.so:shop::Pool::get(_, size)").unwrap();
        assert_eq!((method.library.as_deref(), method.name()), (Some("libpool.so"), "shop::Pool::get"));
    }

    #[test]
    fn names_each_mistake() {
        for (text, remedy) in [
            ("pool_get", "arguments are missing"),
            ("(size)", "name is missing"),
            (":get(size)", "name is missing"),
            ("void *get(size)", "without a type"),
            ("get()", "needs size"),
            ("get(pool, size)", "\"pool\" is not"),
            ("get(size, size)", "twice"),
            ("get(count)", "needs a size"),
            ("get(size, size=8)", "not both"),
            ("get(size=8, _)", "comes last"),
            ("get(size=0)", "from 1 to"),
            ("get(_, _, _, _, _, _, size)", "first 6"),
        ] {
            assert!(parse(text).unwrap_err().contains(remedy), "{text}: {:?}", parse(text));
        }
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(8), cases: 2000, failure_persistence: None, ..Config::default() })]

        #[test]
        fn what_is_accepted_can_be_probed_and_reads_back_the_same(
            place in prop::collection::vec(prop::sample::select(&["a", "é", ":", "::", " ", "(", ".so"][..]), 0..5),
            words in prop::collection::vec(prop::sample::select(&["_", "_", " _ ", "size", "count", "block", "size=9", ""][..]), 0..9),
        ) {
            if let Ok(function) = parse(&format!("{}({})", place.concat(), words.join(","))) {
                let Signature { block, count, size, may_throw, .. } = function.signature;
                for (position, role) in [block, count, size].into_iter().zip(ROLES) {
                    prop_assert!(position <= Signature::MAX_ARGUMENTS);
                    prop_assert_eq!(words.iter().position(|word| *word == role), usize::from(position).checked_sub(1));
                }
                prop_assert_eq!(may_throw, function.signature.acquires());
                prop_assert_eq!(parse_signature(function.to_string().trim_end_matches(')').rsplit('(').next().unwrap()), Ok(function.signature));
            }
        }
    }
}
