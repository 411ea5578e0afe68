//! Keeps up with the loaded classes: their number, where they lie, and those whose static fields a census reads.

use memsampler_process::TargetView;
use rustc_hash::FxHashMap;

use crate::jvm::hotspot::heap::classes;
use crate::jvm::hotspot::heap::jvm::Jvm;
use crate::jvm::hotspot::heap::metaspace::Metaspace;
use crate::jvm::hotspot::memory::Memory;

pub(super) const BITS: &str = "java/nio/Bits";
pub(super) const CLEANER_FACTORY: &str = "jdk/internal/ref/CleanerFactory";
pub(super) const NIO_UTIL: &str = "sun/nio/ch/Util";
pub(super) const VM: &str = "jdk/internal/misc/VM";
const LIBRARY_CLASSES: [&str; 4] = [BITS, CLEANER_FACTORY, NIO_UTIL, VM];

/// A very large service has 50,000 classes, and one that leaks them may have ten times as many.
pub(super) const MAX_CLASSES: usize = 1 << 20;

/// The nodes of a linked list. One that is read while it changes may go in a circle, and then ends soon.
pub(super) fn list(first: Option<u64>, next: impl Fn(u64) -> Option<u64>) -> impl Iterator<Item = u64> {
    let mut landmark = None;
    let is_new = move |&(index, node): &(usize, u64)| {
        let is_new = landmark != Some(node);
        if index.is_power_of_two() {
            landmark = Some(node);
        }
        is_new
    };
    let nodes = std::iter::successors(first, move |&node| next(node));
    nodes.enumerate().take(MAX_CLASSES).take_while(is_new).map(|(_, node)| node)
}

/// Each `ClassLoaderData`, newest first. The last is that of the boot loader.
pub(super) fn all_loaders(jvm: Jvm<'_>) -> impl Iterator<Item = u64> {
    list(jvm.global("ClassLoaderDataGraph::_head"), move |loader| jvm.pointer(loader, "ClassLoaderData::_next"))
}

/// The classes of a loader, newest first.
pub(super) fn classes_of(jvm: Jvm<'_>, loader: u64) -> impl Iterator<Item = u64> {
    list(jvm.pointer(loader, "ClassLoaderData::_klasses"), move |class| jvm.pointer(class, "Klass::_next_link"))
}

#[derive(Clone, Copy, Default)]
struct Loader {
    newest_class: u64,
    classes: u64,
}

#[derive(Default)]
pub(super) struct Loaders {
    pub metaspace: Metaspace,
    loaders: FxHashMap<u64, Loader>,
    library_classes: FxHashMap<&'static str, u64>,
    is_complete: bool,
}

impl Loaders {
    /// Looks at the classes that are new since the last call.
    pub fn update(&mut self, jvm: Jvm<'_>, target: &TargetView<'_>) {
        if !self.metaspace.is_mapped(target) {
            *self = Self::default();
        }
        let before = std::mem::take(&mut self.loaders);
        let mut budget = 0..MAX_CLASSES;
        self.is_complete = false;
        for address in all_loaders(jvm) {
            let is_boot = jvm.word(address, "ClassLoaderData::_next") == Some(0);
            let known = before.get(&address).copied().unwrap_or_default();
            let mut loader = Loader::default();
            for (class, index) in classes_of(jvm, address).zip(0..) {
                if index == 0 {
                    loader.newest_class = class;
                }
                if class == known.newest_class {
                    loader.classes += known.classes;
                    break;
                }
                if budget.next().is_none() {
                    return;
                }
                loader.classes += u64::from(self.add(jvm, class, is_boot).is_some());
            }
            self.loaders.insert(address, loader);
            self.is_complete = is_boot;
        }
    }

    /// Takes note of a class, unless it is that of an array.
    fn add(&mut self, jvm: Jvm<'_>, class: u64, is_boot: bool) -> Option<()> {
        jvm.memory.count(class, jvm.tables.at("Klass::_layout_helper")?)?;
        self.metaspace.add(jvm, class);
        let name = is_boot.then(|| classes::internal_name(jvm, class)).flatten();
        if let Some(name) = LIBRARY_CLASSES.into_iter().find(|&wanted| name.as_deref() == Some(wanted)) {
            self.library_classes.insert(name, class);
        }
        Some(())
    }

    /// The number of loaded classes, if all were seen.
    pub fn classes(&self) -> Option<u64> {
        self.is_complete.then(|| self.loaders.values().map(|loader| loader.classes).sum())
    }

    /// One of the classes that this module names, if it is loaded.
    pub fn library_class(&self, name: &str) -> Option<u64> {
        self.library_classes.get(name).copied()
    }
}
