//! The walk up one stack.

#[cfg_attr(target_arch = "x86_64", path = "walk/x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "walk/aarch64.rs")]
mod arch;
mod registers;

use std::sync::Arc;

use framehop::Unwinder as _;
use memsampler_facts::{Change, SECOND, StackCopy};
use memsampler_process::{Mapping, Process};
use rustc_hash::FxHashMap;

use self::arch::{SIGNAL_RETURN, follow};
use self::registers::{Registers, Step};
use crate::code_map::CodeMap;
use crate::epilogue::{self, Rule};
use crate::image::{Format, Image};
use crate::memory;
use crate::osr::{self, IsOsrCall, OSR_CALL_BYTES};
use crate::stack::{RawFrame, RawStack};
use crate::stepper::{FrameStepper, Position, StepOutcome};

const MAX_FRAMES: usize = 4096;
const MAX_CACHED_ADDRESSES: usize = 1 << 18;
/// A runtime can replace a method without a system call, so an unusual rule is not trusted for longer than this.
const RULE_LIFETIME: u64 = 2 * SECOND;

/// Unwinds the stacks of one process. It must be given that process's events in the ring's order.
pub struct Unwinder {
    code: CodeMap,
    tables: arch::Tables,
    /// It takes over 30 KB, and most of an agent's processes never send a stack.
    table_cache: Option<arch::TableCache>,
    /// The images whose tables are loaded.
    loaded: Vec<u32>,
    code_info: FxHashMap<u64, CodeInfo>,
    images_taken: usize,
    is_hidden: fn(&Mapping) -> bool,
    is_osr_call: IsOsrCall,
}

/// What is known about one code address.
#[derive(Clone, Copy)]
struct CodeInfo {
    image: Option<u32>,
    method: Method,
    follows_osr_call: bool,
    is_hidden: bool,
}

#[derive(Clone, Copy)]
enum Method {
    Table,
    /// Native code that its file's table leaves out.
    NoTableEntry(Option<Rule>),
    SignalReturn,
    Epilogue {
        rule: Rule,
        read_at: u64,
    },
}

/// A plain `libc.so` is musl, since glibc's file always has a version in its name.
fn is_musl(mapping: &Mapping) -> bool {
    mapping.file_name().starts_with("ld-musl") || mapping.file_name() == "libc.so"
}

fn has_table(mapping: &Mapping) -> bool {
    !is_musl(mapping) && (arch::VDSO_HAS_TABLE || mapping.name != "[vdso]")
}

impl Unwinder {
    /// Starts from the code that `process` has mapped now. Frames in a file that `is_hidden` are walked, and left out.
    pub fn new(process: Arc<Process>, is_hidden: fn(&Mapping) -> bool, is_osr_call: IsOsrCall) -> Self {
        Self {
            code: CodeMap::new(process),
            tables: arch::Tables::default(),
            table_cache: None,
            loaded: Vec::new(),
            code_info: FxHashMap::default(),
            images_taken: 0,
            is_hidden,
            is_osr_call,
        }
    }

    /// Takes note of a change to the address space.
    pub fn apply(&mut self, change: &Change) {
        if self.code.apply(change) {
            self.code_info.clear();
        }
    }

    /// Looks for code that has come or gone without an event. It limits its own cost, however often it is called.
    pub fn recheck_code(&mut self) {
        if self.code.recheck() {
            self.code_info.clear();
        }
    }

    /// Takes note of a file that was mapped as code.
    pub fn add_code_file(&mut self, mapping: Mapping) {
        self.code.add(mapping);
    }

    /// The images that were opened since the last call.
    pub fn take_new_images(&mut self) -> Vec<Arc<Image>> {
        self.code.images[std::mem::replace(&mut self.images_taken, self.code.images.len())..].to_vec()
    }

    /// Walks a stack that was copied at `time`.
    pub fn unwind(&mut self, stack: &StackCopy<'_>, time: u64) -> RawStack {
        self.unwind_with(stack, time, &mut ())
    }

