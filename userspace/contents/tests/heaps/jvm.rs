//! HotSpot's heap, against the JVM's own figures.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use memsampler_facts::contents::{Content, Contents, Root};
use memsampler_facts::heaps::setting;
use memsampler_facts::ledger::Owner;

use crate::support::{MIB, Program, assert_near, build, built, held_by, installed, of_type, source, sum};

/// The oldest JDK compiles the program for all.
static CLASSES: LazyLock<Option<PathBuf>> = LazyLock::new(|| {
    let folder = built("java");
    let mut javac = Command::new(installed("java11")?.join("bin/javac"));
    build(javac.args(["-J-XX:TieredStopAtLevel=1", "-d"]).arg(&folder).arg(source("Heap.java")));
    Some(folder)
});

fn start(jdk: &str, flags: &str) -> Option<Program> {
    let mut java = Command::new(installed(jdk)?.join("bin/java"));
    java.args(["-Xms96m", "-Xmx256m", "-XX:TieredStopAtLevel=1", "-Djdk.nio.maxCachedBufferSize=4000000"]);
    Some(Program::start(java.args(flags.split(' ')).arg("-cp").arg(CLASSES.as_ref()?).arg("Heap")))
}

fn check_census(program: &mut Program, collector: &str) {
    program.ask("gc");
    // The first report loads classes, and the collection leaves work for other threads.
    while program.figures["finalizable"] != 300 {
        program.ask("");
    }
    program.ask("");
    let used_before = program.figures["used"];
    let ledger = program.ledger();
    let [state] = &ledger.gc_heaps[..] else { panic!("{:?}", ledger.unread_heaps) };
    // Printing a report may take a new page, which in ZGC has 2 MiB.
    program.ask("");
    let figures = &program.figures;
    assert_eq!((state.collector.as_str(), state.limit), (collector, Some(256 * MIB)));
    assert_near(state.used, state.used.min(figures["used"]).max(used_before), 5, "used");
    assert_near(state.committed, figures["committed"], 5, "committed");
    assert_near(state.live.unwrap(), figures["left"], 5, "live");
    assert_near(state.code_units.unwrap(), figures["classes"], 1, "classes");
    assert_eq!(state.external, Some(figures["direct"]));
    assert_near(state.awaiting_finalizer.unwrap(), 300, 5, "objects to finalize");
    assert!(state.collections >= Some(1) && state.full_collections != Some(0), "{state:?}");
    assert_eq!(setting(&state.settings, "InitialHeapSize"), Some("100663296"));
    assert_eq!(setting(&state.settings, "jdk.nio.maxCachedBufferSize"), Some("4000000"));
    let unknown = ledger.holdings.iter().find(|holding| holding.owner() == Owner::Unknown);
    assert!(unknown.map_or(0, |holding| holding.resident) * 20 <= ledger.rss, "{unknown:?} of {}", ledger.rss);
}

/// The objects of a type that are not dead.
fn live(contents: &Contents, name: &str) -> u64 {
    sum(contents, |row| row.type_name == name && row.root() != Root::Garbage).bytes
}

fn native_bytes(contents: &Contents, root: Root, steps: &[&str]) -> u64 {
    let is_on_path = |holder: &[String]| steps.iter().all(|wanted| holder.iter().any(|step| step == wanted));
    sum(contents, |row| row.owner() == Owner::MallocInUse && row.root() == root && is_on_path(&row.holder)).bytes
}

fn check_look(program: &mut Program) {
    program.ask("histogram");
    program.ask("histogram");
    let histogram = program.figures.clone();
    program.ask("litter");
    let contents = program.look();
    assert!(contents.knows_garbage, "{:?}", contents.notes);
    assert!(contents.unread < MIB / 4);
    for name in ["Heap$Order", "Heap$Session", "Heap$OnStack", "Heap$SelfCleaning", "Heap$Stuck"] {
        assert_eq!(live(&contents, name), histogram[name], "{name}");
    }
    let all = sum(&contents, |row| row.owner() == Owner::GcHeap && row.root() != Root::Garbage);
    assert_near(all.bytes, histogram["total"], 5, "live objects");
    let held = |root: Root, name: &str| sum(&contents, |row| row.root() == root && row.type_name == name).bytes;
    assert_near(held_by(&contents, &["Heap.ORDERS", "Heap$Order", "byte[]"]).bytes, 16_000 * 1016, 5, "static field");
    assert_near(held(Root::Thread, "long[]"), 2000 * 816, 5, "thread-local");
    assert_near(held(Root::Thread, "int[]"), 2 * 4 * 65536, 5, "local variable");
    assert_near(held(Root::FinalizerQueue, "double[]"), 300 * 4016, 5, "finalizer");
    assert_near(held_by(&contents, &["java.lang.ref.Cleaner", "short[]"]).bytes, 500 * 2016, 5, "cleaner");
    assert_eq!((of_type(&contents, "Heap$Forgotten").blocks, live(&contents, "Heap$Forgotten")), (1, 0));
    let cached = native_bytes(&contents, Root::Thread, &["sun.nio.ch.Util$BufferCache", "java.nio.DirectByteBuffer"]);
    assert_near(cached, 4 * MIB, 5, "cached direct buffers");
    assert_near(native_bytes(&contents, Root::Global, &["Heap.DIRECT"]), MIB, 5, "held direct buffer");
    // The JDK's list of cleaners holds neither the dead buffer nor what would free it.
    let freers = |row: &Content| row.owner() == Owner::GcHeap && row.type_name.ends_with("Buffer$Deallocator");
    assert_eq!(sum(&contents, |row| freers(row) && row.root() == Root::Garbage).blocks, 1);
}

fn check(jdk: &str, flags: &str, collector: &str) {
    let Some(mut program) = start(jdk, flags) else { return };
    check_census(&mut program, collector);
    check_look(&mut program);
}

#[test]
fn young_collections_during_a_look_lose_no_holder() {
    let Some(mut program) = start("java25", "-XX:+UseSerialGC -Xmn4m") else { return };
    program.ask("gc");
    program.ask("churn");
    let contents = program.look();
    assert_near(held_by(&contents, &["Heap.ORDERS", "Heap$Order", "byte[]"]).bytes, 16_000 * 1016, 5, "static field");
}

#[test]
fn g1_of_jdk_11() {
    check("java11", "-XX:+UseG1GC", "G1");
}

#[test]
fn parallel_of_jdk_11_without_compressed_pointers() {
    check("java11", "-XX:+UseParallelGC -XX:-UseCompressedOops", "Parallel");
}

#[test]
fn zgc_of_jdk_17() {
    check("java17", "-XX:+UseZGC", "ZGC");
}

#[test]
fn g1_of_jdk_25_with_compact_headers() {
    check("java25", "-XX:+UseG1GC -XX:+UseCompactObjectHeaders -XX:+PerfDisableSharedMem", "G1");
}

#[test]
fn serial_of_jdk_25_without_counters() {
    check("java25", "-XX:+UseSerialGC -XX:-UsePerfData", "Serial");
}

#[test]
fn shenandoah_of_jdk_25() {
    check("java25", "-XX:+UseShenandoahGC", "Shenandoah");
}

#[test]
fn generational_zgc_of_jdk_25() {
    check("java25", "-XX:+UseZGC", "ZGC, generational");
}
