//! Types: whether an address is one, what it is called, and how its instances are built.

use memsampler_facts::text::printable;
use memsampler_heapgraph::sink::{HeapSink, TypeId};
use memsampler_process::{CachedMemory, TargetMemory};
use rustc_hash::FxHashMap;

use super::dict;
use super::layout::Layout;

/// Offsets in a type's body.
const NAME: u64 = 8;
const BASIC_SIZE: u64 = 16;
const ITEM_SIZE: u64 = 24;
const FLAGS: u64 = 152;
const WEAK_LIST_OFFSET: u64 = 192;
const BASE: u64 = 240;
const DICT: u64 = 248;

/// The bits of a type's flags. Before the releases that gave the first three a meaning, they were clear.
const HAS_INLINE_VALUES: u64 = 1 << 2;
const HAS_MANAGED_WEAK_LIST: u64 = 1 << 3;
const HAS_MANAGED_DICT: u64 = 1 << 4;
const IS_HEAP_TYPE: u64 = 1 << 9;
const IS_READY: u64 = 1 << 12;
const HAS_GC: u64 = 1 << 14;
const IS_INT: u64 = 1 << 24;
const IS_LIST: u64 = 1 << 25;
const IS_TUPLE: u64 = 1 << 26;
const IS_BYTES: u64 = 1 << 27;
const IS_STR: u64 = 1 << 28;
const IS_DICT: u64 = 1 << 29;

const MAX_NAME_BYTES: usize = 256;
const MAX_BASES: usize = 64;
const MAX_METACLASSES: usize = 8;
const MAX_BASIC_SIZE: u64 = 1 << 24;
const MAX_REMEMBERED: usize = 1 << 18;
/// After this many addresses have turned out to be no types, one is looked at only when it comes a second time.
const MAX_EAGER_MISSES: u64 = 100_000;

/// The built-in type from which a type derives, where that decides how its instances are read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// Numbers and text, which refer to nothing.
    Scalar,
    Tuple,
    List,
    Dict,
    Set,
    ByteArray,
    WeakReference,
    Module,
    Code,
    /// Up to Python 3.10, where it holds the locals.
    Frame,
    Other,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Type {
    pub kind: Kind,
    /// The names of its instances, and of the blocks in which they keep their contents.
    pub id: TypeId,
    pub buffer_id: TypeId,
    /// The bytes in an instance's block before its header.
    pub prefix: u64,
    pub basic_size: u64,
    pub item_size: u64,
    /// The offset in an instance of its list of weak references, if it is positive.
    pub weak_list_offset: u64,
    pub has_managed_dict: bool,
    pub has_inline_values: bool,
}

#[derive(Clone, Copy)]
enum Known {
    Type(Type),
    NoType,
    SeenOnce,
}

/// What has been found out about the addresses that could be types.
#[derive(Default)]
pub(super) struct Types {
    known: FxHashMap<u64, Known>,
    misses: u64,
}

impl Types {
    pub fn get(
        &mut self,
        memory: &dyn TargetMemory,
        layout: &Layout,
        address: u64,
        sink: &mut dyn HeapSink,
    ) -> Option<Type> {
        let is_due = match self.known.get(&address) {
            Some(Known::Type(found)) => return Some(*found),
            Some(Known::NoType) => return None,
            Some(Known::SeenOnce) => true,
            None => self.misses < MAX_EAGER_MISSES,
        };
        if self.known.len() >= MAX_REMEMBERED {
            self.forget_misses();
        }
        let found = is_due.then(|| read_type(memory, layout, address, sink)).flatten();
        self.misses += u64::from(found.is_none());
        self.known.insert(address, found.map_or(if is_due { Known::NoType } else { Known::SeenOnce }, Known::Type));
        found
    }

    fn forget_misses(&mut self) {
        self.known.retain(|_, known| matches!(known, Known::Type(_)));
        if self.known.len() >= MAX_REMEMBERED / 2 {
            self.known.clear();
        }
    }
}

/// Whether the type of `address`, or that type's type and so on, is the type of all types. Then `address` is a type if
/// the first of them derives from that.
fn is_type(memory: &dyn TargetMemory, layout: &Layout, address: u64) -> bool {
    let Some(metaclass) = layout.type_of(memory, address) else { return false };
    let mut metaclasses =
        std::iter::successors(Some(metaclass), |&one| layout.type_of(memory, one)).take(MAX_METACLASSES);
    let is_root = |one| one == layout.image.type_type;
    metaclasses.any(is_root) && bases(memory, layout, metaclass).any(is_root)
}

