//! One run of the emulator.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result};

use super::guest::{Guest, HOST_IN_GUEST, Root};
use super::kernel_log::KernelLog;
use super::machine::X86_64;
use super::{debian, initramfs};
use crate::shell::{self, command, root};

const SCRATCH_BYTES: u64 = 8 << 30;
/// A panic ends the emulator. The end of the first process is one, and so is a fault in the kernel.
const KERNEL_OPTIONS: &str = "quiet panic=-1 oops=panic mitigations=off no_timer_check log_buf_len=4M";

/// A path in one of QEMU's options.
fn escaped(path: &Path) -> String {
    path.to_string_lossy().replace(',', ",,")
}

fn share(tag: &str, folder: &Path) -> [String; 2] {
    let options = "security_model=none,readonly=on,multidevs=remap";
    ["-virtfs".to_owned(), format!("local,mount_tag={tag},{options},path={}", escaped(folder))]
}

/// Returns the value of QEMU's `-nic`.
fn network(guest: &Guest<'_>) -> Result<String> {
    let Some(port) = guest.host_port else { return Ok("none".into()) };
    // QEMU itself would pass on only one connection. It starts this program for each.
    let relay = format!("'{}' nc 127.0.0.1 {port}", escaped(&debian::busybox(&X86_64)?));
    Ok(format!("user,model=virtio-net-pci,restrict=on,guestfwd=tcp:{HOST_IN_GUEST}-cmd:{relay}"))
}

/// Shows what the guest prints, and says whether its command succeeded and its kernel had no complaint.
pub fn run(guest: &Guest<'_>) -> Result<bool> {
    let work = tempfile::tempdir()?;
    let archive = work.path().join("initramfs");
    let disk = work.path().join("disk");
    initramfs::write(guest, &archive)?;
    File::create(&disk)?.set_len(SCRATCH_BYTES)?;
    let quick = ["-q", "-O", "^has_journal,^metadata_csum,uninit_bg", "-N", "65536"];
    let mut format = command("/sbin/mkfs.ext4");
    if let Root::Booted(system) = &guest.root {
        format.arg("-d").arg(system);
    }
    shell::run(format.args(quick).arg(&disk))?;
    std::fs::create_dir_all(root().join("target/tmp"))?;

    let mut qemu = command("timeout");
    qemu.args(["--foreground", &guest.time_limit.as_secs().to_string()]).args(guest.machine.qemu);
    qemu.args(["-smp", "2", "-m", "4096", "-nodefaults", "-nic", &network(guest)?, "-display", "none"]);
    qemu.args(["-no-reboot", "-serial", "stdio", "-kernel"]).arg(&guest.kernel.image);
    qemu.arg("-initrd").arg(&archive).arg("-append").arg(format!("console={} {KERNEL_OPTIONS}", guest.machine.console));
    qemu.arg("-drive").arg(format!("if=virtio,format=raw,cache=unsafe,file={}", escaped(&disk)));
    if let Root::Shared(system) = &guest.root {
        qemu.args(share("root", system));
    }
    qemu.args(share("checkout", root()));
    let mut qemu = qemu.stdin(Stdio::null()).stdout(Stdio::piped()).spawn().context("cannot run timeout")?;

    let mut status = None;
    let mut log = KernelLog::default();
    for line in BufReader::new(qemu.stdout.take().context("QEMU has no output")?).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).trim_end().to_owned();
        match line.strip_prefix("guest status ") {
            Some(number) => status = Some(number == "0"),
            None if log.take(&line) => {}
            None if status.is_none() => println!("{line}"),
            None => {}
        }
    }
    qemu.wait()?;
    let failure = match status {
        Some(_) => log.failure(),
        None => Some(format!("crashed, or took over {} s", guest.time_limit.as_secs())),
    };
    if let Some(failure) = &failure {
        println!("Linux {} {failure}", guest.kernel.name);
    }
    Ok(status == Some(true) && failure.is_none())
}
