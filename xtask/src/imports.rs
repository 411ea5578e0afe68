//! Finds import cycles among the files of a crate.
//!
//! A file imports the module that a path in it names. A `mod` declaration is no import, and test code is left out.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::Peekable;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use petgraph::graphmap::DiGraphMap;
use proc_macro2::{Delimiter, TokenStream, TokenTree, token_stream};
use quote::ToTokens;

/// A path from the root of a crate, such as `["heap", "plan"]`.
type ItemPath = Vec<String>;
/// The paths that each file names, by the file's module.
type Imports = BTreeMap<ItemPath, Vec<ItemPath>>;

/// Fails if a crate of the workspace in the current folder has a cycle.
pub fn check() -> Result<()> {
    let mut crates = vec![PathBuf::from("spans"), PathBuf::from("xtask")];
    for entry in std::fs::read_dir("userspace").context("run it at the top of the checkout")? {
        crates.push(entry?.path());
    }
    let mut report = String::new();
    for folder in crates {
        for cycle in cycles(&folder.join("src"))? {
            report += &format!("\n{}: {cycle}", folder.display());
        }
    }
    ensure!(report.is_empty(), "these files import each other; move what they share into a file of its own{report}");
    Ok(())
}

/// Each cycle in the crate whose sources are in `folder`, as a list of its imports.
fn cycles(folder: &Path) -> Result<Vec<String>> {
    let mut imports = Imports::new();
    let root = if folder.join("lib.rs").exists() { "lib.rs" } else { "main.rs" };
    read_file(folder, &folder.join(root), &[], &mut imports)?;

    let mut graph = DiGraphMap::<&[String], ()>::new();
    for (file, paths) in &imports {
        for path in paths {
            let prefixes = (0..=path.len()).rev().map(|length| &path[..length]);
            let imported = prefixes.into_iter().find(|prefix| imports.contains_key(*prefix));
            if let Some(imported) = imported.filter(|imported| imported != file) {
                graph.add_edge(file, imported, ());
            }
        }
    }
    let name = |module: &[String]| if module.is_empty() { root.to_owned() } else { module.join("/") };
    let describe = |files: Vec<&[String]>| {
        let inside = graph.all_edges().filter(|(from, to, _)| files.contains(from) && files.contains(to));
        let edges: BTreeSet<String> = inside.map(|(from, to, _)| format!("{} > {}", name(from), name(to))).collect();
        Vec::from_iter(edges).join(", ")
    };
    Ok(petgraph::algo::tarjan_scc(&graph).into_iter().filter(|files| files.len() > 1).map(describe).collect())
}

fn read_file(folder: &Path, file: &Path, module: &[String], imports: &mut Imports) -> Result<()> {
    let text = std::fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))?;
    let syntax = syn::parse_file(&text).map_err(|error| anyhow!("{}: {error}", file.display()))?;
    let mut written = Vec::new();
    let mut children = Vec::new();
    let mut child_files = Vec::new();
    for item in syntax.items {
        let tokens = item.to_token_stream();
        match item {
            _ if is_test_code(&tokens) => {}
            syn::Item::Mod(child) if child.content.is_none() => {
                children.push(child.ident.to_string());
                let child = [module, &[child.ident.to_string()]].concat();
                let mut files: Vec<_> = named_files(&tokens).map(|name| file.with_file_name(name)).collect();
                if files.is_empty() {
                    let inner = folder.join(child.join("/"));
                    files.push(if inner.join("mod.rs").exists() {
                        inner.join("mod.rs")
                    } else {
                        inner.with_extension("rs")
                    });
                }
                child_files.extend(files.into_iter().map(|file| (file, child.clone())));
            }
            _ => find_paths(tokens, &mut written),
        }
    }
    let resolved = written.iter().filter_map(|path| resolve(path, module, &children));
    imports.entry(module.to_vec()).or_default().extend(resolved);
    child_files.iter().try_for_each(|(file, child)| read_file(folder, file, child, imports))
}

