//! Finds the user's functions among a process's symbols, or says why not.

use std::collections::BTreeSet;

use super::binary::{Binary, Symbol};
use super::custom::CustomFunction;

const MAX_SUGGESTIONS: usize = 4;

#[derive(Default)]
struct Progress {
    has_library: bool,
    is_found: bool,
    similar: BTreeSet<String>,
}

/// What has been found so far of each function.
pub(crate) struct CustomSearch(Vec<(&'static CustomFunction, Progress)>);

impl CustomSearch {
    pub fn new(functions: &'static [CustomFunction]) -> Self {
        Self(functions.iter().map(|function| (function, Progress::default())).collect())
    }

    /// Whether a file of this name must be searched.
    pub fn must_search(&self, file: &str) -> bool {
        self.0.iter().any(|(function, _)| function.may_be_in(file))
    }

    pub fn search_file<'data>(
        &mut self,
        file: &str,
        binary: &Binary<'data>,
    ) -> Result<Vec<(&'static CustomFunction, Symbol<'data>)>, String> {
        let mut found = Vec::new();
        for (function, progress) in self.0.iter_mut().filter(|(function, _)| function.may_be_in(file)) {
            let name = function.name();
            let all = &binary.functions.all;
            let mut symbols: Vec<Symbol<'_>> = all.iter().filter(|symbol| symbol.name == name).copied().collect();
            if symbols.is_empty() {
                // What follows a dot marks a part or a copy, whose arguments may differ.
                let stems = mangled_stems(name);
                let is_meant =
                    |symbol: &str| !symbol.contains('.') && stems.iter().any(|stem| symbol.starts_with(stem));
                symbols.extend(all.iter().filter(|symbol| is_meant(symbol.name)));
            }
            symbols.sort_unstable_by_key(|symbol| symbol.address);
            symbols.dedup_by_key(|symbol| symbol.address);
            if symbols.iter().any(|symbol| symbol.name != symbols[0].name) {
                let overloads = list(symbols.iter().map(|symbol| symbol.name));
                return Err(format!("{name} is overloaded; give --alloc-fn one of {overloads}"));
            }
            if symbols.iter().any(|&symbol| binary.is_go(symbol)) {
                return Err(format!(
                    "{name} is Go code, whose stacks move and cannot be probed; use Go's heap profile"
                ));
            }
            progress.has_library = true;
            progress.is_found |= !symbols.is_empty();
            let similar = all.iter().filter(|symbol| resembles(symbol.name, name)).take(MAX_SUGGESTIONS);
            progress.similar.extend(similar.map(|symbol| symbol.name.to_owned()));
            found.extend(symbols.into_iter().map(|symbol| (*function, symbol)));
        }
        Ok(found)
    }

    /// Fails if a function was not found. Otherwise returns a gap, as a sentence without its subject, for each library
    /// that is not loaded yet. `stripped` is the program's name if it has no symbols.
    pub fn finish(self, stripped: Option<&str>) -> Result<BTreeSet<String>, String> {
        let mut awaited = BTreeSet::new();
        for (function, progress) in self.0.into_iter().filter(|(_, progress)| !progress.is_found) {
            let place = function.library();
            if let Some(library) = place.filter(|_| !progress.has_library) {
                awaited.insert(format!("has not loaded {library}; its functions will be probed once it has"));
                continue;
            }
            let remedy = match stripped {
                _ if !progress.similar.is_empty() => {
                    format!("did you mean {}?", list(progress.similar.iter().map(String::as_str)))
                }
                Some(program) if place.is_none() => format!("{program} is stripped, so run it with its symbols"),
                _ if place.is_none() => {
                    "it may be inlined, and a library that is loaded later needs LIBRARY:NAME".into()
                }
                _ => "it may be inlined or stripped; `nm` lists what is there".into(),
            };
            return Err(format!("{} has no function {}; {remedy}", place.unwrap_or("the process"), function.name()));
        }
        Ok(awaited)
    }
}

/// How the symbol of a C++ or Rust function with this name begins.
fn mangled_stems(name: &str) -> Vec<String> {
    let path: String =
        name.split("::").filter(|part| !part.is_empty()).map(|part| format!("{}{part}", part.len())).collect();
    let mut stems = vec![format!("_ZN{path}E"), format!("_ZNK{path}E"), format!("_ZN{path}17h")];
    if !name.trim_start_matches("::").contains("::") {
        stems.extend([format!("_Z{path}"), format!("_ZL{path}")]);
    }
    stems
}

/// Whether `symbol` is a copy or a method with that name, or differs from it by one typing error.
fn resembles(symbol: &str, name: &str) -> bool {
    let last = name.rsplit("::").next().unwrap_or(name);
    let one = symbol.as_bytes();
    let other = name.as_bytes();
    let common =
        |pairs: &mut dyn Iterator<Item = (&u8, &u8)>| pairs.take_while(|(a, b)| a.eq_ignore_ascii_case(b)).count();
    let same = common(&mut one.iter().zip(other)) + common(&mut one.iter().rev().zip(other.iter().rev()));
    let allowed = if one.len() == other.len() { 2 } else { 1 };
    (name.len() > 4 && same + allowed >= one.len().max(other.len())) || (last.len() > 4 && symbol.contains(last))
}

/// Joins a few names for a message. They come from the target, so control characters are escaped.
fn list<'a>(names: impl Iterator<Item = &'a str>) -> String {
    names.take(MAX_SUGGESTIONS).map(|name| name.escape_debug().to_string()).collect::<Vec<_>>().join(" or ")
}
