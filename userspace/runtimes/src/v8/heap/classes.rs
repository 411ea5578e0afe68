//! The name of an object's class, chosen as V8's heap snapshots choose it.

use rustc_hash::FxHashMap;

use crate::v8::layout::Kind;
use crate::v8::objects::{Map, Objects};
use crate::v8::words::{WORD, field, read_words, strong};

/// The words of a map.
const CONSTRUCTOR_OR_PARENT: usize = 4;
const DESCRIPTORS: usize = 5;
/// An object has at most this many fields, and its map about as many ancestors.
const MAX_ANCESTORS: usize = 1100;
/// How many prototypes are asked for their constructor.
const MAX_PROTOTYPES: usize = 8;
/// Each cache is emptied at this size. A program may have a map, or even a prototype, for each object.
const MAX_CACHED: usize = 1 << 18;

/// What has been read of one isolate's classes.
#[derive(Default)]
pub(super) struct Classes {
    /// By map.
    constructors: FxHashMap<u64, u64>,
    /// By constructor or by prototype.
    names: FxHashMap<u64, Option<String>>,
}

impl Classes {
    /// The class of the objects with this map. The map's own constructor is that of the base class, so an instance of
    /// a subclass goes by the `constructor` that it inherits.
    pub fn name(&mut self, objects: &Objects<'_>, map: &Map) -> Option<String> {
        if map.is_of_prototype {
            return Some("prototype".to_owned());
        }
        let constructor = map.is_of_base_class.then(|| self.constructor(objects, map.address)).flatten();
        let own = constructor.and_then(|function| self.name_from(function, || constructor_name(objects, function)));
        let own = own.filter(|name| name != "Object");
        own.or_else(|| self.name_from(map.prototype, || inherited_name(objects, *map)))
    }

    fn name_from(&mut self, source: u64, read: impl FnOnce() -> Option<String>) -> Option<String> {
        bounded(&mut self.names).entry(source).or_insert_with(read).clone()
    }

    /// Only the first map of a family has the constructor, and each other one has its parent there.
    fn constructor(&mut self, objects: &Objects<'_>, map: u64) -> Option<u64> {
        let mut chain = vec![map];
        let mut link = map;
        while chain.len() < MAX_ANCESTORS {
            link = field(objects.memory, link, CONSTRUCTOR_OR_PARENT)?;
            let known = self.constructors.get(&link).copied();
            if let Some(found) = known.or_else(|| (objects.kind_of(link) != Some(Kind::Map)).then_some(link)) {
                bounded(&mut self.constructors).extend(chain.into_iter().map(|map| (map, found)));
                return Some(found);
            }
            chain.push(link);
        }
        None
    }
}

/// A cache with room for more.
pub(super) fn bounded<T>(cache: &mut FxHashMap<u64, T>) -> &mut FxHashMap<u64, T> {
    if cache.len() >= MAX_CACHED {
        cache.clear();
    }
    cache
}

fn constructor_name(objects: &Objects<'_>, function: u64) -> Option<String> {
    (objects.kind_of(function)? == Kind::Function).then_some(())?;
    objects.function_name(field(objects.memory, function, objects.layout.shared_info)?)
}

fn inherited_name(objects: &Objects<'_>, mut map: Map) -> Option<String> {
    for _ in 0..MAX_PROTOTYPES {
        let prototype = strong(map.prototype)?;
        map = objects.map_of(prototype).filter(|map| map.kind == Kind::Object)?;
        if let Some(constructor) = own_constructor(objects, prototype, &map) {
            return constructor_name(objects, constructor);
        }
    }
    None
}

/// The value of the object's own property `constructor`.
fn own_constructor(objects: &Objects<'_>, object: u64, map: &Map) -> Option<u64> {
    let is_key = |word| strong(word).and_then(|key| objects.identifier(key)).is_some_and(|key| key == "constructor");
    let outer_fields = field(objects.memory, object, 1);
    if map.is_dictionary {
        return strong(objects.array(outer_fields?)?.windows(2).find(|pair| is_key(pair[0]))?[1]);
    }
    let descriptors = field(objects.memory, map.address, DESCRIPTORS)?;
    let descriptors = read_words(objects.memory, descriptors, 3 + 3 * map.own_properties)?;
    let &[_, details, value] = descriptors[3..].as_chunks().0.iter().find(|[key, _, _]| is_key(*key))?;
    let details = (details >> 32) as u32;
    if details & objects.layout.has_no_field != 0 {
        return strong(value);
    }
    let mask = objects.layout.field_index_mask;
    let index = map.first_field + ((details & mask) >> mask.trailing_zeros()) as usize;
    match index.checked_sub((map.size / WORD) as usize) {
        None => field(objects.memory, object, index),
        Some(outer_index) => field(objects.memory, outer_fields?, 2 + outer_index),
    }
}
