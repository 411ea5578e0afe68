//! Installs a release in each way, outside the checkout, and has each copy find a known leak.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use super::archives::Release;
use crate::shell::{command, is_root, output, root, run};

/// What the workload `family` leaves unfreed in one of its functions.
const LEAK: (&str, u64) = (";main;family;by_calloc;", 100 * 1002);

pub fn check(release: &Release) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let outside = scratch.path();
    let workloads = scratch.path().join("workloads");
    let mut compile = command("cc");
    run(compile
        .args(["-O2", "-U_FORTIFY_SOURCE", "-pthread", "tests/programs/native/workloads.c", "-o"])
        .arg(&workloads))?;
    let finds_the_leak = |way: &str, program: &str| {
        for mode in ["probe", "shim"] {
            find_leak(&outside.join(program), mode, outside).with_context(|| format!("{way}, with --malloc {mode}"))?;
        }
        println!("ok  {way}");
        anyhow::Ok(())
    };

    run(command("tar").args(["--strip-components=1", "-xf"]).arg(&release.tarball).current_dir(outside))?;
    finds_the_leak("the tarball", "bin/memsampler")?;

    let system = outside.join("deb");
    run(command("dpkg-deb").arg("--extract").arg(&release.deb).arg(&system))?;
    finds_the_leak("the .deb", "deb/usr/bin/memsampler")?;
    check_unit(&system)?;

    // This build gets an empty target folder. In a shared one, cargo would take the checkout's crates for those of the
    // commit.
    let mut install = command("cargo");
    install.args(["install", "--locked", "--target-dir", "build"]);
    install.current_dir(outside).args([
        "--git",
        &format!("file://{}", root().display()),
        "memsampler",
        "--root",
        "git",
    ]);
    run(&mut install)?;
    finds_the_leak("cargo install --git, of the last commit", "git/bin/memsampler")
}

fn check_unit(system: &Path) -> Result<()> {
    // The package's root has none of the units that every service depends on.
    let mut verify = command("systemd-analyze");
    verify.args(["verify", "--man=no", "--recursive-errors=no", "--root"]).arg(system);
    run(verify.arg("memsampler-agent.service"))?;
    println!("ok  the unit");
    Ok(())
}

fn find_leak(memsampler: &Path, mode: &str, folder: &Path) -> Result<()> {
    let mut target = Command::new(folder.join("workloads"));
    let mut target = target.arg("family").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let mut answers = BufReader::new(target.stdout.take().context("no pipe")?).lines();
    answers.next().context("the target did not start")??;

    let mut sampler = Command::new(if is_root() { "env" } else { "sudo" });
    sampler.current_dir(folder).arg(memsampler).args(["--pid", &target.id().to_string(), "-o", "leak.msrec"]);
    sampler.args(["--malloc", mode, "--sample-interval", "0", "--duration", "2m"]);
    let mut sampler = sampler.stdout(Stdio::null()).stderr(Stdio::piped()).spawn()?;
    let mut messages = BufReader::new(sampler.stderr.take().context("no pipe")?).lines().map_while(Result::ok);
    let is_attached =
        messages.by_ref().inspect(|line| eprintln!("    {line}")).any(|line| line.starts_with("attached"));
    // The target does its work once, and exits at the end of its input. That ends the recording.
    target.stdin.take().context("no pipe")?.write_all(b"\n")?;
    messages.for_each(|line| eprintln!("    {line}"));
    target.wait()?;
    ensure!(sampler.wait()?.success() && is_attached, "memsampler failed");

    let folded = output(command(memsampler).current_dir(folder).args(["report", "leak.msrec", "--format", "folded"]))?;
    let (frames, expected) = LEAK;
    let values = folded.lines().filter(|line| line.contains(frames)).filter_map(|line| line.rsplit_once(' '));
    let found: u64 = values.filter_map(|(_, value)| value.parse::<u64>().ok()).sum();
    ensure!(found == expected, "it found {found} bytes under {frames} and not {expected}:\n{folded}");
    Ok(())
}
