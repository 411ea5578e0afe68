//! The arguments of `cargo xtask score`.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};

#[derive(Default)]
pub struct Options {
    pub binary: Option<PathBuf>,
    pub late: bool,
    pub jobs: usize,
    pub keep: Option<PathBuf>,
    pub replay: Option<PathBuf>,
    pub names: Vec<String>,
}

impl Options {
    pub fn parse(arguments: &[&str]) -> Result<Self> {
        let mut options = Self { jobs: 6, ..Self::default() };
        let mut arguments = arguments.iter().copied();
        while let Some(argument) = arguments.next() {
            let mut value = || arguments.next().with_context(|| format!("{argument} needs a value"));
            match argument {
                "--binary" => options.binary = Some(value()?.into()),
                "--late" => options.late = true,
                "--jobs" => options.jobs = value()?.parse().context("--jobs needs a number")?,
                "--keep" => options.keep = Some(value()?.into()),
                "--replay" => options.replay = Some(value()?.into()),
                _ if argument.starts_with('-') => bail!("there is no option {argument}"),
                name => options.names.push(name.to_owned()),
            }
        }
        ensure!(options.jobs > 0, "--jobs must be at least 1");
        ensure!(options.replay.is_none() || !options.late, "--replay does not go with --late");
        Ok(options)
    }
}
