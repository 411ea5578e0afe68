//! The live tests on other kernels, in QEMU, with software emulation and no network.

pub mod boot;
pub mod debian;
mod guest;
mod initramfs;
mod kernel;
mod kernel_log;
mod machine;

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

pub use self::guest::{Guest, HOST_IN_GUEST, Root};
pub use self::kernel::Kernel;
pub use self::machine::{Machine, X86_64};
use crate::cross;
use crate::shell::{command, output, root, run};

pub const USAGE: &str =
    "cargo xtask vm [--arch arm64|arm64-16k] [--kernel 6.1|6.12|PATH]... [--short] [-- TEST-ARGUMENTS...]";
/// The tests of `--short`: one known answer for each hook and fallback, and those that need a whole machine to
/// themselves.
const SHORT_TESTS: &[&str] = &[
    "whole_host::",
    "untouched::pages_in_swap_stay_there",
    "mappings::reserved_and_committed_are_exact",
    "malloc::every_entry_point_is_exact",
    "shim::every_entry_point_is_exact",
];
/// The tests whose results depend on the kernel, and that need no runtime and no other program.
const NATIVE_TESTS: &str = "whole_host:: mappings:: malloc:: shim:: processes:: harmless:: untouched::";
/// More such tests, which need programs that only this machine's own root has.
const HOST_ONLY_TESTS: &str = "faults:: containers:: agent::follows allocators::a_preloaded_jemalloc allocators::musl \
    allocators::custom ledger::cgroup services::a_ services::later_ services::shared_";
/// The tests that are skipped. Emulation is too slow for their budgets and rates, or for .NET to answer in time, or
/// they would take too long.
const SLOW_TESTS: &str = "malloc::auto_ malloc::bursts_ ::estimates_ shim::dotnet_ shim::a_small_leak shim::frees_that \
    shim::a_leak_that faults::sweep ::a_census_reads_again containers::a_target_with harmless::a_pager remedies::";

#[derive(Default)]
struct Options<'a> {
    flavour: Option<&'a str>,
    kernels: Vec<&'a str>,
    is_short: bool,
    test_arguments: &'a [&'a str],
}

impl<'a> Options<'a> {
    fn parse(mut rest: &'a [&'a str]) -> Result<Self> {
        let mut options = Self::default();
        loop {
            match rest {
                [] => return Ok(options),
                ["--", test_arguments @ ..] => return Ok(Self { test_arguments, ..options }),
                ["--short", later @ ..] => {
                    options.is_short = true;
                    rest = later;
                }
                ["--arch", flavour, later @ ..] => {
                    options.flavour = Some(*flavour);
                    rest = later;
                }
                ["--kernel", kernel, later @ ..] => {
                    options.kernels.push(kernel);
                    rest = later;
                }
                _ => bail!("usage: {USAGE}"),
            }
        }
    }
}

/// Builds the tests that touch the kernel. Gives each one's program, and whether those are the command's own tests.
fn build_tests(mut cargo: Command) -> Result<Vec<(String, bool)>> {
    cargo.args(["test", "--workspace", "--locked", "--test", "live", "--test", "glibc_heap", "--no-run"]);
    let messages = output(cargo.arg("--message-format=json-render-diagnostics"))?;
    let messages = messages.lines().filter_map(|line| serde_json::from_str::<serde_json::Value>(line).ok());
    let program = |message: serde_json::Value| {
        let is_live = root().join("tests/live/main.rs") == Path::new(message["target"]["src_path"].as_str()?);
        Some((message["executable"].as_str()?.to_owned(), is_live))
    };
    let mut programs: Vec<_> =
        messages.filter(|message| message["profile"]["test"] == true).filter_map(program).collect();
    ensure!(programs.iter().any(|&(_, is_live)| is_live), "cargo built no live tests");
    programs.sort_unstable();
    Ok(programs)
}

/// A shell script that runs every program, and fails if any does. The tests' further arguments are its own.
fn script(machine: &Machine, options: &Options<'_>, programs: &[(String, bool)]) -> Result<String> {
    let mut lines = Vec::new();
    if machine.is_foreign() {
        // The tests need somewhere to write, and must not find this machine's runtimes.
        std::fs::create_dir_all(cross::scratch_folder())?;
        let scratch = cross::scratch_folder().strip_prefix(root())?.to_owned();
        lines.push(format!("mount --bind target/tmp {} || exit", scratch.display()));
        lines.push(
            "for own in target/runtimes target/samples; do [ ! -d $own ] || mount -t tmpfs none $own; done".into(),
        );
    }
    let has_filter = options.test_arguments.first().is_some_and(|first| !first.starts_with('-'));
    let left_out: String = SLOW_TESTS.split_whitespace().map(|name| format!(" --skip {name}")).collect();
    let chosen = if options.is_short {
        SHORT_TESTS.join(" ")
    } else if has_filter {
        String::new()
    } else if machine.is_foreign() {
        format!("{NATIVE_TESTS}{left_out}")
    } else {
        format!("{NATIVE_TESTS} {HOST_ONLY_TESTS}{left_out}")
    };
    for (program, is_live) in programs.iter().filter(|&&(_, is_live)| is_live || !options.is_short) {
        let program = program.replace('\'', r"'\''");
        let chosen = if *is_live { &chosen } else { "" };
        lines.push(format!(r#"'{program}' --include-ignored --test-threads 2 {chosen} "$@" || failed=1"#));
    }
    Ok(format!("{}\nexit ${{failed:-0}}", lines.join("\n")))
}

pub fn test(arguments: &[&str]) -> Result<()> {
    let options = Options::parse(arguments)?;
    let machine = options.flavour.map_or(Some(&X86_64), Machine::named).with_context(|| format!("usage: {USAGE}"))?;
    run(command("bash").args(["scripts/setup", if machine.is_foreign() { "--arm64" } else { "--vm" }]))?;
    let (system, cargo) = if machine.is_foreign() {
        debian::update(machine)?;
        let system = debian::system(machine, debian::TOOLS)?;
        (system.clone(), cross::cargo(&system)?)
    } else {
        ("/".into(), command("cargo"))
    };
    let choices = if options.kernels.is_empty() { machine.kernels } else { &options.kernels };
    let kernels = choices.iter().map(|choice| Kernel::find(machine, choice)).collect::<Result<Vec<_>>>()?;
    let script = script(machine, &options, &build_tests(cargo)?)?;
    let line = ["sh", "-c", &script, "sh"].into_iter().chain(options.test_arguments.iter().copied());
    let line: Vec<String> = line.map(str::to_owned).collect();

    let time_limit = Duration::from_secs(if options.is_short { 600 } else { 4 * 3600 });
    let mut failed = Vec::new();
    for kernel in &kernels {
        let root = Root::Shared(system.clone());
        if !boot::run(&Guest { machine, kernel, root, host_port: None, command: line.clone(), time_limit })? {
            failed.push(kernel.name.as_str());
        }
    }
    ensure!(failed.is_empty(), "the tests failed on Linux {}", failed.join(" and "));
    Ok(())
}
