//! Snapshots of managed heaps whose shape is known.

mod safety;
mod triggers;

use std::path::Path;

use tempfile::TempDir;

use crate::support::*;

/// A class with at most one field.
const SMALLEST: i64 = 24;
/// The default follows the size of the processor's cache.
const NO_EARLY_GC: (&str, &str) = ("DOTNET_GCgen0size", "4000000");

/// Runs memsampler, and gives its stdout and stderr.
#[track_caller]
fn succeed(arguments: &[&str]) -> (String, String) {
    let output = memsampler(arguments);
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(output.status.success(), "{stderr}");
    (stdout, stderr)
}

/// The paths in a file's snapshot.
fn paths(file: &str, options: &[&str]) -> Folded {
    Folded::of(Path::new(file), &[&["--metric", "gc-live"], options].concat())
}

/// The bytes of the objects whose path is exactly this, written with `;`.
fn at(paths: &Folded, path: &str) -> i64 {
    paths.sum_where(|frames| frames.join(";") == path)
}

struct Snapshot {
    path: String,
    stdout: String,
    stderr: String,
    _folder: TempDir,
}

impl Snapshot {
    #[track_caller]
    fn of(target: &Target, options: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("heap.msrec").to_str().unwrap().to_owned();
        let (stdout, stderr) = succeed(&[&["heap", "--exact", "--pid", &target.pid(), "-o", &path], options].concat());
        Self { path, stdout, stderr, _folder: folder }
    }

    /// Asserts that it is complete.
    #[track_caller]
    fn paths(&self, options: &[&str]) -> Folded {
        assert!(!self.stderr.contains("warning"), "{}", self.stderr);
        paths(&self.path, options)
    }
}

#[test]
fn the_diff_names_the_static_list_and_almost_nothing_else() {
    on_each_runtime(|version| {
        let mut target = Target::dotnet(version, "Heaps.Churn");
        target.request();
        let before = Snapshot::of(&target, &[]);
        (0..5).for_each(|_| drop(target.request()));
        let after = Snapshot::of(&target, &[]);

        let kept = "[static];Shop.Heaps.Kept;System.Collections.Generic.List<byte[]>;byte[][];byte[]";
        let old = before.paths(&[]);
        let new = after.paths(&[]);
        assert_eq!((at(&old, kept), at(&new, kept)), (200 * 10_024, 1200 * 10_024));
        let mut others: Vec<String> = old.0.iter().chain(&new.0).map(|(frames, _)| frames.join(";")).collect();
        others.sort();
        others.dedup();
        let noise: i64 =
            others.iter().filter(|path| *path != kept).map(|path| (at(&new, path) - at(&old, path)).abs()).sum();
        assert!(noise < 100_000, "{noise} bytes changed elsewhere");

        let (diff, _) = succeed(&["diff", &before.path, &after.path]);
        let top: String = diff.lines().take(8).collect();
        assert!(top.contains("Shop.Heaps.Kept") && top.contains("byte[]") && !diff.contains("Slots"), "{diff}");
    });
}

