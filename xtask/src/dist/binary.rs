//! The static binary.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

use super::folder::{folder, make_empty};
use crate::cross;
use crate::shell::{cache, command, output, root, run};
use crate::vm::{Machine, debian};

/// What libbpf needs from the system. From elfutils 0.189 on, libelf needs zstd too, which the zstd crate brings.
const SYSTEM_LIBRARIES: [&str; 2] = ["libelf.a", "libz.a"];
/// Where the checkout, cargo and the toolchains keep sources and what is made of them.
const SUBFOLDERS: [&str; 8] = ["userspace", "ebpf", "vmlinux", "target", "registry", "git", "lib/rustlib", "aarch64"];

/// The folders of this machine that a compiler may quote, and what stands in their place.
fn local_folders() -> Result<[(PathBuf, &'static str); 4]> {
    let in_home = || Some(std::env::home_dir()?.join(".cargo"));
    let cargo = std::env::var_os("CARGO_HOME").map(PathBuf::from).or_else(in_home).context("set CARGO_HOME")?;
    let toolchain = output(command("rustc").args(["--print", "sysroot"]))?;
    Ok([(root().to_owned(), "/memsampler"), (cargo, "/cargo"), (toolchain.into(), "/rust"), (cache()?, "/cache")])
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

/// Returns a cargo that builds for `machine`, and the paths of [`SYSTEM_LIBRARIES`] for it.
fn toolchain(machine: &Machine) -> Result<(Command, Vec<PathBuf>)> {
    if machine.is_foreign() {
        debian::update(machine)?;
        let system = debian::system(machine, debian::TOOLS)?;
        let libraries = SYSTEM_LIBRARIES.map(|name| system.join("usr/lib/aarch64-linux-gnu").join(name));
        return Ok((cross::cargo(&system)?, libraries.into()));
    }
    let find = |name| output(command("cc").arg(format!("-print-file-name={name}"))).map(PathBuf::from);
    Ok((command("cargo"), SYSTEM_LIBRARIES.into_iter().map(find).collect::<Result<_>>()?))
}

/// Builds it in a folder of its own, since its flags differ from every other build's. Only the last link is static, so
/// build scripts and macros stay dynamic.
pub fn build(machine: &Machine) -> Result<PathBuf> {
    let (mut cargo, system_libraries) = toolchain(machine)?;
    // The linker takes the first folder that has a library, and in this one there is no shared object.
    let libraries = folder().join("static");
    make_empty(&libraries)?;
    for (name, path) in SYSTEM_LIBRARIES.iter().zip(system_libraries) {
        std::fs::copy(path, libraries.join(name))
            .with_context(|| format!("cannot find {name}; on Debian it comes with libelf-dev or zlib1g-dev"))?;
    }
    let hosts = libraries.join("hosts.o");
    let mut compile = command(machine.compiler);
    run(compile.args(["-O2", "-fPIE", "-Wall", "-Werror", "-c", "packaging/hosts.c", "-o"]).arg(&hosts))?;

    let remaps = local_folders()?.map(|(from, to)| format!("--remap-path-prefix={}={to}", from.display()));
    let target = folder().join("build");
    cargo.env("CARGO_ENCODED_RUSTFLAGS", remaps.join("\x1f"));
    cargo.args(["rustc", "--locked", "--target-dir"]).arg(&target);
    cargo.args(["--release", "--package", "memsampler", "--bin", "memsampler", "--"]);
    cargo.args(["-Ctarget-feature=+crt-static", "-Cstrip=symbols", &format!("-Lnative={}", libraries.display())]);
    run(cargo.arg(format!("-Clink-arg={}", hosts.display())))?;

    let built = target.join(if machine.is_foreign() { cross::TARGET } else { "" }).join("release/memsampler");
    check_no_local_paths(&built)?;
    adopt(machine, &built)
}

/// Copies a static binary to where the Dockerfile takes it from, and returns that path.
pub fn adopt(machine: &Machine, source: &Path) -> Result<PathBuf> {
    let contents = std::fs::read(source).with_context(|| format!("cannot read {}", source.display()))?;
    let context = folder().join(if machine.is_foreign() { machine.architecture } else { "" });
    std::fs::create_dir_all(&context)?;
    let binary = context.join("memsampler");
    // The source may be this very file, which a plain copy would empty.
    std::fs::write(&binary, contents)?;
    std::fs::set_permissions(&binary, Permissions::from_mode(0o755))?;
    let headers = output(command("readelf").args(["--program-headers", "--dynamic"]).arg(&binary))?;
    ensure!(!headers.contains("INTERP") && !headers.contains("(NEEDED)"), "the binary is not static:\n{headers}");
    Ok(binary)
}
