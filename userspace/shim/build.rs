//! Compiles the library in `library/`, and writes down where its parts are.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use object::{Object, ObjectSection, ObjectSegment, ObjectSymbol};

const COMPILE: &str = "-std=gnu11 -O2 -Wall -Wextra -Werror -ffreestanding -fPIC -fvisibility=hidden \
                       -fno-stack-protector -fasynchronous-unwind-tables -fno-omit-frame-pointer \
                       -momit-leaf-frame-pointer -falign-functions=64";
/// These make one segment of code at the start of the file, and one of data.
const LINK: &str = "-shared -nostdlib -Wl,--no-undefined,--eh-frame-hdr,--build-id \
                    -Wl,-z,nodelete,-z,noexecstack,-z,noseparate-code,-z,norelro";
/// Fills both segments up to the largest page, so that the library is mapped alike whatever size of page a kernel has.
const PADDING: &str =
    "SECTIONS { .code_padding : { BYTE(0); . = ALIGN(CONSTANT(MAXPAGESIZE)); } } INSERT AFTER .eh_frame;
    SECTIONS { .data_padding (NOLOAD) : { . += 1; . = ALIGN(CONSTANT(MAXPAGESIZE)); } } INSERT AFTER .bss;";

fn main() -> Result<()> {
    println!("cargo::rerun-if-changed=library");
    let out = PathBuf::from(std::env::var_os("OUT_DIR").context("cargo sets OUT_DIR")?);
    let library = out.join("shim.so");
    let mut clang = Command::new("clang");
    let largest_page = if std::env::var("CARGO_CFG_TARGET_ARCH")? == "aarch64" {
        std::fs::write(out.join("padding.ld"), PADDING)?;
        clang.args(["--target=aarch64-linux-gnu", "-mno-outline-atomics", "-T"]).arg(out.join("padding.ld"));
        64 << 10
    } else {
        clang.arg("-fcf-protection=return");
        4 << 10
    };
    clang.arg(format!("-Wl,-z,max-page-size={largest_page}"));
    clang.args(COMPILE.split_whitespace()).args(LINK.split_whitespace()).arg("library/shim.c").arg("-o").arg(&library);
    let status = clang.status().context("cannot run clang (scripts/setup installs it)")?;
    ensure!(status.success(), "cannot compile library/shim.c");
    Ok(std::fs::write(out.join("layout.rs"), describe(&library, largest_page)?)?)
}

fn function_names() -> Result<Vec<String>> {
    let header = std::fs::read_to_string("library/control.h")?;
    let names = header.lines().filter_map(|line| line.trim().strip_prefix("FUNCTION_")?.strip_suffix(','));
    let others = std::fs::read_to_string("library/others.h")?;
    let others = others.lines().filter_map(|line| Some(line.strip_prefix("OTHER(")?.split_once(',')?.0.to_owned()));
    Ok(names.map(str::to_lowercase).chain(others).collect())
}

fn describe(library: &Path, largest_page: u64) -> Result<String> {
    let bytes = std::fs::read(library)?;
    let elf = object::File::parse(&*bytes)?;
    let [code, data] = &elf.segments().collect::<Vec<_>>()[..] else { anyhow::bail!("expected two segments") };
    ensure!(code.address() == 0 && code.file_range().0 == 0, "the code must start the file");
    let needs_a_loader = |name: &str| name.starts_with(".rel") || matches!(name, ".data" | ".init_array" | ".tbss");
    let unwanted = elf.sections().find(|section| section.size() > 0 && section.name().is_ok_and(needs_a_loader));
    ensure!(unwanted.is_none(), "the library must work without a loader, but has {unwanted:?}");

    let range_of = |name: &str| {
        let symbol = elf.symbol_by_name(&format!("memsampler_{name}")).with_context(|| format!("no {name}"))?;
        anyhow::Ok(symbol.address()..symbol.address() + symbol.size())
    };
    let names = function_names()?;
    let wrappers = names.iter().map(|name| Ok(range_of(name)?.start)).collect::<Result<Vec<_>>>()?;
    let mut text = String::new();
    writeln!(text, "pub const NAMES: [&str; {}] = {names:?};", names.len())?;
    writeln!(text, "pub const WRAPPERS: [u64; {}] = {wrappers:?};", names.len())?;
    writeln!(text, "pub const CODE_SIZE: u64 = {};", code.size().next_multiple_of(largest_page))?;
    writeln!(text, "pub const SIZE: u64 = {};", (data.address() + data.size()).next_multiple_of(largest_page))?;
    for name in ["allocated", "freed", "kept", "leaf_malloc"] {
        writeln!(text, "pub const {}: u64 = {};", name.to_uppercase(), range_of(name)?.start)?;
    }
    for name in ["control", "counters", "filter"] {
        writeln!(text, "pub const {}: std::ops::Range<u64> = {:?};", name.to_uppercase(), range_of(name)?)?;
    }
    Ok(text)
}
