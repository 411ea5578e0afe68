//! What the heaps hold, through the commands: `explain`, a recording, `heap` and `diff`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;

use memsampler_recording::Recording;
use memsampler_render::Format;
use memsampler_session::snapshot::SHORTEST_WITH_LOOKS;
use serde_json::{Value, json};

use crate::support::*;

const SECRET: &str = "Hunter2Swordfish";
/// The `Route`s and the `Reply`s of each step.
const STEP: i64 = 2000;

fn program() -> Command {
    static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| {
        let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join("contents");
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs/heaps/native.cc");
        assert!(Command::new("c++").args(["-O1", "-pthread", source, "-o"]).arg(&program).status().unwrap().success());
        program
    });
    let mut command = Command::new(&*PROGRAM);
    command.arg("--no-figures").env("SECRET", SECRET);
    command
}

fn grow(target: &mut Target) {
    target.send("");
    target.expect("ready");
}

#[track_caller]
fn stdout_of(arguments: &[&str]) -> String {
    let output = memsampler(arguments);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// The largest row of a type.
#[track_caller]
fn row<'a>(rows: &'a Value, name: &str) -> &'a Value {
    rows.as_array().unwrap().iter().find(|row| row["type"] == name).unwrap()
}

#[track_caller]
fn assert_keeps_the_secret(path: &Path) {
    let recording = Recording::read(std::fs::File::open(path).unwrap()).unwrap();
    assert!(!recording.processes.values().next().unwrap().contents.is_empty());
    assert!(!format!("{recording:?}").contains(SECRET));
    for (format, name, _) in Format::ALL {
        let output = path.with_extension(name);
        report(path, &["--format", name, "-o", output.to_str().unwrap()]);
        let mut bytes = std::fs::read(&output).unwrap();
        if format == Format::Pprof {
            bytes =
                Command::new("gzip").arg("-dc").stdin(std::fs::File::open(output).unwrap()).output().unwrap().stdout;
        }
        assert!(!bytes.is_empty() && !String::from_utf8_lossy(&bytes).contains(SECRET), "{name}");
    }
}

#[test]
fn explain_gives_types_holders_and_lost_blocks() {
    let Some(_machine) = shared() else { return };
    let target = Target::start(&mut program());
    let report = explain(&target);
    let routes = row(&report["contents"], "Route");
    assert_eq!((&routes["owner"], &routes["blocks"]), (&json!("malloc-in-use"), &json!(STEP)));
    assert_eq!((&routes["holder"], &routes["unreachable"]), (&json!(["routes", "Route"]), &json!(0)));
    let replies = row(&report["contents"], "Reply");
    assert_eq!((&replies["holder"], &replies["unreachable"]), (&json!([]), &replies["bytes"]));
    // Only the registers tell the one list that is lost from the one buffer that is not.
    assert_eq!(row(&report["contents"], "Link")["root"], "lost");
    assert_eq!(row(&report["contents"], "text, 1 MiB each")["root"], "thread");
    assert!(stdout_of(&["explain", "--pid", &target.pid()]).contains("routes > Route"));
    assert!(!stdout_of(&["explain", "--quick", "--pid", &target.pid()]).contains("Route"));
}

#[test]
fn a_recording_says_what_grew_and_who_allocates_it_but_holds_no_data() {
    let Some(_machine) = shared() else { return };
    let mut target = Target::start(&mut program());
    let sampler = Sampler::attach(&target, &["--malloc", "probe", "--sample-interval", "64KiB"]);
    std::thread::sleep(SHORTEST_WITH_LOOKS + Duration::from_millis(500));
    wait_until("the first look has ended", || sampler.process.find_thread("look").is_none());
    grow(&mut target);
    let run = sampler.stop();
    let report = run.json();
    for (name, function) in [("Route", "add_route()"), ("Reply", "lose_reply()")] {
        let row = row(&report["contents"], name);
        assert_near(row["blocks_change"].as_i64().unwrap(), STEP, 1, name);
        assert!(row["stack"].as_array().unwrap().contains(&json!(function)) && row["stack_inferred"] == true, "{row}");
    }
    assert!(run.stdout.contains("held by routes > Route"), "{}", run.stdout);
    assert_keeps_the_secret(&run.path());
}

#[test]
fn two_snapshots_of_any_process_can_be_compared() {
    let Some(_machine) = shared() else { return };
    let mut target = Target::start(&mut program());
    let folder = tempfile::tempdir().unwrap();
    let [before, after] = ["before.msrec", "after.msrec"].map(|name| folder.path().join(name).display().to_string());
    stdout_of(&["heap", "--pid", &target.pid(), "-o", &before]);
    grow(&mut target);
    stdout_of(&["heap", "--pid", &target.pid(), "-o", &after]);
    let diff: Value = serde_json::from_str(&stdout_of(&["diff", &before, &after, "--format", "json"])).unwrap();
    assert_eq!(row(&diff["contents"]["types"], "Route")["blocks_change"], STEP);
    assert_eq!(diff["contents"]["holders"][0]["holder"], json!(["routes", "Route"]));
    assert!(stdout_of(&["diff", &before, &after]).contains("held by routes > Route"));
}

#[test]
fn a_runtimes_objects_are_gc_live_and_its_keys_stay_secret() {
    let Some(_machine) = shared() else { return };
    let Some(python) = installed("python") else { return };
    let script = "import os, sys\nclass Cart: pass\ncarts = {os.environ['SECRET'] + str(i): Cart() for i in range(20000)}\n\
                  print('ready', flush=True)\nsys.stdin.read()";
    let target = Target::start(Command::new(python.join("bin/python3")).args(["-c", script]).env("SECRET", SECRET));
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("heap.msrec");
    let text = stdout_of(&["heap", "--pid", &target.pid(), "-o", path.to_str().unwrap()]);
    assert!(text.contains("carts") && !text.contains(SECRET), "{text}");
    let paths = Folded::of(&path, &["--metric", "gc-live"]);
    let is_cart = |frames: &[String]| frames[0] == "[static]" && frames[frames.len() - 1].ends_with("Cart");
    assert!(paths.sum_where(is_cart) >= 20_000 * 48);
    assert_keeps_the_secret(&path);
}
