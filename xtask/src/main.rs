//! `cargo xtask bench [NAME...]` installs what the benchmarks need, and runs them on a release build.

use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

fn run(program: &str, arguments: &[&str]) -> Result<()> {
    let mut command = Command::new(program);
    command.args(arguments).current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/.."));
    if !rustix::process::geteuid().is_root() {
        command.env("CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUNNER", "sudo -E");
    }
    ensure!(command.status().with_context(|| format!("cannot run {program}"))?.success(), "{program} failed");
    Ok(())
}

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    let ["bench", names @ ..] = &arguments[..] else { bail!("usage: cargo xtask bench [NAME...]") };
    run("bash", &["scripts/setup", "--bench"])?;
    run("bash", &["scripts/build-samples", "8", "10"])?;
    run("cargo", &[&["bench", "--locked", "--package", "memsampler", "--bench", "bench", "--"], names].concat())
}
