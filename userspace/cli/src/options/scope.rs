//! The options that say which processes a recording, `explain` or `top` is about.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use clap::{Args, ValueHint};
use memsampler_process::{Process, Scope, Service};
use memsampler_runtimes::detect::{find_process, find_service};

#[derive(Args)]
pub struct ScopeArgs {
    /// All processes in this cgroup and beneath it, in place of --pid: its folder, or its path as in /proc/PID/cgroup
    #[arg(long, value_name = "PATH", value_hint = ValueHint::DirPath, conflicts_with_all = ["pid", "no_children"])]
    pub cgroup: Option<PathBuf>,
    /// Keep to the one process, and leave out its descendants
    #[arg(long)]
    pub no_children: bool,
}

impl ScopeArgs {
    /// For a command that takes only one process.
    pub const ALONE: Self = Self { cgroup: None, no_children: true };

    /// The running service that `--cgroup` or `pid` names, if either is given.
    pub fn find(&self, pid: Option<&str>) -> Result<Option<Service>> {
        let service = match (&self.cgroup, pid) {
            (Some(path), _) => memsampler_process::find_cgroup(path)?,
            (None, Some(wanted)) if self.no_children => {
                Service { main: Arc::new(find_process(wanted)?), scope: Scope::Alone }
            }
            (None, Some(wanted)) => find_service(wanted)?,
            (None, None) => return Ok(None),
        };
        Ok(Some(service))
    }

    /// The service of a command that has just been started.
    pub fn of_command(&self, main: Arc<Process>) -> Service {
        Service { main, scope: if self.no_children { Scope::Alone } else { Scope::Descendants } }
    }
}
