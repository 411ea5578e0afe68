//! The description of one virtual machine.

use std::path::PathBuf;
use std::time::Duration;

use super::kernel::Kernel;
use super::machine::Machine;

/// The machine, the kernel and the command of one boot.
pub struct Guest<'a> {
    pub machine: &'a Machine,
    pub kernel: &'a Kernel,
    /// The folder that it sees, read-only, as its root. It also sees the checkout, at the same path as here.
    pub root: PathBuf,
    /// What it runs, at the top of the checkout.
    pub command: Vec<String>,
    pub time_limit: Duration,
}
