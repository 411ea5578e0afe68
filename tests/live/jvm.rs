//! Stacks, names, the ledger and findings on each JDK.

mod attach;
mod ledger;
mod stacks;

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, Mutex};

use crate::support::*;

pub const JDKS: [u32; 2] = [17, 25];
/// One of each layout of the tables of code and methods. JDK 21 differs from 17 as 23 and later do, and 23 is like 24.
const LAYOUTS: [u32; 4] = [11, 17, 24, 25];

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
        javac.args(["-J-XX:TieredStopAtLevel=1", "-J-XX:+UseSerialGC", "-proc:none"]);
        // The classes are for the oldest JDK. A later one's methods can still be called where it runs them.
        javac.args(["-source", "11", "-target", "11", "-Xlint:-options", "-d"]).arg(&folder).arg(source);
        assert!(javac.status().unwrap().success());
        fs::write(folder.join("compiled"), "").unwrap();
    }
    Some(folder)
}

/// `java` with the classes of `source` and no flag that matters to memsampler. Add the main class, and pass it to [`Target::start`].
pub fn java(version: u32, source: &str) -> Option<Command> {
    let mut command = Command::new(jdk(version)?.join("bin/java"));
    command.env_remove("JAVA_TOOL_OPTIONS").env("CLASSPATH", classes(source)?);
    // JVMs that start together can warn about each other's files in /tmp/hsperfdata, and stdout is for answers.
    command.args(["-Xlog:disable", "-Xlog:all=warning:stderr"]);
    Some(command)
}

/// The native methods of `Shop.java`.
fn images_library() -> &'static Path {
    static LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| {
        let library = Path::new(env!("CARGO_TARGET_TMPDIR")).join("libimages.so");
        let include = jdk(JDKS[0]).unwrap().join("include");
        let mut compile = Command::new("cc");
        compile.args(["-O2", "-fomit-frame-pointer", "-shared", "-fPIC", "-Wall", "-Werror", "-o"]).arg(&library);
        compile.arg("-I").arg(&include).arg("-I").arg(include.join("linux"));
        assert!(
            compile
                .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs/java/images.c"))
                .status()
                .unwrap()
                .success()
        );
        library
    });
    &LIBRARY
}

fn shop(version: u32, flags: &[&str], scenario: &str) -> Command {
    let mut command = java(version, "java/Shop.java").unwrap();
    command.args((version >= 17).then_some(NO_JNI_WARNING));
    command.args(flags).arg("shop.Shop").arg(images_library()).arg(scenario);
    command
}

fn on_each_jdk(test: impl Fn(u32) + Sync) {
    on_jdks(&JDKS, test);
}

/// Runs a test on these JDKs at once.
fn on_jdks(versions: &[u32], test: impl Fn(u32) + Sync) {
    let Some(_machine) = shared().filter(|_| JDKS.iter().chain(versions).all(|&version| jdk(version).is_some())) else {
        return;
    };
    let test = &test;
    std::thread::scope(|scope| {
        for &version in versions {
            let thread = std::thread::Builder::new().name(format!("JDK {version}"));
            thread.spawn_scoped(scope, move || test(version)).unwrap();
        }
    });
}

const RESIZE: &str = "shop.Images.resize(int)";
const IN_JNI: [&str; 3] = [RESIZE, "Java_shop_Images_resize", "malloc"];
const PLACE: &str = "shop.Orders.place(int, int)";
const CHECKOUT: &str = "shop.Cart.checkout(int, String)";
/// A method runs as compiled code as soon as it is hot, however busy the machine is.
const COMPILED: &str = "-Xbatch";

const NO_JNI_WARNING: &str = "--enable-native-access=ALL-UNNAMED";

/// Leaves out the little that the JVM allocates when it first links the methods on the way.
fn direct_buffers(below: Folded) -> i64 {
    below.0.iter().map(|(_, bytes)| bytes).filter(|&bytes| bytes % 10_000 == 0).sum()
}

fn has_listener(target: &Target) -> bool {
    target.process.find_thread("Attach Listener").is_some()
}

/// Each plugin leaks 5,000 bytes and its own number. One may go unnamed, but none may be blamed for another's leak.
fn assert_plugins_have_their_own_names(record: impl Fn() -> Run) {
    let has_a_name = |_| {
        let leaks = record().folded("malloc-live").through(&IN_JNI[1..]);
        assert_eq!(leaks.total(), (5010..=5021).sum::<i64>());
        let number =
            |frame: &String| frame.strip_prefix("shop.Plugin")?.strip_suffix(".accept(int)")?.parse::<i64>().ok();
        let named = leaks.0.iter().filter_map(|(stack, bytes)| Some((stack.iter().find_map(number)?, bytes)));
        named.inspect(|&(number, &bytes)| assert_eq!(bytes, 5000 + number, "{leaks:?}")).count() > 0
    };
    // On a stalled machine even the last may be in doubt.
    assert!((0..3).any(has_a_name));
}
