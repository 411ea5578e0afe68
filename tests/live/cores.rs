//! `explain --core`, against `explain --pid` on the same quiet process.

use std::fs::{File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use memsampler_render::Format;
use rustix::process::{Pid, Resource, Rlimit, Signal};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::*;

const SECRET: &str = "Hunter2Swordfish";
/// The `Route`s and the `Reply`s of `grown.cc`.
const COUNT: i64 = 2500;
const NOBODY: u32 = 65534;

/// `grown.cc`, which runs in a folder of its own.
struct Grown {
    target: Target,
    folder: TempDir,
}

impl Grown {
    fn start(arguments: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let program = folder.path().join("grown");
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs/heaps/grown.cc");
        run(Command::new("c++").args(["-O1", "-Wl,--build-id", source, "-o"]).arg(&program));
        let target = Target::start(Command::new(program).args(arguments).env("SECRET", SECRET).current_dir(&folder));
        Self { target, folder }
    }

    fn gcore(&self) -> PathBuf {
        let prefix = self.folder.path().join("gcore");
        run(Command::new("gcore").env_remove("DEBUGINFOD_URLS").arg("-o").arg(&prefix).arg(self.target.pid()));
        prefix.with_extension(self.target.pid())
    }

    /// Ends the program. There is no core if the machine sends its cores elsewhere, which a test must not change.
    fn kernel_core(&mut self) -> Option<PathBuf> {
        let pattern = std::fs::read_to_string("/proc/sys/kernel/core_pattern").unwrap();
        let limit = rustix::process::getrlimit(Resource::Core).maximum;
        if pattern.contains(['/', '|', '@']) || limit.is_some() {
            println!("the kernel writes no core into the working folder here; the unit tests cover its form");
            return None;
        }
        let files = || Vec::from_iter(std::fs::read_dir(&self.folder).unwrap().map(|entry| entry.unwrap().path()));
        let before = files();
        let pid = Pid::from_raw(self.target.process.pid() as i32);
        rustix::process::prlimit(pid, Resource::Core, Rlimit { current: None, maximum: None }).unwrap();
        self.target.process.signal(Signal::ABORT).unwrap();
        self.target.finish();
        Some(files().into_iter().find(|file| !before.contains(file)).expect("the kernel has written a core"))
    }
}

#[track_caller]
fn run(command: &mut Command) -> Vec<u8> {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

#[track_caller]
fn json_of(command: &mut Command, core: &Path) -> Value {
    serde_json::from_slice(&run(command.args(["--format", "json", "--core"]).arg(core))).unwrap()
}

#[track_caller]
fn explain_core(core: &Path) -> Value {
    json_of(Command::new(MEMSAMPLER).arg("explain"), core)
}

/// The sum of `field` over the entries of `list` whose `key` is `name`.
fn total(list: &Value, key: &str, name: &str, field: &str) -> i64 {
    let entries = list.as_array().unwrap().iter().filter(|entry| entry[key] == name);
    entries.map(|entry| entry[field].as_i64().unwrap()).sum()
}

fn of_type(report: &Value, name: &str, field: &str) -> i64 {
    total(&report["contents"], "type", name, field)
}

fn resident(report: &Value, owner: &str) -> i64 {
    total(&report["ledger"]["owners"], "owner", owner, "resident")
}

fn finding_kinds(report: &Value) -> Vec<&Value> {
    report["findings"].as_array().unwrap().iter().map(|finding| &finding["kind"]).collect()
}

fn warnings(report: &Value) -> String {
    report["quality"]["warnings"].to_string()
}

#[track_caller]
fn assert_nothing_is_lost(report: &Value) {
    assert_eq!(total(&report["contents"], "root", "lost", "bytes"), 0, "{}", report["contents"]);
    assert!(finding_kinds(report).is_empty(), "{}", report["findings"]);
}

#[test]
fn the_cores_of_gcore_and_the_kernel_give_the_live_answer() {
    let Some(_machine) = shared() else { return };
    let mut grown = Grown::start(&[]);
    let live = explain(&grown.target);
    for core in [grown.gcore()].into_iter().chain(grown.kernel_core()) {
        let report = explain_core(&core);
        assert_eq!((&report["process"], warnings(&report)), (&live["process"], "[]".to_owned()));
        assert_near(resident(&report, "malloc-in-use"), resident(&live, "malloc-in-use"), 1, "malloc-in-use");
        assert_eq!(report["contents"][1]["holder"], json!(["routes", "Route"]));
        assert_eq!(of_type(&report, "Route", "blocks"), COUNT);
        assert_near(of_type(&report, "Reply", "unreachable"), of_type(&live, "Reply", "bytes"), 1, "lost");
        assert_eq!((&report["verdict"], finding_kinds(&report)), (&json!("problem"), finding_kinds(&live)));
        assert!(!report.to_string().contains(&format!("--pid {}", grown.target.pid())));
        assert!(report["ledger"]["cgroup"].is_null());

        let file = File::options().write(true).open(&core).unwrap();
        file.set_len(file.metadata().unwrap().len() / 2).unwrap();
        let half = explain_core(&core);
        assert!(warnings(&half).contains("truncated"));
        assert_near(resident(&half, "malloc-in-use"), resident(&live, "malloc-in-use") / 2, 15, "what is left");
        let listed = total(&half["contents"], "owner", "malloc-in-use", "bytes");
        assert_near(listed, resident(&half, "malloc-in-use"), 5, "its blocks");
        assert_nothing_is_lost(&half);
    }
}

#[test]
fn memory_that_the_kernel_omits_makes_no_block_lost() {
    let Some(_machine) = shared() else { return };
    let mut grown = Grown::start(&["hide-keys"]);
    let Some(core) = grown.kernel_core() else { return };
    let report = explain_core(&core);
    assert!(warnings(&report).contains("MADV_DONTDUMP"));
    assert_eq!(of_type(&report, "Key", "blocks"), COUNT);
    assert_nothing_is_lost(&report);
}

#[test]
fn any_user_can_explain_a_core_and_no_format_holds_its_data() {
    let Some(_machine) = shared() else { return };
    let grown = Grown::start(&[]);
    let core = grown.gcore();
    // The build may lie in root's home.
    let copy = grown.folder.path().join("memsampler");
    std::fs::hard_link(MEMSAMPLER, &copy).or_else(|_| std::fs::copy(MEMSAMPLER, &copy).map(drop)).unwrap();
    for path in [grown.folder.path(), &grown.folder.path().join("grown"), &core] {
        std::fs::set_permissions(path, Permissions::from_mode(0o755)).unwrap();
    }
    for (format, name, _) in Format::ALL {
        let mut command = Command::new(&copy);
        command.uid(NOBODY).gid(NOBODY).args(["explain", "--format", name, "--core"]).arg(&core);
        let mut bytes = run(&mut command);
        if format == Format::Pprof {
            let packed = grown.folder.path().join("profile.gz");
            std::fs::write(&packed, bytes).unwrap();
            bytes = run(Command::new("gzip").arg("-dc").arg(packed));
        }
        let output = String::from_utf8_lossy(&bytes);
        assert!(!output.is_empty() && !output.contains(SECRET), "{name}");
        assert!(format != Format::Text || output.contains("routes > Route"), "{output}");
    }
}

#[test]
fn another_build_is_not_used_and_a_sysroot_mends_that() {
    let Some(_machine) = shared() else { return };
    let grown = Grown::start(&[]);
    let core = grown.gcore();
    let sysroot = tempfile::tempdir().unwrap();
    let mappings = grown.target.process.maps().unwrap();
    for mapping in mappings.iter().filter(|mapping| mapping.executable && !mapping.is_anonymous()) {
        let copy = sysroot.path().join(mapping.name.trim_start_matches('/'));
        std::fs::create_dir_all(copy.parent().unwrap()).unwrap();
        std::fs::copy(&mapping.name, copy).unwrap();
    }
    let program = grown.folder.path().join("grown");
    std::fs::remove_file(&program).unwrap();
    std::fs::copy("/bin/true", &program).unwrap();

    let report = explain_core(&core);
    assert!(warnings(&report).contains("grown") && warnings(&report).contains("--sysroot"));
    assert_eq!(of_type(&report, "Route", "blocks"), 0);
    let report = json_of(Command::new(MEMSAMPLER).args(["explain", "--sysroot"]).arg(sysroot.path()), &core);
    assert_eq!((of_type(&report, "Route", "blocks"), warnings(&report)), (COUNT, "[]".to_owned()));
}

#[test]
fn both_kinds_of_createdump_give_the_live_answer() {
    on_each_runtime(|version| {
        // Without tiers, nothing is compiled in the background.
        let mut target = Target::start(dotnet_command(version, "Heaps.Steps").env("DOTNET_TieredCompilation", "0"));
        target.request();
        let mappings = target.process.maps().unwrap();
        let runtime = mappings.iter().find(|mapping| mapping.file_name() == "libcoreclr.so").unwrap();
        let folder = tempfile::tempdir().unwrap();
        let cores = ["--withheap", "--full"].map(|kind| {
            let core = folder.path().join(kind);
            let mut createdump = Command::new(Path::new(&runtime.name).with_file_name("createdump"));
            run(createdump.args([kind, "-f"]).arg(&core).arg(target.pid()).stdin(Stdio::null()));
            (kind, core)
        });
        // This comes last, since the runtime allocates when it is asked for its version, after the census.
        let live = explain(&target);
        for (kind, core) in cores {
            let report = explain_core(&core);
            let [largest, expected] = [&report, &live].map(|report| &report["contents"][0]);
            assert!(largest["type"] == "byte[]" && largest["holder"][0] == "Shop.Heaps.Kept", "{largest}");
            assert_eq!((&largest["holder"], &largest["bytes"]), (&expected["holder"], &expected["bytes"]));
            assert_near(resident(&report, "gc-heap"), resident(&live, "gc-heap"), 5, "gc-heap");
            assert_near(resident(&report, "malloc-in-use"), resident(&live, "malloc-in-use"), 30, "malloc-in-use");
            assert_eq!(warnings(&report).contains("--full"), kind == "--withheap", "{}", warnings(&report));
        }
    });
}

#[test]
fn a_file_that_is_no_core_gets_a_remedy() {
    let packed = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&packed, b"\x28\xb5\x2f\xfd\x04\x58").unwrap();
    for (path, remedy) in [(packed.path().to_str().unwrap(), "zstd -d"), (MEMSAMPLER, "gcore"), ("/", "to a file")] {
        let output = memsampler(&["explain", "--core", path]);
        let error = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(1) && error.contains(path) && error.contains(remedy), "{error}");
    }
}
