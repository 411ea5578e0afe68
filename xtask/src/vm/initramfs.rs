//! The guest's first file system: busybox, the drivers for its real one, and what to run.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::Result;

use super::{Guest, debian};
use crate::shell::{command, output, root, run};

/// Roughly in the order of loading. A kernel may have some built in.
const MODULES: &str = "virtio virtio_ring virtio_pci_legacy_dev virtio_pci_modern_dev virtio_pci virtio_blk netfs fscache \
    9pnet 9pnet_virtio 9p crc16 crc32c_generic mbcache jbd2 ext4 overlay";

fn quoted(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}

/// Writes it to `archive`. `kernel` holds the files of the kernel's package.
pub fn write(guest: &Guest<'_>, kernel: &Path, archive: &Path) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let files = folder.path();
    fs::create_dir(files.join("modules"))?;
    let found = output(command("find").arg(kernel).args(["-name", "*.ko", "-o", "-name", "*.ko.xz"]))?;
    for (place, name) in MODULES.split_whitespace().enumerate() {
        let is_module = |path: &&str| path.trim_end_matches(".xz").ends_with(&format!("/{name}.ko"));
        if let Some(path) = found.lines().find(is_module) {
            let module = File::create(files.join(format!("modules/{place:02}-{name}.ko")))?;
            anyhow::ensure!(command("xz").args(["-dcf", path]).stdout(module).status()?.success(), "xz failed");
        }
    }
    fs::copy(debian::unpacked(guest.machine, "busybox-static")?.join("bin/busybox"), files.join("busybox"))?;
    fs::write(files.join("init"), include_str!("init.sh"))?;
    fs::set_permissions(files.join("init"), fs::Permissions::from_mode(0o755))?;
    let words: Vec<String> = guest.command.iter().map(|word| quoted(word)).collect();
    let (checkout, ci) = (quoted(&root().to_string_lossy()), std::env::var_os("CI").map_or("", |_| "export CI=1\n"));
    fs::write(files.join("settings"), format!("{ci}checkout={checkout}\nset -- {}\n", words.join(" ")))?;
    run(command("sh").args(["-c", r#"find . | cpio -o -H newc --quiet > "$0""#]).arg(archive).current_dir(files))
}
