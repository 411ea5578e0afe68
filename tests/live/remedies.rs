//! Each remedy that the advice gives, tried on a program of the corpus: its memory falls, and it still works.

use memsampler_corpus::{build, case, command};

use crate::support::{MIB, Target, explain, shared, wait_until};

const TRIM_THRESHOLD: (&str, &str) = ("MALLOC_TRIM_THRESHOLD_", "131072");
const ARENA_MAX: (&str, &str) = ("MALLOC_ARENA_MAX", "2");
/// Runs the program as it would be after the change to its code that the advice asks for.
const FIXED: (&str, &str) = ("CORPUS_FIXED", "1");

/// Starts a case, which takes `steps` at full speed and then rests.
fn start(name: &str, steps: u32, settings: &[(&str, &str)]) -> Target {
    let case = case(name).unwrap();
    build(&case).unwrap();
    let mut command = command(&case).unwrap();
    command.env("CORPUS_HEAD_START", steps.to_string()).env("CORPUS_SECONDS", "0");
    Target::start(command.envs(settings.iter().copied()))
}

/// Checks that one look at `target` gives advice with these words.
#[track_caller]
fn assert_advises(target: &Target, words: &str) {
    let report = explain(target);
    let advice = report["findings"][0]["advice"].as_str().unwrap_or_default();
    assert!(advice.contains(words), "{} {}", report["headline"], report["findings"]);
}

/// Has the program make its runtime's call that gives memory back.
fn release(target: &mut Target) {
    target.send("release");
    target.expect("done");
}

