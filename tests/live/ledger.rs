//! Every resident byte has an owner, and the owners agree with what the target itself says.

mod cgroup;
mod gc_heaps;
pub mod programs;
mod settings;
mod stacks;

use std::process::Command;

use memsampler_process::keyed_number;
use serde_json::Value;

use crate::support::*;

pub fn owner(report: &Value, name: &str, field: &str) -> i64 {
    report["ledger"]["owners"].as_array().unwrap().iter().find(|owner| owner["owner"] == name).unwrap()[field]
        .as_i64()
        .unwrap()
}

#[track_caller]
pub fn assert_closes(report: &Value) {
    let (ledger, rss) = (&report["ledger"], report["ledger"]["rss"].as_i64().unwrap());
    let sum = ledger["owners"].as_array().unwrap().iter().map(|owner| owner["resident"].as_i64().unwrap()).sum();
    assert_near(sum, rss, 1, "the owners' sum");
    assert!(owner(report, "unknown", "resident") <= rss / 20, "{}", ledger["owners"]);
}

fn kernel_rss(target: &Target) -> i64 {
    keyed_number(&target.process.read_proc("smaps_rollup").unwrap(), "Rss").unwrap() as i64
}

#[track_caller]
fn assert_agrees_with_the_target(command: &mut Command) -> Value {
    let mut target = Target::start(command);
    // The first look starts the runtime's tracing code, which then stays.
    explain(&target);
    target.truth("collect");
    let (malloc, gc) = target.truth("collect");
    let rss = kernel_rss(&target);
    let report = explain(&target);
    assert_closes(&report);
    assert_near(report["ledger"]["rss"].as_i64().unwrap(), rss, 1, "RSS");
    assert_near(owner(&report, "malloc-in-use", "committed"), malloc, 5, "malloc");
    assert_near(owner(&report, "malloc-in-use", "resident"), malloc, 5, "malloc's pages");
    assert_near(owner(&report, "gc-heap", "committed"), gc, 5, "the GC heap");
    assert!(
        owner(&report, "thread-stacks", "committed") >= 20 * MIB && owner(&report, "runtime-code", "resident") > MIB
    );
    assert!(owner(&report, "gc-bookkeeping", "committed") > 0);
    assert_eq!(report["findings"], serde_json::json!([]));
    report["settings"].clone()
}

#[test]
fn owners_agree_with_the_target_under_each_setting() {
    on_each_runtime(|version| {
        let with = |variables: &[(&str, &str)]| {
            assert_agrees_with_the_target(dotnet_command(version, "Healthy.Steady").envs(variables.iter().copied()))
        };
        assert_eq!(with(&[("DOTNET_EnableWriteXorExecute", "0")])["server GC"], "off");
        assert_eq!(with(&[("DOTNET_gcConcurrent", "0"), ("MALLOC_ARENA_MAX", "2")])["MALLOC_ARENA_MAX"], "2");
        assert_eq!(with(&[("DOTNET_GCHeapHardLimit", "10000000")])["heap hard limit"], (256 * MIB).to_string());
        if std::thread::available_parallelism().unwrap().get() > 1 {
            let server = with(&[("DOTNET_gcServer", "1")]);
            assert_eq!([&server["server GC"], &server["DATAS"]], ["on", if version > 8 { "on" } else { "off" }]);
        }
    });
}

#[test]
fn a_single_file_host_has_its_ledger_and_its_names() {
    on_each_runtime(|version| {
        let host = |scenario| {
            let mut command = Command::new(samples(version).join("single/Shop"));
            command.arg(scenario);
            command
        };
        assert_agrees_with_the_target(&mut host("Healthy.Steady"));
        let mut target = Target::start(&mut host("Leaks.LargeMapping"));
        assert!(target.process.maps().unwrap().iter().all(|mapping| mapping.file_name() != "libcoreclr.so"));
        let live = Run::of_request(&mut target, EXACT).folded("malloc-live");
        let leak = live.through(&["Shop.Program.Main(string[])"]).through(&["Shop.Leaks.LoadCatalogue()"]);
        assert_near(leak.total(), 40 * MIB, 1, "the leak");
        leak.assert_whole_and_named(99);
    });
}

