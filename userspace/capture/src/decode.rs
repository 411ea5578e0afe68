//! Decodes the ring's records into events.

use memsampler_facts::{AddrRange, Change, StackCopy};
use memsampler_process::{FileId, Mapping};

use crate::runtime_state::{KeptState, WaitingStates};
use crate::sites;
use crate::wire::{self, Call, CodeFile, Header, KernelStack, StackHeader, kind};

/// Something that a followed process did.
#[derive(Debug)]
pub struct Event<'a> {
    /// The process, in memsampler's namespace.
    pub pid: u32,
    /// When it happened, on `CLOCK_MONOTONIC`.
    pub time: u64,
    /// What happened.
    pub kind: EventKind<'a>,
}

/// What an [`Event`] says.
#[derive(Debug)]
pub enum EventKind<'a> {
    /// Memory changed. The change has a caller if it may be charged to a stack.
    Change(Change, Option<Caller<'a>>),
    /// A file was mapped as code. This follows the mapping's own change.
    CodeFile(Mapping),
    /// A runtime is about to take this thread's stack for an event of its own.
    StackWalk(Caller<'a>),
}

/// The thread and call behind a change.
#[derive(Debug, Clone, Copy)]
pub struct Caller<'a> {
    /// The thread, in memsampler's namespace.
    pub tid: u32,
    /// The same thread, as the process itself numbers it.
    pub own_tid: u32,
    /// Its name, padded with NULs.
    pub thread_name: [u8; 16],
    /// The system call or allocator function. Empty for a fault or a CPU sample.
    pub function: &'static str,
    /// The bytes that the call asked for.
    pub bytes: u64,
    /// Absent if the call was below the minimum size, or the ring had no room.
    pub stack: Option<StackCopy<'a>>,
    /// A CPU sample's kernel frames, leaf first.
    pub kernel_frames: &'a [u64],
}

/// The most kernel stacks that are kept until their CPU sample arrives. Only one for each processor can be waiting.
const MAX_WAITING: usize = 1024;

pub(crate) struct Decoder {
    page: u64,
    kernel_stacks: Vec<KernelStack>,
    runtime_states: WaitingStates,
}

impl Decoder {
    pub(crate) fn new() -> Self {
        Self {
            page: memsampler_process::page_size(),
            kernel_stacks: Vec::new(),
            runtime_states: WaitingStates::default(),
        }
    }

