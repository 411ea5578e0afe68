//! Whose code a frame is.

use memsampler_facts::FrameKind;
use memsampler_facts::own_frames::{Launcher, OwnFrames};
use memsampler_recording::Tables;
use memsampler_recording::schema::Frame;

use super::names::{file_name, is_script, module_name};
use crate::descriptors::{self, OWN_FRAMES, STANDARD_NAMESPACES};

const SYSTEM_FOLDERS: &[&str] = &["/lib/", "/lib64/", "/usr/lib/", "/usr/lib64/", "["];
/// These system libraries may lie beside the program, in a self-contained deployment.
const BUNDLED_FILES: &[&str] = &["libssl", "libcrypto", "libicu", "libz.so"];
/// The compiler's support libraries allocate only on behalf of their callers.
const SUPPORT_FILES: &[&str] = &["libstdc++", "libgcc_s"];

/// The standard library's names that the demangler does not understand.
const MANGLED_STANDARD_NAMESPACES: &[&str] = &["_ZSt", "_ZNSt", "_ZNKSt", "_ZN9__gnu_cxx"];
const STANDARD_SOURCES: &[&str] = &["/include/c++/", "/rustc/", "/rust/deps/", "/rustlib/src/"];
/// Well-known wrappers of malloc. Others are found by how they are used, which takes more than one caller.
const WRAPPERS: &[&str] = &[
    "xmalloc",
    "xcalloc",
    "xrealloc",
    "xstrdup",
    "zmalloc",
    "zcalloc",
    "zrealloc",
    "ztrymalloc",
    "ztrycalloc",
    "ztryrealloc",
    "CRYPTO_malloc",
    "CRYPTO_zalloc",
    "CRYPTO_realloc",
    "g_malloc",
    "g_realloc",
    "PyMem_",
    "_PyMem_",
    "PyObject_Malloc",
    "_PyObject_Malloc",
    "sqlite3Malloc",
    "sqlite3MemMalloc",
    "ngx_alloc",
    "ngx_calloc",
];

/// Whose code a frame is, as a reader cares.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// Managed code from outside the framework.
    OwnManaged,
    /// Native code from outside the system's and the runtime's libraries.
    OwnNative,
    /// The framework's managed code, and managed code without a name.
    Framework,
    /// The system's and the runtime's native code, and stubs.
    System,
    /// The kernel's code.
    Kernel,
    /// No code: one of memsampler's notes, or a type, a field or an event.
    Note,
}

impl Role {
    pub(crate) fn is_own(self) -> bool {
        matches!(self, Self::OwnManaged | Self::OwnNative)
    }
}

pub(crate) fn starts_with(text: &str, prefixes: &[&str]) -> bool {
    // The first byte rules out nearly all of them, and is much quicker to compare.
    let may_match = |prefix: &str| prefix.is_empty() || prefix.as_bytes().first() == text.as_bytes().first();
    prefixes.iter().any(|prefix| may_match(prefix) && text.starts_with(prefix))
}

/// Whether the frame belongs to an allocator or to the C or C++ library, which allocate only for their callers.
pub(crate) fn is_allocator(tables: &Tables, frame: &Frame) -> bool {
    let is_allocator_file = |file| starts_with(file, OWN_FRAMES.allocator_files) || starts_with(file, SUPPORT_FILES);
    frame.kind() == FrameKind::Native
        && (frame.name.starts_with("operator new")
            || starts_with(&frame.name, OWN_FRAMES.allocator_functions)
            || starts_with(&frame.name, WRAPPERS)
            || module_name(tables, frame).is_none_or(is_allocator_file))
}

/// Whether the frame only passes a call on, within a runtime.
pub(crate) fn is_dispatch(tables: &Tables, frame: &Frame) -> bool {
    let is_nameless_host = || frame.name.is_empty() && module_name(tables, frame).is_some_and(is_host);
    frame.kind() == FrameKind::Native && (starts_with(&frame.name, OWN_FRAMES.dispatch_functions) || is_nameless_host())
}

/// Whether the frame is an allocator's or a runtime's own, or a note that stands in for a stack.
pub(crate) fn is_machinery(tables: &Tables, frame: &Frame) -> bool {
    let is_runtime_file = |file| is_host(file) || starts_with(file, OWN_FRAMES.files);
    match frame.kind() {
        FrameKind::Native => {
            is_allocator(tables, frame)
                || is_standard_frame(frame)
                || module_name(tables, frame).is_some_and(is_runtime_file)
        }
        FrameKind::Managed => frame.name.is_empty(),
        _ => true,
    }
}

