//! Builds the programs in `tests/programs/ledger`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::support::*;

fn source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/programs/ledger").join(name)
}

/// Compiles a C program. Two tests that use the same one must share the result.
pub fn compiled(name: &str) -> PathBuf {
    let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    let mut compiler = Command::new("cc");
    compiler.args(["-O2", "-Wall", "-Werror", "-pthread", "-o"]).arg(&program).arg(source(&format!("{name}.c")));
    assert!(compiler.status().unwrap().success());
    program
}

fn only_folder_in(parent: PathBuf) -> PathBuf {
    parent.read_dir().unwrap().map(|entry| entry.unwrap().path()).find(|path| path.is_dir()).unwrap()
}

/// `GcHeap.cs`, compiled against .NET 6 so that every runtime can run it.
fn gc_heap_assembly(dotnet6: &Path) -> PathBuf {
    let assembly = Path::new(env!("CARGO_TARGET_TMPDIR")).join("GcHeap.dll");
    let sdk = samples(RUNTIMES[0]).join("root");
    let libraries = only_folder_in(dotnet6.join("shared/Microsoft.NETCore.App"));
    let mut compiler = Command::new(sdk.join("dotnet"));
    compiler.arg(only_folder_in(sdk.join("sdk")).join("Roslyn/bincore/csc.dll"));
    compiler.args(["-nologo", "-unsafe", &format!("-out:{}", assembly.display())]).arg(source("GcHeap.cs"));
    for library in ["System.Private.CoreLib", "System.Runtime", "System.Console"] {
        compiler.arg(format!("-reference:{}/{library}.dll", libraries.display()));
    }
    assert!(compiler.env("DOTNET_SYSTEM_GLOBALIZATION_INVARIANT", "1").status().unwrap().success());
    assembly
}

/// A running `GcHeap.cs`.
pub struct GcHeap {
    pub target: Target,
    /// The GC's own count of its committed bytes.
    pub committed: i64,
    /// The bytes of its objects.
    pub objects: i64,
    /// The hard limit, or else the machine's memory.
    pub available: i64,
    _config: NamedTempFile,
}

impl GcHeap {
    /// Fills each heap with `mib`. The `variables` get the prefix `DOTNET_`, and `properties` go into runtimeconfig.json.
    pub fn start(version: u32, mib: i64, variables: &[(&str, &str)], mut properties: Value) -> Option<Self> {
        static ASSEMBLY: LazyLock<Option<PathBuf>> = LazyLock::new(|| {
            runtimes().find(|&version| version == RUNTIMES[0])?;
            Some(gc_heap_assembly(&installed("dotnet-runtime6")?))
        });
        let assembly = ASSEMBLY.as_ref()?;
        let root = if version == 6 { installed("dotnet-runtime6")? } else { samples(version).join("root") };
        properties["System.Globalization.Invariant"] = true.into();
        let framework = json!({"name": "Microsoft.NETCore.App", "version": format!("{version}.0.0")});
        let config = NamedTempFile::with_suffix(".json").unwrap();
        let options = json!({"runtimeOptions": {"framework": framework, "configProperties": properties}});
        std::fs::write(&config, options.to_string()).unwrap();

        let mut command = Command::new(root.join("dotnet"));
        command.args(["exec", "--runtimeconfig"]).arg(config.path()).arg(assembly).arg(mib.to_string());
        command.envs(variables.iter().map(|(name, value)| (format!("DOTNET_{name}"), value)));
        let target = Target::start(&mut command);
        let [committed, objects, available] = target.greeting[..] else { panic!("{:?}", target.greeting) };
        Some(Self { target, committed, objects, available, _config: config })
    }
}
