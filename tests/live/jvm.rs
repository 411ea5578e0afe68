//! Stacks, names, the ledger and findings on each JDK.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use crate::support::*;

pub const JDKS: [u32; 2] = [17, 25];

/// The folder of a JDK, which has `bin/java` and `include/jni.h`.
pub fn jdk(version: u32) -> Option<PathBuf> {
    installed(&format!("java{version}"))
}

/// Compiles a source file under `tests/programs` for every JDK, unless that has been done, and gives its class path.
pub fn classes(source: &str) -> Option<PathBuf> {
    static COMPILER: Mutex<()> = Mutex::new(());
    let _alone = memsampler_process::lock(&COMPILER);
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/programs").join(source);
    let mut hasher = DefaultHasher::new();
    fs::read(&source).unwrap().hash(&mut hasher);
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("classes-{:x}", hasher.finish()));
    if !folder.join("compiled").exists() {
        let mut javac = Command::new(jdk(JDKS[0])?.join("bin/javac"));
        javac.args(["-J-XX:TieredStopAtLevel=1", "-J-XX:+UseSerialGC", "-proc:none", "-d"]).arg(&folder).arg(source);
        assert!(javac.status().unwrap().success());
        fs::write(folder.join("compiled"), "").unwrap();
    }
    Some(folder)
}

/// `java` with the classes of `source` and no other flag. Add the main class, and pass it to [`Target::start`].
pub fn java(version: u32, source: &str) -> Option<Command> {
    let mut command = Command::new(jdk(version)?.join("bin/java"));
    command.env_remove("JAVA_TOOL_OPTIONS").env("CLASSPATH", classes(source)?);
    Some(command)
}
