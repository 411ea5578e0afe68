//! One set of tables for two recordings, in which frames are told apart by name, and in scripts also by file.

use memsampler_facts::FrameKind;
use memsampler_recording::Tables;
use memsampler_recording::schema::{Definitions, Frame, Metric, Module};
use rustc_hash::{FxHashMap, FxHashSet};

use super::files;
use crate::culprit::{Attribution, STATIC};
use crate::frames;
use crate::paths::Paths;
use crate::stack_memo::StackMemo;
use crate::view::View;

#[derive(Default)]
pub(super) struct Merger<'a> {
    /// The full names of static fields, by their bare ones.
    full_names: FxHashMap<&'a str, &'a str>,
    /// The later paths of scripts, by their earlier ones.
    moved: FxHashMap<&'a str, &'a str>,
    definitions: Definitions,
    modules: FxHashMap<&'a str, u32>,
    /// By kind and name, by module for those without a name, and by file for scripts.
    frames: FxHashMap<(i32, &'a str, u32, &'a str), u32>,
    stacks: Paths,
}

/// `libssl.so` for `libssl.so.3.0.2`.
fn without_version(file: &str) -> &str {
    file.find(".so.").map_or(file, |at| &file[..at + ".so".len()])
}

impl<'a> Merger<'a> {
    pub(super) fn new(before: &'a Tables, after: &'a Tables) -> Self {
        Self { moved: files::moved(before, after), ..Self::default() }
    }

    /// Matches static fields that one snapshot names with their type and the other without. A snapshot leaves the type
    /// out where it cannot be found, which varies from one to the next.
    pub(super) fn pair_fields(&mut self, views: [&View<'a>; 2]) {
        let fields = views.map(|view| {
            let holders =
                view.unfiltered_rows(Metric::GcLive).iter().map(|row| Attribution::of(view.tables, row.stack));
            holders
                .filter(|attribution| attribution.note() == Some(STATIC))
                .map(|attribution| attribution.culprit())
                .collect::<FxHashSet<_>>()
        });
        for (own, other) in [(&fields[0], &fields[1]), (&fields[1], &fields[0])] {
            let mut candidates: FxHashMap<&str, Vec<&str>> = FxHashMap::default();
            for full in other.difference(own) {
                if let Some((_, bare)) = full.rsplit_once('.') {
                    candidates.entry(bare).or_default().push(full);
                }
            }
            candidates.retain(|bare, full| full.len() == 1 && own.contains(bare) && !other.contains(bare));
            self.full_names.extend(candidates.into_iter().map(|(bare, full)| (bare, full[0])));
        }
    }

    fn frame(&mut self, tables: &'a Tables, frame: &'a Frame) -> u32 {
        let module = tables.module_of(frame).map_or(0, |module| {
            *self.modules.entry(without_version(frames::file_name(&module.path))).or_insert_with(|| {
                self.definitions.modules.push(Module { path: module.path.clone(), ..Module::default() });
                self.definitions.modules.len() as u32
            })
        });
        let full_name = self.full_names.get(frame.name.as_str()).filter(|_| frame.kind() == FrameKind::Data);
        let name = full_name.copied().unwrap_or(&frame.name);
        let file = self.moved.get(frame.file.as_str()).copied().unwrap_or(&frame.file);
        let script = if frames::is_script(frame) { file } else { "" };
        let key = (frame.kind, name, if frame.name.is_empty() { module } else { 0 }, script);
        *self.frames.entry(key).or_insert_with(|| {
            let name = name.to_owned();
            let file = file.to_owned();
            self.definitions.frames.push(Frame { kind: frame.kind, name, module, file, ..Frame::default() });
            self.definitions.frames.len() as u32
        })
    }

    /// Returns a function that gives each stack of `tables` its number in the merged tables.
    pub(super) fn stacks_of(&mut self, tables: &'a Tables) -> impl FnMut(u32) -> u32 {
        let mut merged = vec![0; tables.frames().len()];
        let mut stacks = StackMemo::<(u32, u32)>::default();
        move |stack| {
            let step = |(caller, callers_frame), index: usize| {
                let frame = &tables.frames()[index];
                if merged[index] == 0 {
                    merged[index] = self.frame(tables, frame);
                }
                // Stubs are skipped, since they come and go as the JIT works. A run of nameless frames in one library
                // becomes one frame, since its length differs from one build to the next.
                if frame.kind() == FrameKind::Stub || (frame.name.is_empty() && callers_frame == merged[index]) {
                    return (caller, callers_frame);
                }
                (self.stacks.child(caller, merged[index]), merged[index])
            };
            stacks.of(tables, stack, step).0
        }
    }

    /// The stack that is just this note.
    pub(super) fn note(&mut self, text: &str) -> u32 {
        self.definitions.frames.push(Frame { kind: FrameKind::Note.into(), name: text.into(), ..Frame::default() });
        self.stacks.child(0, self.definitions.frames.len() as u32)
    }

    pub(super) fn finish(self) -> Tables {
        self.stacks.into_tables(self.definitions)
    }
}
