//! The dynamic linker's list of modules, read through the interface that it keeps for debuggers.

use std::io::Read;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytemuck::{Pod, Zeroable};
use memsampler_process::{Process, page_size};

use crate::arch::PROCESSOR;
use crate::memory::{GONE, Memory};
use crate::module::{self, Module};

const MAX_MODULES: usize = 16384;
/// How often, and how far apart, to try reading a list that is being changed.
const ATTEMPTS: usize = 200;
const PAUSE: Duration = Duration::from_millis(5);

/// `struct r_debug`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Rendezvous {
    version: u64,
    first: u64,
    breakpoint: u64,
    state: u32,
    padding: u32,
}

/// `struct link_map`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Link {
    bias: u64,
    name: u64,
    dynamic: u64,
    next: u64,
    previous: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Flavor {
    Glibc,
    Musl,
}

#[derive(Clone, Copy)]
pub(crate) struct Linker {
    pub flavor: Flavor,
    /// The address of its own ELF header.
    pub base: u64,
    /// A function that it calls before and after each change to the list.
    pub breakpoint: u64,
    /// glibc's `struct r_debug`, or musl's pointer to one.
    debug: u64,
}

impl Linker {
    pub fn find(process: &Process, memory: &Memory) -> Result<Self> {
        let mut header = [0; 64];
        process
            .open_proc("exe")
            .and_then(|mut file| file.read_exact(&mut header))
            .context("cannot read the program")?;
        ensure!(module::is_native(&header), "the shim works only in {PROCESSOR} programs; use --malloc auto");
        let own_segments = process.auxiliary_value(libc::AT_PHDR)?;
        let own_segments = own_segments.context("the process is in the middle of an exec; try again")?;
        // Without an interpreter, the program may be the linker itself.
        let found =
            Self::at(memory, process.auxiliary_value(libc::AT_BASE)?.unwrap_or(own_segments & !(page_size() - 1)));
        found.context("the program is not dynamically linked against glibc or musl; use --malloc auto")
    }

    fn at(memory: &Memory, base: u64) -> Option<Self> {
        let module = Module::at(memory, base)?;
        let breakpoint = module.export("_dl_debug_state")?.address;
        let symbols = [(Flavor::Glibc, "_r_debug"), (Flavor::Musl, "_dl_debug_addr")];
        let (flavor, debug) = symbols.into_iter().find_map(|(flavor, name)| Some((flavor, module.export(name)?)))?;
        Some(Self { flavor, base, breakpoint, debug: debug.address })
    }

    /// Whether it has loaded the program's libraries, or too many, and is not loading or unloading one now.
    pub fn is_settled(&self, memory: &Memory) -> bool {
        self.rendezvous(memory).is_some_and(|rendezvous| rendezvous.state == 0)
            && !matches!(self.try_modules(memory), Ok(None))
    }

    /// The loaded modules, in the order in which symbols are looked up. The C library is among them.
    pub fn modules<'memory>(&self, memory: &'memory Memory) -> Result<Vec<Module<'memory>>> {
        for _ in 0..ATTEMPTS {
            ensure!(!memory.is_gone(), GONE);
            if let Some(modules) = self.try_modules(memory)? {
                return Ok(modules);
            }
            std::thread::sleep(PAUSE);
        }
        anyhow::bail!("the process has not finished loading its libraries; try again")
    }

    /// The modules that every lookup searches and that are never unloaded. Later ones may be neither.
    pub fn up_to_libc<'list, 'memory>(&self, modules: &'list [Module<'memory>]) -> &'list [Module<'memory>] {
        modules.split_inclusive(|module| self.is_libc(module)).next().unwrap_or_default()
    }

    fn try_modules<'memory>(&self, memory: &'memory Memory) -> Result<Option<Vec<Module<'memory>>>> {
        let links = self.links(memory).unwrap_or_default();
        ensure!(links.len() <= MAX_MODULES, "the process has more than {MAX_MODULES} libraries; use --malloc auto");
        let modules: Vec<_> = links.iter().map(|link| Module::new(memory, link.bias, link.dynamic)).collect();
        Ok(modules.iter().any(|module| self.is_libc(module)).then_some(modules))
    }

    fn is_libc(&self, module: &Module) -> bool {
        match self.flavor {
            Flavor::Glibc => module.export("gnu_get_libc_version").is_some(),
            Flavor::Musl => module.bias == self.base,
        }
    }

    fn rendezvous(&self, memory: &Memory) -> Option<Rendezvous> {
        let address = if self.flavor == Flavor::Musl { memory.read(self.debug).ok()? } else { self.debug };
        memory.read(address).ok().filter(|rendezvous: &Rendezvous| rendezvous.first != 0)
    }

    /// Walks the list, and stops one entry past the limit. Returns `None` if the list changed meanwhile.
    fn links(&self, memory: &Memory) -> Option<Vec<Link>> {
        let mut links = Vec::new();
        let mut previous = 0;
        let mut address = self.rendezvous(memory)?.first;
        while address != 0 && links.len() <= MAX_MODULES {
            let link: Link = memory.read(address).ok()?;
            if link.previous != previous {
                return None;
            }
            links.push(link);
            previous = address;
            address = link.next;
        }
        Some(links)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_that_is_too_long_is_refused_by_name_and_a_cyclic_one_ends() {
        let memory = Memory::open(&Process::open(std::process::id()).unwrap()).unwrap();
        let mut list = vec![Link::zeroed(); MAX_MODULES + 2];
        let addresses: Vec<u64> = list.iter().map(|link| std::ptr::from_ref(link).expose_provenance() as u64).collect();
        for (index, pair) in addresses.windows(2).enumerate() {
            list[index].next = pair[1];
            list[index + 1].previous = pair[0];
        }
        let rendezvous = Rendezvous { first: addresses[0], ..Rendezvous::zeroed() };
        let debug = std::ptr::from_ref(&rendezvous).expose_provenance() as u64;
        let linker = Linker { flavor: Flavor::Glibc, base: 0, breakpoint: 0, debug };
        assert!(linker.is_settled(&memory));
        assert!(linker.modules(&memory).err().unwrap().to_string().contains("more than 16384 libraries"));

        list[2].next = addresses[1];
        std::hint::black_box(&list);
        assert!(linker.links(&memory).is_none());
    }
}
