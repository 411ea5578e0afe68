//! The live tests on other kernels, in QEMU, with software emulation and no network.

mod boot;
mod debian;
mod initramfs;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use crate::shell::{command, output, run};

pub const USAGE: &str = "cargo xtask vm [--kernel 6.1|6.12]... [--short] [-- TEST-ARGUMENTS...]";
const KERNELS: [&str; 2] = ["6.1", "6.12"];
/// One known answer for each hook and fallback, and what only a machine of our own can show.
const SHORT_PASS: &[&str] = &["whole_host::"];
/// What needs a browser or a server, and so says nothing about a kernel.
const LEFT_OUT: &[&str] = &["html::", "export::", "formats::", "jfr::", "manual::"];

/// A kind of machine.
pub struct Machine {
    /// As Debian names its architecture.
    pub architecture: &'static str,
    /// What follows the version in the name of its kernel's package.
    pub flavour: &'static str,
    /// The emulator, and the arguments that choose the board and the processor.
    pub qemu: &'static [&'static str],
    /// Its serial port.
    pub console: &'static str,
}

const X86_64: Machine = Machine {
    architecture: "amd64",
    flavour: "amd64",
    // Emulated AVX is slower than none.
    qemu: &["qemu-system-x86_64", "-machine", "q35", "-cpu", "Nehalem"],
    console: "ttyS0",
};

/// One boot.
pub struct Guest<'a> {
    pub machine: &'a Machine,
    /// The first two numbers of the kernel's version.
    pub kernel: &'a str,
    /// The folder that it sees, read-only, as its root. It also sees the checkout, at the same path as here.
    pub root: PathBuf,
    /// What it runs, at the top of the checkout.
    pub command: Vec<String>,
    pub time_limit: Duration,
}

/// Builds the live tests, and gives the path of their program.
fn build_tests() -> Result<String> {
    let build = ["test", "--workspace", "--locked", "--test", "live", "--no-run"];
    let messages = output(command("cargo").args(build).arg("--message-format=json-render-diagnostics"))?;
    let mut messages = messages.lines().filter_map(|line| serde_json::from_str::<serde_json::Value>(line).ok());
    let tests = messages.find(|message| message["target"]["name"] == "live");
    tests.and_then(|tests| Some(tests["executable"].as_str()?.to_owned())).context("cargo built no live tests")
}

pub fn test(arguments: &[&str]) -> Result<()> {
    let (mut kernels, mut is_short, mut rest) = (Vec::new(), false, arguments);
    let test_arguments = loop {
        rest = match rest {
            [] => break rest,
            ["--", test_arguments @ ..] => break test_arguments,
            ["--short", rest @ ..] => {
                is_short = true;
                rest
            }
            ["--kernel", kernel, rest @ ..] => {
                kernels.push(*kernel);
                rest
            }
            _ => bail!("usage: {USAGE}"),
        };
    };
    run(command("bash").args(["scripts/setup", "--vm"]))?;
    let mut line = vec![build_tests()?];
    let chosen = if is_short { SHORT_PASS } else { &[] }.iter().copied();
    let left_out = LEFT_OUT.iter().flat_map(|name| ["--skip", name]);
    let words = ["--include-ignored", "--test-threads", "2"].into_iter().chain(chosen).chain(left_out);
    line.extend(words.chain(test_arguments.iter().copied()).map(str::to_owned));

    let time_limit = Duration::from_secs(if is_short { 600 } else { 4 * 3600 });
    let mut failed = Vec::new();
    for kernel in if kernels.is_empty() { KERNELS.to_vec() } else { kernels } {
        if !boot::run(&Guest { machine: &X86_64, kernel, root: "/".into(), command: line.clone(), time_limit })? {
            failed.push(kernel);
        }
    }
    ensure!(failed.is_empty(), "the tests failed on Linux {}", failed.join(" and "));
    Ok(())
}
