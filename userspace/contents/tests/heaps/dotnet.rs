//! .NET's heap, read from outside, against the runtime's own figures.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;

use memsampler_facts::contents::{Contents, Root};
use memsampler_facts::heaps::{GcState, setting};
use memsampler_facts::ledger::{Ledger, Owner};
use memsampler_facts::runtime::RuntimeFact;
use memsampler_runtimes::frames::open_code_reader;
use memsampler_runtimes::watcher::Watcher;
use memsampler_runtimes::{Options, RundownPolicy};

use crate::support::{
    MIB, Program, assert_near, build, built, held_by, in_repository, installed, of_type, source, sum,
};

/// How many objects of each kind the program makes, and how many assemblies it loads.
const COUNT: u64 = 200;
const CONFIGURATION: &str = r#"{"runtimeOptions": {"rollForward": "LatestMajor",
    "framework": {"name": "Microsoft.NETCore.App", "version": "6.0.0"},
    "configProperties": {"System.Globalization.Invariant": true, "System.GC.HeapHardLimit": 600000000}}}"#;

fn only_entry(folder: &Path) -> PathBuf {
    let entries = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries.filter(|path| path.file_name().unwrap().to_str().unwrap().starts_with(char::is_numeric)).max().unwrap()
}

fn sdk(version: u32) -> PathBuf {
    in_repository(&format!("target/samples/{version}/root"))
}

/// The program, compiled against the oldest runtime.
static DEPOT: LazyLock<Option<PathBuf>> = LazyLock::new(|| {
    let libraries = only_entry(&installed("dotnet-runtime6")?.join("shared/Microsoft.NETCore.App"));
    let names = ["Private.CoreLib", "Runtime", "Console", "Collections", "Threading"];
    let program = built("Depot.dll");
    build(
        Command::new(sdk(8).join("dotnet"))
            .arg(only_entry(&sdk(8).join("sdk")).join("Roslyn/bincore/csc.dll"))
            .args(["-nologo", "-optimize", "-nowarn:649", "-debug:portable", &format!("-out:{}", program.display())])
            .args(names.map(|name| format!("-reference:{}/System.{name}.dll", libraries.display())))
            .arg(source("Depot.cs")),
    );
    std::fs::write(program.with_extension("runtimeconfig.json"), CONFIGURATION).unwrap();
    Some(program)
});

/// Starts the program without a diagnostics socket. `DOTNET_UNDER_TEST` names another installation to use.
fn start(version: u32, settings: &[(&str, &str)]) -> Option<Program> {
    let program = DEPOT.as_ref()?;
    let root = if version == 6 { installed("dotnet-runtime6")? } else { sdk(version) };
    let root = std::env::var_os("DOTNET_UNDER_TEST").map_or(root, PathBuf::from);
    let mut command = Command::new(root.join("dotnet"));
    command.arg(program).env("DEPOT_ASSEMBLY", program).env("DOTNET_EnableDiagnostics", "0");
    // Server GC needs two processors unless it is told how many there are.
    command.env("DOTNET_PROCESSOR_COUNT", "2");
    command.envs(settings.iter().map(|(name, value)| (format!("DOTNET_{name}"), value)));
    Some(Program::start(&mut command))
}

fn state(ledger: &Ledger) -> &GcState {
    assert_eq!((ledger.gc_heaps.len(), &ledger.unread_heaps[..]), (1, &[][..]));
    &ledger.gc_heaps[0]
}

fn check_figures(version: u32, settings: &[(&str, &str)], collector: &str) {
    let Some(mut program) = start(version, settings) else { return };
    program.ask("pin");
    let ledger = program.ledger();
    let state = state(&ledger);
    let figures = &program.figures;
    println!("{state:?}\n{figures:?}");
    assert_near(state.used, figures["live"], 2, "used");
    assert_near(state.live.unwrap(), figures["live"], 1, "live");
    assert_near(state.gaps.unwrap(), figures["gaps"], 2, "gaps");
    assert_near(state.spaces[3].used, figures["large"], 1, "large objects");
    assert_eq!(state.collections, Some(figures["collections"]));
    assert_eq!(state.full_collections, Some(figures["full"]));
    assert_eq!(state.code_units, Some(figures["assemblies"]));
    assert_eq!(state.limit, Some(600_000_000));
    assert_near(state.pinned_objects.unwrap(), 100, 5, "pinned objects");
    assert_near(state.spaces[..3].iter().map(|space| space.pinned.unwrap()).sum(), 100 * 928, 5, "pinned bytes");
    assert_near(state.awaiting_finalizer.unwrap(), COUNT, 10, "the finalizer queue");
    assert!(state.handles.unwrap() > COUNT + 100 && state.budget.unwrap() > 0);
    assert_eq!(state.committed, ledger.holding(Owner::GcHeap).committed);
    // The runtime's figure includes the GC's tables in some versions.
    let with_tables = state.committed + ledger.holding(Owner::GcBookkeeping).committed;
    assert!((state.committed * 95 / 100..=with_tables * 105 / 100).contains(&figures["committed"]));
    assert!(ledger.holding(Owner::GcBookkeeping).resident > 0);
    assert!(ledger.holding(Owner::Unknown).resident * 20 < ledger.rss);
    assert_eq!(setting(&state.settings, "server GC"), Some(if collector.starts_with("server") { "on" } else { "off" }));
    assert_eq!(state.collector, collector);
}

