use std::collections::HashMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;
use crate::probes::binary::FileCache;

fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn installed(library: &str) -> PathBuf {
    output(Command::new("cc").arg(format!("-print-file-name={library}"))).trim().into()
}

fn search(path: &Path, function: Option<&str>) -> Result<Contents, String> {
    let file = File::open(path).unwrap();
    let cache = FileCache::new(&file);
    let binary = Binary::parse(&cache).unwrap();
    let custom = function.map(|name| {
        let function: &CustomFunction = Box::leak(Box::new(format!("{name}(size)").parse().unwrap()));
        (function, binary.functions.get(name).unwrap())
    });
    Contents::of(&binary, false, custom.as_slice(), Returns::default())
}

fn exits(contents: &Contents) -> Vec<u64> {
    contents.probes.iter().filter(|probe| probe.signature.kind == Kind::Exit).map(|probe| probe.offset).collect()
}

#[test]
fn each_exit_of_a_real_new_is_a_return_to_objdump_too() {
    for (library, name) in [("libmimalloc.so.2", "mimalloc"), ("libtcmalloc_minimal.so.4", "tcmalloc")] {
        let path = installed(library);
        let listing = output(Command::new("objdump").args(["-d", "--no-show-raw-insn"]).arg(&path));
        let pairs = listing.lines().filter_map(|line| line.trim().split_once(":\t"));
        let instructions: HashMap<u64, &str> =
            pairs.filter_map(|(address, text)| Some((u64::from_str_radix(address, 16).ok()?, text))).collect();
        let contents = search(&path, None).unwrap();
        assert_eq!((&contents.allocators[..], &contents.gaps[..]), (&[name][..], &[][..]));
        assert!(exits(&contents).len() > 4, "{library}");
        for exit in exits(&contents) {
            assert!(instructions[&exit].starts_with("ret"), "{library} {exit:x}");
        }
    }
}

#[test]
fn the_cpp_library_has_nothing_to_probe() {
    assert!(search(&installed("libstdc++.so.6"), None).unwrap().probes.is_empty());
}

#[test]
#[cfg(target_arch = "x86_64")]
fn an_exit_that_cannot_be_proved_gets_no_probe() {
    let functions = [
        ("cold", "test %rdi, %rdi; js plain; ret"),
        ("plain", "mov $0xc3, %eax; ret"),
        ("overlapping", "jmp 1f + 1; 1: mov $0xc3, %eax; ret"),
        ("into_another", "nop; jmp plain + 1"),
        ("with_data", "nop; ret; .byte 0x06"),
        ("computed", "test %rdi, %rdi; js 1f; jmp *%rsi; 1: ret"),
    ];
    let source =
        functions.map(|(name, body)| format!(".type {name}, @function\n{name}: {body}\n.size {name}, . - {name}\n"));
    let folder = tempfile::tempdir().unwrap();
    let text = folder.path().join("exits.s");
    let library = folder.path().join("exits.so");
    std::fs::write(&text, source.concat()).unwrap();
    output(Command::new("cc").args(["-shared", "-nostdlib", "-o"]).arg(&library).arg(text));

    let found = |name| search(&library, Some(name)).map(|contents| (exits(&contents).len(), contents.gaps.len()));
    assert_eq!(["plain", "cold", "computed"].map(found), [Ok((1, 0)), Ok((2, 0)), Ok((1, 1))]);
    for name in ["overlapping", "into_another", "with_data"] {
        assert!(found(name).unwrap_err().contains("does not show where it returns"), "{name}");
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(8), cases: 100, failure_persistence: None, ..Config::default() })]

    /// The headers and tables are at a file's two ends.
    #[test]
    fn a_damaged_library_is_survived(damage in prop::collection::vec((0..1usize << 17, 0..3u8, any::<u8>()), 1..60)) {
        static LIBRARY: std::sync::LazyLock<Vec<u8>> = std::sync::LazyLock::new(|| std::fs::read(installed("libmimalloc.so.2")).unwrap());
        let mut bytes = LIBRARY.clone();
        let size = bytes.len();
        for (at, region, byte) in damage {
            bytes[[at % size, 64 + at % 16_000, size - 1 - at % 2000][usize::from(region)]] = byte;
        }
        fuzz(&bytes);
    }
}

#[test]
#[ignore = "it needs the cross compiler of scripts/setup --arm64"]
fn tail_calls_are_followed_on_arm64() {
    let source = "void *malloc(unsigned long), *memset(void *, int, unsigned long), *other(void);
        __attribute__((noipa)) static void *slow(char *next) { return next + 8; }
        void *get(unsigned long size, char *next) {
            return size > 99 ? malloc(size) : size > 9 ? memset(next, 0, size) : size ? slow(next) : next;
        }
        void *leaves(unsigned long size) { return size ? other() : 0; }";
    let folder = tempfile::tempdir().unwrap();
    let text = folder.path().join("exits.c");
    let library = folder.path().join("exits.so");
    std::fs::write(&text, source).unwrap();
    let flags = ["-O2", "-shared", "-fPIC", "-s", "-mbranch-protection=standard", "-o"];
    output(Command::new("aarch64-linux-gnu-gcc").args(flags).arg(&library).arg(text));
    let found = |name| search(&library, Some(name)).map(|contents| (exits(&contents).len(), contents.gaps.len()));
    assert_eq!(["get", "leaves"].map(found), [Ok((3, 0)), Ok((1, 1))]);
}

#[test]
fn the_slow_path_is_found_without_its_symbol() {
    let folder = tempfile::tempdir().unwrap();
    let [source, program] = ["main.c", "main"].map(|name| folder.path().join(name));
    std::fs::write(&source, "#include <stdlib.h>\nint main(int n) { return malloc(n) == calloc(n, 1); }").unwrap();
    output(Command::new("cc").args(["-static", "-o"]).args([&program, &source]));
    let file = File::open(&program).unwrap();
    let cache = FileCache::new(&file);
    let binary = Binary::parse(&cache).unwrap();
    let address = |name| binary.functions.get(name).unwrap().address;
    let found = Code::new(&binary).largest_common_callee(address("malloc"), address("calloc"));
    assert_eq!(found.unwrap().start, address("_int_malloc"));
    assert!(search(&installed("libc.so.6"), None).unwrap().slow_path.is_some());
}
