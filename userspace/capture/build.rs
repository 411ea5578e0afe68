//! Compiles the eBPF programs and generates their Rust skeletons.

use std::path::PathBuf;

use libbpf_cargo::SkeletonBuilder;

fn main() {
    let root =
        PathBuf::from(std::env::var_os("CARGO_MANIFEST_DIR").expect("cargo sets CARGO_MANIFEST_DIR")).join("../..");
    let out = PathBuf::from(std::env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let include = format!("-I{}", root.join("vmlinux").display());
    // The BTF quotes each source file's path, which should not tell where this was built.
    let anonymous = format!("-ffile-prefix-map={}=.", root.display());
    for name in ["memsampler", "registers"] {
        let built = SkeletonBuilder::new()
            .source(root.join(format!("ebpf/{name}.bpf.c")))
            .clang_args([&include, &anonymous, "-fdebug-compilation-dir=.", "-Wall", "-Werror", "-mcpu=v3"])
            .build_and_generate(out.join(format!("{name}.skel.rs")));
        if let Err(error) = built {
            panic!(
                "cannot compile ebpf/{name}.bpf.c, which needs clang 14 or later (scripts/setup installs it): {error:#}"
            );
        }
    }
    for folder in ["ebpf", "vmlinux"] {
        println!("cargo::rerun-if-changed={}", root.join(folder).display());
    }
}
