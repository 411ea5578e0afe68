//! What to do about each kind of finding.

use memsampler_facts::ledger::Part;

use super::own_frames::OWN_FRAMES;
use crate::api::advice::{Advice, CodePart, Condition, SettingStyles, Tip, WarmUp};

pub(super) const ADVICE: Advice = Advice {
    free: &[
        Tip {
            when: Condition::Calls(&["java.nio.DirectByteBuffer.<init>"]),
            text: "Only a GC frees a direct buffer, and only once nothing refers to it. Reuse or pool these buffers, \
                   or bound what holds them. -XX:MaxDirectMemorySize makes the JVM collect sooner, and fail if they \
                   really leak.",
        },
        Tip {
            when: Condition::Calls(&["java.util.zip."]),
            text: "Call end() on each Inflater and Deflater in a finally block, and close each stream and ZipFile with \
                   try-with-resources. Otherwise zlib's memory stays until a GC finds the object unreachable.",
        },
        Tip {
            when: Condition::Calls(&["jdk.internal.foreign."]),
            text: "Close the Arena that these segments come from, with try-with-resources. Arena.global() never frees.",
        },
        Tip {
            when: Condition::Calls(OWN_FRAMES.raw_memory_methods),
            text: "Pair each Unsafe.allocateMemory with its freeMemory, or release the buffer that wraps it, on every \
                   path.",
        },
        Tip {
            when: Condition::Managed,
            text: "The GC does not free what a native method mallocs. Find the call that releases it, and make that on \
                   every path, in a finally block or a close() for try-with-resources.",
        },
    ],
    code: &[Tip {
        when: Condition::Always,
        text: "A class stays for as long as its loader is reachable. Create each proxy, script engine and JAXBContext \
               once, and drop every reference to a loader that is done. `jcmd PID VM.classloader_stats` shows which \
               loaders grow.",
    }],
    threads: &[Tip {
        when: Condition::Always,
        text: "Let each thread end, or run the work on one bounded pool. Shut down each ExecutorService and Timer, and \
               share or close clients that own threads. `jcmd PID Thread.print` shows what they wait for.",
    }],
    trim: Some("Run `jcmd PID System.trim_native_heap` after a peak, or set -XX:TrimNativeHeapInterval."),
    anonymous_mappings: Some(
        "This is neither the Java heap nor malloc. `--metric reserved` shows who mapped it, and must unmap it.",
    ),
    own_work: Some(
        "The JVM allocates this for itself, as it does for each class, interned string and JNI reference. Look for \
         what this code keeps creating; -XX:NativeMemoryTracking=summary shows the JVM's own accounts.",
    ),
    heap_growth: Some(
        "The Java heap took {size} more, as it does up to -Xmx, with or without a leak. To see if its objects grow, \
         run `jcmd {pid} GC.class_histogram` now and later; each pauses the JVM for a full GC.",
    ),
    // In its first minute a JVM takes tens of megabytes for its compilers, and as much for the classes that it loads.
    warm_up: Some(WarmUp { bytes: 64 << 20, explanation: "a JVM is still warming up in its first minute" }),
    // The code cache has a limit, and the metaspace has none.
    unbounded_code: Some(CodePart { name: Part::METASPACE, summary: "Metaspace grows, as classes keep being loaded" }),
    settings: SettingStyles {
        defaults: &[],
        sizes: &["MaxHeapSize", "MaxDirectMemorySize", "MaxMetaspaceSize"],
        phrases: &["GC", "DisableExplicitGC"],
    },
    ..Advice::GENERIC
};
