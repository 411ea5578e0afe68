//! Runs a release as its users would, in a guest that boots systemd. Each check is a script in `tests/packages`.

mod cluster;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::archives::Release;
use super::folder::{folder, make_empty};
use crate::shell::{command, run};
use crate::vm::{Guest, Kernel, Root, X86_64, boot, debian};
use cluster::Cluster;

const CHECKS: [&str; 4] = ["tarball", "deb", "image", "kubernetes"];
/// Debian 12's own, which restricts perf events and has no uprobe sessions.
const KERNEL: &str = "6.1";
const TIME_LIMIT: Duration = Duration::from_secs(3600);
const PACKAGES: &str = "base-files base-passwd bash coreutils dash dbus diffutils dpkg findutils grep gzip jq libc-bin \
    mawk mount sed systemd tar util-linux containerd containernetworking-plugins crun curl podman runc";
/// Runs the scripts that its arguments name, and fails if any does.
const RUN_CHECKS: &str = r#"for name; do bash "tests/packages/$name.sh" || failed=1; done; exit ${failed:-0}"#;

/// Returns the checks that `names` asks for, or all if it is empty.
pub fn choose(names: &[&str]) -> Result<Vec<&'static str>> {
    ensure!(names.iter().all(|name| CHECKS.contains(name)), "the checks are {}", CHECKS.join(", "));
    Ok(CHECKS.into_iter().filter(|name| names.is_empty() || names.contains(name)).collect())
}

/// Fills the folder from which the scripts take the release and the program that leaks.
fn gather_inputs(release: &Release) -> Result<PathBuf> {
    let inputs = folder().join("trial");
    make_empty(&inputs)?;
    std::fs::hard_link(&release.tarball, inputs.join("memsampler.tar.gz"))?;
    std::fs::hard_link(&release.deb, inputs.join("memsampler.deb"))?;
    run(command("cc").args(["-O1", "-static", "tests/packages/leak.c", "-o"]).arg(inputs.join("leak")))?;
    Ok(inputs)
}

pub fn try_in_vm(release: &Release, checks: &[&str]) -> Result<()> {
    run(command("bash").args(["scripts/setup", "--vm"]))?;
    let inputs = gather_inputs(release)?;
    let machine = &X86_64;
    let kernel = Kernel::find(machine, KERNEL)?;
    let cluster = checks.contains(&"kubernetes").then(|| Cluster::start(&inputs)).transpose()?;
    let guest = Guest {
        machine,
        kernel: &kernel,
        root: Root::Booted(debian::system(machine, PACKAGES)?),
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
