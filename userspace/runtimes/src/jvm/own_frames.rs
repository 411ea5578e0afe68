//! The frames that are the runtime's own.

use memsampler_facts::own_frames::OwnFrames;

pub(super) const OWN_FRAMES: OwnFrames = OwnFrames {
    namespaces: &["java.", "javax.", "jdk.", "sun.", "com.sun."],
    library_namespaces: &[
        "io.netty.",
        "io.grpc.",
        "io.vertx.",
        "reactor.",
        "kotlin.",
        "kotlinx.",
        "scala.",
        "jakarta.",
        "okhttp3.",
        "okio.",
        "org.apache.",
        "org.eclipse.",
        "org.hibernate.",
        "org.rocksdb.",
        "org.springframework.",
        "com.fasterxml.",
        "com.google.common.",
        "com.google.protobuf.",
    ],
    pool_methods: &["io.netty.buffer.PoolArena", "io.netty.buffer.AdaptivePoolingAllocator"],
    files: &[
        "libjvm.so",
        "libjava.so",
        "libjli.so",
        "libjimage.so",
        "libzip.so",
        "libnio.so",
        "libnet.so",
        "libverify.so",
        "libmanagement",
    ],
    hosts: &["java"],
    engine_files: &["libjvm.so"],
    // Direct buffers and `Unsafe.allocateMemory` are allocated and filled by way of the JVM.
    raw_memory_methods: &[
        "jdk.internal.misc.Unsafe.allocateMemory",
        "jdk.internal.misc.Unsafe.reallocateMemory",
        "jdk.internal.misc.Unsafe.setMemory",
        "jdk.internal.misc.Unsafe.copyMemory",
        "jdk.internal.misc.Unsafe.copySwapMemory",
    ],
    ..OwnFrames::NONE
};