#[test]
fn the_cgroup_has_its_own_view() {
    on_each_runtime(|version| {
        let group = TestCgroup::with_limit(1000 * MIB);
        let report = explain(&Target::start(&mut group.wrap(&dotnet_command(version, "Healthy.Steady"))));
        let cgroup = |field: &str| report["ledger"]["cgroup"][field].as_i64().unwrap();
        assert_eq!((cgroup("limit"), cgroup("processes")), (1000 * MIB, 1));
        assert_near(
            cgroup("anonymous"),
            owner(&report, "gc-heap", "resident") + owner(&report, "malloc-in-use", "resident"),
            5,
            "anonymous",
        );
        assert_near(
            ["anonymous", "page_cache", "tmpfs", "kernel"].map(cgroup).iter().sum(),
            cgroup("usage"),
            5,
            "usage",
        );
        assert_eq!(report["settings"]["heap hard limit"], (750 * MIB).to_string());
    });
}

#[test]
fn explain_faults_nothing_in() {
    let Some(_machine) = shared() else { return };
    let mut target = Target::native(&["large", "128", "2000"]);
    let in_use = target.request()[0];
    let before = kernel_rss(&target);
    let report = explain(&target);
    // A page that the kernel is moving just then is missing from its count.
    assert!(kernel_rss(&target) - before < MIB / 8);
    assert_near(report["ledger"]["rss"].as_i64().unwrap(), before, 1, "RSS");
    assert_near(owner(&report, "malloc-in-use", "committed"), in_use, 1, "malloc");
    // Its last block is never touched.
    assert_near(owner(&report, "malloc-in-use", "resident"), in_use - 64 * MIB, 5, "malloc's pages");
    assert_near(owner(&report, "unknown", "resident"), 64 * MIB, 5, "mappings without a stack");
}

#[test]
fn mappings_with_a_stack_shared_memory_and_huge_pages() {
    let Some(_machine) = alone() else { return };
    let mut target = Target::native(&["pages"]);
    let run = Run::of_request(&mut target, &["--malloc", "off"]);
    let report = run.json();
    assert_closes(&report);
    assert_near(owner(&report, "other-mmap", "resident_change"), 400 * MIB, 2, "mapped");
    let huge: u64 = target.process.smaps().unwrap().iter().map(|mapping| mapping.usage.huge).sum();
    assert_near(owner(&report, "other-mmap", "huge_pages"), huge as i64, 5, "huge pages");
    assert_eq!(run.stdout.contains("huge pages"), huge > 0);
    assert_near(
        run.folded_with(&["--metric", "resident", "--where", "owner=other-mmap"]).total(),
        400 * MIB,
        2,
        "by label",
    );
    assert_eq!(
        owner(&Run::of_request(&mut Target::native(&["layers"]), &[]).json(), "shared-memory", "committed"),
        6 * MIB
    );
}

#[test]
fn the_gc_timeline_says_what_each_collection_did() {
    on_each_runtime(|version| {
        let mut target = Target::dotnet(version, "Healthy.Steady");
        let sampler = Sampler::attach(&target, &["--malloc", "off"]);
        let committed = target.truth("collect").1;
        let report = sampler.stop().json();
        let [gc] = &report["gc"].as_array().unwrap()[..] else { panic!("{}", report["gc"]) };
        assert_eq!(
            (&gc["generation"], &gc["reason"], &gc["background"]),
            (&2.into(), &"induced".into(), &false.into())
        );
        assert_eq!(gc["committed"], committed);
        assert_near(gc["sizes"]["large"].as_i64().unwrap(), 300 * 200_000, 5, "large objects");
        assert!(
            gc["pause_seconds"].as_f64().unwrap() > 0.0
                && gc["compacting"].is_boolean()
                && gc["memory_load_percent"].is_u64()
        );
    });
}
