//! Follows a stack across the three places where Go goes from a goroutine's stack to its thread's, or back.
//!
//! The kernel side copies both stacks. The functions are those of `runtime/asm_amd64.s`.

use std::sync::Arc;

use iced_x86::{Code, Decoder, DecoderOptions, Instruction, Register};
use memsampler_facts::frame_recipe::{FrameRecipe, TaskLayout};
use memsampler_facts::{AddrRange, StackCopy};
use memsampler_process::{Mapping, Process};
use memsampler_unwind::{FrameStepper, Position, RawFrame, StepOutcome};

use super::function_table::{GoTable, reader};
use super::version::Version;
use crate::api::elf::Elf;
use crate::api::frames::FrameReader;

/// In a goroutine's record: its thread's record, and its saved stack pointer.
const THREAD: u16 = 48;
const SAVED_SP: u16 = 56;
/// The locals of `cgocallback`, which it has on both stacks.
const CALLBACK_FRAME: u64 = 24;
const PUSH_RBP: u8 = 0x55;

type Stack<'a> = &'a dyn Fn(u64) -> Option<u64>;

/// A function that leaves the goroutine's stack.
struct Exit {
    code: AddrRange,
    /// Whether it has saved the frame pointer there, as it does from Go 1.21 on.
    has_frame: bool,
}

pub(super) struct GoFrames {
    tasks: TaskLayout,
    /// `asmcgocall`, `systemstack` and `cgocallback`.
    to_c: Exit,
    to_runtime: Exit,
    from_c: AddrRange,
    /// Where on the thread's stack `asmcgocall` leaves the goroutine.
    goroutine_slot: u64,
    /// Of the stack that is being walked: the goroutine's bounds, and where each stack was left.
    goroutine: AddrRange,
    goroutine_sp: u64,
    thread_sp: u64,
}

impl GoFrames {
    /// Gives a reader if `file` is a Go program for x86-64.
    pub fn open(_: &Arc<Process>, file: &Elf, _: &Mapping) -> Option<Box<dyn FrameReader>> {
        Version::of(file).filter(|_| cfg!(target_arch = "x86_64"))?;
        let table = GoTable::of_file(file.file())?;
        let names = ["runtime.asmcgocall", "runtime.systemstack", "runtime.cgocallback"];
        let [to_c, to_runtime, from_c] = table.runtime_functions(&reader(file.file()), names)?;
        let loaded = |code: AddrRange| file.loaded(code.start)..file.loaded(code.end);
        let exit = |code: AddrRange| Some(Exit { has_frame: *file.bytes_of(&code)?.first()? == PUSH_RBP, code });
        let to_runtime = exit(loaded(to_runtime))?;
        let to_c = exit(loaded(to_c))?;
        let decode =
            |exit: &Exit| Some(Vec::from_iter(Decoder::new(64, &file.bytes_of(&exit.code)?, DecoderOptions::NONE)));
        Some(Box::new(Self {
            tasks: task_layout(&decode(&to_runtime)?)?,
            goroutine_slot: goroutine_slot(&decode(&to_c)?)?,
            to_c,
            to_runtime,
            from_c: loaded(from_c),
            goroutine: 0..0,
            goroutine_sp: 0,
            thread_sp: 0,
        }))
    }

    /// `asmcgocall` has left the depth of the stack and then the goroutine, since a callback may move that stack. If it was on
    /// the thread's stack already, it has left the old stack pointer and no goroutine.
    fn return_from_c(&self, at: Position, stack: Stack<'_>) -> Option<Position> {
        let slot = at.sp.checked_add(self.goroutine_slot)?;
        let saved = stack(slot.checked_sub(8)?)?;
        let sp = if stack(slot)? == 0 { saved } else { self.goroutine.end.checked_sub(saved)? };
        caller(sp, self.to_c.has_frame, at, stack)
    }

    /// `cgocallback` has left, on the thread's stack, where the callback before it did.
    fn return_to_c(&mut self, at: Position, stack: Stack<'_>) -> Option<Position> {
        let sp = self.thread_sp;
        self.thread_sp = stack(sp)?;
        caller(sp.checked_add(CALLBACK_FRAME)?, true, at, stack)
    }
}

/// The caller of the function that has only its return address from `sp` on, after its saved frame pointer if it has one.
fn caller(sp: u64, has_frame: bool, at: Position, stack: Stack<'_>) -> Option<Position> {
    let (slot, bp) = if has_frame { (sp.checked_add(8)?, stack(sp)?) } else { (sp, at.bp) };
    Some(Position { ip: stack(slot)?, sp: slot.checked_add(8)?, bp, after_call: true })
}

/// `systemstack` first loads the current goroutine from thread-local storage. Of the fields of the thread's record that
/// it compares that with, the last is the running goroutine. Both places differ between builds.
fn task_layout(instructions: &[Instruction]) -> Option<TaskLayout> {
    let load = instructions.iter().position(|instruction| instruction.segment_prefix() == Register::FS)?;
    let current_task = match (instructions[load].memory_base(), &instructions[..load]) {
        (Register::None, _) => instructions[load].memory_displacement32() as i32,
        (_, [.., offset]) if offset.code() == Code::Mov_rm64_imm32 => offset.immediate32to64() as i32,
        _ => return None,
    };
    let compared = instructions.iter().filter(|one| one.memory_base() == Register::RBX);
    let running_task = compared.map(Instruction::memory_displacement32).max()?.try_into().ok()?;
    Some(TaskLayout { current_task, worker: THREAD, saved_sp: SAVED_SP, running_task })
}

/// The goroutine is the first thing that `asmcgocall` stores on the thread's stack.
fn goroutine_slot(instructions: &[Instruction]) -> Option<u64> {
    let is_store = |one: &&Instruction| one.code() == Code::Mov_rm64_r64 && one.memory_base() == Register::RSP;
    Some(instructions.iter().find(is_store)?.memory_displacement64())
}

impl FrameStepper for GoFrames {
    fn begin(&mut self, stack: &StackCopy<'_>) {
        let (bottom, top) = stack.second.task_bounds;
        self.goroutine = bottom..top;
        self.goroutine_sp = stack.second.task_sp;
        self.thread_sp = stack.second.system_sp;
    }

    fn step(&mut self, at: Position, stack: Stack<'_>, _: u64, _: &mut Vec<RawFrame>) -> StepOutcome {
        let is_on_goroutine = self.goroutine.contains(&at.sp);
        let caller = match at.after_call {
            true if self.to_c.code.contains(&at.ip) && !is_on_goroutine => self.return_from_c(at, stack),
            true if self.to_runtime.code.contains(&at.ip) && !is_on_goroutine => {
                caller(self.goroutine_sp, self.to_runtime.has_frame, at, stack)
            }
            true if self.from_c.contains(&at.ip) && is_on_goroutine => self.return_to_c(at, stack),
            _ => None,
        };
        caller.map_or(StepOutcome::OtherCode, StepOutcome::Switched)
    }
}

impl FrameReader for GoFrames {
    fn recipe(&self) -> Option<FrameRecipe> {
        Some(FrameRecipe::OnSecondStack(self.tasks))
    }
}
