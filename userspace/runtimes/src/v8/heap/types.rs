//! The name under which each object is counted.

use memsampler_heapgraph::sink::{HeapSink, TypeId};
use rustc_hash::{FxHashMap, FxHashSet};

use super::classes::{Classes, bounded};
use super::pages::page_of;
use crate::v8::layout::Kind;
use crate::v8::objects::{Map, Objects};
use crate::v8::words::strong;

/// A context is named after this many of its variables.
const SHOWN_VARIABLES: usize = 3;
/// Where a context has its `ScopeInfo`.
pub(super) const SCOPE_INFO: usize = 2;

/// What a map says about its objects.
#[derive(Debug, Clone, Copy)]
pub(super) struct Shape {
    pub kind: Kind,
    /// Zero if each object has its own.
    pub size: u64,
    type_id: TypeId,
}

/// Names the objects of one isolate, and remembers what it has read for that.
pub(super) struct Types<'a> {
    objects: Objects<'a>,
    /// The pages in which a map can lie.
    map_pages: FxHashSet<u64>,
    /// By the tagged address of the map.
    shapes: FxHashMap<u64, Shape>,
    /// By the tagged address of what gives the name: a `SharedFunctionInfo` or a `ScopeInfo`.
    names: FxHashMap<u64, TypeId>,
    classes: Classes,
}

impl<'a> Types<'a> {
    pub fn new(objects: Objects<'a>, map_pages: FxHashSet<u64>) -> Self {
        Self {
            objects,
            map_pages,
            shapes: FxHashMap::default(),
            names: FxHashMap::default(),
            classes: Classes::default(),
        }
    }

    /// The shape of an object that starts with `first_word`, if that refers to a map.
    pub fn shape(&mut self, first_word: u64, sink: &mut dyn HeapSink) -> Option<Shape> {
        let address = strong(first_word)?;
        if let Some(shape) = self.shapes.get(&first_word) {
            return Some(*shape);
        }
        self.map_pages.contains(&page_of(address)).then_some(())?;
        let map = self.objects.map_at(address)?;
        let shape = Shape { kind: map.kind, size: map.size, type_id: self.type_of_map(&map, sink) };
        bounded(&mut self.shapes).insert(first_word, shape);
        Some(shape)
    }

    /// The type of the object that starts with `words`.
    pub fn type_of(&mut self, shape: &Shape, words: &[u64], sink: &mut dyn HeapSink) -> TypeId {
        let objects = self.objects;
        let named = match shape.kind {
            Kind::Function => words.get(objects.layout.shared_info).map(|&shared_info| {
                let name = |address| objects.function_name(address).map(|name| format!("closure {name}"));
                self.named_by(shared_info, name, shape.type_id, sink)
            }),
            Kind::Context(_) => words.get(SCOPE_INFO).map(|&scope_info| {
                self.named_by(scope_info, |address| context_name(&objects, address), shape.type_id, sink)
            }),
            _ => None,
        };
        named.unwrap_or(shape.type_id)
    }

    fn type_of_map(&mut self, map: &Map, sink: &mut dyn HeapSink) -> TypeId {
        let class = (map.kind == Kind::Object).then(|| self.classes.name(&self.objects, map)).flatten();
        sink.type_id(class.as_deref().unwrap_or(map.label))
    }

    fn named_by(
        &mut self,
        source: u64,
        name: impl FnOnce(u64) -> Option<String>,
        otherwise: TypeId,
        sink: &mut dyn HeapSink,
    ) -> TypeId {
        if let Some(type_id) = self.names.get(&source) {
            return *type_id;
        }
        let type_id = strong(source).and_then(name).map_or(otherwise, |name| sink.type_id(&name));
        bounded(&mut self.names).insert(source, type_id);
        type_id
    }
}

/// `context (lines, total)`, for the scope in which closures have captured those variables.
fn context_name(objects: &Objects<'_>, scope_info: u64) -> Option<String> {
    let variables = objects.scope_info(scope_info)?.variables;
    let mut names = variables.into_iter().filter_map(|name| objects.identifier(name));
    let shown: Vec<_> = names.by_ref().take(SHOWN_VARIABLES).collect();
    let more = if names.next().is_some() { " and more" } else { "" };
    (!shown.is_empty()).then(|| format!("context ({}{more})", shown.join(", ")))
}