/// The files in the `path` attributes of a module that has one for each architecture.
fn named_files(declaration: &TokenStream) -> impl Iterator<Item = String> {
    let pieces: Vec<String> = declaration.to_string().split('"').map(str::to_owned).collect();
    pieces.into_iter().filter(|piece| piece.ends_with(".rs"))
}

fn is_test_code(item: &TokenStream) -> bool {
    let is_test_condition = |token| match token {
        TokenTree::Group(group) if group.delimiter() == Delimiter::Bracket => {
            let attribute = group.stream().to_string();
            attribute.starts_with("cfg") && (attribute.contains("test") || attribute.contains("fuzzing"))
        }
        _ => false,
    };
    item.clone().into_iter().any(is_test_condition)
}

/// Tokens are searched, and not syntax, so that the arguments of macros count too.
fn find_paths(tokens: TokenStream, paths: &mut Vec<ItemPath>) {
    let mut tokens = tokens.into_iter().peekable();
    while let Some(token) = tokens.next() {
        match token {
            TokenTree::Group(group) => find_paths(group.stream(), paths),
            TokenTree::Ident(first) => {
                let found = read_path(vec![first.to_string()], &mut tokens);
                paths.extend(found.into_iter().filter(|path| path.len() > 1));
            }
            _ => {}
        }
    }
}

/// Reads the rest of a path. The braces of a `use` make several of it.
fn read_path(mut path: ItemPath, tokens: &mut Peekable<token_stream::IntoIter>) -> Vec<ItemPath> {
    let is_colon = |token: &TokenTree| matches!(token, TokenTree::Punct(punct) if punct.as_char() == ':');
    while tokens.next_if(is_colon).is_some() && tokens.next_if(is_colon).is_some() {
        match tokens.next() {
            Some(TokenTree::Group(braces)) => return read_branches(&path, braces.stream()),
            Some(segment) => path.push(segment.to_string()),
            None => {}
        }
    }
    vec![path]
}

fn read_branches(trunk: &[String], branches: TokenStream) -> Vec<ItemPath> {
    let mut tokens = branches.into_iter().peekable();
    let mut paths = Vec::new();
    while let Some(first) = tokens.next() {
        paths.extend(read_path([trunk, &[first.to_string()]].concat(), &mut tokens));
        // What remains of the branch is a renaming.
        tokens.find(|token| token.to_string() == ",");
    }
    paths
}

/// The path from the crate's root, or `None` if it does not begin at a module of this crate.
fn resolve(path: &[String], module: &[String], children: &[String]) -> Option<ItemPath> {
    let levels_up = path.iter().take_while(|segment| *segment == "super").count();
    match path[0].as_str() {
        "crate" => Some(path[1..].to_vec()),
        "self" => Some([module, &path[1..]].concat()),
        "super" => Some([&module[..module.len().saturating_sub(levels_up)], &path[levels_up..]].concat()),
        _ => children.contains(&path[0]).then(|| [module, path].concat()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cycles_among(files: &[(&str, &str)]) -> Vec<String> {
        let folder = tempfile::tempdir().unwrap();
        std::fs::create_dir(folder.path().join("a")).unwrap();
        for (name, text) in files {
            std::fs::write(folder.path().join(name), text).unwrap();
        }
        cycles(folder.path()).unwrap()
    }

    #[test]
    fn every_way_to_name_a_module_counts() {
        let root = ("lib.rs", "mod a; mod b;");
        let a = ("a.rs", "mod inner; use inner::Item;");
        let inner = ("a/inner.rs", "use super::super::{b::{self as other, Thing}};");
        let b = ("b.rs", r#"fn f() { println!("{}", crate::a::g()); }"#);
        assert_eq!(cycles_among(&[root, a, inner, b]), ["a > a/inner, a/inner > b, b > a"]);
    }

    #[test]
    fn declarations_and_tests_do_not() {
        let root = ("lib.rs", "mod a; mod b; const LIMIT: u8 = 1;");
        let a = ("a.rs", "use crate::{LIMIT, b::Thing};");
        let b = ("b.rs", "#[cfg(test)] mod tests { use crate::a; }");
        assert!(cycles_among(&[root, a, b]).is_empty());
    }
}
