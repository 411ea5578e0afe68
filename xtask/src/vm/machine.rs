//! The kinds of machine that can be emulated.

/// A kind of machine.
pub struct Machine {
    /// As Debian names its architecture.
    pub architecture: &'static str,
    /// As the kernel names it.
    pub processor: &'static str,
    /// The C compiler that builds for it.
    pub compiler: &'static str,
    /// What follows the version in the name of its kernel's package.
    pub flavour: &'static str,
    /// The series of kernels that Debian has for it.
    pub kernels: &'static [&'static str],
    /// The emulator, and the arguments that choose its mode, the board and the processor.
    pub qemu: &'static [&'static str],
    /// Its serial port.
    pub console: &'static str,
}

pub const X86_64: Machine = Machine {
    architecture: "amd64",
    processor: "x86_64",
    compiler: "cc",
    flavour: "amd64",
    kernels: &["6.1", "6.12"],
    // Emulated AVX is slower than none. With a thread for each processor, QEMU 7.2 can go on running a breakpoint that
    // the kernel has removed from its own code, and so hang. Switching any static key over and over shows it.
    qemu: &["qemu-system-x86_64", "-accel", "tcg,thread=single", "-machine", "q35", "-cpu", "Nehalem"],
    console: "ttyS0",
};

const ARM64: Machine = Machine {
    architecture: "arm64",
    processor: "aarch64",
    compiler: "aarch64-linux-gnu-gcc",
    flavour: "arm64",
    // It has signed pointers and scalable vectors, each in the form that is quickest to emulate.
    qemu: &[
        "qemu-system-aarch64",
        "-accel",
        "tcg",
        "-machine",
        "virt,gic-version=3",
        "-cpu",
        "max,pauth-impdef=on,sve-max-vq=2",
    ],
    console: "ttyAMA0",
    ..X86_64
};

/// An arm64 machine with pages of 16 KiB.
const ARM64_16K: Machine = Machine { flavour: "arm64-16k", kernels: &["6.12"], ..ARM64 };

impl Machine {
    pub fn named(flavour: &str) -> Option<&'static Self> {
        [&X86_64, &ARM64, &ARM64_16K].into_iter().find(|machine| machine.flavour == flavour)
    }

    /// Whether it cannot run this machine's own programs.
    pub fn is_foreign(&self) -> bool {
        self.architecture != X86_64.architecture
    }
}