#[test]
fn the_figures_of_segments_are_the_runtimes_own() {
    check_figures(6, &[], "workstation, segments");
    check_figures(6, &[("gcServer", "1")], "server, segments");
}

#[test]
fn the_figures_of_regions_are_the_runtimes_own() {
    check_figures(8, &[], "workstation, regions");
    check_figures(10, &[("gcServer", "1")], "server, regions");
}

#[test]
fn the_figures_of_the_standalone_collector_are_the_runtimes_own() {
    check_figures(10, &[("GCName", "libclrgc.so")], "workstation, segments");
}

#[test]
fn a_background_collection_gives_what_is_alive_too() {
    let Some(mut program) = start(8, &[]) else { return };
    program.ask("background");
    // The collection is reported a moment before its sweep is marked as over.
    let states = std::iter::repeat_with(|| program.ledger().gc_heaps.pop()).take(100);
    let state = states.flatten().next().unwrap();
    assert_eq!(state.full_collections, Some(program.figures["full"]));
    assert_near(state.live.unwrap(), program.figures["live"], 5, "live");
}

#[test]
fn assemblies_that_are_loaded_from_bytes_are_counted_as_code() {
    for version in [6, 10] {
        let Some(mut program) = start(version, &[]) else { return };
        let before = program.ledger();
        program.ask("load");
        let after = program.ledger();
        assert_eq!(state(&after).code_units, Some(program.figures["assemblies"]));
        let size = std::fs::metadata(DEPOT.as_ref().unwrap()).unwrap().len();
        // .NET 6 keeps a second copy, with each section on pages of its own.
        let copies = after.part("dll-copies").unwrap();
        assert!(copies.resident >= COUNT * size && copies.reserved <= COUNT * (size + MIB / 16), "{copies:?}");
        assert!(after.holding(Owner::Files).reserved >= before.holding(Owner::Files).reserved);
        for owner in [Owner::SharedMemory, Owner::Unknown] {
            assert!(after.holding(owner).resident < before.holding(owner).resident + MIB / 2, "{owner:?}");
        }
    }
}

/// Checks that all objects of one of the program's types hang below a root of this kind, along `path`.
#[track_caller]
fn assert_held(contents: &Contents, type_name: &str, root: Root, path: &[&str]) {
    let rows: Vec<_> = contents.rows.iter().filter(|row| row.type_name == "long[]").collect();
    let below = rows.iter().filter(|row| row.root() == root && row.holder.iter().any(|step| step.contains(type_name)));
    assert_near(below.map(|row| row.blocks).sum(), COUNT, 1, type_name);
    assert!(held_by(contents, &[path, &[type_name]].concat()).bytes >= COUNT * 4000, "{path:?}");
}

