//! What a class says about its objects: their name, their size, and where their references are.

use std::rc::Rc;

use memsampler_heapgraph::sink::{HeapSink, TypeId};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::jvm::hotspot::heap::classes;
use crate::jvm::hotspot::heap::jvm::Jvm;
use crate::jvm::hotspot::heap::loaders::MAX_CLASSES;
use crate::jvm::hotspot::memory::Memory;
use crate::jvm::hotspot::names;

/// A class has at most 65,535 fields, but inherits more.
const MAX_INSTANCE: u64 = 4 << 20;
const MAX_OOP_MAPS: u64 = 1 << 16;
/// The top two bits of the layout helper of an array of references.
const OBJECT_ARRAY: u32 = 0b10;
/// The fields that link an object with a finalizer or a cleaner to all others.
const LINKS: [&str; 4] = ["next", "prev", "list", "node"];

#[derive(Clone, Copy)]
pub(super) enum Form {
    Instance,
    /// A `java.lang.Class`, which is followed by its class's static fields.
    Mirror,
    /// The frames of a virtual thread that is not running follow. This is the offset of their size in words.
    StackChunk(u64),
    PrimitiveArray {
        element_bits: u32,
    },
    /// An array of references, which may be only the list of a cleaner.
    ObjectArray {
        is_strong: bool,
    },
}

/// The offsets in a `Reference` that runs code once its referent is dead.
#[derive(Clone, Copy)]
pub(super) struct Cleanup {
    pub referent: u64,
    /// `Reference.next`, which is set when the referent has been found dead.
    pub next: u64,
    /// The program's `Runnable`, for a `java.lang.ref.Cleaner`.
    pub action: Option<u64>,
}

pub(super) struct Layout {
    /// The fillers of gaps have none.
    pub type_id: Option<TypeId>,
    pub form: Form,
    /// The size of the fields, or of an array's header.
    pub base_size: u64,
    /// The offsets of the references that keep objects alive.
    pub strong: Vec<u64>,
    /// Those of the others.
    pub weak: Vec<u64>,
    pub cleanup: Option<Cleanup>,
    /// The handle of the `java.lang.Class`, if the class could be unloaded but for its objects.
    pub mirror_handle: Option<u64>,
}

pub(super) struct Layouts<'a> {
    /// With a cache that lasts, since classes do not change.
    jvm: Jvm<'a>,
    reference_width: u64,
    known: FxHashMap<u64, Option<Rc<Layout>>>,
    /// The `ClassLoaderData`s that only their objects and their loader keep.
    pub unloadable: FxHashSet<u64>,
}

impl<'a> Layouts<'a> {
    pub fn new(jvm: Jvm<'a>, reference_width: u64) -> Self {
        Self { jvm, reference_width, known: FxHashMap::default(), unloadable: FxHashSet::default() }
    }

    /// Gives nothing if there is no class at this address, as when a dead object's class has been unloaded.
    pub fn get(&mut self, class: u64, sink: &mut dyn HeapSink) -> Option<Rc<Layout>> {
        if let Some(known) = self.known.get(&class) {
            return known.clone();
        }
        if self.known.len() >= 2 * MAX_CLASSES {
            self.known.retain(|_, layout| layout.is_some());
            (self.known.len() < MAX_CLASSES).then_some(())?;
        }
        let layout = self.read(class, sink).map(Rc::new);
        self.known.insert(class, layout.clone());
        layout
    }

    /// Whether an object of this class has been seen.
    pub fn is_known(&self, class: u64) -> bool {
        self.known.get(&class).is_some_and(Option::is_some)
    }

    fn read(&self, class: u64, sink: &mut dyn HeapSink) -> Option<Layout> {
        let jvm = self.jvm;
        class.is_multiple_of(8).then_some(())?;
        let topmost = jvm.pointer(class, "Klass::_primary_supers[0]")?;
        (classes::internal_name(jvm, topmost)? == "java/lang/Object").then_some(())?;
        let internal = classes::internal_name(jvm, class)?;
        let name = names::of_class(&internal)?;
        let helper = jvm.memory.int(class, jvm.tables.at("Klass::_layout_helper")?)?;
        (internal.starts_with('[') == (helper < 0)).then_some(())?;
        let mut layout = if helper < 0 { array(helper as u32, &name)? } else { self.instance(class, helper, &name)? };
        if !name.starts_with("jdk.internal.vm.Filler") {
            layout.type_id = Some(sink.type_id(&name));
        }
        if jvm.pointer(class, "Klass::_class_loader_data").is_some_and(|loader| self.unloadable.contains(&loader)) {
            layout.mirror_handle = jvm.pointer(class, "Klass::_java_mirror");
        }
        Some(layout)
    }

