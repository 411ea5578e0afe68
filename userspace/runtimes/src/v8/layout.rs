//! The kinds of V8's objects, and the places of the few fields that the walk reads.

use rustc_hash::FxHashMap;

use super::words::WORD;
use crate::v8::binary::Constants;

const ELEMENTS: &str = "array elements";
const HIDDEN_CLASS: &str = "hidden class";
const CODE: &str = "compiled code";
const PROPERTIES: &str = "object properties";
const HASH_TABLE: &str = "hash table";
const INTERNAL: &str = "engine data";

pub(super) const FIRST_NON_STRING: u16 = 128;
pub(super) const STRING_REPRESENTATION: u16 = 7;
pub(super) const ONE_BYTE_STRING: u16 = 8;
/// Where the native context is among the kinds of contexts, which are numbered in the order of their names.
const NATIVE_CONTEXT: u16 = 7;
const MODULE_CONTEXT: u16 = 6;
const SCRIPT_CONTEXT: u16 = 8;
const FUNCTION_CONTEXT: u16 = 5;

/// What the walk must know about an object to tell its size and its strong references.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// A gap between objects, whose length counts units of this many bytes.
    Free(u64),
    /// A string with its characters, each of this many bytes.
    Text(u64),
    /// A string that is made of others, or whose characters are outside the heap.
    String,
    /// A length and that many numbers, each of this many bytes.
    Numbers(u64),
    /// A length and that many values, after a header of this many words.
    Array(u64),
    /// The table of a `WeakMap` or `WeakSet`.
    Ephemerons,
    PropertyArray,
    Descriptors,
    /// The variables of a scope that closures have captured.
    Context(Scope),
    /// The builtins and the global object of one realm.
    NativeContext,
    MachineCode,
    Map,
    ScopeInfo,
    /// It has weak fields that are tagged as strong ones are. They start at this word, and are this many.
    WithWeakFields(usize, usize),
    GlobalObject,
    /// What JavaScript code sees as `globalThis`.
    GlobalProxy,
    /// One property of a global object.
    PropertyCell,
    Function,
    ArrayBuffer,
    /// Any other object that JavaScript code can see.
    Object,
    Other,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Scope {
    Script,
    Module,
    Function,
    Block,
}

