//! The static binary.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

use super::folder::{folder, make_empty};
use crate::shell::{command, output, root, run};

/// What libbpf needs from the system. From elfutils 0.189 on, libelf needs zstd too, which the zstd crate brings.
const SYSTEM_LIBRARIES: [&str; 2] = ["libelf.a", "libz.a"];
/// Where the checkout, cargo and the toolchain keep sources and what is made of them.
const SUBFOLDERS: [&str; 7] = ["userspace", "ebpf", "vmlinux", "target", "registry", "git", "lib/rustlib"];

/// The folders of this machine that a compiler may quote, and what stands in their place.
fn local_folders() -> Result<[(PathBuf, &'static str); 3]> {
    let in_home = || Some(std::env::home_dir()?.join(".cargo"));
    let cargo = std::env::var_os("CARGO_HOME").map(PathBuf::from).or_else(in_home).context("set CARGO_HOME")?;
    let toolchain = output(command("rustc").args(["--print", "sysroot"]))?;
    Ok([(root().to_owned(), "/memsampler"), (cargo, "/cargo"), (toolchain.into(), "/rust")])
}

/// Fails if the file names a folder of this machine.
pub fn check_no_local_paths(file: &Path) -> Result<()> {
    let text = String::from_utf8_lossy(&std::fs::read(file)?).into_owned();
    // A folder may be at the very path that stands in for it, or at one that is part of many others, such as /src.
    let private = local_folders()?.into_iter().filter(|(folder, replacement)| folder != Path::new(replacement));
    for folder in private.flat_map(|(folder, _)| SUBFOLDERS.map(|name| folder.join(name))) {
        if let Some(at) = text.find(&format!("{}/", folder.display())) {
            let path: String = text[at..].chars().take_while(char::is_ascii_graphic).take(200).collect();
            bail!("{} holds a path of this machine, {path}; have its compiler remap it", file.display());
        }
    }
    Ok(())
}

/// `cargo rustc`, with a folder of its own, since its flags differ from every other build's.
fn cargo_rustc() -> Result<Command> {
    let remaps = local_folders()?.map(|(from, to)| format!("--remap-path-prefix={}={to}", from.display()));
    let mut cargo = command("cargo");
    cargo.env("CARGO_ENCODED_RUSTFLAGS", remaps.join("\x1f"));
    cargo.args(["rustc", "--locked", "--target-dir"]).arg(folder().join("build"));
    Ok(cargo)
}

/// Only the last link is static, so build scripts and macros stay dynamic.
pub fn build() -> Result<PathBuf> {
    // The linker takes the first folder that has a library, and in this one there is no shared object.
    let libraries = folder().join("static");
    make_empty(&libraries)?;
    for name in SYSTEM_LIBRARIES {
        let path = output(command("cc").arg(format!("-print-file-name={name}")))?;
        std::fs::copy(path, libraries.join(name))
            .with_context(|| format!("cannot find {name}; on Debian it comes with libelf-dev or zlib1g-dev"))?;
    }
    let hosts = libraries.join("hosts.o");
    run(command("cc").args(["-O2", "-fPIE", "-Wall", "-Werror", "-c", "packaging/hosts.c", "-o"]).arg(&hosts))?;

    let mut cargo = cargo_rustc()?;
    cargo.args(["--release", "--package", "memsampler", "--bin", "memsampler", "--"]);
    cargo.args(["-Ctarget-feature=+crt-static", "-Cstrip=symbols", &format!("-Lnative={}", libraries.display())]);
    run(cargo.arg(format!("-Clink-arg={}", hosts.display())))?;

    let built = folder().join("build/release/memsampler");
    check_no_local_paths(&built)?;
    adopt(&built)
}

/// Copies a static binary to where the Dockerfile takes it from, and returns that path.
pub fn adopt(source: &Path) -> Result<PathBuf> {
    let contents = std::fs::read(source).with_context(|| format!("cannot read {}", source.display()))?;
    std::fs::create_dir_all(folder())?;
    let binary = folder().join("memsampler");
    // The source may be this very file, which a plain copy would empty.
    std::fs::write(&binary, contents)?;
    std::fs::set_permissions(&binary, Permissions::from_mode(0o755))?;
    let headers = output(command("readelf").args(["--program-headers", "--dynamic"]).arg(&binary))?;
    ensure!(!headers.contains("INTERP") && !headers.contains("(NEEDED)"), "the binary is not static:\n{headers}");
    Ok(binary)
}