#[test]
fn each_object_is_under_its_real_holder() {
    on_each_runtime(|version| {
        let target = Target::dotnet(version, "Heaps.Shapes");
        let snapshot = Snapshot::of(&target, &[]);
        let all = snapshot.paths(&[]);
        let expected = [
            ("[static];Shop.Heaps.Chain;Shop.Heaps.Link", 1_000_000 * SMALLEST),
            ("[static];Shop.Heaps.Tree;Shop.Heaps.Branch", 4095 * 32),
            ("[static];Shop.Heaps.Ring;Shop.Heaps.Ping;Shop.Heaps.Pong", 1000 * SMALLEST),
            ("[static];Shop.Heaps.Strong;Shop.Heaps.AlsoWeak[];Shop.Heaps.AlsoWeak", SMALLEST),
            ("[static];Shop.Heaps.TheKey;Shop.Heaps.Key;[dependent handle];Shop.Heaps.Attached", SMALLEST),
            ("[static];Shop.Heaps.Orders.Cache;float[]", 4024),
            ("[static];Shop.Heaps.Prices.Cache;double[]", 8024),
            ("[handle];Shop.Heaps.InHandle", SMALLEST),
            ("[pinned handle];short[]", 100_024),
            ("[stack];Shop.Heaps.Local", SMALLEST),
        ];
        for (path, bytes) in expected {
            assert_eq!(at(&all, path), bytes, "{path} in {:?}", all.through(&[path.rsplit(';').next().unwrap()]));
        }
        assert_eq!(all.sum("Shop.Heaps.Ring"), 2000 * SMALLEST);
        assert_eq!([all.sum("Shop.Heaps.OnlyWeak"), all.sum("[root unknown]"), all.sum("[unknown type]")], [0; 3]);

        let finalizable = snapshot.paths(&["--where", "finalizable=yes"]);
        assert_eq!((finalizable.sum("Shop.Heaps.Resource"), finalizable.sum("Shop.Heaps.Link")), (300 * SMALLEST, 0));
        assert!(snapshot.stdout.contains("300 Shop.Heaps.Resource"), "{}", snapshot.stdout);
    });
}

#[test]
fn objects_have_the_generation_that_they_had_before_the_snapshot() {
    on_each_runtime(|version| {
        for server in ["0", "1"] {
            let target = Target::start(
                dotnet_command(version, "Heaps.Generations").envs([("DOTNET_gcServer", server), NO_EARLY_GC]),
            );
            let snapshot = Snapshot::of(&target, &[]);
            let of = |generation: &str| snapshot.paths(&["--where", &format!("generation={generation}")]);
            let count = |paths: Folded| ["Old", "Middle", "Young"].map(|age| paths.sum(&format!("Shop.Heaps.{age}")));
            let counts = ["0", "1", "2"].map(|generation| count(of(generation)).iter().sum::<i64>() / SMALLEST);
            assert_eq!(counts[..], target.greeting, "server GC: {server}");
            assert!(counts[0] >= 1000 && counts[2] >= 1000, "{counts:?}");
            assert_eq!(of("large").through(&["Shop.Heaps.Ages"]).sum("long[]"), 8 * MIB + 24);
            assert_eq!(of("pinned").through(&["Shop.Heaps.Ages"]).sum("ulong[]"), 824);
        }
    });
}

#[test]
fn dead_objects_wait_in_the_finalizer_queue() {
    on_each_runtime(|version| {
        let snapshot = Snapshot::of(&Target::dotnet(version, "Heaps.Queue"), &[]);
        assert_eq!(at(&snapshot.paths(&[]), "[finalizer queue];Shop.Heaps.Queued"), 500 * SMALLEST);
    });
}

#[test]
fn the_runtimes_own_analysis_shows_survivors_and_no_garbage() {
    on_each_runtime(|version| {
        let folder = tempfile::tempdir().unwrap();
        let settings = [("DOTNET_GCGenAnalysisGen", "0"), ("DOTNET_GCGenAnalysisBytes", "100000"), NO_EARLY_GC];
        let target = Target::start(dotnet_command(version, "Heaps.Promote").envs(settings).current_dir(&folder));
        let file = format!("{}/gcgenaware.{}.nettrace", folder.path().display(), target.pid());
        wait_until("the trace is whole", || Path::new(&format!("{file}.completed")).exists());
        let young = paths(&file, &["--where", "generation=0"]);
        assert_eq!(young.through(&["[static]", "Kept"]).through(&["byte[][]", "byte[]"]).total(), 400 * 10_024);
        // It is in the walk, since generation 2 was not collected, and a weak handle still points to it.
        let all = paths(&file, &[]);
        assert_eq!((all.sum("OnlyWeak"), all.sum("[root unknown]")), (0, 0));
    });
}
