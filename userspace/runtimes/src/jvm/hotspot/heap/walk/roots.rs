//! The roots: threads, static fields, what class loaders hold, and the handles of JNI and of the JVM itself.

use memsampler_facts::contents::Root;
use memsampler_facts::text::printable;
use memsampler_process::{TargetMemory, TargetView};
use rustc_hash::FxHashMap;

use crate::jvm::hotspot::heap::jvm::Jvm;
use crate::jvm::hotspot::heap::loaders::{MAX_CLASSES, all_loaders, classes_of};
use crate::jvm::hotspot::heap::walk::objects::for_each_piece;
use crate::jvm::hotspot::heap::walk::tracer::Tracer;
use crate::jvm::hotspot::heap::walk::{cleaners, threads};
use crate::jvm::hotspot::heap::{classes, handles};
use crate::jvm::hotspot::names;

/// A class that this many loaders define is being reloaded. Then the question is what holds the loaders, so its static
/// fields are no roots.
const MIN_COPIES: u32 = 3;
/// A loader with this many classes that are not reloaded is the application's own, and is taken to stay.
const MIN_LASTING_CLASSES: usize = 100;
/// So many classes, threads, loaders or blocks of handles are one step.
const BATCH: usize = 256;

struct Loader {
    data: u64,
    is_lasting: bool,
}

/// Reports all roots. Gives `None` if some could not be read.
pub(super) fn report(tracer: &mut Tracer<'_>, target: &TargetView<'_>) -> Option<()> {
    let (loaders, classes) = list_classes(tracer);
    tracer.reader.layouts.unloadable = loaders.iter().filter(|one| !one.is_lasting).map(|one| one.data).collect();
    let has_list = |name: &str| cleaners::LISTS.iter().any(|(class, _)| *class == name);
    tracer.reader.list_classes = classes.iter().filter(|(_, name)| has_list(name)).map(|&(class, _)| class).collect();
    let threads = threads::all(tracer.jvm).unwrap_or_default();
    // No reference to a thread is reported, so all must be known before anything is traced.
    let jvm = tracer.jvm;
    let object = |&thread: &u64| tracer.reader.oops.handle(jvm.memory, threads::object_handle(jvm, thread)?);
    tracer.threads = threads.iter().filter_map(object).collect();
    in_batches(tracer, &classes, static_fields);
    in_batches(tracer, &threads, |tracer, memory, &thread| thread_roots(tracer, memory, target, thread));
    in_batches(tracer, &loaders, loader_handles);
    let storages = handles::strong_storages(tracer.jvm, target)?;
    for (kind, name, blocks) in storages {
        in_batches(tracer, &blocks, |tracer, memory, &block| {
            for reference in handles::in_block(memory, block) {
                root_at(tracer, memory, kind, name, reference);
            }
            Some(())
        });
    }
    (!threads.is_empty() && !classes.is_empty() && classes.len() < MAX_CLASSES).then_some(())
}

