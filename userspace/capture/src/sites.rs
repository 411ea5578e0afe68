//! Where to put a probe in each allocator function.

use std::os::unix::fs::FileExt;
use std::sync::Mutex;

use anyhow::{Result, anyhow, bail};
use memsampler_allocators::{CustomFunction, Home, Probe, Returns, Signature};
use memsampler_disasm::Arch;
use memsampler_process::{Mapping, Process, lock};

use crate::emulated::emulated_site;
use crate::seccomp;

/// The room for [`Site::function`] in a probe's cookie.
pub(crate) const FUNCTION_BITS: u32 = 10;

/// The names that have been given a number. All are built in or from the command line, so they are few.
static FUNCTIONS: Mutex<Vec<&str>> = Mutex::new(Vec::new());

/// One place to probe.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Site {
    pub(crate) file_offset: u64,
    pub(crate) emulated: bool,
    pub(crate) signature: Signature,
    /// For [`function_name`].
    pub(crate) function: u16,
}

pub(crate) fn function_name(function: u32) -> &'static str {
    lock(&FUNCTIONS).get(function as usize).unwrap_or(&"malloc")
}

fn function_number(name: &'static str) -> u16 {
    let mut names = lock(&FUNCTIONS);
    if !names.contains(&name) && names.len() + 1 < 1 << FUNCTION_BITS {
        names.push(name);
    }
    names.iter().take_while(|known| **known != name).count() as u16
}

/// A process's allocators.
pub(crate) struct Located {
    /// The files with something to probe.
    pub(crate) homes: Vec<Home>,
    /// Their sites, one file after another.
    pub(crate) sites: Vec<Site>,
    /// A line on each thing that the probes will not see.
    pub(crate) warnings: Vec<String>,
}

impl Located {
    /// Each file with its own sites.
    pub(crate) fn into_files(self) -> impl Iterator<Item = (Home, Vec<Site>)> {
        let mut sites = self.sites.into_iter();
        self.homes.into_iter().map(move |home| {
            let own = sites.by_ref().take(home.contents.probes.len()).collect();
            (home, own)
        })
    }
}

pub(crate) fn locate(process: &Process, mappings: &[Mapping]) -> Result<Located> {
    locate_with(process, mappings, &[])
}

pub(crate) fn locate_with(
    process: &Process,
    mappings: &[Mapping],
    custom: &'static [CustomFunction],
) -> Result<Located> {
    let returns = if seccomp::filters_return_probes() { Returns::ByExits } else { Returns::ByReturnProbe };
    let mut homes = memsampler_allocators::find(process, mappings, custom, returns).map_err(|error| anyhow!(error))?;
    let gaps = homes.iter().flat_map(|home| home.contents.gaps.iter().map(|gap| format!("{} {gap}", shown(home))));
    let warnings = gaps.collect();
    if homes.iter().all(|home| home.contents.probes.is_empty()) {
        match homes.first() {
            Some(program) if program.contents.is_stripped => bail!(
                "{} is static and stripped, so its allocator cannot be found (a build with its symbols can be probed)",
                shown(program)
            ),
            _ => bail!("the process has no malloc (--alloc-fn describes an allocator of its own)"),
        }
    }
    homes.retain(|home| !home.contents.probes.is_empty());
    let may_move = !memsampler_process::is_disabled("moved-probes");
    let sites = homes.iter().flat_map(|home| home.contents.probes.iter().map(|probe| site(home, probe, may_move)));
    Ok(Located { sites: sites.collect(), homes, warnings })
}

/// The target chose the name.
pub(crate) fn shown(home: &Home) -> String {
    home.name.escape_debug().to_string()
}

fn site(home: &Home, probe: &Probe, may_move: bool) -> Site {
    let mut code = vec![0; probe.size as usize];
    let is_read = home.file.read_exact_at(&mut code, probe.offset).is_ok();
    let is_free = |offset: u64| home.contents.probes.iter().all(|other| other.offset != probe.offset + offset);
    let emulated_at = emulated_site(Arch::HOST, &code).filter(|&offset| is_read && (offset == 0 || (may_move && is_free(offset))));
    Site {
        file_offset: probe.offset + emulated_at.unwrap_or(0),
        emulated: emulated_at.is_some(),
        signature: Signature::Other(probe.shape),
        function: function_number(probe.name),
    }
}

/// The names of the allocators that can be probed in `process`, each with its file.
pub fn allocators_of(process: &Process) -> Result<Vec<String>> {
    let Located { homes, .. } = locate(process, &process.maps()?)?;
    let named = |home: &Home| format!("{} in {}", home.contents.allocators.join(" and "), shown(home));
    Ok(homes.iter().filter(|home| !home.contents.allocators.is_empty()).map(named).collect())
}
