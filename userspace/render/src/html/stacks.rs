//! The functions, stacks and labels that the page needs, merged by name and numbered anew.

use std::hash::Hash;

use memsampler_analysis::culprit::Attribution;
use memsampler_analysis::frames::{self, Role};
use memsampler_facts::FrameKind;
use memsampler_recording::Tables;
use memsampler_recording::schema::{Frame, Label};
use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use super::columns::Columns;

/// What a frame is coloured by, in the order of the page's `KINDS`.
#[derive(Clone, Copy)]
enum Kind {
    User,
    Framework,
    Runtime,
    Native,
    Kernel,
    OwnData,
    Data,
    Note,
}

fn kind(tables: &Tables, frame: &Frame) -> Kind {
    match (frames::role(tables, frame), frame.kind()) {
        _ if frames::is_own_data(frame) => Kind::OwnData,
        (_, FrameKind::Data) => Kind::Data,
        (_, FrameKind::Stub) => Kind::Runtime,
        (_, FrameKind::Native) if frames::has_runtime_colour(tables, frame) => Kind::Runtime,
        (Role::OwnManaged | Role::OwnNative, _) => Kind::User,
        (Role::Framework, _) => Kind::Framework,
        (Role::System, _) => Kind::Native,
        (Role::Kernel, _) => Kind::Kernel,
        (Role::Note, _) => Kind::Note,
    }
}

/// Numbers things from 0, in the order in which they are first seen.
struct Numbering<T>(FxHashMap<T, u32>);

impl<T> Default for Numbering<T> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<T: Hash + Eq> Numbering<T> {
    fn number(&mut self, thing: T) -> u32 {
        let next = self.0.len() as u32;
        *self.0.entry(thing).or_insert(next)
    }

    fn in_order(&self) -> Vec<&T> {
        let mut things = vec![None; self.0.len()];
        for (thing, &number) in &self.0 {
            things[number as usize] = Some(thing);
        }
        things.into_iter().flatten().collect()
    }
}

struct Function {
    kind: Kind,
    module: u32,
}

/// A line of a function.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Place {
    function: u32,
    file: u32,
    line: u32,
}

/// Who is charged for a stack.
struct StackCulprit {
    stack: u32,
    /// How far the culprit is from the leaf.
    height: usize,
    /// As `--group-by module` has it.
    module: u32,
}

#[derive(Default)]
pub(super) struct Stacks {
    /// Each with whether it is a note, which may bear the name of a library, and with its file if it is in a script.
    names: Numbering<(String, bool, String)>,
    /// One for each of `names`.
    functions: Vec<Function>,
    /// Modules and source files.
    files: Numbering<String>,
    places: Numbering<Place>,
    /// The caller's stack and the leaf's place. A stack's number is one more than its number here, and 0 is none.
    nodes: Numbering<(u32, u32)>,
    culprits: Vec<StackCulprit>,
    label_sets: Numbering<Vec<(String, String)>>,
}

impl Stacks {
    pub(super) fn label_set(&mut self, labels: Vec<(String, String)>) -> u32 {
        self.label_sets.number(labels)
    }

    pub(super) fn describe(&self, columns: &mut Columns) -> Value {
        let places = self.places.in_order();
        let nodes = self.nodes.in_order();
        json!({
            "names": self.names.in_order().iter().map(|(name, ..)| name).collect::<Vec<_>>(),
            "files": self.files.in_order(),
            "labelSets": self.label_sets.in_order(),
            "kind": columns.add(self.functions.iter().map(|function| function.kind as u8)),
            "module": columns.add(self.functions.iter().map(|function| function.module)),
            "placeFunction": columns.add_differences(places.iter().map(|place| place.function)),
            "placeFile": columns.add(places.iter().map(|place| place.file)),
            "placeLine": columns.add(places.iter().map(|place| place.line)),
            "callerDistance": columns.add(nodes.iter().zip(1..).map(|(&&(caller, _), stack)| stack - caller)),
            "place": columns.add(nodes.iter().map(|&&(_, place)| place)),
            "blamedStack": columns.add_differences(self.culprits.iter().map(|culprit| culprit.stack)),
            "blamedHeight": columns.add(self.culprits.iter().map(|culprit| culprit.height)),
            "blamedModule": columns.add(self.culprits.iter().map(|culprit| culprit.module)),
        })
    }
}

