//! Names a `MethodDesc`, by making the three strings that the runtime's events have for it.

use memsampler_process::TargetMemory;

use super::method_table::MethodTable;
use super::signature;
use super::type_names::TypeNames;
use super::words::Words;
use crate::api::names::Name;
use crate::api::words::words_at;
use crate::dotnet::names::{self, NO_TYPE};

/// A `MethodDescChunk` comes before the methods that belong to it.
const CHUNK_SIZE: u64 = 24;
const CHUNK_TOKEN_RANGE: u64 = 18;
const KIND: u64 = 7;
const DYNAMIC: u64 = 7;
const ROW_BITS: u32 = 24;
const MAX_NAME: usize = 512;
const MAX_SIGNATURE: u32 = 1024;

pub(crate) struct Method {
    pub name: Name,
    /// Its module and its row there, unless it is a dynamic method.
    pub definition: Option<(u64, u32)>,
}

pub(crate) fn read(memory: &dyn TargetMemory, types: &mut TypeNames, version: u32, address: u64) -> Option<Method> {
    let [fields] = words_at(memory, address)?;
    if fields >> 48 & KIND == DYNAMIC {
        return Some(Method { name: dynamic_name(memory, version, address)?, definition: None });
    }
    let chunk = address - CHUNK_SIZE - 8 * (fields >> 16 & 0xff);
    let table = MethodTable::read(memory, memory.address_at(chunk, 0)?)?;
    table.class(memory)?;
    // The chunk has the upper bits of the row, and the method the lower ones.
    let lower_bits = match version {
        6 => 14,
        7 => 13,
        _ => 12,
    };
    let upper = u32::from(memory.u16_at(chunk + CHUNK_TOKEN_RANGE)?) << lower_bits;
    let row = (upper | fields as u32 & ((1 << lower_bits) - 1)) & ((1 << ROW_BITS) - 1);
    let metadata = types.metadata(memory, table.module)?;
    let (method, blob) = metadata.method(memory, row)?;
    let parameters = signature::parameters_in_blob(&blob, &|token| metadata.token_name(memory, token));
    let name = names::method(&types.name(memory, table.address)?, &method, parameters.as_deref().unwrap_or("(...)"));
    Some(Method { name, definition: Some((table.module, row)) })
}

/// A `DynamicMethodDesc` has its signature and its name just after the fields of every method.
fn dynamic_name(memory: &dyn TargetMemory, version: u32, address: u64) -> Option<Name> {
    let [signature, size, name] = words_at(memory, address + if version >= 9 { 16 } else { 8 })?;
    let name = String::from_utf8(memory.c_string_at(name, MAX_NAME)?).ok()?;
    let mut bytes = vec![0; (size as u32).min(MAX_SIGNATURE) as usize];
    memory.read_exact(signature, &mut bytes)?;
    let parameters = signature::parameters(&bytes, &|_| None);
    Some(names::method(NO_TYPE, &name, parameters.as_deref().unwrap_or("(...)")))
}