/// Instance types that are exported, or that follow an exported one at this distance, with the name to show for each.
const TYPES: &[(&str, u16, Kind, &str)] = &[
    ("FEEDBACK_VECTOR_TYPE", 1, Kind::Free(1), ""),
    // V8 stopped exporting this type, and began to count its length in words, in the same release.
    ("FEEDBACK_VECTOR_TYPE", 2, Kind::Free(WORD), ""),
    ("FREE_SPACE_TYPE", 0, Kind::Free(1), ""),
    ("SYMBOL_TYPE", 0, Kind::Other, "symbol"),
    ("SYMBOL_TYPE", 1, Kind::Other, "bigint"),
    ("HEAP_NUMBER_TYPE", 0, Kind::Other, "number"),
    ("FIXED_ARRAY_TYPE", 0, Kind::Array(2), ELEMENTS),
    ("FIXED_ARRAY_TYPE", 2, Kind::Ephemerons, HASH_TABLE),
    ("FIXED_ARRAY_TYPE", 3, Kind::Array(2), PROPERTIES),
    ("FIXED_ARRAY_TYPE", 4, Kind::Array(2), PROPERTIES),
    ("FIXED_DOUBLE_ARRAY_TYPE", 0, Kind::Numbers(8), ELEMENTS),
    ("PROPERTY_ARRAY_TYPE", 0, Kind::PropertyArray, PROPERTIES),
    ("PROPERTY_CELL_TYPE", 0, Kind::PropertyCell, PROPERTIES),
    ("BYTE_ARRAY_TYPE", 0, Kind::Numbers(1), INTERNAL),
    ("ARRAY_LIST_TYPE", 0, Kind::Array(3), INTERNAL),
    ("EMBEDDER_DATA_ARRAY_TYPE", 0, Kind::Array(2), INTERNAL),
    ("WEAK_ARRAY_LIST_TYPE", 0, Kind::Array(3), INTERNAL),
    ("WEAK_FIXED_ARRAY_TYPE", 0, Kind::Array(2), INTERNAL),
    // The target and the token of a FinalizationRegistry's entry, and the link in the list of allocation sites.
    ("WEAK_CELL_TYPE", 0, Kind::WithWeakFields(2, 2), INTERNAL),
    ("ALLOCATION_SITE_TYPE", 0, Kind::WithWeakFields(5, 1), CODE),
    ("MAP_TYPE", 0, Kind::Map, HIDDEN_CLASS),
    ("WEAK_FIXED_ARRAY_TYPE", 1, Kind::Array(2), HIDDEN_CLASS),
    ("DESCRIPTOR_ARRAY_TYPE", 0, Kind::Descriptors, HIDDEN_CLASS),
    ("ENUM_CACHE_TYPE", 0, Kind::Other, HIDDEN_CLASS),
    ("PROTOTYPE_INFO_TYPE", 0, Kind::Other, HIDDEN_CLASS),
    ("SCOPE_INFO_TYPE", 0, Kind::ScopeInfo, CODE),
    ("INSTRUCTION_STREAM_TYPE", 0, Kind::MachineCode, CODE),
    ("TRUSTED_BYTE_ARRAY_TYPE", 0, Kind::Numbers(1), CODE),
    ("TRUSTED_FIXED_ARRAY_TYPE", 0, Kind::Array(2), CODE),
    ("TRUSTED_WEAK_FIXED_ARRAY_TYPE", 0, Kind::Array(2), CODE),
    ("PROTECTED_FIXED_ARRAY_TYPE", 0, Kind::Array(2), CODE),
    ("CLOSURE_FEEDBACK_CELL_ARRAY_TYPE", 0, Kind::Array(2), CODE),
    ("ACCESSOR_PAIR_TYPE", 0, Kind::Other, "accessor"),
    ("SCRIPT_TYPE", 0, Kind::Other, "script"),
    ("JS_PROXY_TYPE", 0, Kind::Other, "Proxy"),
    ("JS_BOUND_FUNCTION_TYPE", 0, Kind::Other, "bound function"),
    ("JS_GLOBAL_OBJECT_TYPE", 0, Kind::GlobalObject, "global object"),
    ("JS_GLOBAL_PROXY_TYPE", 0, Kind::GlobalProxy, "global object"),
    ("JS_WEAK_REF_TYPE", 0, Kind::WithWeakFields(3, 1), "WeakRef"),
    ("JS_ARRAY_BUFFER_TYPE", 0, Kind::ArrayBuffer, "ArrayBuffer"),
    ("JS_ASYNC_FUNCTION_OBJECT_TYPE", 0, Kind::Other, "async function call"),
    ("PROMISE_REACTION_TYPE", 0, Kind::Other, "promise reaction"),
];

/// How the names of the other instance types start that describe code.
const CODE_TYPES: [&str; 6] = ["CODE_", "BYTECODE_", "SHARED_FUNCTION_", "FEEDBACK_", "UNCOMPILED_", "PREPARSE_"];

