//! Maintainers' tasks.
//!
//! - `cargo xtask bench [NAME...]` installs what the benchmarks need, and runs them on a release build.
//! - `cargo xtask dist` makes a tarball and a .deb. `--check` tries each way to install, and `--vm` runs both, the
//!   unit and the image.
//! - `cargo xtask imports` fails if files of one crate import each other.
//! - `cargo xtask score [NAME...]` runs the corpus, and judges memsampler's verdicts.
//! - `cargo xtask vm` runs the live tests on other kernels, and on arm64.

mod cross;
mod dist;
mod imports;
mod score;
mod shell;
mod vm;

use anyhow::{Result, bail};

use shell::{command, run};

fn bench(names: &[&str]) -> Result<()> {
    run(command("bash").args(["scripts/setup", "--bench"]))?;
    run(command("bash").args(["scripts/build-samples", "8", "10"]))?;
    let mut cargo = command("cargo");
    if !shell::is_root() {
        cargo.env("CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUNNER", "sudo -E");
    }
    run(cargo.args(["bench", "--locked", "--package", "memsampler", "--bench", "bench", "--"]).args(names))
}

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match &arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["bench", names @ ..] => bench(names),
        ["dist", arguments @ ..] => dist::dist(arguments),
        ["imports"] => imports::check(),
        ["score", arguments @ ..] => score::score(arguments),
        ["vm", arguments @ ..] => vm::test(arguments),
        _ => bail!(
            "usage: cargo xtask bench [NAME...]\n       {}\n       cargo xtask imports\n       {}\n       {}",
            dist::USAGE,
            score::USAGE,
            vm::USAGE
        ),
    }
}
