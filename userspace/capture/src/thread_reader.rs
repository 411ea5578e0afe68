//! The stack and the registers of a thread that makes no call, such as one that is blocked.

use std::io::Read;
use std::mem::MaybeUninit;

use anyhow::{Context, Result};
use libbpf_rs::skel::{OpenSkel, SkelBuilder};
use libbpf_rs::{Iter, IterOpts, Link, ProgramInput};
use memsampler_facts::StackCopy;
use memsampler_process::Process;

#[allow(unsafe_code, missing_docs, clippy::undocumented_unsafe_blocks, clippy::unwrap_used, reason = "generated")]
mod skeleton {
    include!(concat!(env!("OUT_DIR"), "/registers.skel.rs"));
}

const MAX_STACK_BYTES: u64 = 256 << 10;

/// Reads threads without stopping them.
pub struct ThreadReader {
    skeleton: skeleton::RegistersSkel<'static>,
    link: Link,
}

/// One thread's registers and stack. If the thread ran meanwhile, the two may not fit together.
pub struct ThreadState {
    registers: [u64; 4],
    words: Vec<u64>,
}

impl ThreadState {
    /// The registers and the stack, in the form that the unwinder takes.
    pub fn stack(&self) -> StackCopy<'_> {
        let [ip, sp, bp, link] = self.registers;
        StackCopy { ip, sp, bp, link, runs: [(sp, &self.words), (0, &[])], ..StackCopy::default() }
    }
}

impl ThreadReader {
    /// Loads the iterator.
    pub fn load() -> Result<Self> {
        crate::programs::silence_libbpf();
        let load = || -> libbpf_rs::Result<Self> {
            let skeleton =
                skeleton::RegistersSkelBuilder::default().open(Box::leak(Box::new(MaybeUninit::uninit())))?.load()?;
            skeleton.progs.learn_namespace.test_run(ProgramInput::default())?;
            Ok(Self { link: skeleton.progs.read_registers.attach_iter_with_opts(IterOpts::None)?, skeleton })
        };
        load().context("the kernel has no BPF task iterator")
    }

    /// For each thread of `process`, its id and the words that only the kernel has and that may point to its memory:
    /// its registers, and the base of its signal stack.
    pub fn pointers(&mut self, process: &Process) -> Option<Vec<(u32, Vec<u64>)>> {
        const WORDS_PER_THREAD: usize = 33;
        self.skeleton.maps.bss_data.as_mut()?.wanted_pid = process.pid();
        let link = self.skeleton.progs.read_pointers.attach_iter_with_opts(IterOpts::None).ok()?;
        let mut bytes = Vec::new();
        Iter::new(&link).ok()?.read_to_end(&mut bytes).ok()?;
        let words: Vec<u64> = bytes.as_chunks().0.iter().copied().map(u64::from_ne_bytes).collect();
        Some(words.chunks_exact(WORDS_PER_THREAD).map(|thread| (thread[0] as u32, thread[1..].to_vec())).collect())
    }

    /// `None` if the thread has gone, or its stack is not where the C library puts one.
    pub fn read(&mut self, process: &Process, tid: u32) -> Option<ThreadState> {
        self.skeleton.maps.bss_data.as_mut()?.wanted_tid = tid;
        let mut registers = [0u64; 5];
        Iter::new(&self.link).ok()?.read_exact(bytemuck::bytes_of_mut(&mut registers)).ok()?;
        let [ip, sp, bp, link, top] = registers;
        let mut words = vec![0; top.checked_sub(sp)?.min(MAX_STACK_BYTES) as usize / 8];
        let length = process.memory().ok()?.read_across_holes(sp, bytemuck::cast_slice_mut(&mut words));
        words.truncate(length / 8);
        Some(ThreadState { registers: [ip, sp, bp, link], words })
    }
}
