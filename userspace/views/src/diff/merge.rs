//! One set of tables for two recordings, in which frames are told apart by name alone.

use memsampler_facts::FrameKind;
use memsampler_recording::Tables;
use memsampler_recording::schema::{Definitions, Frame, Module};
use rustc_hash::FxHashMap;

use crate::frames;
use crate::tree::Paths;

#[derive(Default)]
pub(super) struct Merger<'a> {
    definitions: Definitions,
    modules: FxHashMap<&'a str, u32>,
    /// By kind and name, and by module for those without a name.
    frames: FxHashMap<(i32, &'a str, u32), u32>,
    stacks: Paths,
}

/// `libssl.so` for `libssl.so.3.0.2`.
fn without_version(file: &str) -> &str {
    file.find(".so.").map_or(file, |at| &file[..at + ".so".len()])
}

impl<'a> Merger<'a> {
    fn frame(&mut self, tables: &'a Tables, frame: &'a Frame) -> u32 {
        let module = tables.module_of(frame).map_or(0, |module| {
            *self.modules.entry(without_version(frames::file_name(&module.path))).or_insert_with(|| {
                self.definitions.modules.push(Module { path: module.path.clone(), ..Module::default() });
                self.definitions.modules.len() as u32
            })
        });
        let key = (frame.kind, frame.name.as_str(), if frame.name.is_empty() { module } else { 0 });
        *self.frames.entry(key).or_insert_with(|| {
            self.definitions.frames.push(Frame { module, offset: 0, line: 0, inlined: false, ..frame.clone() });
            self.definitions.frames.len() as u32
        })
    }

    /// What gives each stack of `tables` its number in the merged tables.
    pub(super) fn stacks_of(&mut self, tables: &'a Tables) -> impl FnMut(u32) -> u32 {
        let (mut merged, mut steps) = (vec![0; tables.frames().len()], Vec::new());
        move |stack| {
            for index in tables.frame_ids(stack).map(|id| id as usize - 1) {
                let frame = &tables.frames()[index];
                if merged[index] == 0 {
                    merged[index] = self.frame(tables, frame);
                }
                // Stubs come and go as the JIT works, and a library's nameless frames from one build to the next.
                let is_repeat = frame.name.is_empty() && steps.last() == Some(&merged[index]);
                if frame.kind() != FrameKind::Stub && !is_repeat {
                    steps.push(merged[index]);
                }
            }
            self.stacks.id(steps.drain(..).rev())
        }
    }

    /// The stack that is just this note.
    pub(super) fn note(&mut self, text: &str) -> u32 {
        self.definitions.frames.push(Frame { kind: FrameKind::Note.into(), name: text.into(), ..Frame::default() });
        self.stacks.id([self.definitions.frames.len() as u32].into_iter())
    }

    pub(super) fn finish(self) -> Tables {
        let (stack_callers, stack_frames) = self.stacks.nodes.into_iter().unzip();
        let mut tables = Tables::default();
        let outcome = tables.extend(Definitions { stack_callers, stack_frames, ..self.definitions });
        debug_assert!(outcome.is_ok(), "a path comes after its parent");
        tables
    }
}
