//! Measures what a probe costs. The kernel's own statistics leave out the trap, which is most of it.

use anyhow::{Context, Result};
use libbpf_rs::Link;
use memsampler_allocators::probes::Signature;
use memsampler_process::{Process, thread_cpu_time};

use crate::probes::{self, TrapCosts};
use crate::programs::Programs;
use crate::sites::Site;

/// The nanoseconds to add to each measurement. The programs return at once for memsampler itself, but for a target they
/// also look in two or three maps.
const PROGRAM_COST: u32 = 150;

// SAFETY: the body is a whole function that keeps the stack and every callee-saved register.
#[unsafe(naked)]
extern "C" fn starts_emulated() {
    #[cfg(target_arch = "x86_64")]
    std::arch::naked_asm!("push rbx", "pop rbx", "ret");
    #[cfg(target_arch = "aarch64")]
    std::arch::naked_asm!("b 2f", "2: ret");
}

// SAFETY: the body is a whole function that changes only the flags.
#[unsafe(naked)]
extern "C" fn starts_stepped() {
    #[cfg(target_arch = "x86_64")]
    std::arch::naked_asm!("test rdi, rdi", "ret");
    #[cfg(target_arch = "aarch64")]
    std::arch::naked_asm!("tst x0, x0", "ret");
}

pub(crate) fn measure(programs: &Programs) -> Result<TrapCosts> {
    let myself = Process::open(std::process::id())?;
    let mappings = myself.maps()?;
    let site = |function: extern "C" fn()| {
        let address = function as usize as u64;
        let mapping = mappings.iter().find(|mapping| mapping.contains(address))?;
        let file_offset = address - mapping.start + mapping.offset;
        Some(Site { file_offset, emulated: false, signature: Signature::FREE, function: 0 })
    };
    let sites = [site(starts_emulated), site(starts_stepped)].into_iter().collect::<Option<Vec<Site>>>();
    let sites = sites.context("memsampler's own code is not in its maps")?;
    let attach = |sessions| -> Result<(bool, Vec<Link>)> {
        let costs = TrapCosts { sessions, ..TrapCosts::default() };
        // Only a site with a result gets a session. Without sessions it would trap twice, and spoil the measurement.
        let signature = if sessions { Signature::LEAF_MALLOC } else { Signature::FREE };
        let sites: Vec<Site> = sites.iter().map(|site| Site { signature, ..*site }).collect();
        Ok((sessions, probes::attach(programs, &costs, myself.pid(), &myself.proc_path("exe"), &sites)?))
    };
    let (sessions, links) = attach(programs.has_session_program).or_else(|_| attach(false))?;
    let time_trap = |function: extern "C" fn()| time_calls(|| function()) as u32 + PROGRAM_COST;
    let costs = TrapCosts { sessions, emulated: time_trap(starts_emulated), stepped: time_trap(starts_stepped) };
    probes::close_in_background(links);
    Ok(costs)
}

/// The nanoseconds that a system call takes which does nothing.
pub(crate) fn time_syscall() -> u64 {
    time_calls(|| _ = std::hint::black_box(rustix::process::getppid()))
}

/// The nanoseconds that one call takes, as the median of a few rounds, since an interrupt can land in any one of them.
fn time_calls(function: impl Fn()) -> u64 {
    const CALLS: u64 = 50;
    let mut rounds = [0; 7].map(|_| {
        let before = thread_cpu_time();
        for _ in 0..CALLS {
            function();
        }
        (thread_cpu_time() - before) / CALLS
    });
    rounds.sort_unstable();
    rounds[rounds.len() / 2]
}
