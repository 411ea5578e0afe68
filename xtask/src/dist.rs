//! What a release consists of.

mod archives;
mod binary;
mod check;
mod folder;
mod trial;

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use crate::shell::{command, run};
use crate::vm::{Machine, X86_64};
use archives::Release;

pub const USAGE: &str = "cargo xtask dist [--arch arm64] [--binary PATH] [--check] [--vm [CHECK...]]";

#[derive(Default)]
struct Options<'a> {
    flavour: Option<&'a str>,
    binary: Option<&'a Path>,
    checks_here: bool,
    checks_in_vm: Option<&'a [&'a str]>,
}

impl<'a> Options<'a> {
    fn parse(mut rest: &'a [&'a str]) -> Result<Self> {
        let mut options = Self::default();
        loop {
            match rest {
                [] => return Ok(options),
                ["--vm", names @ ..] => return Ok(Self { checks_in_vm: Some(names), ..options }),
                ["--check", later @ ..] => {
                    options.checks_here = true;
                    rest = later;
                }
                ["--arch", flavour, later @ ..] => {
                    options.flavour = Some(*flavour);
                    rest = later;
                }
                ["--binary", path, later @ ..] => {
                    options.binary = Some(Path::new(*path));
                    rest = later;
                }
                _ => bail!("usage: {USAGE}"),
            }
        }
    }
}

pub fn dist(arguments: &[&str]) -> Result<()> {
    let options = Options::parse(arguments)?;
    let machine = options.flavour.map_or(Some(&X86_64), Machine::named).with_context(|| format!("usage: {USAGE}"))?;
    ensure!(!(options.checks_here && machine.is_foreign()), "this machine cannot run that release; use --vm");
    let checks = options.checks_in_vm.map(|names| trial::choose(machine, names)).transpose()?;

    run(command("bash").arg("scripts/setup").args(machine.is_foreign().then_some("--arm64")))?;
    let binary = match options.binary {
        Some(path) => binary::adopt(machine, path)?,
        None => binary::build(machine)?,
    };
    let release = Release::pack(machine, binary)?;
    println!("{}\n{}", release.tarball.display(), release.deb.display());
    if options.checks_here {
        check::check(&release)?;
    }
    checks.map_or(Ok(()), |checks| trial::try_in_vm(machine, &release, &checks))
}
