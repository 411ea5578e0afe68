//! The guest's first file system: busybox, the drivers for its real one, and what to run.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::Result;

use super::debian;
use super::guest::{Guest, Root};
use crate::shell::{command, output, root, run};

/// Roughly in the order of loading. A kernel may have some built in.
const MODULES: &str = "virtio virtio_ring virtio_pci_legacy_dev virtio_pci_modern_dev virtio_pci virtio_blk netfs fscache \
    9pnet 9pnet_virtio 9p crc16 crc32c_generic mbcache jbd2 ext4 overlay";
/// What a node of Kubernetes needs as well.
const NETWORK_MODULES: &str = "failover net_failover virtio_net veth";
/// The environment variables that the guest inherits.
const VARIABLES: [&str; 2] = ["CI", "MEMSAMPLER_DEBUG"];

fn quoted(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}

/// Writes it to `archive`.
pub fn write(guest: &Guest<'_>, archive: &Path) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let files = folder.path();
    fs::create_dir(files.join("modules"))?;
    let found = match &guest.kernel.modules {
        Some(modules) => output(command("find").arg(modules).args(["-name", "*.ko", "-o", "-name", "*.ko.xz"]))?,
        None => String::new(),
    };
    let network_modules = if guest.host_port.is_some() { NETWORK_MODULES } else { "" };
    for (place, name) in MODULES.split_whitespace().chain(network_modules.split_whitespace()).enumerate() {
        let is_module = |path: &&str| path.trim_end_matches(".xz").ends_with(&format!("/{name}.ko"));
        if let Some(path) = found.lines().find(is_module) {
            let module = File::create(files.join(format!("modules/{place:02}-{name}.ko")))?;
            anyhow::ensure!(command("xz").args(["-dcf", path]).stdout(module).status()?.success(), "xz failed");
        }
    }
    fs::copy(debian::busybox(guest.machine)?, files.join("busybox"))?;
    fs::write(files.join("init"), include_str!("init.sh"))?;
    fs::set_permissions(files.join("init"), fs::Permissions::from_mode(0o755))?;
    let words: Vec<String> = guest.command.iter().map(|word| quoted(word)).collect();
    let checkout = quoted(&root().to_string_lossy());
    let export = |name: &str| Some(format!("export {name}={}\n", quoted(&std::env::var(name).ok()?)));
    let exports: String = VARIABLES.into_iter().filter_map(export).collect();
    let boots_systemd = matches!(guest.root, Root::Booted(_));
    let settings = format!("{exports}checkout={checkout}\nboots_systemd={boots_systemd}\nset -- {}\n", words.join(" "));
    fs::write(files.join("settings"), settings)?;
    run(command("sh").args(["-c", r#"find . | cpio -o -H newc --quiet > "$0""#]).arg(archive).current_dir(files))
}