    fn instance(&self, class: u64, helper: i32, name: &str) -> Option<Layout> {
        let size = Some(helper as u64 & !7).filter(|size| (8..=MAX_INSTANCE).contains(size))?;
        let form = match name {
            "java.lang.Class" => Form::Mirror,
            "jdk.internal.vm.StackChunk" => Form::StackChunk(classes::declared_offset(self.jvm, class, "size")?),
            _ => Form::Instance,
        };
        let mut layout = Layout { strong: self.oop_map(class, size)?, ..plain(form, size) };
        if self.jvm.memory.flag(class, self.jvm.tables.at("InstanceKlass::_reference_type")?)? {
            self.weaken(class, &mut layout)?;
        }
        Some(layout)
    }

    /// The blocks of references, each an offset and a count, follow the class and its two tables of methods.
    fn oop_map(&self, class: u64, size: u64) -> Option<Vec<u64>> {
        let jvm = self.jvm;
        let tables = jvm.count(class, "Klass::_vtable_len")? + jvm.count(class, "InstanceKlass::_itable_len")?;
        let start = class.checked_add(jvm.tables.size("InstanceKlass")? + 8 * tables)?;
        let blocks = jvm.count(class, "InstanceKlass::_nonstatic_oop_map_size").filter(|&size| size < MAX_OOP_MAPS)?;
        let mut offsets = Vec::new();
        for block in jvm.memory.bytes(start, 8 * blocks)?.chunks_exact(8) {
            let first = block.count(0, 0)?;
            let end = first + block.count(0, 4)? * self.reference_width;
            (end <= size && offsets.last().is_none_or(|&last| last < first)).then_some(())?;
            offsets.extend((first..end).step_by(self.reference_width as usize));
        }
        Some(offsets)
    }

    /// Sorts the fields of a subclass of `java.lang.ref.Reference`. Its map lacks `referent` and `discovered`.
    fn weaken(&self, class: u64, layout: &mut Layout) -> Option<()> {
        let jvm = self.jvm;
        let named = |class| Some((classes::internal_name(jvm, class)?, class));
        let ancestors: Vec<_> = classes::ancestry(jvm, class).filter_map(named).collect();
        let ancestor = |wanted: &str| ancestors.iter().find(|(name, _)| name == wanted).map(|&(_, class)| class);
        let reference = ancestor("java/lang/ref/Reference")?;
        let referent = classes::declared_offset(jvm, reference, "referent")?;
        (referent + self.reference_width <= layout.base_size).then_some(())?;
        // A soft reference keeps its referent until memory runs short.
        if ancestor("java/lang/ref/SoftReference").is_some() { &mut layout.strong } else { &mut layout.weak }
            .push(referent);
        let listed = ["java/lang/ref/Finalizer", "jdk/internal/ref/Cleaner", "jdk/internal/ref/PhantomCleanable"];
        let Some(listed) = listed.into_iter().find_map(ancestor) else { return Some(()) };
        let next = classes::declared_offset(jvm, reference, "next")?;
        let links: Vec<_> = LINKS.iter().filter_map(|link| classes::declared_offset(jvm, listed, link)).collect();
        layout.weak.extend(layout.strong.extract_if(.., |offset| *offset == next || links.contains(offset)));
        let cleanable = ancestor("jdk/internal/ref/CleanerImpl$PhantomCleanableRef");
        let action = cleanable.and_then(|class| classes::declared_offset(jvm, class, "action"));
        layout.cleanup = Some(Cleanup { referent, next, action });
        Some(())
    }
}

/// An array's layout helper has a byte each for its kind, its header's size, its elements' type and their size.
fn array(helper: u32, name: &str) -> Option<Layout> {
    let [kind, header, _, element_bits] = helper.to_be_bytes().map(u32::from);
    ((12..=24).contains(&header) && element_bits <= 3).then_some(())?;
    let form = match kind >> 6 {
        OBJECT_ARRAY => Form::ObjectArray { is_strong: name != "jdk.internal.ref.PhantomCleanable[]" },
        _ => Form::PrimitiveArray { element_bits },
    };
    Some(plain(form, header.into()))
}

fn plain(form: Form, base_size: u64) -> Layout {
    Layout { type_id: None, form, base_size, strong: Vec::new(), weak: Vec::new(), cleanup: None, mirror_handle: None }
}