fn in_batches<T>(
    tracer: &mut Tracer<'_>,
    items: &[T],
    visit: impl Fn(&mut Tracer<'_>, &dyn TargetMemory, &T) -> Option<()>,
) {
    for batch in items.chunks(BATCH) {
        tracer.step(|tracer, memory| {
            for item in batch {
                visit(tracer, memory, item);
            }
        });
    }
}

fn root_at(tracer: &mut Tracer<'_>, memory: &dyn TargetMemory, kind: Root, name: &str, reference: u64) {
    if let Some(object) = tracer.reader.oops.decode_wide(memory, reference) {
        tracer.root(kind, name, object);
    }
}

/// All loaders, and the classes whose static fields are roots.
fn list_classes(tracer: &Tracer<'_>) -> (Vec<Loader>, Vec<(u64, String)>) {
    let jvm = tracer.metadata;
    let mut budget = 0..MAX_CLASSES;
    let mut copies: FxHashMap<String, u32> = FxHashMap::default();
    let mut by_loader = Vec::new();
    for data in all_loaders(jvm) {
        let named = |class: u64| Some((class, classes::internal_name(jvm, class)?));
        let classes = classes_of(jvm, data).take_while(|_| budget.next().is_some()).filter_map(named);
        let classes: Vec<_> = classes.filter(|(_, name)| !name.starts_with('[')).collect();
        for (_, name) in &classes {
            *copies.entry(name.clone()).or_default() += 1;
        }
        by_loader.push((data, classes));
    }
    let mut loaders = Vec::new();
    let mut rooted = Vec::new();
    for (data, mut classes) in by_loader {
        let is_built_in = is_built_in(tracer, data);
        classes.retain(|(_, name)| is_built_in || copies[name] < MIN_COPIES);
        loaders.push(Loader { data, is_lasting: is_built_in || classes.len() >= MIN_LASTING_CLASSES });
        rooted.extend(classes);
    }
    (loaders, rooted)
}

fn loader_object(tracer: &Tracer<'_>, memory: &dyn TargetMemory, data: u64) -> Option<u64> {
    tracer.reader.oops.handle(memory, tracer.metadata.pointer(data, "ClassLoaderData::_class_loader")?)
}

/// Whether this is the boot loader, the platform's, or that of the class path.
fn is_built_in(tracer: &Tracer<'_>, data: u64) -> bool {
    let memory = tracer.jvm.memory;
    let Some(loader) = loader_object(tracer, memory, data) else { return true };
    let class = tracer.reader.oops.class_of(memory, loader);
    let name = class.and_then(|class| classes::internal_name(tracer.metadata, class));
    name.is_some_and(|name| name.starts_with("jdk/internal/loader/ClassLoaders$"))
}

fn static_fields(tracer: &mut Tracer<'_>, memory: &dyn TargetMemory, (class, name): &(u64, String)) -> Option<()> {
    let jvm = tracer.metadata;
    let references = static_references(jvm, *class, tracer.reader.oops.width())?;
    let mirror = tracer.reader.oops.handle(memory, jvm.pointer(*class, "Klass::_java_mirror")?)?;
    let class_name = names::of_class(name)?;
    for field in references {
        let object = tracer.reader.oops.field(memory, mirror.wrapping_add(field.offset));
        let Some(object) = object.filter(|object| !tracer.threads.contains(object)) else { continue };
        let field_name = field.name(jvm, *class).filter(|name| names::is_identifier(name)).unwrap_or_default();
        if !cleaners::LISTS.contains(&(name, &field_name)) {
            tracer.root(Root::Global, &printable(format!("{class_name}.{field_name}")), object);
        }
    }
    Some(())
}

/// The static fields that are references. They lie before all others.
fn static_references(jvm: Jvm<'_>, class: u64, width: u64) -> Option<Vec<classes::Field>> {
    let count = jvm.memory.u16_at(jvm.member(class, "InstanceKlass::_static_oop_field_count")?)?;
    (count > 0).then_some(())?;
    let mut fields = classes::fields(jvm, class)?;
    fields.retain(|field| field.is_static);
    let first = fields.iter().map(|field| field.offset).min()?;
    fields.retain(|field| field.offset < first + u64::from(count) * width);
    Some(fields)
}

/// A loader's handles have its classes and their constants.
fn loader_handles(tracer: &mut Tracer<'_>, memory: &dyn TargetMemory, loader: &Loader) -> Option<()> {
    let owner = if loader.is_lasting { None } else { Some(loader_object(tracer, memory, loader.data)?) };
    for reference in handles::of_loader(tracer.jvm.with(memory), loader.data) {
        match (owner, tracer.reader.oops.decode_wide(memory, reference)) {
            (Some(owner), Some(object)) => tracer.dependent(owner, object),
            (None, Some(object)) => tracer.root(Root::Runtime, "loaded classes", object),
            (_, None) => {}
        }
    }
    Some(())
}

fn thread_roots(
    tracer: &mut Tracer<'_>,
    memory: &dyn TargetMemory,
    target: &TargetView<'_>,
    thread: u64,
) -> Option<()> {
    let jvm = tracer.jvm.with(memory);
    let oops = &tracer.reader.oops;
    let own = threads::object_handle(jvm, thread).and_then(|handle| oops.handle(memory, handle));
    let locals = threads::local_handles(jvm, thread).into_iter().filter_map(|word| oops.decode_wide(memory, word));
    let mut candidates: Vec<u64> = own.into_iter().chain(locals).collect();
    let stack = threads::stack(jvm, thread).unwrap_or_default();
    let first = target.resident.partition_point(|run| run.end <= stack.start);
    for run in target.resident[first..].iter().take_while(|run| run.start < stack.end) {
        let start = run.start.max(stack.start) & !7;
        let length = run.end.min(stack.end).saturating_sub(start);
        for_each_piece(tracer.jvm.memory, start, length, &mut Vec::new(), |piece| {
            oops.guess_in_frames(memory, piece, &mut candidates);
        });
    }
    for object in candidates {
        if tracer.find(memory, object).is_some() {
            tracer.root(Root::Thread, "", object);
        }
    }
    Some(())
}
