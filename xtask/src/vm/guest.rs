//! The description of one virtual machine.

use std::path::PathBuf;
use std::time::Duration;

use super::kernel::Kernel;
use super::machine::Machine;

/// An address in QEMU's own network.
pub const HOST_IN_GUEST: &str = "10.0.2.100:443";

/// The folder from which a guest has its root.
pub enum Root {
    /// The guest sees it read-only, and runs nothing but its command.
    Shared(PathBuf),
    /// The guest gets a copy on its disk, and boots the systemd in it.
    Booted(PathBuf),
}

/// The machine, the kernel and the command of one boot.
pub struct Guest<'a> {
    pub machine: &'a Machine,
    pub kernel: &'a Kernel,
    /// Beside this, it sees the checkout, read-only and at the same path as here.
    pub root: Root,
    /// A port of this machine's loopback, which it reaches at [`HOST_IN_GUEST`]. It can reach nothing else.
    pub host_port: Option<u16>,
    /// What it runs, at the top of the checkout.
    pub command: Vec<String>,
    pub time_limit: Duration,
}
