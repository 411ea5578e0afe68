//! A real program for every finding, and healthy programs that get none.

mod advice;
mod lazy_free;

use std::process::Command;

use rustix::process::{Pid, setpriority_process};
use serde_json::Value;

use crate::dotnet::{CHECKOUT, load};
use crate::support::*;

fn start(command: &mut Command) -> Target {
    let target = Target::start(command);
    // Its growth would really level off whenever another test takes the processors.
    setpriority_process(Pid::from_raw(target.process.pid() as i32), -15).unwrap();
    target
}

fn record(command: &mut Command, options: &[&str]) -> Run {
    Sampler::attach(&start(command), &[&["--duration", "12s"], options].concat()).wait()
}

/// For a trouble that waits to be asked, since a slow attach would miss its peak or its rare full GCs.
fn record_from_its_start(command: &mut Command, options: &[&str]) -> Run {
    let mut target = start(command);
    let sampler = Sampler::attach(&target, &[&["--duration", "12s"], options].concat());
    target.send("");
    sampler.wait()
}

/// Asserts that the first finding is of this kind, and blames this method if one is given.
#[track_caller]
pub fn assert_first(report: &Value, kind: &str, method: Option<&str>) {
    let first = &report["findings"][0];
    assert_eq!(first["kind"], kind, "{}", report["findings"]);
    assert!(method.is_none_or(|method| first["stack"].as_array().unwrap().contains(&method.into())), "{first}");
    assert!(first["summary"].as_str().unwrap().len() > 40 && first["advice"].as_str().unwrap().len() > 40);
    // Each of these programs has only just started, so only lost blocks are certain.
    let mut findings = report["findings"].as_array().unwrap().iter();
    assert!(findings.all(|finding| finding["confidence"] != "high" || finding["lost"] == true));
    crate::ledger::assert_closes(report);
}

macro_rules! troubles {
    ($record:ident; $($test:ident: $scenario:literal $(with $key:literal = $value:literal)? => $kind:literal, $method:expr;)*) => {$(
        #[test]
        fn $test() {
            on_each_runtime(|version| {
                let mut command = dotnet_command(version, concat!("Troubles.", $scenario));
                $(command.env($key, $value);)?
                assert_first(&$record(&mut command, &[]).json(), $kind, $method);
            });
        }
    )*};
}

troubles! {
    record;
    kept_streams: "KeptStreams" => "native-leak", Some("Shop.Cart.CompressInvoice()");
    finalizer_blocked: "FinalizerBlocked" => "finalizer-blocked", Some("Shop.Connection.ReturnToPool()");
    backlog_before_any_gc: "BacklogWithoutGc" => "finalizer-backlog", Some("Shop.Troubles.CompressAndForget()");
    backlog_between_gcs: "BacklogWithGc" => "finalizer-backlog", Some("Shop.Troubles.CompressAndForget()");
    serializers: "Serializers" => "code-growth", Some("Shop.Troubles.ExportInvoice()");
    dynamic_methods: "DynamicMethods" => "code-growth", Some("Shop.Troubles.CompileRule()");
    threads: "Threads" => "thread-growth", Some("Shop.Troubles.StartListener()");
    managed_leak: "ManagedLeak" => "managed-leak", None;
    gc_fragmentation: "Fragmentation" => "gc-fragmentation", None;
}

troubles! {
    record_from_its_start;
    leaked_mappings: "MappingLeak" => "native-leak", Some("Shop.Troubles.MapBuffer()");
    allocator_retention: "AllocatorRetention" => "allocator-retention", Some("Shop.Troubles.DecodeBatch()");
    managed_leak_with_only_natural_gcs: "UnaidedManagedLeak" => "managed-leak", None;
    gc_retention: "GcRetention" with "DOTNET_GCRetainVM" = "1" => "gc-retention", None;
}

#[test]
fn gc_not_run() {
    on_each_runtime(|version| {
        let mut command = dotnet_command(version, "Troubles.GcNotRun");
        command.env("DOTNET_GCgen0size", "10000000");
        // A look shows that this is garbage, and so little of it is no trouble.
        let looked = record(&mut command, &[]);
        assert_healthy(&looked);
        assert!(looked.stdout.contains("garbage"), "{}", looked.stdout);
        let report = record(&mut command, &["--no-contents"]).json();
        assert_first(&report, "gc-not-run", None);
        advice::assert_hard_limit_works(&report, version);
    });
}

#[test]
fn native_leak_with_its_rate_and_the_time_left() {
    on_each_runtime(|version| {
        let group = TestCgroup::with_limit(600 * MIB);
        let run = record(&mut group.wrap(&dotnet_command(version, "Troubles.NativeLeak")), &["--malloc", "probe"]);
        let report = run.json();
        assert_first(&report, "native-leak", Some(CHECKOUT));
        let number = |path| report.pointer(path).unwrap().as_f64().unwrap() as i64;
        assert_near(number("/findings/0/bytes"), number("/ledger/rss_change"), 15, "bytes");
        assert_near(number("/findings/0/bytes_per_second") * 12, number("/findings/0/bytes"), 15, "rate");
        let left = (600 * MIB - number("/ledger/cgroup/anonymous")) / number("/findings/0/bytes_per_second");
        assert_near(number("/findings/0/seconds_to_limit"), left, 10, "time left");
        assert!(report["findings"][0]["summary"].as_str().unwrap().contains("nothing alive points to"));
        assert!(
            run.stdout.lines().nth(2).unwrap().starts_with("1. native-leak") && run.stdout.lines().count() < 60,
            "{}",
            run.stdout
        );
    });
}