/// Whether a native frame belongs to a runtime or a standard library that is linked into the program. An inlined
/// function may have a bare name, so its source file counts too.
fn is_standard_frame(frame: &Frame) -> bool {
    is_standard(&frame.name) || STANDARD_SOURCES.iter().any(|folder| frame.file.contains(folder))
}

fn is_standard(name: &str) -> bool {
    starts_with(name, OWN_FRAMES.linked_functions)
        || starts_with(name, MANGLED_STANDARD_NAMESPACES)
        || starts_with(qualified_name(name), STANDARD_NAMESPACES)
        || descriptors::runtimes().any(|(own, _)| (own.is_standard_function)(name))
}

/// A C++ function's name without its return type, or a Rust method's name from the type that implements it.
fn qualified_name(name: &str) -> &str {
    if let Some(implementation) = name.strip_prefix('<') {
        // A blanket implementation, such as `<T as alloc::string::ToString>`, is its trait's.
        let (own_type, of_trait) = implementation.split_once(" as ").unwrap_or((implementation, ""));
        return if own_type.contains("::") { own_type.trim_start_matches('&') } else { of_trait };
    }
    let mut depth = 0;
    let mut start = 0;
    for (index, character) in name.char_indices() {
        match character {
            '<' => depth += 1,
            '>' => depth -= 1,
            '(' if depth == 0 => break,
            ' ' if depth == 0 && !name[..index].ends_with("operator") => start = index + 1,
            _ => {}
        }
    }
    &name[start..]
}

/// Whether a managed frame is from a widely used library.
pub(crate) fn is_from_library(frame: &Frame) -> bool {
    frame.kind() == FrameKind::Managed && starts_with(&frame.name, OWN_FRAMES.library_namespaces)
}

/// Whether a native frame is in the files of a runtime that asks for a colour of its own.
pub fn has_runtime_colour(tables: &Tables, frame: &Frame) -> bool {
    let file = module_name(tables, frame).unwrap_or_default();
    descriptors::runtimes()
        .any(|(own, _)| own.has_runtime_colour && (own.hosts.contains(&file) || starts_with(file, own.files)))
}

/// Whether any runtime asked for the memory for its own work, such as compiling a method, whoever made it do that.
pub(crate) fn is_runtime_work(tables: &Tables, stack: u32) -> bool {
    descriptors::runtimes().any(|(own, _)| is_work_of(own, tables, stack))
}

/// Whether the runtime with these frames asked for the memory for its own work.
pub(crate) fn is_work_of(own: &OwnFrames, tables: &Tables, stack: u32) -> bool {
    let is_engine = |frame: &Frame| {
        starts_with(module_name(tables, frame).unwrap_or_default(), own.engine_files)
            || starts_with(&frame.name, own.engine_functions)
    };
    let mut callers = tables.stack(stack).filter(|frame| !is_allocator(tables, frame));
    if !callers.next().is_some_and(is_engine) {
        return false;
    }
    let engine_caller = callers.find(|frame| !is_engine(frame));
    !engine_caller.is_some_and(|frame| starts_with(&frame.name, own.raw_memory_methods))
}

/// Whether a method's name includes a type. One that is emitted at run time has none.
fn has_type(method: &str) -> bool {
    method.split('(').next().is_some_and(|name| name.contains('.'))
}

/// Whether a script belongs to a standard library, or was generated to start an installed program.
fn is_runtime_script(frame: &Frame) -> bool {
    let is_launcher = |launcher: &Launcher| {
        frame.name == launcher.function
            && frame.file.rsplit('/').nth(1) == Some(launcher.folder)
            && !frame.file.ends_with(launcher.source_extension)
    };
    starts_with(&frame.file, OWN_FRAMES.script_paths)
        || OWN_FRAMES.script_folders.iter().any(|folder| frame.file.contains(folder))
        || OWN_FRAMES.launchers.iter().any(is_launcher)
}

