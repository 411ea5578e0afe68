//! Building for arm64 on x86-64, with conda-forge's Rust and Debian's cross compiler.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::shell::{cache, command, root, run};

pub const TARGET: &str = "aarch64-unknown-linux-gnu";
const RUST: &str = "1.94";
/// What libbpf needs from the system.
const SYSTEM_FILES: [(&str, &str, &[&str]); 2] = [
    ("usr/include", "include", &["libelf.h", "gelf.h", "zlib.h", "zconf.h"]),
    ("usr/lib/aarch64-linux-gnu", "lib", &["libelf.a", "libz.a"]),
];

/// Where the cross build's tests keep what they compile.
pub fn scratch_folder() -> PathBuf {
    root().join("target/cross").join(TARGET).join("tmp")
}

/// The folder with the toolchain's programs.
fn toolchain() -> Result<PathBuf> {
    let folder = cache()?.join("aarch64/rust");
    if !folder.join("lib/rustlib").join(TARGET).exists() {
        let packages = ["rust", "rust-std-x86_64-unknown-linux-gnu", &format!("rust-std-{TARGET}")];
        let mut create = command("micromamba");
        create.args(["create", "-qy", "-c", "conda-forge", "--no-deps", "-p"]).arg(&folder);
        run(create.args(packages.map(|name| format!("{name}={RUST}"))))?;
    }
    Ok(folder.join("bin"))
}

/// Copies libbpf's dependencies to a folder of their own, so that the compiler does not find a second C library beside
/// them.
fn copy_system_files(system: &Path) -> Result<PathBuf> {
    let folder = cache()?.join("aarch64/link");
    for (from, to, names) in SYSTEM_FILES {
        std::fs::create_dir_all(folder.join(to))?;
        for name in names.iter().filter(|name| !folder.join(to).join(name).exists()) {
            std::fs::copy(system.join(from).join(name), folder.join(to).join(name))
                .with_context(|| format!("{} has no {name}; remove that folder", system.display()))?;
        }
    }
    Ok(folder)
}

/// A cargo that builds for arm64. `system` holds the files of Debian's libelf-dev and zlib1g-dev for it.
pub fn cargo(system: &Path) -> Result<Command> {
    let programs = toolchain()?;
    let files = copy_system_files(system)?;
    let suffix = TARGET.replace('-', "_");
    let mut cargo = command(programs.join("cargo"));
    cargo.env("RUSTC", programs.join("rustc")).env("CARGO_BUILD_TARGET", TARGET);
    cargo.env("CARGO_TARGET_DIR", root().join("target/cross"));
    cargo.env(format!("CARGO_TARGET_{}_LINKER", suffix.to_uppercase()), "aarch64-linux-gnu-gcc");
    cargo.env(format!("CFLAGS_{suffix}"), format!("-I{}", files.join("include").display()));
    cargo.env(format!("LIBBPF_SYS_LIBRARY_PATH_{suffix}"), files.join("lib"));
    Ok(cargo)
}
