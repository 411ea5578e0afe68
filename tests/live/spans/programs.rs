//! Builds the libraries in `spans` and the programs in `tests/programs/spans`, as a user would. The benchmarks do too.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// Runs `compile` with `-o` and the result's path, once in each run.
fn built(name: &str, compile: &mut Command) -> PathBuf {
    static DONE: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("spans");
    let mut done = memsampler_process::lock(&DONE);
    let path = folder.join(name);
    if !done.contains(&path) {
        std::fs::create_dir_all(folder).unwrap();
        assert!(compile.current_dir(ROOT).arg("-o").arg(&path).status().unwrap().success(), "{compile:?}");
        done.insert(path.clone());
    }
    path
}

fn cc(arguments: &[&str]) -> Command {
    let mut command = Command::new("cc");
    command.args(["-O2", "-Wall", "-Wextra", "-Werror", "-pthread", "-Ispans/c"]).args(arguments);
    command
}

pub fn shared_library() -> PathBuf {
    built("libmemsampler.so", &mut cc(&["-shared", "-fPIC", "spans/c/memsampler.c"]))
}

/// `more` is for the compiler, such as the library's source.
pub fn c_program(name: &str, source: &str, more: &[&str]) -> PathBuf {
    built(name, cc(&[&format!("tests/programs/spans/{source}")]).args(more))
}

/// `kind` is `bin` or `cdylib`.
pub fn rust_program(name: &str, source: &str, kind: &str) -> PathBuf {
    let rustc = |kind: &str, source: &str| {
        // Under sudo, the PATH may have no rustc.
        let beside_cargo = Path::new(env!("CARGO")).with_file_name("rustc");
        let mut command = Command::new(if beside_cargo.exists() { beside_cargo } else { "rustc".into() });
        command.args(["--edition=2024", "-O", "--crate-type", kind, source]);
        command
    };
    let library =
        built("libmemsampler_spans.rlib", rustc("rlib", "spans/src/lib.rs").arg("--crate-name=memsampler_spans"));
    let mut compile = rustc(kind, &format!("tests/programs/spans/{source}"));
    built(name, compile.arg("-Cstrip=debuginfo").arg(format!("--extern=memsampler_spans={}", library.display())))
}
