//! The frames that are the runtime's own.

use memsampler_facts::own_frames::{Launcher, OwnFrames};

pub(super) const OWN_FRAMES: OwnFrames = OwnFrames {
    // The standard modules that keep caches and registries, as the roots of a heap name them.
    namespaces: &[
        "sys.",
        "re.",
        "abc.",
        "typing.",
        "linecache.",
        "logging.",
        "warnings.",
        "importlib.",
        "_frozen_importlib",
        "asyncio.",
        "threading.",
        "functools.",
        "collections.",
        "weakref.",
        "enum.",
        "inspect.",
        "urllib.",
        "encodings.",
    ],
    constructors: &[".__init__", ".__new__"],
    folders: &["/lib-dynload/"],
    hosts: &["python", "libpython"],
    dispatch_functions: &[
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
    ],
    script_paths: &["<frozen "],
    script_folders: &["/lib/python3", "/lib64/python3"],
    // pip writes such a script for each program that it installs.
    launchers: &[Launcher { function: "<module>", folder: "bin", source_extension: ".py" }],
    package_folders: &["/site-packages/", "/dist-packages/"],
    ..OwnFrames::NONE
};
