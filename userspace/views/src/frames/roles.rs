//! Whose code a frame is.

use memsampler_facts::FrameKind;
use memsampler_recording::Tables;
use memsampler_recording::schema::Frame;

use super::{file_name, module_name};

const FRAMEWORK_NAMESPACES: &[&str] = &[
    "System.",
    "Microsoft.",
    "Internal.",
    "Interop.",
    "Interop+",
    "Mono.",
    "java.",
    "javax.",
    "jdk.",
    "sun.",
    "com.sun.",
];
const SYSTEM_FOLDERS: [&str; 5] = ["/lib/", "/lib64/", "/usr/lib/", "/usr/lib64/", "["];
/// These may lie beside the program, in a self-contained deployment.
const BUNDLED_FILES: &[&str] = &["libssl", "libcrypto", "libicu", "libz.so"];
pub(crate) const DOTNET_FILES: &[&str] = &["libcoreclr", "libclr", "libhostfxr", "libhostpolicy", "libSystem."];
const JVM_FILES: &[&str] = &[
    "libjvm.so",
    "libjava.so",
    "libjli.so",
    "libjimage.so",
    "libzip.so",
    "libnio.so",
    "libnet.so",
    "libverify.so",
    "libmanagement",
];
/// Programs and libraries that only run the user's code. A version may follow each name.
const HOSTS: &[&str] =
    &["dotnet", "java", "node", "nodejs", "libnode", "python", "libpython", "mono", "mono-sgen", "libmonosgen-"];
/// These allocate only on behalf of others.
const GO_BETWEEN_FILES: &[&str] = &["libc.so", "libc-2.", "ld-linux", "libstdc++", "libgcc_s"];
const ALLOCATOR_FILES: &[&str] = &["ld-musl", "libjemalloc", "libmimalloc", "libtcmalloc"];
/// An allocator's own code, where it is linked into the program.
const ALLOCATOR_PREFIXES: &[&str] = &["operator new", "je_", "_rjem_", "mi_", "_mi_", "tcmalloc::", "TCMalloc_"];
/// How an interpreter gets from one function to the next, which says nothing about either.
const DISPATCH_PREFIXES: &[&str] = &[
    "Builtins_",
    "_PyEval_",
    "PyEval_",
    "_PyFunction_Vector",
    "PyObject_Vectorcall",
    "_PyObject_Vectorcall",
    "PyObject_Call",
    "_PyObject_Call",
    "_PyObject_MakeTpCall",
    "cfunction_",
    "method_vectorcall",
    "py_trampoline_",
];
/// A Go program holds Go's runtime, and the glue of cgo.
const GO_LIBRARY_PREFIXES: &[&str] = &["runtime.", "runtime/", "internal/", "syscall.", "_cgo_", "x_cgo_", "crosscall"];
/// A static program holds the C library's own start-up code and allocator.
const C_LIBRARY_PREFIXES: [&str; 7] = ["_start", "__libc_", "_int_", "sysmalloc", "start_thread", "__clone", "_dl_"];

/// Whose code a frame is, as a reader cares.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    /// Managed code from outside the framework.
    OwnManaged,
    /// Native code from outside the system's and the runtime's libraries.
    OwnNative,
    /// The framework's managed code, and managed code without a name.
    Framework,
    /// The system's and the runtime's native code, and stubs.
    Plumbing,
    Kernel,
    Note,
}

impl Role {
    pub(crate) fn is_own(self) -> bool {
        matches!(self, Self::OwnManaged | Self::OwnNative)
    }
}

pub(crate) fn starts_with(text: &str, prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| text.starts_with(prefix))
}

/// Whether the frame is the C or C++ library's, or the allocator's entry point.
pub(crate) fn is_go_between(tables: &Tables, frame: &Frame) -> bool {
    frame.kind() == FrameKind::Native
        && (starts_with(&frame.name, ALLOCATOR_PREFIXES)
            || module_name(tables, frame)
                .is_none_or(|name| starts_with(name, GO_BETWEEN_FILES) || starts_with(name, ALLOCATOR_FILES)))
}

