//! The functions, stacks and labels that the page needs, merged by name and numbered anew.

use std::hash::Hash;

use memsampler_analysis::attributor::Attributor;
use memsampler_analysis::frames::{self, Role};
use memsampler_analysis::paths::Paths;
use memsampler_analysis::stack_memo::StackMemo;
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
    /// The stacks, whose steps are places.
    paths: Paths,
    culprits: Vec<StackCulprit>,
    label_sets: Numbering<Vec<(String, String)>>,
}

impl Stacks {
    pub(super) fn label_set(&mut self, labels: Vec<(String, String)>) -> u32 {
        self.label_sets.number(labels)
    }

    fn file(&mut self, name: &str) -> u32 {
        self.files.0.get(name).copied().unwrap_or_else(|| self.files.number(name.to_owned()))
    }

    fn place(&mut self, tables: &Tables, frame: &Frame) -> u32 {
        let script = if frames::is_script(frame) { frame.file.clone() } else { String::new() };
        let name = frames::name(tables, frame).into_owned();
        let function = self.names.number((name, frame.kind() == FrameKind::Note, script));
        if function as usize == self.functions.len() {
            let module = self.file(frames::module_name(tables, frame).unwrap_or_default());
            self.functions.push(Function { kind: kind(tables, frame), module });
        }
        let file = self.file(frames::file_name(&frame.file));
        self.places.number(Place { function, file, line: frame.line })
    }

    pub(super) fn describe(&self, columns: &mut Columns) -> Value {
        let places = self.places.in_order();
        let nodes = &self.paths.nodes;
        json!({
            "names": self.names.in_order().iter().map(|(name, ..)| name).collect::<Vec<_>>(),
            "files": self.files.in_order(),
            "labelSets": self.label_sets.in_order(),
            "kind": columns.add(self.functions.iter().map(|function| function.kind as u8)),
            "module": columns.add(self.functions.iter().map(|function| function.module)),
            "placeFunction": columns.add_differences(places.iter().map(|place| place.function)),
            "placeFile": columns.add(places.iter().map(|place| place.file)),
            "placeLine": columns.add(places.iter().map(|place| place.line)),
            "callerDistance": columns.add(nodes.iter().zip(1..).map(|(&(caller, _), stack)| stack - caller)),
            "place": columns.add(nodes.iter().map(|&(_, place)| place)),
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
    attributor: Attributor<'a>,
    /// For each frame, once it is known.
    places: Vec<Option<u32>>,
    stacks: StackMemo<u32>,
    /// For each stack, whether the page has its culprit.
    is_blamed: Vec<bool>,
    label_sets: FxHashMap<u32, u32>,
}

impl<'a> Source<'a> {
    pub(super) fn new(tables: &'a Tables, page: &'a mut Stacks) -> Self {
        Self {
            tables,
            page,
            attributor: Attributor::new(tables),
            places: vec![None; tables.frames().len()],
            stacks: StackMemo::default(),
            is_blamed: vec![false; tables.stack_count() + 1],
            label_sets: FxHashMap::default(),
        }
    }

    pub(super) fn stack(&mut self, stack: u32) -> u32 {
        let Self { tables, page, places, .. } = self;
        let node = self.stacks.of(tables, stack, |caller, index| {
            let place = *places[index].get_or_insert_with(|| page.place(tables, &tables.frames()[index]));
            page.paths.child(caller, place)
        });
        // A stack that a damaged file has not defined is the empty one.
        let index = tables.stack_node(stack).map_or(0, |_| stack as usize);
        if !std::mem::replace(&mut self.is_blamed[index], true) {
            let attribution = self.attributor.inner(stack);
            let module = page.file(attribution.module().unwrap_or_default());
            page.culprits.push(StackCulprit { stack: node, height: attribution.height(), module });
        }
        node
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
