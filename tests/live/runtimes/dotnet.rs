//! .NET without its diagnostics socket, as one more writer of jitdumps.

use super::*;
use crate::support::{dotnet_command, on_each_runtime};

#[test]
fn a_jitdump_alone_gives_the_names() {
    on_each_runtime(|version| {
        let (folder, mut command) = (tempfile::tempdir().unwrap(), dotnet_command(version, "Leaks.LargeMapping"));
        command.envs([("DOTNET_EnableDiagnostics_IPC", "0"), ("DOTNET_PerfMapEnabled", "2")]);
        // Otherwise .NET 10.0.0 fails to write a block of stubs that is only reserved, and closes the file.
        command.env("DOTNET_PerfMapStubGranularity", "2");
        let mut target = Target::start(command.env("DOTNET_PerfMapJitDumpPath", folder.path()));
        // Whatever the setting, the runtime may begin a perf map too.
        let _ = std::fs::remove_file(folder.path().join(format!("perf-{}.map", target.pid())));
        let live = Run::of_request(&mut target, EXACT).folded("malloc-live");
        let is_leak = |stack: &[String]| stack.iter().rev().take(4).all(|frame| !frame.contains("clr"));
        assert_eq!(live.through(&["Shop.Cart.Checkout(int, string)"]).sum_where(is_leak), MIB);
    });
}