    /// Walks a stack in which `stepper` unwinds the frames of a runtime.
    pub fn unwind_with(&mut self, stack: &StackCopy<'_>, time: u64, stepper: &mut impl FrameStepper) -> RawStack {
        stepper.begin(stack);
        let mut ends = Vec::new();
        let mut raw = self.walk(stack, time, stepper, &mut ends);
        if !stack.script.frames.is_empty() {
            ends.resize(raw.frames.len(), 0);
            stepper.merge(stack, &mut raw, &ends);
        }
        raw
    }

    /// If the stack has script frames, `ends` gets the stack pointer of each frame's caller.
    fn walk(
        &mut self,
        stack: &StackCopy<'_>,
        time: u64,
        stepper: &mut impl FrameStepper,
        ends: &mut Vec<u64>,
    ) -> RawStack {
        let registers_at =
            |Position { ip, sp, bp, after_call }| Registers { after_call, ..Registers::caller(ip, sp, bp) };
        let mut registers = arch::first_registers(stack);
        let mut frames = Vec::with_capacity(32);
        for _ in 0..MAX_FRAMES {
            let Registers { ip, sp, bp, after_call, .. } = registers;
            if !stack.script.frames.is_empty() {
                ends.resize(frames.len(), sp);
            }
            let position = Position { ip, sp, bp, after_call };
            let switched = match stepper.step(position, &|at| memory::read(stack, at), time, &mut frames) {
                StepOutcome::OtherCode => None,
                StepOutcome::Switched(caller) => Some(registers_at(caller)),
                StepOutcome::Caller(caller) => {
                    registers = registers_at(caller);
                    continue;
                }
                StepOutcome::Truncated => break,
            };
            let Some(info) = self.look_up(registers, time) else { break };
            let is_replaced =
                info.follows_osr_call && frames.last().is_some_and(|callee: &RawFrame| callee.image.is_none());
            if let Some(caller) = is_replaced.then(|| self.skip_replaced_frame(stack, registers)).flatten() {
                registers = caller;
                continue;
            }
            frames.extend((!info.is_hidden).then_some(RawFrame { address: registers.address(), image: info.image }));
            if let Some(caller) = switched {
                registers = caller;
                continue;
            }
            let step = match info.method {
                Method::Table => self.step_by_table(stack, registers),
                Method::NoTableEntry(rule) => self.step_without_entry(stack, registers, rule),
                Method::SignalReturn => arch::interrupted(stack, registers).map_or(Step::Broken, Step::Caller),
                Method::Epilogue { rule, read_at } => self.step_by_rule(stack, registers, rule, read_at, time),
            };
            match step {
                Step::Caller(caller) => registers = caller,
                Step::Root => return RawStack { frames, whole: true },
                Step::Broken => return RawStack { frames, whole: self.is_root_of_musl(stack, registers, info) },
            }
        }
        RawStack { frames, whole: false }
    }

    /// What calls `main` or a thread's function never returns, so it has no epilogue.
    fn is_root_of_musl(&self, stack: &StackCopy<'_>, registers: Registers, info: CodeInfo) -> bool {
        info.image.is_some_and(|number| is_musl(&self.code.images[number as usize].mapping))
            && matches!(info.method, Method::Epilogue { rule, .. } if rule == Rule::FRAME_POINTER)
            && memory::is_near_top(stack, registers.sp, 4096 + 256)
    }

    fn look_up(&mut self, registers: Registers, time: u64) -> Option<CodeInfo> {
        let address = registers.address();
        if let Some(&known) = self.code_info.get(&address) {
            return Some(known);
        }
        let image = self.code.find(address)?;
        let method = match image.filter(|&number| self.code.images[number as usize].format != Format::Precompiled) {
            Some(_) if self.returns_from_signal(registers.ip) => Method::SignalReturn,
            Some(number) if has_table(&self.code.images[number as usize].mapping) => {
                self.load_table(number);
                match self.code.images[number as usize].has_no_entry_for(address) {
                    true => Method::NoTableEntry(self.read_rule(registers)),
                    false => Method::Table,
                }
            }
            _ => Method::Epilogue { rule: self.read_rule(registers).unwrap_or(Rule::FRAME_POINTER), read_at: time },
        };
        if self.code_info.len() >= MAX_CACHED_ADDRESSES {
            self.code_info.clear();
        }
        let mut before = [0; OSR_CALL_BYTES];
        let follows_osr_call = cfg!(target_arch = "x86_64")
            && image.is_none()
            && self.code.read(registers.ip.wrapping_sub(before.len() as u64), &mut before) == before.len()
            && (self.is_osr_call)(&before);
        let is_hidden = image.is_some_and(|number| (self.is_hidden)(&self.code.images[number as usize].mapping));
        Some(*self.code_info.entry(address).or_insert(CodeInfo { image, method, follows_osr_call, is_hidden }))
    }

