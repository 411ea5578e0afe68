//! A class's name, its fields and its `java.lang.Class`.

use crate::jvm::hotspot::compressed::Numbers;
use crate::jvm::hotspot::heap::jvm::Jvm;
use crate::jvm::hotspot::heap::oops::Oops;
use crate::jvm::hotspot::memory::Memory;

const MAX_SYMBOL: u64 = 2048;
const MAX_DEPTH: usize = 64;
const ACC_STATIC: u32 = 8;
/// The flags of a field that each add a number to its record: it has an initial value, is generic, or is contended.
const OPTIONAL_ITEMS: u32 = 0b10101;

pub(super) struct Field {
    /// The index of its name among the class's constants.
    name: u32,
    pub offset: u64,
    pub is_static: bool,
}

impl Field {
    pub fn name(&self, jvm: Jvm<'_>, class: u64) -> Option<String> {
        let pool = jvm.pointer(class, "InstanceKlass::_constants")?;
        symbol(jvm, jvm.memory.pointer(pool, jvm.tables.size("ConstantPool")? + 8 * u64::from(self.name))?)
    }
}

fn symbol(jvm: Jvm<'_>, symbol: u64) -> Option<String> {
    let length = jvm.memory.short(symbol, jvm.tables.at("Symbol::_length")?).filter(|&length| length <= MAX_SYMBOL)?;
    String::from_utf8(jvm.memory.bytes(jvm.member(symbol, "Symbol::_body")?, length)?).ok()
}

/// Such as `java/util/HashMap$Node` or `[B`.
pub(super) fn internal_name(jvm: Jvm<'_>, class: u64) -> Option<String> {
    symbol(jvm, jvm.pointer(class, "Klass::_name")?)
}

/// The class's `java.lang.Class`, which holds its static fields.
pub(super) fn mirror(jvm: Jvm<'_>, oops: &Oops, class: u64) -> Option<u64> {
    oops.handle(jvm.memory, jvm.pointer(class, "Klass::_java_mirror")?)
}

/// The class and then its superclasses.
pub(super) fn ancestry(jvm: Jvm<'_>, class: u64) -> impl Iterator<Item = u64> {
    std::iter::successors(Some(class), move |&class| jvm.pointer(class, "Klass::_super")).take(MAX_DEPTH)
}

/// The offset of a field that the class declares or inherits.
pub(super) fn offset_of(jvm: Jvm<'_>, class: u64, name: &str) -> Option<u64> {
    ancestry(jvm, class).find_map(|class| declared_offset(jvm, class, name))
}

/// The offset of a field that the class itself declares.
pub(super) fn declared_offset(jvm: Jvm<'_>, class: u64, name: &str) -> Option<u64> {
    let fields = fields(jvm, class)?;
    fields.iter().find(|field| field.name(jvm, class).as_deref() == Some(name)).map(|field| field.offset)
}

/// The fields that the source of the class declares.
pub(super) fn fields(jvm: Jvm<'_>, class: u64) -> Option<Vec<Field>> {
    match jvm.pointer(class, "InstanceKlass::_fieldinfo_stream") {
        Some(stream) => from_stream(jvm, stream),
        None => from_table(jvm, class),
    }
}

/// From JDK 21 on, the fields are a series of compressed numbers.
fn from_stream(jvm: Jvm<'_>, stream: u64) -> Option<Vec<Field>> {
    let bytes = jvm.memory.bytes(jvm.member(stream, "Array<u1>::_data")?, jvm.memory.count(stream, 0)?)?;
    let mut numbers = Numbers::new(&bytes, true);
    let declared = numbers.unsigned()?;
    let _injected = numbers.unsigned()?;
    let field = |_| {
        let [name, _signature, offset, access, flags] = [(); 5].map(|()| numbers.unsigned());
        for _ in 0..(flags? & OPTIONAL_ITEMS).count_ones() {
            numbers.unsigned()?;
        }
        Some(Field { name: name?, offset: offset?.into(), is_static: access? & ACC_STATIC != 0 })
    };
    (0..declared).map(field).collect()
}

/// Before, each field is six shorts. The last two hold its offset, above a tag of two bits.
fn from_table(jvm: Jvm<'_>, class: u64) -> Option<Vec<Field>> {
    let count = jvm.memory.short(class, jvm.tables.at("InstanceKlass::_java_fields_count")?)?;
    let table = jvm.member(jvm.pointer(class, "InstanceKlass::_fields")?, "Array<u2>::_data")?;
    let field = |record: &[u8]| {
        let offset = u64::from(record.int(0, 8)? as u32) >> 2;
        Some(Field {
            name: record.short(0, 2)? as u32,
            offset,
            is_static: record.short(0, 0)? as u32 & ACC_STATIC != 0,
        })
    };
    jvm.memory.bytes(table, 12 * count)?.chunks_exact(12).map(field).collect()
}
