//! The pointers that only the kernel has: in the registers of blocked threads, and in its own tables.

use memsampler_process::Process;
use rustc_hash::FxHashMap;

use crate::request::{ReadRegisters, Thread};

const MAX_DESCRIPTORS: usize = 1 << 20;

fn hex(text: &str) -> Option<u64> {
    u64::from_str_radix(text.trim_start_matches("0x"), 16).ok()
}

/// Of a thread that is blocked in a system call, `/proc` tells the arguments and the stack pointer.
pub(crate) fn threads(process: &Process, read_registers: Option<ReadRegisters<'_>>) -> Vec<Thread> {
    let tids = process.threads().unwrap_or_default();
    let mut all_registers: FxHashMap<u32, Vec<u64>> = read_registers.into_iter().flat_map(|read| read()).collect();
    let describe = |tid| {
        let thread = parse_syscall(&process.read_proc(&format!("task/{tid}/syscall")).unwrap_or_default());
        match all_registers.remove(&tid) {
            Some(registers) => Thread { registers, has_all_registers: true, ..thread },
            None => thread,
        }
    };
    tids.into_iter().map(describe).collect()
}

fn parse_syscall(line: &str) -> Thread {
    let mut registers: Vec<u64> = line.split_whitespace().skip(1).filter_map(hex).collect();
    let _program_counter = registers.pop();
    Thread { stack_pointer: registers.pop(), registers, has_all_registers: false }
}

/// The words that the program has registered with epoll. Gives `None` if io_uring has requests in flight, since the
/// kernel does not tell their words.
pub(crate) fn registered_words(process: &Process) -> Option<Vec<u64>> {
    let mut words = Vec::new();
    for entry in std::fs::read_dir(process.proc_path("fd")).ok()?.flatten().take(MAX_DESCRIPTORS) {
        let Ok(link) = std::fs::read_link(entry.path()) else { continue };
        let info = || process.read_proc(&format!("fdinfo/{}", entry.file_name().display())).unwrap_or_default();
        match link.to_str() {
            Some("anon_inode:[eventpoll]") => words.extend(values_of(&info(), "data:").filter_map(hex)),
            Some("anon_inode:[io_uring]") if !is_idle_ring(&info()) => return None,
            _ => {}
        }
    }
    Some(words)
}

fn values_of<'a>(text: &'a str, key: &'a str) -> impl Iterator<Item = &'a str> {
    let words = text.split_whitespace();
    words.clone().zip(words.skip(1)).filter(move |&(word, _)| word == key).map(|(_, value)| value)
}

fn is_idle_ring(info: &str) -> bool {
    let submitted = values_of(info, "SqHead:").next();
    submitted.is_some() && submitted == values_of(info, "CqTail:").next()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_what_the_kernel_prints() {
        let thread = parse_syscall("0 0x3 0x55d0 0x1 0x0 0x0 0x0 0x7ffc10 0x7f20\n");
        assert_eq!((thread.stack_pointer, thread.registers[1]), (Some(0x7ffc10), 0x55d0));
        assert_eq!(parse_syscall("running\n"), Thread::default());
        assert!(is_idle_ring("SqHead:\t4\nCqTail:\t4\n") && !is_idle_ring("SqHead:\t5\nCqTail:\t4\n"));
    }
}
