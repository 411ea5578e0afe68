//! Runs a release as its users would, in a guest that boots systemd. Each check is a script in `tests/packages`.

mod cluster;
mod dotnet;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::archives::Release;
use super::folder::{folder, make_empty};
use crate::shell::{command, output, run};
use crate::vm::{Guest, Kernel, Machine, Root, boot, debian};
use cluster::Cluster;

/// Debian 12's own, which restricts perf events and has no uprobe sessions.
const KERNEL: &str = "6.1";
const TIME_LIMIT: Duration = Duration::from_secs(3600);
/// The packages that every check needs.
const BASE: &str = "base-files base-passwd bash coreutils dash dbus diffutils dpkg findutils grep gzip jq libc-bin mawk \
    mount sed systemd tar util-linux";
const CONTAINERS: &str = "containerd containernetworking-plugins crun curl podman runc";
const RUNTIMES: &str = "nodejs openjdk-17-jre-headless python3";
/// Runs the scripts that its arguments name, and fails if any does.
const RUN_CHECKS: &str = r#"for name; do bash "tests/packages/$name.sh" || failed=1; done; exit ${failed:-0}"#;

/// Returns the checks that `names` asks for, or all that the machine has if it is empty.
pub fn choose(machine: &Machine, names: &[&str]) -> Result<Vec<&'static str>> {
    // The live tests have the runtimes on x86-64, and the kubelet comes from this machine.
    let all: &[&str] = if machine.is_foreign() {
        &["tarball", "deb", "dotnet", "jvm", "python", "node", "go"]
    } else {
        &["tarball", "deb", "image", "kubernetes"]
    };
    ensure!(names.iter().all(|name| all.contains(name)), "the checks for {} are {}", machine.flavour, all.join(", "));
    Ok(all.iter().copied().filter(|name| names.is_empty() || names.contains(name)).collect())
}

/// Fills the folder from which the scripts take the release and the program that leaks.
fn gather_inputs(machine: &Machine, release: &Release) -> Result<PathBuf> {
    let inputs = folder().join("trial");
    make_empty(&inputs)?;
    std::fs::hard_link(&release.binary, inputs.join("memsampler"))?;
    std::fs::hard_link(&release.tarball, inputs.join("memsampler.tar.gz"))?;
    std::fs::hard_link(&release.deb, inputs.join("memsampler.deb"))?;
    run(command(machine.compiler).args(["-O1", "-static", "tests/packages/leak.c", "-o"]).arg(inputs.join("leak")))?;
    Ok(inputs)
}

fn build_java_program(machine: &Machine, folder: &Path) -> Result<()> {
    let sources = ["tests/programs/java/Shop.java", "tests/programs/heaps/Many.java"];
    run(command("javac").args(["--release", "17", "-d"]).arg(folder).args(sources))?;
    let javac = std::fs::canonicalize(output(command("sh").args(["-c", "command -v javac"]))?)?;
    let headers = javac.ancestors().nth(2).context("javac is not in a JDK")?.join("include");
    let mut compile = command(machine.compiler);
    compile.args(["-O2", "-shared", "-fPIC", "-I"]).arg(&headers).arg("-I").arg(headers.join("linux"));
    run(compile.args(["tests/programs/java/images.c", "-o"]).arg(folder.join("libimages.so")))
}

fn build_go_program(machine: &Machine, program: &Path) -> Result<()> {
    let mut go = command("go");
    go.envs([("CGO_ENABLED", "0"), ("GOARCH", machine.architecture)]);
    run(go.args(["build", "-C", "tests/programs/heaps/go", "-buildvcs=false", "-o"]).arg(program))
}

pub fn try_in_vm(machine: &Machine, release: &Release, checks: &[&str]) -> Result<()> {
    run(command("bash").args(["scripts/setup", "--vm"]))?;
    debian::update(machine)?;
    let extras = if machine.is_foreign() { RUNTIMES } else { CONTAINERS };
    let system = debian::system(machine, &format!("{BASE} {extras}"))?;
    let kernel = Kernel::find(machine, if machine.kernels.contains(&KERNEL) { KERNEL } else { machine.kernels[0] })?;

    let inputs = gather_inputs(machine, release)?;
    if checks.contains(&"jvm") {
        build_java_program(machine, &inputs.join("java"))?;
    }
    if checks.contains(&"go") {
        build_go_program(machine, &inputs.join("go"))?;
    }
    if checks.contains(&"dotnet") {
        dotnet::build_program(&inputs.join("dotnet"))?;
    }
    let cluster = checks.contains(&"kubernetes").then(|| Cluster::start(&inputs)).transpose()?;
    let guest = Guest {
        machine,
        kernel: &kernel,
        root: Root::Booted(system),
        host_port: cluster.as_ref().map(Cluster::port),
        command: ["sh", "-c", RUN_CHECKS, "sh"].iter().chain(checks).map(|word| word.to_string()).collect(),
        time_limit: TIME_LIMIT,
    };
    let has_passed = boot::run(&guest)?;
    if let Some(cluster) = cluster {
        cluster.check_pods()?;
    }
    ensure!(has_passed, "the release failed on Linux {}", kernel.name);
    Ok(())
}