fn check_contents(version: u32, settings: &[(&str, &str)]) {
    let Some(mut program) = start(version, settings) else { return };
    program.ask("litter");
    let contents = program.look();
    assert!(contents.knows_garbage && contents.unread == 0);
    let alive = sum(&contents, |row| row.owner() == Owner::GcHeap && row.root() != Root::Garbage);
    assert_near(alive.bytes, program.figures["live"], 2, "live objects");
    assert_eq!(of_type(&contents, "Depot.Order.Line").blocks, 50_000);
    assert_eq!(of_type(&contents, "System.Collections.Generic.Dictionary<int, Order>.Entry[]").blocks, 1);
    assert_eq!(held_by(&contents, &["Depot.Program.Grid", "string[,]"]).bytes, 300 * 300 * 8 + 40);
    assert_near(held_by(&contents, &["Depot.Program.Large", "byte[]"]).bytes, 5_000_000, 1, "large arrays");
    let pixels = held_by(&contents, &["Depot.Program.Thumbnails", "List<Bitmap>", "Depot.Bitmap"]);
    assert_near(pixels.bytes, COUNT * 40_000, 1, "the native blocks of bitmaps");
    assert_held(&contents, "InGeneric", Root::Global, &["Depot.Pool<InGeneric>.Items"]);
    assert_held(&contents, "InStruct", Root::Global, &["Depot.Program.shelf"]);
    assert_held(&contents, "InThreadStatic", Root::Global, &["Depot.Program.perThread"]);
    assert_held(&contents, "InTable", Root::Global, &["Depot.Program.Orders"]);
    assert_held(&contents, "InHandle", Root::Handle, &[]);
    assert_held(&contents, "OnStack", Root::Thread, &[]);
    let awaiting = sum(&contents, |row| row.root() == Root::FinalizerQueue && row.type_name == "long[]");
    assert_near(awaiting.blocks, COUNT, 5, "below the finalizer queue");
}

#[test]
fn objects_in_segments_have_their_types_and_holders() {
    check_contents(6, &[]);
}

#[test]
fn objects_in_regions_have_their_types_and_holders() {
    check_contents(8, &[]);
    check_contents(10, &[("gcServer", "1")]);
}

#[test]
fn a_heap_that_is_being_collected_gives_the_same_holders() {
    // A budget of 1 MB makes it collect about a hundred times a second.
    let Some(mut program) = start(10, &[("GCgen0size", "100000")]) else { return };
    let before = program.figures["collections"];
    program.ask("churn");
    while program.figures["collections"] < before + 20 {
        std::thread::sleep(Duration::from_millis(20));
        program.ask("");
    }
    let contents = program.look();
    let lines = sum(&contents, |row| row.type_name == "Depot.Order.Line" && row.root() == Root::Global);
    assert_near(lines.blocks, 50_000, 2, "lines");
}

/// All that the runtime itself says of its code.
fn rundown(program: &Program) -> Vec<RuntimeFact> {
    let options = Options { names: true, rundown: RundownPolicy::On, ..Options::default() };
    let mut watcher = Watcher::start(program.process.clone(), options);
    watcher.wait_until_ready(Duration::from_secs(120));
    watcher.finish();
    watcher.drain()
}

fn check_code(version: u32, settings: &[(&str, &str)]) {
    let Some(mut program) = start(version, &[settings, &[("EnableDiagnostics", "1")]].concat()) else { return };
    program.ask("emit");
    let facts = rundown(&program);
    let mappings = program.process.maps().unwrap();
    let mut reader = mappings.iter().find_map(|mapping| open_code_reader(&program.process, mapping)).unwrap();
    let mut names = Vec::new();
    let mut lines = 0;
    let mut differences = Vec::new();
    for fact in facts {
        match fact {
            // .NET 6 garbles the signatures that have function pointers.
            RuntimeFact::CodeLoaded(code) if version == 6 && code.name.contains("GetActivationInfo") => {}
            RuntimeFact::CodeLoaded(code) if code.time == 0 => {
                for address in [code.start, code.start + u64::from(code.size.unwrap() - 1)] {
                    let found = reader.code_at(address).map(|found| (found.name, found.is_stub));
                    if found != Some((code.name.clone(), code.is_stub)) {
                        differences.push(format!("{code:x?} is {found:?} at {address:#x}"));
                    }
                }
                names.push(code.name);
            }
            RuntimeFact::CodeLines(code) => {
                for part in code.parts.iter().filter(|part| part.source.is_some()) {
                    let found = reader.code_at(code.start + u64::from(part.offset)).unwrap();
                    if found.source != part.source.as_ref().map(|(file, line)| (file.to_string(), *line)) {
                        differences.push(format!("{part:?} is {found:?}"));
                    }
                    lines += 1;
                }
            }
            _ => {}
        }
    }
    println!("{} methods and {lines} lines", names.len());
    assert!(differences.is_empty(), "{} differ:\n{}", differences.len(), differences.join("\n"));
    assert!(names.len() > 300 && lines > 20);
    for name in ["Depot.Program.Many()", "Measure(int, ?)", "Emitted.Proxy.Forward(Version[])"] {
        assert!(names.iter().any(|listed| listed == name), "{name}");
    }
}

#[test]
fn methods_have_the_names_and_lines_that_the_rundown_gives() {
    for version in [6, 8, 10] {
        check_code(version, &[]);
    }
}
