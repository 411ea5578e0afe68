//! What to do about each kind of finding.

use memsampler_facts::heaps::{GcState, setting};
use memsampler_facts::ledger::Part;

use super::own_frames::OWN_FRAMES;
use crate::api::advice::{Advice, CodePart, Condition, Countable, FinalizerAdvice, SettingStyles, Tip, WarmUp};

pub(super) const ADVICE: Advice = Advice {
    causes: &[
        Tip {
            when: Condition::Involves(&["sun.nio.ch.Util"]),
            text: "The JDK copies each heap buffer that is read or written to a direct buffer, and each thread keeps its \
                   copy. Set -Djdk.nio.maxCachedBufferSize=262144, or read and write in smaller pieces.",
        },
        Tip {
            when: Condition::Involves(&["io.netty.buffer."]),
            text: "Netty's pool grows when a ByteBuf is not released. Call release() on each, in a finally block; \
                   -Dio.netty.leakDetection.level=advanced logs where the unreleased ones were last used.",
        },
        Tip {
            when: Condition::Involves(&["java.util.zip."]),
            text: "Call end() on each Inflater and Deflater in a finally block, and close each stream and ZipFile with \
                   try-with-resources. Otherwise zlib's memory stays until a GC finds the object unreachable.",
        },
        Tip {
            when: Condition::Involves(&["jdk.internal.foreign."]),
            text: "Close the Arena that these segments come from, with try-with-resources. Arena.global() never frees.",
        },
        Tip {
            when: Condition::Involves(&["DeleteOnExitHook"]),
            text: "File.deleteOnExit() keeps each path until the JVM exits. Delete each file yourself when you are done \
                   with it.",
        },
        Tip {
            when: Condition::Involves(&["SSLContext", "SSLSessionContext"]),
            text: "Create one SSLContext and one HTTP client, and share them. Each has its own certificates and its own \
                   cache of sessions.",
        },
    ],
    free: &[
        Tip {
            when: Condition::Involves(&["java.nio.DirectByteBuffer"]),
            text: "Only a GC frees a direct buffer, and only once nothing refers to it. Reuse or pool these buffers, \
                   or bound what holds them.",
        },
        Tip {
            when: Condition::Involves(OWN_FRAMES.raw_memory_methods),
            text: "Pair each Unsafe.allocateMemory with its freeMemory, or release the buffer that wraps it, on every \
                   path.",
        },
        Tip {
            when: Condition::Managed,
            text: "The GC does not free what a native method mallocs. Find the call that releases it, and make that on \
                   every path, in a finally block or a close() for try-with-resources.",
        },
    ],
    held: &[
        Tip {
            when: Condition::Involves(&["java.nio.DirectByteBuffer"]),
            text: "A direct buffer stays for as long as anything refers to it. Remove each from its holder, or pool \
                   them. -XX:MaxDirectMemorySize turns the growth into an OutOfMemoryError.",
        },
        Tip {
            when: Condition::Involves(&["ThreadLocal"]),
            text: "A pool's threads keep their ThreadLocal values for ever. Call remove() in a finally block, and keep \
                   each ThreadLocal in a static field.",
        },
        Tip {
            when: Condition::Involves(&["ScheduledThreadPoolExecutor"]),
            text: "Scheduled tasks stay queued until they are due, even if cancelled. Cancel each when it is done with, \
                   and call setRemoveOnCancelPolicy(true).",
        },
        Tip {
            when: Condition::Involves(&["LinkedBlockingQueue"]),
            text: "The queue is filled faster than it is emptied. Give it a capacity.",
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
    mappings: Some(
        "This is neither the Java heap nor malloc. `--metric reserved` shows who mapped it, and must unmap it.",
    ),
    own_work: Some(
        "The JVM allocates this for itself, as it does for each class, interned string and JNI reference. Look for \
         what this code keeps creating; -XX:NativeMemoryTracking=summary shows the JVM's own accounts.",
    ),
    release,
    finalizers: Some(FinalizerAdvice {
        finalized_types: &[],
        backlog: &[
            Tip {
                when: Condition::Involves(&["java.nio.DirectByteBuffer"]),
                text: "Only a GC frees a direct buffer, and the heap is too empty to need one. Reuse or pool these \
                       buffers, or set -XX:MaxDirectMemorySize above what is ever in use at once, which forces a GC \
                       there unless -XX:+DisableExplicitGC is set.",
            },
            Tip {
                when: Condition::Always,
                text: "Close each of these objects, with try-with-resources. The GC does not see native memory, so it \
                       is in no hurry to run the cleaner.",
            },
        ],
        blocked: "A finalizer must never lock, wait or do I/O. Move that work to close(). `jcmd PID Thread.print` shows \
                  what the Finalizer thread waits for.",
    }),
    code_units: Some(Countable { plural: "classes", fewest_new: 2000, too_many: 100_000 }),
    // In its first minute a JVM takes tens of megabytes for its compilers, and as much for the classes that it loads.
    warm_up: Some(WarmUp { bytes: 64 << 20, explanation: "a JVM is still warming up in its first minute" }),
    // The code cache has a limit, and the metaspace has none.
    unbounded_code: Some(CodePart { name: Part::METASPACE, summary: "Metaspace grows, as classes keep being loaded" }),
    settings: SettingStyles {
        defaults: &[],
        sizes: &["MaxHeapSize", "MaxDirectMemorySize", "MaxMetaspaceSize"],
        phrases: &["GC", "DisableExplicitGC"],
    },
    ..Advice::NONE
};

fn release(heap: &GcState) -> Option<&'static str> {
    let number = |key| setting(&heap.settings, key).and_then(|value| value.parse::<u64>().ok()).unwrap_or(0);
    // The heap never shrinks below -Xms, so the user has asked for this size.
    if number("MinHeapSize") >= heap.committed / 2 {
        return None;
    }
    Some(if heap.collector.starts_with("G1") && number("G1PeriodicGCInterval") == 0 {
        "G1 shrinks the heap only after it has marked all of it. `jcmd PID GC.run` does so now, with a pause. From JDK \
         12 on, -XX:G1PeriodicGCInterval=60000 does so whenever the JVM is idle. A lower -Xmx caps the heap."
    } else {
        "The heap shrinks only after a collection of all of it. `jcmd PID GC.run` starts one now, with a pause. A lower \
         -Xmx caps the heap."
    })
}
