//! The allocators in one file, and where to probe them.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use super::binary::{Binary, Symbol};
use super::code::{Code, Destination, MAX_FUNCTION_BYTES};
use super::custom::CustomFunction;
use super::signature::{EntryPoint, Kind, Signature};
use super::standard::{self, C, CPP};
use crate::registry::{self, ALLOCATORS};

const UNKNOWN: &str = "an unknown malloc";
const OWN_NEW: &str = "its own operator new";

/// One place to probe: the entry of a function, or an exit of one that may throw.
#[derive(Debug, Clone, Copy)]
pub struct Probe {
    /// The function's name in a stack.
    pub name: &'static str,
    /// Where it is in the file.
    pub offset: u64,
    /// The bytes of code from there on that are the function's, or 0 at an exit.
    pub size: u64,
    /// What the function does, and where its arguments are.
    pub signature: Signature,
}

/// How the result of a function that cannot throw is seen.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Returns {
    /// By the kernel's return probe.
    #[default]
    ByReturnProbe,
    /// By a probe on each instruction that leaves it, as for a function that may throw.
    ByExits,
}

/// What one file holds.
#[derive(Debug, Clone, Default)]
pub struct Contents {
    /// The names of its allocators.
    pub allocators: Vec<&'static str>,
    /// Whether one of them goes by the name `malloc`.
    pub defines_malloc: bool,
    /// Whether it has lost all but its exported symbols.
    pub is_stripped: bool,
    /// The exits come first, so that no call is entered whose exit would be missed.
    pub probes: Vec<Probe>,
    /// The allocator's slow path, which is probed only to catch large blocks.
    pub slow_path: Option<Probe>,
    /// What the probes will not see. Each is a sentence without its subject, which is the file's name.
    pub gaps: Vec<String>,
}

#[derive(Clone, Copy)]
struct Entry {
    name: &'static str,
    size: u64,
    signature: Signature,
    is_custom: bool,
}

struct Search<'file, 'data> {
    binary: &'file Binary<'data>,
    code: Code<'file, 'data>,
    /// The entry points by address, so that aliases get one probe.
    entries: BTreeMap<u64, Entry>,
    contents: Contents,
}

impl Contents {
    pub(super) fn has_c_library(&self) -> bool {
        self.allocators.iter().filter_map(|name| registry::by_name(name)).any(|allocator| allocator.is_in_c_library())
    }

    /// Searches `binary`. `custom` has the user's functions that it defines, and only one of those can cause an error.
    pub(crate) fn of<'data>(
        binary: &Binary<'data>,
        is_program: bool,
        custom: &[(&'static CustomFunction, Symbol<'data>)],
        returns: Returns,
    ) -> Result<Self, String> {
        let contents = Self { is_stripped: binary.is_stripped(), ..Self::default() };
        let mut search = Search { binary, code: Code::new(binary), entries: BTreeMap::new(), contents };
        search.find_allocators();
        search.find_operators(is_program);
        if is_program && search.contents.is_stripped {
            search.find_by_text();
        }
        search.drop_forwarders();
        for (function, symbol) in custom {
            let entry =
                Entry { name: function.name(), size: symbol.size, signature: function.signature(), is_custom: true };
            search.entries.entry(symbol.address).or_insert(entry);
        }
        if returns == Returns::ByExits {
            for entry in search.entries.values_mut().filter(|entry| entry.signature.acquires()) {
                entry.signature = entry.signature.throwing();
            }
        } else {
            search.contents.slow_path = search.find_slow_path();
        }
        search.place_probes()
    }
}

impl Search<'_, '_> {
    fn defined(&self, prefix: &str, table: &[EntryPoint]) -> Vec<(u64, Entry)> {
        let find = |known: &EntryPoint| {
            let symbol = self.binary.functions.get(&format!("{prefix}{}", known.name))?;
            let name = standard::readable(known.name);
            let signature = known.signature;
            Some((symbol.address, Entry { name, size: symbol.size, signature, is_custom: false }))
        };
        table.iter().filter_map(find).collect()
    }

    /// Adds an allocator only if both its allocations and its frees can be probed. An unseen free would look like a
    /// leak.
    fn add_allocator(&mut self, name: &'static str, found: Vec<(u64, Entry)>) {
        let has = |kind| {
            found.iter().any(|(address, entry)| entry.signature.kind == kind && !self.entries.contains_key(address))
        };
        if has(Kind::Allocate) && has(Kind::Free) {
            if !self.contents.allocators.contains(&name) {
                self.contents.allocators.push(name);
            }
            self.add(found);
        }
    }

    fn add(&mut self, found: Vec<(u64, Entry)>) {
        for (address, entry) in found {
            self.entries.entry(address).or_insert(entry);
        }
    }

    /// Adds the functions of `table` that the file defines. One that has several names goes by the first standard one.
    fn add_standard(&mut self, table: &[EntryPoint]) {
        let found = self.defined("", table);
        for (address, standard) in found.iter().rev() {
            self.entries.entry(*address).and_modify(|entry| entry.name = standard.name);
        }
        self.add(found);
    }

    fn is_probed(&self, destination: Destination<'_>, test: impl Fn(Signature) -> bool) -> bool {
        match destination {
            Destination::Here(address) => self.entries.get(&address).is_some_and(|entry| test(entry.signature)),
            Destination::Import(name) => standard::signature_of(name).is_some_and(test),
            Destination::Unknown => false,
        }
    }