fn rss(target: &Target) -> i64 {
    let status = target.process.read_proc("status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
    1024 * line.trim_end_matches("kB").trim().parse::<i64>().unwrap()
}

/// Waits until `target` is smaller than `before` by `mib`, and has it do more work.
#[track_caller]
fn assert_helps(mut target: Target, before: i64, mib: i64) {
    wait_until(&format!("RSS is {mib} MiB below {} MiB", before / MIB), || rss(&target) < before - mib * MIB);
    println!("RSS fell from {} to {} MiB", before / MIB, rss(&target) / MIB);
    for _ in 0..10 {
        target.send("step");
        target.expect("done");
    }
    assert!(target.finish().success());
}

#[track_caller]
fn assert_does_not_help(target: &Target, before: i64) {
    let after = rss(target);
    assert!(after > before / 10 * 8, "RSS fell from {} to {} MiB", before / MIB, after / MIB);
}

#[test]
fn only_malloc_trim_frees_pages_between_live_blocks() {
    let Some(_machine) = shared() else { return };
    let mut bad = start("c-glibc-holes", 1, &[]);
    assert_advises(&bad, "malloc_trim(0)");
    let before = rss(&bad);
    assert_does_not_help(&start("c-glibc-holes", 1, &[TRIM_THRESHOLD, ARENA_MAX]), before);
    release(&mut bad);
    assert_helps(bad, before, 40);
}

#[test]
fn only_the_trim_threshold_frees_the_top_of_an_arena() {
    let Some(_machine) = shared() else { return };
    let bad = start("c-glibc-top", 1, &[]);
    assert_advises(&bad, "MALLOC_TRIM_THRESHOLD_=131072");
    let mut others = start("c-glibc-top", 1, &[ARENA_MAX]);
    release(&mut others);
    assert_does_not_help(&others, rss(&bad));
    assert_helps(start("c-glibc-top", 1, &[TRIM_THRESHOLD]), rss(&bad), 40);
}

#[test]
fn only_fewer_arenas_share_small_holes() {
    let Some(_machine) = shared() else { return };
    let bad = start("c-glibc-arenas", 1, &[]);
    assert_advises(&bad, "MALLOC_ARENA_MAX=2");
    let mut others = start("c-glibc-arenas", 1, &[TRIM_THRESHOLD]);
    release(&mut others);
    assert_does_not_help(&others, rss(&bad));
    assert_helps(start("c-glibc-arenas", 1, &[ARENA_MAX]), rss(&bad), 40);
}

#[test]
fn jemallocs_background_thread_purges_an_idle_process() {
    let Some(_machine) = shared() else { return };
    let bad = start("c-jemalloc-idle", 1, &[]);
    assert_advises(&bad, "background_thread:true");
    let before = rss(&bad);
    assert_helps(start("c-jemalloc-idle", 1, &[("MALLOC_CONF", "background_thread:true")]), before, 40);
    // As much time has passed without the thread.
    assert_does_not_help(&bad, before);
}

#[test]
fn tcmalloc_and_mimalloc_give_pages_back_at_once_if_told_to() {
    let Some(_machine) = shared() else { return };
    for (library, variable, value) in [
        ("libtcmalloc_minimal.so.4", "TCMALLOC_AGGRESSIVE_DECOMMIT", "1"),
        ("libmimalloc.so.2", "MIMALLOC_DECOMMIT_DELAY", "0"),
    ] {
        let bad = start("c-tcmalloc-burst", 1, &[("LD_PRELOAD", library)]);
        assert_advises(&bad, &format!("{variable}={value}"));
        assert_helps(start("c-tcmalloc-burst", 1, &[("LD_PRELOAD", library), (variable, value)]), rss(&bad), 30);
    }
}

#[test]
fn disposing_streams_frees_their_native_memory() {
    let Some(_machine) = shared() else { return };
    let bad = start("dotnet-streams", 300, &[]);
    assert_advises(&bad, "Dispose");
    assert_helps(start("dotnet-streams", 300, &[FIXED]), rss(&bad), 25);
}

#[test]
fn an_aggressive_collection_gives_a_spike_back() {
    let Some(_machine) = shared() else { return };
    // A server GC's budget is so large that one look cannot call the memory unneeded.
    let mut bad = start("dotnet-spike", 1, &[("DOTNET_gcServer", "0")]);
    assert_advises(&bad, "GCCollectionMode.Aggressive");
    let before = rss(&bad);
    release(&mut bad);
    assert_helps(bad, before, 40);
}

#[test]
fn the_pinned_object_heap_lets_regions_go() {
    let Some(_machine) = shared() else { return };
    let mut bad = start("dotnet-pinned", 1, &[]);
    assert_advises(&bad, "pinned: true");
    let before = rss(&bad);
    release(&mut bad);
    assert_does_not_help(&bad, before);
    let mut fixed = start("dotnet-pinned", 1, &[FIXED]);
    release(&mut fixed);
    assert_helps(fixed, before, 60);
}

#[test]
fn a_collectible_context_unloads_its_assemblies() {
    let Some(_machine) = shared() else { return };
    let bad = start("dotnet-plugins", 1100, &[]);
    assert_advises(&bad, "collectible");
    assert_helps(start("dotnet-plugins", 1100, &[FIXED]), rss(&bad), 15);
}

#[test]
fn a_limit_on_cached_nio_buffers_frees_each_threads_copy() {
    let Some(_machine) = shared() else { return };
    // Each of the 100 threads must get a write, also one that starts late.
    const STEPS: u32 = 3000;
    let bad = start("java-nio", STEPS, &[]);
    let limit = ("JAVA_TOOL_OPTIONS", "-Djdk.nio.maxCachedBufferSize=262144");
    assert_helps(start("java-nio", STEPS, &[limit]), rss(&bad), 30);
}

#[test]
fn periodic_collections_shrink_an_idle_g1_heap() {
    let Some(_machine) = shared() else { return };
    let bad = start("java-spike", 1, &[]);
    assert_advises(&bad, "G1PeriodicGCInterval");
    let before = rss(&bad);
    assert_helps(start("java-spike", 1, &[("JAVA_TOOL_OPTIONS", "-XX:G1PeriodicGCInterval=1000")]), before, 60);
    // As much time has passed without them.
    assert_does_not_help(&bad, before);
}

#[test]
fn free_os_memory_gives_a_go_spike_back() {
    let Some(_machine) = shared() else { return };
    let mut bad = start("go-spike", 1, &[]);
    assert_advises(&bad, "FreeOSMemory");
    let before = rss(&bad);
    release(&mut bad);
    assert_helps(bad, before, 60);
}
