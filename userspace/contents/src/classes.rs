//! Finds the C++ class of a vtable. The name comes from a file of code, and never from memory that the program writes.

use memsampler_process::TargetView;
use memsampler_symbolize::variables::class_name;

use crate::modules::Modules;
use crate::window::untagged;

const MAX_MANGLED_NAME: usize = 2048;
/// `make_shared` puts an object behind its counts, in a class of the library's.
const SHARED_WRAPPERS: &[&str] = &["std::_Sp_counted_ptr_inplace<", "std::__1::__shared_ptr_emplace<"];

/// The class of an object whose first word is `vtable`.
pub(crate) fn class_of(target: &TargetView<'_>, modules: &Modules<'_>, vtable: u64) -> Option<String> {
    vtable.is_multiple_of(8).then_some(())?;
    // The vtable for a whole object, unlike that for a second base class, has no offset to the object's start.
    (target.memory.u64_at(vtable.checked_sub(16)?)? == 0).then_some(())?;
    let name = match target.memory.u64_at(vtable - 8)? {
        0 => from_symbol(target, modules, vtable),
        typeinfo => from_typeinfo(target, modules, typeinfo),
    }?;
    Some(shared_object(&name).unwrap_or(&name).to_owned())
}

fn from_typeinfo(target: &TargetView<'_>, modules: &Modules<'_>, typeinfo: u64) -> Option<String> {
    modules.at(typeinfo)?;
    modules.at(target.memory.pointer_at(typeinfo, 0)?)?;
    let name = untagged(target.memory.pointer_at(typeinfo, 8)?);
    let file = modules.at(name)?.mapping.file;
    let mapping = target.mapping_at(name).filter(|mapping| mapping.file == file && !mapping.writable)?;
    let mangled = target.memory.c_string_at(name, MAX_MANGLED_NAME.min((mapping.end - name) as usize))?;
    let mangled = str::from_utf8(&mangled).ok()?;
    // Many short words also demangle, as built-in types.
    mangled.starts_with(|first: char| first.is_ascii_digit() || "NSZ*".contains(first)).then(|| class_name(mangled))?
}

/// Code that was compiled with `-fno-rtti` has only the vtable's symbol.
fn from_symbol(target: &TargetView<'_>, modules: &Modules<'_>, vtable: u64) -> Option<String> {
    let (symbol, _) = modules.at(vtable)?.variable_at(target, vtable)?;
    class_name(symbol.strip_prefix("_ZTV")?)
}

/// The first argument of a wrapper that `make_shared` made.
fn shared_object(name: &str) -> Option<&str> {
    let arguments = SHARED_WRAPPERS.iter().find_map(|wrapper| name.strip_prefix(wrapper))?;
    let mut depth = 0;
    let end = arguments.find(|letter| {
        depth += i32::from(letter == '<') - i32::from(letter == '>');
        letter == ',' && depth == 0
    })?;
    Some(&arguments[..end])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shared_object_goes_by_its_own_class() {
        let name = "std::_Sp_counted_ptr_inplace<Pair<int, Cart>, std::allocator<void>, (__gnu_cxx::_Lock_policy)2>";
        assert_eq!(shared_object(name), Some("Pair<int, Cart>"));
    }
}