/// Whether the frame only passes a call on, within a runtime.
pub(crate) fn is_dispatch(tables: &Tables, frame: &Frame) -> bool {
    let is_nameless_host = || frame.name.is_empty() && module_name(tables, frame).is_some_and(is_host);
    frame.kind() == FrameKind::Native && (starts_with(&frame.name, DISPATCH_PREFIXES) || is_nameless_host())
}

/// A method that is emitted at run time has no type.
fn has_type(method: &str) -> bool {
    method.split('(').next().is_some_and(|name| name.contains('.'))
}

/// A function of JavaScript or Python has a file and no list of parameters, and only its file says whose it is.
pub(crate) fn is_script(frame: &Frame) -> bool {
    frame.kind() == FrameKind::Managed && !frame.file.is_empty() && !frame.name.contains('(')
}

/// The standard libraries, and the starter that pip writes for an installed program.
fn is_runtime_script(frame: &Frame) -> bool {
    starts_with(&frame.file, &["node:", "<frozen "])
        || ["/lib/python3", "/lib64/python3"].iter().any(|folder| frame.file.contains(folder))
        || (frame.name == "<module>" && frame.file.rsplit('/').nth(1) == Some("bin") && !frame.file.ends_with(".py"))
}

/// The installed package that a script's function is from.
pub(crate) fn package(frame: &Frame) -> Option<&str> {
    let folders = ["/node_modules/", "/site-packages/", "/dist-packages/"];
    let path = folders.iter().find_map(|folder| frame.file.rsplit_once(folder)).filter(|_| is_script(frame))?.1;
    // An npm package's name may begin with its scope.
    Some(&path[..path.match_indices('/').nth(path.starts_with('@').into()).map_or(path.len(), |(end, _)| end)])
}

fn is_host(file: &str) -> bool {
    let is_version = |rest: &str| !rest.starts_with(|c: char| !c.is_ascii_digit() && c != '.');
    HOSTS.iter().any(|host| file.strip_prefix(host).is_some_and(is_version))
}

fn is_of_a_runtime(path: &str) -> bool {
    let file = file_name(path);
    [BUNDLED_FILES, DOTNET_FILES, JVM_FILES].iter().any(|files| starts_with(file, files))
        || is_host(file)
        || path.contains("/lib-dynload/")
}

pub(crate) fn role(tables: &Tables, frame: &Frame) -> Role {
    match frame.kind() {
        FrameKind::Managed if is_script(frame) && !starts_with(&frame.name, FRAMEWORK_NAMESPACES) => {
            if is_runtime_script(frame) || package(frame).is_some() {
                Role::Framework
            } else {
                Role::OwnManaged
            }
        }
        FrameKind::Managed if !has_type(&frame.name) || starts_with(&frame.name, FRAMEWORK_NAMESPACES) => {
            Role::Framework
        }
        FrameKind::Managed => Role::OwnManaged,
        FrameKind::Kernel => Role::Kernel,
        FrameKind::Note | FrameKind::Data => Role::Note,
        FrameKind::Stub => Role::Plumbing,
        FrameKind::Native => match tables.module_of(frame) {
            Some(module)
                if !starts_with(&module.path, &SYSTEM_FOLDERS)
                    && !is_of_a_runtime(&module.path)
                    && !is_go_between(tables, frame)
                    && !starts_with(&frame.name, GO_LIBRARY_PREFIXES)
                    && !starts_with(&frame.name, &C_LIBRARY_PREFIXES) =>
            {
                Role::OwnNative
            }
            _ => Role::Plumbing,
        },
    }
}

/// Whether a type or a static field is from outside the framework.
pub(crate) fn is_own_data(frame: &Frame) -> bool {
    frame.kind() == FrameKind::Data && has_type(&frame.name) && !starts_with(&frame.name, FRAMEWORK_NAMESPACES)
}

#[cfg(test)]
mod tests {
    use super::*;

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
