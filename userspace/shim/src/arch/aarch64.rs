//! arm64, where a thread can be borrowed only near a trampoline, and while no scalable vector is in use.

use std::io;

use libc::c_long;
use object::elf;

use crate::memory::Memory;
use crate::ptrace::{self, Registers};

pub(crate) const PROCESSOR: &str = "arm64";
pub(crate) const MACHINE: u16 = elf::EM_AARCH64.0;
pub(crate) const JUMP_SLOT: u32 = elf::R_AARCH64_JUMP_SLOT.0;
pub(crate) const GLOBAL_DATA: u32 = elf::R_AARCH64_GLOB_DAT.0;
pub(crate) const ABSOLUTE: u32 = elf::R_AARCH64_ABS64.0;
/// `AUDIT_ARCH_AARCH64`.
pub(crate) const AUDIT_ARCH: u32 = 0xc000_00b7;
pub(crate) const BREAKPOINT: [u8; 4] = 0xd420_0000_u32.to_le_bytes();
/// How far past a breakpoint the instruction pointer is when it has trapped.
pub(crate) const BREAKPOINT_ADVANCE: u64 = 0;
pub(crate) const SYSCALL: [u8; 4] = 0xd400_0001_u32.to_le_bytes();
/// The size of the code that [`trampoline`] makes.
pub(crate) const TRAMPOLINE_SIZE: usize = 96;

pub(crate) const NUMBER_REGISTER: usize = 8;
pub(crate) const NO_SYSCALL: i32 = -1;
pub(crate) const NT_ARM_SYSTEM_CALL: i32 = 0x404;
const NT_ARM_SVE: i32 = 0x405;
const NT_ARM_SSVE: i32 = 0x40b;

pub(crate) fn instruction_pointer(registers: &Registers) -> u64 {
    registers.pc
}

/// The processor would take the jump for the end of an indirect branch that the thread was in, and want a landing pad.
pub(crate) fn jumping_to(registers: &Registers, address: u64) -> Registers {
    const BRANCH_TYPE: u64 = 3 << 10;
    Registers { pc: address, pstate: registers.pstate & !BRANCH_TYPE, ..*registers }
}

pub(crate) fn syscall_result(registers: &Registers) -> i64 {
    registers.regs[0] as i64
}

/// A stopped thread shows the call that it was in as if it had yet to make it. Only when it goes on does the kernel
/// put in the call that waits for no more than the rest of a timeout.
pub(crate) fn may_restart_unseen(registers: &Registers, memory: &Memory) -> bool {
    let number = registers.regs[NUMBER_REGISTER] as c_long;
    [libc::SYS_nanosleep, libc::SYS_clock_nanosleep, libc::SYS_futex].contains(&number)
        && memory.read(registers.pc).is_ok_and(|code: [u8; 4]| code == SYSCALL)
}

/// A system call ends streaming mode, and clears the predicates and all but the first 16 bytes of each vector.
pub(crate) fn can_make_a_call(thread: u32) -> bool {
    const HEADER: usize = 16;
    const MAX_LENGTH: usize = 256;
    let mut state = vec![0; HEADER + 32 * MAX_LENGTH + 17 * MAX_LENGTH / 8];
    let is_in_use = |set, state: &mut [u8]| ptrace::read_set(thread, set, state).is_ok() && state[12] & 1 != 0;
    if is_in_use(NT_ARM_SSVE, &mut state[..HEADER]) {
        return false;
    }
    if !is_in_use(NT_ARM_SVE, &mut state) {
        return true;
    }
    let length = usize::from(u16::from_le_bytes([state[8], state[9]])).clamp(16, MAX_LENGTH);
    let (vectors, predicates) = state[HEADER..].split_at(32 * length);
    let mut cleared = vectors.chunks(length).flat_map(|vector| &vector[16..]).chain(&predicates[..17 * length / 8]);
    cleared.all(|&byte| byte == 0)
}

/// The registers with which a trampoline at `address` makes a call.
pub(crate) fn calling(registers: &Registers, address: u64, number: c_long, arguments: [u64; 6]) -> Registers {
    let mut calling = jumping_to(registers, address);
    calling.regs[..arguments.len()].copy_from_slice(&arguments);
    calling.regs[NUMBER_REGISTER] = number as u64;
    calling
}

pub(crate) fn restore_registers(thread: u32, saved: &Registers) -> io::Result<()> {
    // A stop at a system call hides x7, so `saved` may not have it. Nothing here has changed it.
    let mut registers = *saved;
    registers.regs[7] = ptrace::registers(thread)?.regs[7];
    // Without this, the kernel could take the thread's own x0 for a request to restart our call.
    ptrace::write_set(thread, NT_ARM_SYSTEM_CALL, &NO_SYSCALL)?;
    ptrace::set_registers(thread, &registers)
}

/// Code for `address` that makes one system call and then carries on as if the thread had been let go with `saved`. Only a
/// thread whose tracer has died gets past the call. `None` if the way back is too far for a direct branch, since any other
/// takes a register.
pub(crate) fn trampoline(saved: &Registers, address: u64) -> Option<Vec<u8>> {
    const CHANGED: [u32; 7] = [0, 1, 2, 3, 4, 5, NUMBER_REGISTER as u32];
    const BRANCH_AT: u64 = 4 * (1 + CHANGED.len() as u64);
    const VALUES_AT: usize = TRAMPOLINE_SIZE - 8 * CHANGED.len();
    let distance = saved.pc.wrapping_sub(address.wrapping_add(BRANCH_AT)) as i64;
    (distance % 4 == 0 && (-1 << 27..1 << 27).contains(&distance)).then_some(())?;
    let mut code = SYSCALL.to_vec();
    for (index, register) in CHANGED.into_iter().enumerate() {
        let load_literal = 0x5800_0000 | ((VALUES_AT + 8 * index - code.len()) as u32 / 4) << 5 | register;
        code.extend(load_literal.to_le_bytes());
    }
    code.extend((0x1400_0000 | (distance / 4) as u32 & 0x03ff_ffff).to_le_bytes());
    code.resize(VALUES_AT, 0);
    code.extend(CHANGED.iter().flat_map(|&register| saved.regs[register as usize].to_le_bytes()));
    Some(code)
}