#[test]
fn without_malloc_samples_a_leak_has_no_culprit() {
    on_each_runtime(|version| {
        let report = record(&mut dotnet_command(version, "Troubles.NativeLeak"), &["--malloc", "off"]).json();
        assert_first(&report, "native-leak", None);
        assert_eq!(report["findings"][0]["stack"], serde_json::json!([]));
    });
}

#[test]
fn high_memory_load() {
    on_each_runtime(|version| {
        let group = TestCgroup::with_limit(800 * MIB);
        let mut command = group.wrap(dotnet_command(version, "Troubles.HighLoad").arg((730 * MIB).to_string()));
        assert_first(&record(&mut command, &[]).json(), "high-memory-load", None);
    });
}

#[test]
fn page_cache() {
    on_each_runtime(|version| {
        let group = TestCgroup::with_limit(2000 * MIB);
        let log = tempfile::NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let report = record(&mut group.wrap(dotnet_command(version, "Troubles.PageCache").arg(log.path())), &[]).json();
        assert_first(&report, "page-cache", None);
        // The kernel may drop some of the cache at any time.
        let found = report["findings"][0]["bytes"].as_i64().unwrap();
        let written = log.as_file().metadata().unwrap().len();
        assert!((group.cached() * 8 / 10..written as i64 * 12 / 10).contains(&found), "{found} of {written}");
    });
}

#[test]
fn map_count() {
    on_each_runtime(|version| {
        assert_first(&record(&mut dotnet_command(version, "Troubles.MapCount"), &[]).json(), "map-count", None)
    });
}

#[test]
fn explain_finds_what_happened_before_it_looked() {
    on_each_runtime(|version| {
        let blocked = explain(&Target::dotnet(version, "Troubles.FinalizerBlocked"));
        assert_first(&blocked, "finalizer-blocked", Some("Shop.Connection.ReturnToPool()"));
        let retained = explain(&Target::dotnet(version, "Troubles.EarlierRetention"));
        assert_first(&retained, "allocator-retention", None);
        assert_near(retained["findings"][0]["bytes"].as_i64().unwrap(), 1485 * 100_000, 5, "retained");
        assert!(retained["next_steps"][0].as_str().unwrap().contains("--duration"));
    });
}

#[track_caller]
fn assert_healthy(run: &Run) {
    assert!(run.json()["findings"] == serde_json::json!([]) && run.stdout.contains("No findings."), "{}", run.stdout);
    crate::ledger::assert_closes(&run.json());
}

macro_rules! healthy {
    ($($test:ident: $scenario:literal;)*) => {$(
        #[test]
        fn $test() {
            on_each_runtime(|version| assert_healthy(&record(&mut dotnet_command(version, $scenario), &[])));
        }
    )*};
}

healthy! {
    a_cache_that_has_filled_is_healthy: "Healthy.FullCache";
    a_cache_that_fills_and_levels_off_is_healthy: "Healthy.FillingCache";
    disposed_streams_are_healthy: "Healthy.DisposedStreams";
    a_heap_that_shrinks_again_is_healthy: "Healthy.Batches";
}

#[test]
fn a_loaded_service_is_not_condemned_while_cold_and_is_healthy_once_warm() {
    let Some(_machine) = alone() else { return };
    for version in runtimes() {
        let service = Target::start(dotnet_command(version, "Web.Serve").env("DOTNET_gcServer", "1"));
        let under_load = || {
            let sampler = Sampler::attach(&service, &[]);
            load(&service, "order", 12);
            sampler.stop()
        };
        assert!(
            under_load().json()["findings"].as_array().unwrap().iter().all(|finding| finding["confidence"] != "high")
        );
        assert_healthy(&under_load());
    }
}

#[test]
fn a_glimpse_says_how_long_to_wait() {
    let Some(_machine) = shared() else { return };
    let run = Sampler::attach(&Target::native(&["peak"]), &["--duration", "1s"]).wait();
    assert!(run.stdout.contains("too short to show a trend"), "{}", run.stdout);
}

#[test]
fn one_buffer_that_keeps_growing_is_a_leak_and_one_large_block_is_not() {
    let Some(_machine) = shared() else { return };
    assert_first(&Run::of_request(&mut Target::native(&["buffer"]), &[]).json(), "native-leak", Some("buffer"));
    assert_healthy(&Run::of_request(&mut Target::native(&["step"]), &[]));
}

#[test]
fn under_another_malloc_only_samples_name_a_culprit() {
    let Some(_machine) = alone() else { return };
    let report = |mode| {
        let mut target = Target::start(
            Command::new(Target::program())
                .args(["paced", "10000000", "40000", "12"])
                .env("LD_PRELOAD", "libjemalloc.so.2"),
        );
        Run::of_request(&mut target, &["--malloc", mode]).json()
    };
    let blind = report("off");
    assert_eq!(blind["findings"][0]["stack"], serde_json::json!([]), "{}", blind["headline"]);
    assert!(blind["next_steps"][0].as_str().unwrap().contains("--malloc"), "{}", blind["next_steps"]);
    assert!(report("shim")["findings"][0]["stack"].as_array().unwrap().contains(&"replacing".into()));
}
