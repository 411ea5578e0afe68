//! .NET without its diagnostics socket, as one more writer of jitdumps.

use super::*;
use crate::support::{dotnet_command, on_each_runtime};
#[cfg(target_arch = "x86_64")]
use crate::support::{installed, shared};

#[test]
fn a_jitdump_alone_gives_the_names() {
    on_each_runtime(|version| {
        let folder = tempfile::tempdir().unwrap();
        let mut command = dotnet_command(version, "Leaks.LargeMapping");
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

#[test]
#[cfg(target_arch = "x86_64")]
fn native_aot_has_whole_stacks_and_its_exceptions_come_to_no_harm() {
    let Some(_machine) = shared() else { return };
    let Some(library) = installed("native-aot.node") else { return };
    // The compiled C# is stripped. These are the frames that gdb's backtrace has.
    let methods = [0x6ee1d, 0x703f4, 0x77882, 0x729f0].map(|at| format!("Microsoft.JavaScript.NodeApi.node+{at:#x}"));
    let path: Vec<&str> = ["napi_register_module_v1"].into_iter().chain(methods.iter().map(String::as_str)).collect();
    for mode in ["probe", "shim"] {
        let run = Run::without(&["lost_stacks"], || {
            let mut node = Command::new("node");
            node.args([&program("node/leak.js"), "nativeAot"]).arg(&library);
            let (run, methods_in_trace) =
                record(Target::start(&mut node), &["--malloc", mode, "--sample-interval", "0"]);
            assert_eq!(methods_in_trace, [3], "{mode}");
            run
        });
        let buffers = super::node::buffers(&run).through(&path);
        assert_eq!(sum_in_order(&buffers, &["uv_run", path[0], "calloc"]), LEAKED, "{mode}");
        let reserved = run.folded("reserved");
        assert!(sum_in_order(&reserved, &["uv_run", path[0], "mmap"]) > reserved.total() / 2, "the GC's range");
        assert!(run.stdout.contains("\n  gc-heap "), "no row explains the reserved total in:\n{}", run.stdout);
    }
}
