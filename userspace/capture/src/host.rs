//! What must hold before anything is loaded. Each error is one line with its remedy.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use memsampler_process::Process;
use rustix::thread::CapabilitySet;

/// Fails unless memsampler may load tracing programs and read other users' processes.
pub fn check_privileges() -> Result<()> {
    let held = rustix::thread::capabilities(None).map_or(CapabilitySet::empty(), |held| held.effective);
    // CAP_SYS_ADMIN also grants the two that were split off from it.
    let needed = [
        (CapabilitySet::BPF | CapabilitySet::SYS_ADMIN, "CAP_BPF"),
        (CapabilitySet::PERFMON | CapabilitySet::SYS_ADMIN, "CAP_PERFMON"),
        (CapabilitySet::SYS_PTRACE, "CAP_SYS_PTRACE"),
    ];
    let lacking: Vec<&str> = needed.iter().filter(|(any, _)| !held.intersects(*any)).map(|(_, name)| *name).collect();
    if lacking.is_empty() {
        return Ok(());
    }
    if rustix::process::geteuid().is_root() || !held.is_empty() {
        bail!("memsampler lacks {}; run as root on the host, or grant what is lacking", lacking.join(" and "));
    }
    bail!("root is needed to attach to a process; run the same command with sudo")
}

/// Fails unless the kernel describes its own types.
pub fn check_btf() -> Result<()> {
    ensure!(
        std::fs::metadata(Path::new("/sys/kernel/btf/vmlinux")).is_ok_and(|file| file.len() > 0),
        "the kernel has no BTF at /sys/kernel/btf/vmlinux; mount /sys, or boot a kernel with CONFIG_DEBUG_INFO_BTF=y"
    );
    Ok(())
}

/// Fails unless `process` is one that memsampler can follow.
pub fn check_target(process: &Process) -> Result<()> {
    let pid = process.pid();
    ensure!(pid != std::process::id(), "memsampler cannot follow itself; give another pid");
    match process.is_64_bit() {
        Ok(true) => Ok(()),
        Ok(false) => bail!("process {pid} is a 32-bit program; only 64-bit programs can be followed"),
        Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => {
            bail!("the kernel does not let memsampler inspect process {pid}; run as root in the host's namespaces")
        }
        Err(error) if error.kind() == std::io::ErrorKind::TimedOut => Err(error.into()),
        Err(_) => {
            bail!("process {pid} has no memory: it is a kernel thread, or has exited; give another pid")
        }
    }
}
