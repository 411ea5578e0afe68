//! The frames that are the runtime's own.

use memsampler_facts::own_frames::OwnFrames;

pub(super) const OWN_FRAMES: OwnFrames = OwnFrames {
    namespaces: &["System.", "Microsoft.", "Internal.", "Interop.", "Interop+"],
    library_namespaces: &[
        "Newtonsoft.",
        "Grpc.",
        "Npgsql.",
        "StackExchange.",
        "SkiaSharp.",
        "SixLabors.",
        "SQLitePCL.",
    ],
    files: &["libcoreclr", "libclr", "libhostfxr", "libhostpolicy", "libSystem."],
    hosts: &["dotnet"],
    has_runtime_colour: true,
    engine_files: &["libcoreclr", "libclr"],
    thread_pool_methods: &["System.Threading.PortableThreadPool."],
    // The runtime keeps generic and thread statics in arrays of its own.
    static_containers: &["object[]"],
    ..OwnFrames::NONE
};
