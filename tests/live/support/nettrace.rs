//! Has a runtime write a `.nettrace` file.

use std::path::PathBuf;

use tempfile::TempDir;

use super::{Target, dotnet_command};

/// The providers of dotnet-trace's profiles.
pub const GC_COLLECT: &str = "Microsoft-Windows-DotNETRuntime:0x1:4";
pub const GC_VERBOSE: &str = "Microsoft-Windows-DotNETRuntime:0x8003:5";

/// Runs the scenario until `drive` returns.
pub fn nettrace(version: u32, scenario: &str, providers: &str, drive: impl FnOnce(&mut Target)) -> (TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("test.nettrace");
    let mut command = dotnet_command(version, scenario);
    command.env("DOTNET_EnableEventPipe", "1").env("DOTNET_EventPipeOutputStreaming", "1");
    let mut target =
        Target::start(command.env("DOTNET_EventPipeConfig", providers).env("DOTNET_EventPipeOutputPath", &path));
    drive(&mut target);
    assert!(target.finish().success());
    (folder, path)
}
