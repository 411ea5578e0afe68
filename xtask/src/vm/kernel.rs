//! The kernel that a guest boots.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::debian;
use super::machine::Machine;

pub struct Kernel {
    /// Its release or its path, for messages.
    pub name: String,
    pub image: PathBuf,
    /// A folder that holds its modules. A kernel without one has its drivers built in.
    pub modules: Option<PathBuf>,
}

impl Kernel {
    /// `choice` is the path of an image if it has a slash, and otherwise a series of Debian's, such as `6.1`.
    pub fn find(machine: &Machine, choice: &str) -> Result<Self> {
        if choice.contains('/') {
            let image = std::fs::canonicalize(choice).with_context(|| format!("cannot find the kernel {choice}"))?;
            return Ok(Self { name: choice.to_owned(), modules: modules_beside(&image), image });
        }
        let release = debian::newest_kernel(machine, choice)?;
        let package = debian::unpacked(machine, &format!("linux-image-{release}"))?;
        Ok(Self { image: package.join(format!("boot/vmlinuz-{release}")), name: release, modules: Some(package) })
    }
}

/// An installed or unpacked package has `lib/modules/RELEASE` beside `boot/vmlinuz-RELEASE`.
fn modules_beside(image: &Path) -> Option<PathBuf> {
    let release = image.file_name()?.to_str()?.strip_prefix("vmlinuz-")?;
    let folder = image.parent()?.parent()?.join("lib/modules").join(release);
    folder.is_dir().then_some(folder)
}