/// The type itself, and then its bases.
fn bases<'a>(memory: &'a dyn TargetMemory, layout: &'a Layout, address: u64) -> impl Iterator<Item = u64> + 'a {
    std::iter::successors(Some(address), |&one| layout.field(memory, one, BASE).filter(|&base| base != 0))
        .take(MAX_BASES)
}

fn read_type(memory: &dyn TargetMemory, layout: &Layout, address: u64, sink: &mut dyn HeapSink) -> Option<Type> {
    is_type(memory, layout, address).then_some(())?;
    let memory = &CachedMemory::new(memory, 4 << 20);
    let field = |offset| layout.field(memory, address, offset);
    let flags = field(FLAGS).filter(|flags| flags & IS_READY != 0)?;
    let basic_size = field(BASIC_SIZE).filter(|size| (layout.header..MAX_BASIC_SIZE).contains(size))?;
    let kind = kind_of(memory, layout, address, flags);
    let name = name_of(memory, layout, address).unwrap_or_else(|| "[unnamed class]".to_owned());
    let contents = match kind {
        Kind::List => "items",
        Kind::Dict | Kind::Set => "table",
        Kind::ByteArray => "bytes",
        _ => "attributes",
    };
    let links = if flags & HAS_GC != 0 && !layout.is_free_threaded() { 16 } else { 0 };
    let managed = if flags & (HAS_MANAGED_DICT | HAS_MANAGED_WEAK_LIST) != 0 { 16 } else { 0 };
    Some(Type {
        kind,
        id: sink.type_id(&name),
        buffer_id: sink.type_id(&format!("{name} ({contents})")),
        prefix: links + managed,
        basic_size,
        item_size: field(ITEM_SIZE).filter(|&size| size < MAX_BASIC_SIZE)?,
        weak_list_offset: field(WEAK_LIST_OFFSET)?,
        has_managed_dict: flags & HAS_MANAGED_DICT != 0,
        has_inline_values: flags & HAS_INLINE_VALUES != 0,
    })
}

fn kind_of(memory: &dyn TargetMemory, layout: &Layout, address: u64, flags: u64) -> Kind {
    let image = &layout.image;
    let by_flags = [
        (IS_INT | IS_BYTES | IS_STR, Kind::Scalar),
        (IS_TUPLE, Kind::Tuple),
        (IS_LIST, Kind::List),
        (IS_DICT, Kind::Dict),
    ];
    let by_base = |base| match base {
        _ if base == image.module_type => Some(Kind::Module),
        _ if base == image.code_type => Some(Kind::Code),
        _ if base == image.frame_type && image.minor <= 10 => Some(Kind::Frame),
        _ if base == image.bytearray_type => Some(Kind::ByteArray),
        _ if image.set_types.contains(&base) => Some(Kind::Set),
        _ if image.weak_types.contains(&base) => Some(Kind::WeakReference),
        _ => None,
    };
    let flagged = by_flags.into_iter().find(|(bits, _)| flags & bits != 0).map(|(_, kind)| kind);
    flagged.or_else(|| bases(memory, layout, address).find_map(by_base)).unwrap_or(Kind::Other)
}

/// The dict of `address`, if that is a class which was made at run time.
pub(super) fn dict_of_class(memory: &dyn TargetMemory, layout: &Layout, address: u64) -> Option<u64> {
    is_type(memory, layout, address).then_some(())?;
    layout.field(memory, address, FLAGS).filter(|flags| flags & IS_HEAP_TYPE != 0)?;
    layout.field(memory, address, DICT)
}

/// Such as `dict`, `Catalogue` for a class of the main program, or `shop.models.Order`.
pub(super) fn name_of(memory: &dyn TargetMemory, layout: &Layout, address: u64) -> Option<String> {
    let name = String::from_utf8(memory.c_string_at(layout.field(memory, address, NAME)?, MAX_NAME_BYTES)?).ok()?;
    let is_plausible = |letter: char| letter.is_alphanumeric() || "_.[], -".contains(letter);
    (!name.is_empty() && name.chars().all(is_plausible)).then_some(())?;
    // A type that is written in C has its module in its name.
    let lacks_module = !name.split('[').next()?.contains('.');
    let dict = dict_of_class(memory, layout, address).filter(|_| lacks_module);
    let module =
        dict.and_then(|dict| dict::module_named_by(memory, layout, &dict::items(memory, layout, dict), "__module__"));
    Some(printable(qualified(module.as_deref().filter(|&module| module != "builtins"), &name)))
}

/// `name` after its module, as code outside that would write it. The main program's names stand alone.
pub(super) fn qualified(module: Option<&str>, name: &str) -> String {
    match module {
        None | Some("__main__") => name.to_owned(),
        Some(module) => format!("{module}.{name}"),
    }
}