/// Translates one recording's numbers into the page's.
pub(super) struct Source<'a> {
    tables: &'a Tables,
    page: &'a mut Stacks,
    /// For each frame, once it is known.
    places: Vec<Option<(u32, Role)>>,
    stacks: FxHashMap<u32, u32>,
    label_sets: FxHashMap<u32, u32>,
    /// The frames of the last new stack from its root, each with the page's stack that ends there.
    path: Vec<(u32, u32)>,
}

impl<'a> Source<'a> {
    pub(super) fn new(tables: &'a Tables, page: &'a mut Stacks) -> Self {
        let places = vec![None; tables.frames().len()];
        Self { tables, page, places, stacks: FxHashMap::default(), label_sets: FxHashMap::default(), path: Vec::new() }
    }

    pub(super) fn stack(&mut self, stack: u32) -> u32 {
        if let Some(&known) = self.stacks.get(&stack) {
            return known;
        }
        let tables = self.tables;
        let mut frames = Vec::with_capacity(64);
        frames.extend(tables.frame_ids(stack));
        let shared = frames.iter().rev().zip(&self.path).take_while(|(frame, step)| **frame == step.0).count();
        self.path.truncate(shared);
        let mut node = self.path.last().map_or(0, |step| step.1);
        for &frame in frames.iter().rev().skip(shared) {
            let (place, _) = self.place(frame);
            node = self.page.nodes.number((node, place)) + 1;
            self.path.push((frame, node));
        }
        let with_role = |&id: &u32| (&tables.frames()[id as usize - 1], self.place(id).1);
        let attribution = Attribution::from_frames(tables, frames.iter().map(with_role).collect());
        let is_culprit = |id: &u32| tables.frame(*id).zip(attribution.frame()).is_some_and(|(a, b)| std::ptr::eq(a, b));
        let module = self.page.files.number(attribution.module().unwrap_or_default().to_owned());
        self.page.culprits.push(StackCulprit {
            stack: node,
            height: frames.iter().position(is_culprit).unwrap_or(0),
            module,
        });
        self.stacks.insert(stack, node);
        node
    }

    fn place(&mut self, id: u32) -> (u32, Role) {
        let index = id as usize - 1;
        let page = &mut *self.page;
        *self.places[index].get_or_insert_with(|| {
            let frame = &self.tables.frames()[index];
            let script = if frames::is_script(frame) { frame.file.clone() } else { String::new() };
            let name = frames::name(self.tables, frame).into_owned();
            let function = page.names.number((name, frame.kind() == FrameKind::Note, script));
            if function as usize == page.functions.len() {
                let module = page.files.number(frames::module_name(self.tables, frame).unwrap_or_default().to_owned());
                page.functions.push(Function { kind: kind(self.tables, frame), module });
            }
            let file = page.files.number(frames::file_name(&frame.file).to_owned());
            (page.places.number(Place { function, file, line: frame.line }), frames::role(self.tables, frame))
        })
    }

    pub(super) fn labels(&mut self, set: u32) -> u32 {
        let pair = |label: &Label| (label.key.clone(), label.value().into_owned());
        let pairs = || self.tables.labels(set).iter().map(pair).collect();
        *self.label_sets.entry(set).or_insert_with(|| self.page.label_set(pairs()))
    }
}

#[cfg(test)]
mod tests {
    use memsampler_recording::schema::Definitions;

    use super::*;

    #[test]
    fn functions_of_one_name_in_two_scripts_keep_their_colours() {
        let frame = |file: &str| Frame {
            kind: FrameKind::Managed.into(),
            name: "parse".into(),
            file: file.into(),
            ..Frame::default()
        };
        let frames = ["node:url", "/app/cart.js"].map(frame).into();
        let mut tables = Tables::default();
        let mut page = Stacks::default();
        let stack_callers = vec![0, 1];
        let stack_frames = vec![1, 2];
        tables.extend(Definitions { frames, stack_callers, stack_frames, ..Definitions::default() }).unwrap();
        Source::new(&tables, &mut page).stack(2);
        assert!(matches!(
            page.functions[..],
            [Function { kind: Kind::Framework, .. }, Function { kind: Kind::User, .. }]
        ));
    }
}
