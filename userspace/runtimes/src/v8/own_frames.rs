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
    hosts: &["node", "nodejs", "libnode"],
    dispatch_functions: &["Builtins_"],
    engine_functions: &["v8::internal::"],
    script_paths: &["node:"],
    package_folders: &["/node_modules/"],
    ..OwnFrames::NONE
};