    fn find_allocators(&mut self) {
        let functions = &self.binary.functions;
        for allocator in ALLOCATORS {
            for prefix in allocator.prefixes(functions) {
                self.add_allocator(allocator.name(), self.defined(prefix, allocator.entry_points()));
            }
        }
        let Some(malloc) = functions.get("malloc").filter(|_| functions.has("free")) else { return };
        let target = self.code.forwards_to(malloc.address);
        let mut destinations = target.into_iter().chain([Destination::Here(malloc.address)]);
        if !destinations.any(|destination| self.is_probed(destination, Signature::acquires)) {
            self.add_allocator(UNKNOWN, self.defined("", C));
        }
        self.contents.defines_malloc = true;
        self.add_standard(C);
    }

    /// The C++ library's operators end in malloc and free, and probing them as well would only cost time.
    fn find_operators(&mut self, is_program: bool) {
        if self.contents.defines_malloc && !self.contents.has_c_library() {
            return self.add_standard(CPP);
        }
        let Some(delete) = self.binary.functions.get("_ZdlPv") else { return };
        let frees = |destination| self.is_probed(destination, Signature::releases);
        if frees(Destination::Here(delete.address)) {
            self.add_standard(CPP);
        } else if is_program && !self.code.reaches(delete.address, 2, &frees) {
            self.add_allocator(OWN_NEW, self.defined("", CPP));
        }
    }

    fn find_slow_path(&self) -> Option<Probe> {
        let mut allocators = self.contents.allocators.iter().filter_map(|name| registry::by_name(name));
        let EntryPoint { name, signature } = allocators.find_map(|allocator| allocator.slow_path())?;
        let functions = &self.binary.functions;
        let extent = match functions.get(name) {
            Some(symbol) => symbol.address..symbol.address.checked_add(symbol.size)?,
            None => {
                self.code.largest_common_callee(functions.get("malloc")?.address, functions.get("calloc")?.address)?
            }
        };
        let size = (extent.end - extent.start).min(MAX_FUNCTION_BYTES);
        self.binary.code(&(extent.start..extent.start.checked_add(size.max(1))?))?;
        let offset = self.binary.offset_of(&extent)?;
        (!self.entries.contains_key(&extent.start)).then_some(Probe { name, offset, size, signature })
    }

    fn find_by_text(&mut self) {
        let is_undetected = |name| !self.contents.allocators.contains(&name);
        let mut undetected = ALLOCATORS.iter().filter(|allocator| is_undetected(allocator.name()));
        let found = undetected.find(|allocator| {
            allocator.identifying_text(&self.binary.functions).is_some_and(|text| self.binary.has_text(text))
        });
        let Some(name) = found.map(|allocator| allocator.name()) else { return };
        self.contents.allocators.retain(|name| *name != UNKNOWN);
        self.contents.allocators.push(name);
        let seen =
            if self.contents.defines_malloc { "only the functions that it exports are" } else { "none of it is" };
        self.contents
            .gaps
            .push(format!("has {name} linked in and is stripped, so {seen} watched; run it with its symbols"));
    }

    /// Drops each function that only jumps to another entry point, since a call to it would trap twice.
    fn drop_forwarders(&mut self) {
        let is_forwarder = |(&address, entry): (&u64, &Entry)| {
            let target = self.code.forwards_to(address).filter(|target| *target != Destination::Here(address))?;
            self.is_probed(target, |signature| signature.kind == entry.signature.kind).then_some(address)
        };
        let forwarders: Vec<u64> = self.entries.iter().filter_map(is_forwarder).collect();
        self.entries.retain(|address, _| !forwarders.contains(address));
    }

    fn place_probes(mut self) -> Result<Contents, String> {
        let offset_of = |address: u64| {
            let range = address..address.checked_add(1)?;
            self.binary.code(&range).and(self.binary.offset_of(&range))
        };
        let mut exits = BTreeMap::new();
        let mut entries = Vec::new();
        let mut gaps = Vec::new();
        for (&address, &Entry { name, size, signature, is_custom }) in &self.entries {
            let Some(offset) = offset_of(address) else { continue };
            if signature.may_throw {
                match self.code.exits(address, |destination| self.is_probed(destination, Signature::acquires)) {
                    Some(found) if !found.sites.contains_key(&address) => {
                        let text = "which may leave by a jump that cannot be followed; such calls are not seen";
                        if found.is_partial {
                            gaps.push(format!("has {name}, {text}"));
                        }
                        exits.extend(found.sites);
                    }
                    _ if is_custom => {
                        return Err(format!(
                            "the code of {name} does not show where it returns; name its caller instead"
                        ));
                    }
                    _ => {
                        gaps.push(format!("has {name}, whose code does not show where it returns; it is not watched"));
                        continue;
                    }
                }
            }
            entries.push(Probe { name, offset, size: size.min(MAX_FUNCTION_BYTES), signature });
        }
        let exit = |(address, result)| {
            Some(Probe { name: "", offset: offset_of(address)?, size: 0, signature: Signature::of(Kind::Exit, result) })
        };
        self.contents.probes = exits.into_iter().filter_map(exit).chain(entries).collect();
        gaps.sort_unstable();
        gaps.dedup();
        self.contents.gaps.extend(gaps);
        Ok(self.contents)
    }
}

/// Searches a program of these bytes, and checks that every probe lies within it.
#[cfg(any(test, fuzzing))]
pub fn fuzz(bytes: &[u8]) {
    use std::io::Write;
    let Ok(memory) = rustix::fs::memfd_create("fuzz", rustix::fs::MemfdFlags::CLOEXEC) else { return };
    let mut file = std::fs::File::from(memory);
    let is_written = file.write_all(bytes).is_ok();
    let cache = super::binary::FileCache::new(&file);
    let Some(binary) = Binary::parse(&cache).filter(|_| is_written) else { return };
    binary.needed().for_each(drop);
    let probes = Contents::of(&binary, true, &[], Returns::ByExits).unwrap_or_default().probes;
    assert!(probes.iter().all(|probe| probe.offset < bytes.len() as u64));
}