    fn returns_from_signal(&self, ip: u64) -> bool {
        let mut code = [0; SIGNAL_RETURN.len()];
        self.code.read(ip, &mut code);
        code == SIGNAL_RETURN
    }

    fn skip_replaced_frame(&mut self, stack: &StackCopy<'_>, from: Registers) -> Option<Registers> {
        let records = osr::frame_records(stack, from.sp, from.bp);
        let mut callers = records.filter_map(|bp| follow(Rule::FRAME_POINTER, stack, Registers { bp, ..from }));
        callers.find(|caller| self.is_code(caller.address()))
    }

    fn is_code(&mut self, address: u64) -> bool {
        self.code_info.contains_key(&address) || self.code.find(address).is_some()
    }

    fn load_table(&mut self, number: u32) {
        if self.loaded.contains(&number) {
            return;
        }
        let new = &self.code.images[number as usize];
        self.loaded.retain(|&other| {
            let old = &self.code.images[other as usize].mapping;
            let overlaps = old.start < new.mapping.end && new.mapping.start < old.end;
            if overlaps {
                self.tables.remove_module(old.start);
            }
            !overlaps
        });
        self.loaded.push(number);
        if let Some(module) = new.unwind_module() {
            self.tables.add_module(module);
        }
    }

    fn read_rule(&self, registers: Registers) -> Option<Rule> {
        epilogue::find_rule(registers.ip, !registers.after_call, |address, buffer| self.code.read(address, buffer))
    }

    fn step_by_table(&mut self, stack: &StackCopy<'_>, from: Registers) -> Step {
        match arch::step_by_table(&self.tables, self.table_cache.get_or_insert_default(), stack, from) {
            // The dynamic loader's first frame has no table.
            Step::Broken if from.bp == 0 && memory::is_near_top(stack, from.sp, 4096 + 64) => Step::Root,
            step => step,
        }
    }

    /// Without an entry, the table's reader takes a leaf to have no frame, and any other function to have one.
    fn step_without_entry(&mut self, stack: &StackCopy<'_>, from: Registers, rule: Option<Rule>) -> Step {
        let by_rule = |rule| follow(rule, stack, from).map_or(Step::Broken, Step::Caller);
        let steps = [rule.map_or(Step::Broken, by_rule), self.step_by_table(stack, from), by_rule(Rule::FRAME_POINTER)];
        let is_sound = |step: &Step| match step {
            Step::Caller(caller) => self.is_code(caller.address()),
            other => *other == Step::Root,
        };
        steps.into_iter().find(is_sound).unwrap_or(Step::Broken)
    }

    fn step_by_rule(
        &mut self,
        stack: &StackCopy<'_>,
        from: Registers,
        mut rule: Rule,
        read_at: u64,
        time: u64,
    ) -> Step {
        let is_usual = rule.is_usual(from.sp, from.bp);
        if !is_usual && time.saturating_sub(read_at) > RULE_LIFETIME {
            rule = self.read_rule(from).unwrap_or(rule);
            self.code_info
                .entry(from.address())
                .and_modify(|info| info.method = Method::Epilogue { rule, read_at: time });
        }
        let mut callers = [rule, Rule::FRAME_POINTER].into_iter().filter_map(|rule| follow(rule, stack, from));
        callers.find(|caller| self.is_code(caller.address())).map_or(Step::Broken, Step::Caller)
    }
}