    pub(crate) fn decode(&mut self, record: &[u8], handle: &mut impl FnMut(Event<'_>)) -> Option<()> {
        let (&Header { kind, pid, time, address }, _) = wire::split::<Header>(record)?;
        let address = untagged(address);
        let mut emit = |time, change, caller| handle(Event { pid, time, kind: EventKind::Change(change, caller) });
        let is_call = !matches!(kind, kind::SCRIPT_FRAMES | kind::SECOND_STACK | kind::KERNEL_STACK | kind::CODE_FILE);
        let state = wire::split(record).filter(|_| is_call).and_then(|(call, _)| self.runtime_states.take(call));
        let caller = |record| caller(record, state.as_ref());
        match kind {
            kind::SCRIPT_FRAMES | kind::SECOND_STACK => self.runtime_states.add(record)?,
            kind::FREE | kind::KEPT => {
                let tid = wire::split::<wire::Release>(record)?.0.tid as u32;
                let change = if kind == kind::FREE {
                    Change::Freed { address, tid }
                } else {
                    Change::ReallocFailed { address, tid }
                };
                emit(time, change, None);
            }
            kind::EXEC => emit(time, Change::Executed, Some(caller(record)?.1)),
            kind::EXIT => emit(time, Change::Exited { oom_killed: address != 0 }, None),
            kind::CODE_FILE => {
                let mapping = self.code_file(wire::split(record)?.0);
                handle(Event { pid, time, kind: EventKind::CodeFile(mapping) });
            }
            kind::STACK_WALK => handle(Event { pid, time, kind: EventKind::StackWalk(caller(record)?.1) }),
            kind::KERNEL_STACK => {
                self.kernel_stacks.truncate(MAX_WAITING);
                self.kernel_stacks.insert(0, *wire::split(record)?.0);
            }
            kind::MALLOC | kind::SHIM_MALLOC => {
                let (call, caller) = caller(record)?;
                let [size, interval, tracked, ip, sp] = call.args;
                let stack = caller.stack.map(|stack| StackCopy { after_call: kind == kind::MALLOC, ..stack });
                // A probe on a `ret` instruction says where that leads, so the stack begins in the caller there too.
                let stack = stack.map(|stack| if ip == 0 { stack } else { StackCopy { ip, sp, ..stack } });
                let function = match kind {
                    kind::MALLOC => sites::function_name(call.function),
                    _ => memsampler_shim::FUNCTIONS.get(call.function as usize).unwrap_or(&"malloc"),
                };
                let caller = Caller { function, bytes: size, stack, ..caller };
                emit(time, Change::Allocated { address, size, interval, tracked: tracked != 0 }, Some(caller));
            }
            kind::FAULT => {
                let (call, caller) = caller(record)?;
                emit(time, Change::Touched { address, weight: call.args[0] }, Some(caller));
            }
            kind::WRITE => {
                let (call, caller) = caller(record)?;
                emit(time, Change::Counted { address, value: call.args[0] as u32 }, Some(caller));
            }
            kind::CPU => {
                let (call, caller) = caller(record)?;
                let own =
                    self.kernel_stacks.iter().position(|stack| (stack.tid, stack.header.time) == (call.tid, time));
                let kernel = own.map(|index| self.kernel_stacks.remove(index));
                let frames = kernel.as_ref().and_then(|stack| stack.frames.get(..stack.bytes as usize / 8));
                let caller = Caller { kernel_frames: frames.unwrap_or_default(), ..caller };
                handle(Event { pid, time, kind: EventKind::Change(Change::Ran, Some(caller)) });
            }
            kind::SYSCALL => {
                let (call, caller) = caller(record)?;
                let by = |function, bytes| Some(Caller { function, bytes, ..caller });
                self.syscall(call, &mut |step| match step {
                    Step::Release(change) => emit(call.entered, change, None),
                    Step::Effect(change) => emit(time, change, None),
                    Step::Charge(change, function, bytes) => emit(time, change, by(function, bytes)),
                });
            }
            _ => {}
        }
        Some(())
    }

    fn round_up(&self, address: u64) -> u64 {
        address.saturating_add(self.page - 1) & !(self.page - 1)
    }

    fn page_range(&self, start: u64, size: u64) -> AddrRange {
        start & !(self.page - 1)..self.round_up(start.saturating_add(size))
    }

    fn code_file(&self, file: &CodeFile) -> Mapping {
        let parts = file.path.get(..file.path_bytes as usize).unwrap_or_default().split(|&byte| byte == 0);
        let parts = parts.rev().filter(|part| !part.is_empty());
        let range = self.page_range(file.header.address, file.size);
        Mapping {
            start: range.start,
            end: range.end,
            executable: true,
            offset: file.offset,
            file: FileId { device: file.device, inode: file.inode },
            name: parts.flat_map(|part| ["/".into(), String::from_utf8_lossy(part)]).collect(),
            ..Mapping::default()
        }
    }

    fn syscall(&self, call: &Call, step: &mut impl FnMut(Step)) {
        let result = call.header.address;
        let [first, second, third, fourth, _] = call.args;
        let first = untagged(first);
        let given = self.page_range(first, second);
        let accessible = third & 7 != 0;
        let executable = third as i32 & libc::PROT_EXEC != 0;
        let read_write = |range, anonymous| Change::Mapped {
            range,
            accessible: true,
            executable: false,
            anonymous,
            populated: false,
        };
        match i64::from(call.function) {
            libc::SYS_mmap => {
                let has = |flags: i32| fourth as i32 & flags != 0;
                let anonymous = has(libc::MAP_ANONYMOUS) && !has(libc::MAP_SHARED);
                let populated = accessible && has(libc::MAP_POPULATE | libc::MAP_LOCKED);
                let range = self.page_range(result, second);
                let change = Change::Mapped { range, accessible, executable, anonymous, populated };
                step(Step::Charge(change, "mmap", second));
            }
            libc::SYS_mprotect | libc::SYS_pkey_mprotect => {
                let change = Change::Protected { range: given, accessible, executable };
                step(if accessible { Step::Charge(change, "mprotect", second) } else { Step::Effect(change) });
            }
            libc::SYS_munmap => step(Step::Release(Change::Unmapped(given))),
            libc::SYS_mremap if given.is_empty() => {
                step(Step::Charge(read_write(self.page_range(result, third), false), "mremap", third));
            }
            libc::SYS_mremap => remap(given, self.page_range(result, third), fourth as i32, step),
            libc::SYS_brk if result > second => {
                let range = self.round_up(second)..self.round_up(result);
                step(Step::Charge(read_write(range, true), "brk", result - second));
            }
            libc::SYS_brk => step(Step::Release(Change::Unmapped(self.round_up(result)..self.round_up(second)))),
            // For these two the program puts the segment's end in the second argument, or 0 if it could not tell.
            libc::SYS_shmat if second > result => {
                step(Step::Charge(read_write(result..second, false), "shmat", second - result));
            }
            libc::SYS_shmdt if second > first => step(Step::Release(Change::Unmapped(first..second))),
            libc::SYS_mlock2 if third as u32 & libc::MLOCK_ONFAULT != 0 => {}
            libc::SYS_mlock | libc::SYS_mlock2 => step(Step::Charge(Change::Populated(given), "mlock", second)),
            libc::SYS_madvise => match third as i32 {
                // MADV_FREE is left out: its pages stay until the kernel wants them, and a census sees that.
                libc::MADV_DONTNEED | libc::MADV_DONTNEED_LOCKED | libc::MADV_REMOVE => {
                    step(Step::Release(Change::Discarded(given)));
                }
                libc::MADV_POPULATE_READ | libc::MADV_POPULATE_WRITE => {
                    step(Step::Charge(Change::Populated(given), "madvise", second));
                }
                libc::MADV_HUGEPAGE => step(Step::Effect(Change::HugePages(given, true))),
                libc::MADV_NOHUGEPAGE => step(Step::Effect(Change::HugePages(given, false))),
                _ => {}
            },
            _ => {}
        }
    }
}

/// On arm64 a pointer may carry a tag in its top byte, which is no part of the address.
fn untagged(pointer: u64) -> u64 {
    if cfg!(target_arch = "aarch64") { pointer << 8 >> 8 } else { pointer }
}

/// One part of what a system call did.
enum Step {
    Release(Change),
    Effect(Change),
    Charge(Change, &'static str, u64),
}

fn remap(old: AddrRange, new: AddrRange, flags: i32, step: &mut impl FnMut(Step)) {
    let new_size = new.end - new.start;
    let kept = new_size.min(old.end - old.start);
    if old.start + kept < old.end {
        step(Step::Release(Change::Unmapped(old.start + kept..old.end)));
    }
    if new.start != old.start {
        let stays_mapped = flags & libc::MREMAP_DONTUNMAP != 0;
        step(Step::Release(Change::MoveStarted { range: old.start..old.start + kept, stays_mapped }));
        step(Step::Effect(Change::MoveFinished { from: old.start, range: new.start..new.start + kept }));
    }
    if kept < new_size {
        step(Step::Charge(Change::Extended(new.start + kept..new.end), "mremap", new_size));
    }
}

fn caller<'a>(record: &'a [u8], state: Option<&'a KeptState>) -> Option<(&'a Call, Caller<'a>)> {
    let (call, rest) = wire::split::<Call>(record)?;
    let tid = call.tid;
    let own_tid = call.own_tid as u32;
    let thread_name = call.thread_name;
    let stack = stack_copy(rest).map(|stack| state.map_or(stack, |state| state.add_to(stack)));
    Some((call, Caller { tid, own_tid, thread_name, function: "", bytes: 0, stack, kernel_frames: &[] }))
}

fn stack_copy(bytes: &[u8]) -> Option<StackCopy<'_>> {
    let (header, rest) = wire::split::<StackHeader>(bytes)?;
    let (near, rest) = rest.split_at_checked(header.pages as usize * wire::STACK_PAGE)?;
    let (far, rest) =
        rest.split_at_checked(if header.far_start == 0 { 0 } else { wire::FAR_PAGES * wire::STACK_PAGE })?;
    let near_start = header.sp & !(wire::STACK_PAGE as u64 - 1);
    let words = |bytes| bytemuck::try_cast_slice(bytes).ok();
    Some(StackCopy {
        ip: header.ip,
        sp: header.sp,
        bp: header.bp,
        link: header.link,
        after_call: false,
        runs: [(near_start, words(near)?), (header.far_start, words(far)?)],
        links: bytemuck::try_cast_slice(rest).ok()?.get(..header.link_count as usize)?,
        trampoline: header.trampoline,
        hijacks: &header.hijacks,
        ..StackCopy::default()
    })
}
