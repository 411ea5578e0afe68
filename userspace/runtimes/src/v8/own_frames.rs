//! The frames that are the runtime's own.

use memsampler_facts::own_frames::OwnFrames;

pub(super) const OWN_FRAMES: OwnFrames = OwnFrames {
    builtin_types: &[
        "Object",
        "Array",
        "Map",
        "Set",
        "WeakMap",
        "WeakSet",
        "Promise",
        "Function",
        "RegExp",
        "Date",
        "Error",
        "Buffer",
        "FastBuffer",
        "Uint8Array",
        "ArrayBuffer",
        "ArrayBuffer contents",
    ],
    constructors: &[""],
    namespaces: &["node:"],
    // Distributions build Node's event loop as a library of its own.
    hosts: &["node", "nodejs", "libnode", "libuv"],
    dispatch_functions: &["Builtins_"],
    engine_functions: &["v8::internal::"],
    script_paths: &["node:"],
    package_folders: &["/node_modules/"],
    ..OwnFrames::NONE
};