/// The installed package that a script's function is from.
pub(crate) fn package(frame: &Frame) -> Option<&str> {
    let mut folders = OWN_FRAMES.package_folders.iter();
    let (_, path) = folders.find_map(|folder| frame.file.rsplit_once(folder)).filter(|_| is_script(frame))?;
    // A package's name may begin with a scope, as in `@shop/cache`.
    let slashes_in_name = usize::from(path.starts_with('@'));
    let end = path.match_indices('/').nth(slashes_in_name).map_or(path.len(), |(end, _)| end);
    Some(&path[..end])
}

fn is_host(file: &str) -> bool {
    let is_version = |rest: &str| !rest.starts_with(|c: char| !c.is_ascii_digit() && c != '.');
    OWN_FRAMES.hosts.iter().any(|host| file.strip_prefix(host).is_some_and(is_version))
}

fn is_system_or_runtime_file(path: &str) -> bool {
    let file = file_name(path);
    starts_with(path, SYSTEM_FOLDERS)
        || starts_with(file, BUNDLED_FILES)
        || starts_with(file, OWN_FRAMES.files)
        || is_host(file)
        || OWN_FRAMES.folders.iter().any(|folder| path.contains(folder))
}

fn is_own_managed(frame: &Frame) -> bool {
    if starts_with(&frame.name, OWN_FRAMES.namespaces) || is_from_library(frame) {
        return false;
    }
    if is_script(frame) { !is_runtime_script(frame) && package(frame).is_none() } else { has_type(&frame.name) }
}

fn is_own_native(tables: &Tables, frame: &Frame) -> bool {
    tables.module_of(frame).is_some_and(|module| !is_system_or_runtime_file(&module.path))
        && !is_allocator(tables, frame)
        && !is_standard_frame(frame)
}

/// Whose code `frame` is.
pub fn role(tables: &Tables, frame: &Frame) -> Role {
    match frame.kind() {
        FrameKind::Managed if is_own_managed(frame) => Role::OwnManaged,
        FrameKind::Managed => Role::Framework,
        FrameKind::Native if is_own_native(tables, frame) => Role::OwnNative,
        FrameKind::Native | FrameKind::Stub => Role::System,
        FrameKind::Kernel => Role::Kernel,
        FrameKind::Note | FrameKind::Data => Role::Note,
    }
}

/// Whether a type or a static field is from outside the framework.
pub fn is_own_data(frame: &Frame) -> bool {
    frame.kind() == FrameKind::Data && has_type(&frame.name) && !starts_with(&frame.name, OWN_FRAMES.namespaces)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_standard_librarys_code_is_not_the_users_though_it_is_in_the_program() {
        for name in [
            "void std::vector<Route, std::allocator<Route> >::_M_realloc_insert<Route>(Route&&)",
            "std::__cxx11::basic_string<char>::_M_create",
            "<alloc::vec::Vec<T> as core::clone::Clone>::clone",
            "<T as alloc::string::ToString>::to_string",
            "bytes.Repeat",
            "net/http.(*conn).serve",
            "main._Cfunc_CString",
        ] {
            assert!(is_standard(name), "{name}");
        }
        for name in [
            "std::string shop::label<int>(int)",
            "<shop::Cart as core::clone::Clone>::clone",
            "main.keepHeader",
            "example.com/shop/bytes.Keep",
            "hash.part.0",
        ] {
            assert!(!is_standard(name), "{name}");
        }
    }

    #[test]
    fn a_script_is_the_users_unless_its_file_is_a_librarys() {
        for (name, file, expected, in_package) in [
            ("checkout", "/app/cart.js", Role::OwnManaged, None),
            ("<module>", "/app/bin/main.py", Role::OwnManaged, None),
            ("alloc", "node:buffer", Role::Framework, None),
            ("get", "/app/node_modules/a/node_modules/@shop/cache/lib/x.js", Role::Framework, Some("@shop/cache")),
            ("Thread.run", "/usr/lib/python3.12/threading.py", Role::Framework, None),
            ("Cart.pay", "/venv/lib/python3.12/site-packages/shop/cart.py", Role::Framework, Some("shop")),
            ("<module>", "/venv/bin/gunicorn", Role::Framework, None),
        ] {
            let frame =
                Frame { kind: FrameKind::Managed.into(), name: name.into(), file: file.into(), ..Frame::default() };
            assert_eq!((role(&Tables::default(), &frame), package(&frame)), (expected, in_package), "{file}");
        }
    }
}
