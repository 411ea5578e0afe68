//! Where to put a probe in each allocator function.

use std::os::unix::fs::FileExt;
use std::sync::Mutex;

use anyhow::{Result, anyhow, bail};
use memsampler_allocators::probes::{AllocatorFile, CustomFunction, Probe, Returns, Signature, find_files};
use memsampler_disasm::Arch;
use memsampler_process::{Mapping, Process, lock};

use crate::emulated::emulated_site;
use crate::seccomp;

/// The number of bits for [`Site::function`] in a probe's cookie.
pub(crate) const FUNCTION_BITS: u32 = 10;

/// The names that have been given a number. All are built in or from the command line, so they are few.
static FUNCTIONS: Mutex<Vec<&str>> = Mutex::new(Vec::new());

/// One place to probe.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Site {
    pub(crate) file_offset: u64,
    pub(crate) emulated: bool,
    pub(crate) signature: Signature,
    /// The function's number, which [`function_name`] turns back into its name.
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
    /// The files with something to probe, each with its sites.
    pub(crate) files: Vec<(AllocatorFile, Vec<Site>)>,
    /// A line on each thing that the probes will not see.
    pub(crate) warnings: Vec<String>,
}

/// Finds the sites of the process's allocators and of the `custom` functions. It fails if there are none.
pub(crate) fn locate(process: &Process, mappings: &[Mapping], custom: &'static [CustomFunction]) -> Result<Located> {
    let returns = if seccomp::filters_return_probes() { Returns::ByExits } else { Returns::ByReturnProbe };
    let mut files = find_files(process, mappings, custom, returns).map_err(|error| anyhow!(error))?;
    let gaps =
        files.iter().flat_map(|file| file.contents.gaps.iter().map(|gap| format!("{} {gap}", file.display_name())));
    let warnings = gaps.collect();
    if files.iter().all(|file| file.contents.probes.is_empty()) {
        match files.first() {
            Some(program) if program.contents.is_stripped => bail!(
                "{} is static and stripped, so its allocator cannot be found (a build with its symbols can be probed)",
                program.display_name()
            ),
            _ => bail!("the process has no malloc (--alloc-fn describes an allocator of its own)"),
        }
    }
    files.retain(|file| !file.contents.probes.is_empty());
    let may_move = !memsampler_process::is_disabled("moved-probes");
    let with_sites = |file: AllocatorFile| {
        let probes = file.contents.probes.iter().chain(&file.contents.slow_path);
        let sites = probes.map(|probe| site(&file, probe, may_move)).collect();
        (file, sites)
    };
    Ok(Located { files: files.into_iter().map(with_sites).collect(), warnings })
}

fn site(file: &AllocatorFile, probe: &Probe, may_move: bool) -> Site {
    let mut code = vec![0; probe.size as usize];
    let is_read = file.file.read_exact_at(&mut code, probe.offset).is_ok();
    let is_unprobed = |offset: u64| file.contents.probes.iter().all(|other| other.offset != probe.offset + offset);
    let is_usable = |&offset: &u64| is_read && (offset == 0 || (may_move && is_unprobed(offset)));
    let emulated_at = emulated_site(Arch::HOST, &code).filter(is_usable);
    Site {
        file_offset: probe.offset + emulated_at.unwrap_or(0),
        emulated: emulated_at.is_some(),
        signature: probe.signature,
        function: function_number(probe.name),
    }
}

/// Fails unless the process's allocator can be probed, and says at how many sites.
pub fn check_allocator(process: &Process) -> Result<usize> {
    let located = locate(process, &process.maps()?, &[])?;
    Ok(located.files.iter().map(|(file, _)| file.contents.probes.len()).sum())
}

/// The names of the allocators that can be probed in `process`, each with its file.
pub fn allocators_of(process: &Process) -> Result<Vec<String>> {
    let located = locate(process, &process.maps()?, &[])?;
    let files = located.files.iter().map(|(file, _)| file).filter(|file| !file.contents.allocators.is_empty());
    Ok(files.map(|file| format!("{} in {}", file.contents.allocators.join(" and "), file.display_name())).collect())
}
