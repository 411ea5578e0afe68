//! Running other programs.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

/// The top of the checkout.
pub fn root() -> &'static Path {
    let xtask = Path::new(env!("CARGO_MANIFEST_DIR"));
    xtask.parent().unwrap_or(xtask)
}

/// Where downloads are kept for all checkouts.
pub fn cache() -> Result<PathBuf> {
    let own = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    let all = own.or_else(|| Some(std::env::home_dir()?.join(".cache"))).context("set HOME or XDG_CACHE_HOME")?;
    std::fs::create_dir_all(all.join("memsampler"))?;
    Ok(all.join("memsampler"))
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// `program`, to be run at the top of the checkout.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.current_dir(root());
    command
}

pub fn run(command: &mut Command) -> Result<()> {
    finish(command.stdout(Stdio::inherit())).map(drop)
}

/// What it prints, without the last line break.
pub fn output(command: &mut Command) -> Result<String> {
    let text = String::from_utf8(finish(command)?)?;
    Ok(text.strip_suffix('\n').unwrap_or(&text).to_owned())
}

fn finish(command: &mut Command) -> Result<Vec<u8>> {
    let program = command.get_program().display().to_string();
    let output = command.stderr(Stdio::inherit()).output();
    let output = output.with_context(|| format!("cannot run {program}; install it"))?;
    ensure!(output.status.success(), "{program} failed");
    Ok(output.stdout)
}