/// The layout of objects in one build of V8. Places are indices of words.
pub(super) struct Layout {
    types: FxHashMap<u16, (Kind, &'static str)>,
    first_object_type: u16,
    /// Where a function has its `SharedFunctionInfo`, and where that has its name or its `ScopeInfo`.
    pub shared_info: usize,
    pub name_or_scope: usize,
    pub backing_store: usize,
    /// Where the details of a property have the number of its field, and the bit that says that it has none.
    pub field_index_mask: u32,
    pub has_no_field: u32,
}

impl Layout {
    /// Gives `None` if a constant is missing, or if pointers are compressed, as they are in Electron.
    pub fn new(constants: &Constants) -> Option<Self> {
        (constants.get("TaggedSize")? == WORD as u32).then_some(())?;
        let number = |name: &str| u16::try_from(constants.get(name)?).ok().filter(|&number| number < 1 << 15);
        let place = |name: &str| Some(usize::from(number(name)?) / WORD as usize);
        let mut types = FxHashMap::default();
        for name in constants.0.keys().filter(|name| CODE_TYPES.iter().any(|start| name.starts_with(start))) {
            types.extend(number(name).map(|code| (code, (Kind::Other, CODE))));
        }
        if number("INSTRUCTION_STREAM_TYPE").is_none() {
            types.insert(number("CODE_TYPE")?, (Kind::MachineCode, CODE));
        }
        let tables = number("FIXED_ARRAY_TYPE")?..number("BYTE_ARRAY_TYPE")?;
        types.extend(tables.map(|table| (table, (Kind::Array(2), HASH_TABLE))));
        let first_context = number("FirstContextType")?;
        let contexts = first_context..=number("LastContextType")?;
        types.extend(contexts.map(|context| (context, (context_kind(context - first_context), "context"))));
        let first_function = number("JS_FUNCTION_TYPE")?;
        // The constructors of classes and of builtin types follow.
        let functions = first_function..=number("LastJSFunctionType").unwrap_or(first_function + 15);
        types.extend(functions.map(|function| (function, (Kind::Function, "closure"))));
        for &(name, distance, kind, label) in TYPES {
            types.extend(number(name).map(|exported| (exported + distance, (kind, label))));
        }
        Some(Self {
            types,
            first_object_type: number("JS_PROXY_TYPE")?,
            shared_info: place("JSFunction::shared")?,
            name_or_scope: place("SharedFunctionInfo::name_or_scope_info")?,
            backing_store: place("JSArrayBuffer::backing_store")?,
            field_index_mask: constants.get("prop_index_mask").filter(|&mask| mask != 0)?,
            has_no_field: constants.get("prop_location_mask")?,
        })
    }

    /// The kind of the objects of this instance type, and their name unless they have a better one.
    pub fn classify(&self, instance_type: u16) -> (Kind, &'static str) {
        if instance_type < FIRST_NON_STRING {
            let width = if instance_type & ONE_BYTE_STRING == 0 { 2 } else { 1 };
            let has_characters = instance_type & STRING_REPRESENTATION == 0;
            return (if has_characters { Kind::Text(width) } else { Kind::String }, "string");
        }
        let is_object = instance_type >= self.first_object_type;
        let otherwise = if is_object { (Kind::Object, "Object") } else { (Kind::Other, INTERNAL) };
        self.types.get(&instance_type).copied().unwrap_or(otherwise)
    }
}

fn context_kind(number: u16) -> Kind {
    match number {
        NATIVE_CONTEXT => Kind::NativeContext,
        SCRIPT_CONTEXT => Kind::Context(Scope::Script),
        MODULE_CONTEXT => Kind::Context(Scope::Module),
        FUNCTION_CONTEXT => Kind::Context(Scope::Function),
        _ => Kind::Context(Scope::Block),
    }
}

impl Kind {
    pub fn is_free(self) -> bool {
        matches!(self, Self::Free(_))
    }

    /// The bytes of an object whose map gives no size, from its second word, if that tells.
    pub fn size(self, second_word: u64) -> Option<u64> {
        let length = second_word >> 32;
        let bytes = match self {
            Self::Free(unit) => length * unit,
            Self::Text(width) | Self::Numbers(width) => 2 * WORD + length * width,
            Self::Array(header) => (header + length) * WORD,
            Self::Ephemerons | Self::Context(_) => (2 + length) * WORD,
            // It ends with a pointer to its queue of microtasks.
            Self::NativeContext => (3 + length) * WORD,
            // The rest of the number is the hash of the object that owns it.
            Self::PropertyArray => (2 + length % 1024) * WORD,
            Self::Descriptors => (3 + 3 * u64::from(second_word as u16)) * WORD,
            _ => return None,
        };
        Some(bytes.next_multiple_of(WORD))
    }
}
