//! What a release consists of.

mod archives;
mod binary;
mod check;
mod folder;
mod trial;

use std::path::Path;

use anyhow::{Result, bail};

use crate::shell::{command, run};
use archives::Release;

pub const USAGE: &str = "cargo xtask dist [--binary PATH] [--check] [--vm [CHECK...]]";

#[derive(Default)]
struct Options<'a> {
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
    let checks = options.checks_in_vm.map(trial::choose).transpose()?;

    run(command("bash").arg("scripts/setup"))?;
    let binary = match options.binary {
        Some(path) => binary::adopt(path)?,
        None => binary::build()?,
    };
    let release = Release { tarball: archives::tarball(&binary)?, deb: archives::deb(&binary)? };
    println!("{}\n{}", release.tarball.display(), release.deb.display());
    if options.checks_here {
        check::check(&release)?;
    }
    checks.map_or(Ok(()), |checks| trial::try_in_vm(&release, &checks))
}
