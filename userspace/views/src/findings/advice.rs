//! What to do, in the words of the runtime at hand. Where it has none of its own, each rule has those for C and .NET.

use super::finalizers;
use crate::culprit::Blame;
use crate::view::View;
use crate::{frames, units};

/// Direct buffers and `Unsafe.allocateMemory` are allocated and filled by way of the JVM, but are the program's.
const UNSAFE: [&str; 5] = [
    "jdk.internal.misc.Unsafe.allocateMemory",
    "jdk.internal.misc.Unsafe.reallocateMemory",
    "jdk.internal.misc.Unsafe.setMemory",
    "jdk.internal.misc.Unsafe.copyMemory",
    "jdk.internal.misc.Unsafe.copySwapMemory",
];
pub(super) const JVM_AT_WORK: &str = "The JVM allocates this for itself, as it does for each class, interned string and JNI \
    reference. Look for what this code keeps creating; -XX:NativeMemoryTracking=summary shows the JVM's own accounts.";

/// In its first minute a JVM takes tens of megabytes for its compilers, and as much for the classes that it loads.
const JVM_START_UP: i64 = 64 << 20;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Runtime {
    Java,
    Node,
    Python,
    Go,
    Other,
}

impl Runtime {
    pub(super) fn of(view: &View<'_>) -> Self {
        match view.record.process.runtime.split(' ').next() {
            Some("OpenJDK" | "Java") => Self::Java,
            Some("Node.js") => Self::Node,
            Some("Python") => Self::Python,
            Some("Go") => Self::Go,
            _ => Self::Other,
        }
    }

    /// For blocks from malloc.
    pub(super) fn how_to_free(self, blame: &Blame<'_>) -> &'static str {
        match self {
            Self::Java if blame.passes_through(&["java.nio.DirectByteBuffer.<init>"]) => {
                "Only a GC frees a direct buffer, and only once nothing refers to it. Reuse or pool these buffers, or bound \
                 what holds them. -XX:MaxDirectMemorySize makes the JVM collect sooner, and fail if they really leak."
            }
            Self::Java if blame.passes_through(&["java.util.zip."]) => {
                "Call end() on each Inflater and Deflater in a finally block, and close each stream and ZipFile with \
                 try-with-resources. Otherwise zlib's memory stays until a GC finds the object unreachable."
            }
            Self::Java if blame.passes_through(&["jdk.internal.foreign."]) => {
                "Close the Arena that these segments come from, with try-with-resources. Arena.global() never frees."
            }
            Self::Java if blame.passes_through(&UNSAFE) => {
                "Pair each Unsafe.allocateMemory with its freeMemory, or release the buffer that wraps it, on every path."
            }
            Self::Java if blame.is_managed() => {
                "The GC does not free what a native method mallocs. Find the call that releases it, and make that on every \
                 path, in a finally block or a close() for try-with-resources."
            }
            Self::Node => {
                "Something still refers to the Buffers or native objects that this function creates: bound the array, Map or \
                 listener list that holds them, or close them. If an addon allocates the blocks, it must free them."
            }
            Self::Python => {
                "Something still refers to the objects that this function creates: bound the list, dict or cache that holds \
                 them, or close them in a `with` block. What comes from ctypes or a C extension needs its own free."
            }
            Self::Go => {
                "Go's collector does not free C's memory. Pair each C.malloc, C.CString and C.CBytes with C.free, and call \
                 the library's own release function."
            }
            Self::Java | Self::Other => how_to_free(blame),
        }
    }

    pub(super) fn how_to_trim(self) -> &'static str {
        match self {
            Self::Java => "Run `jcmd PID System.trim_native_heap` after a peak, or set -XX:TrimNativeHeapInterval.",
            Self::Other => "Call malloc_trim(0) after a peak, by P/Invoke from .NET.",
            _ => "Call malloc_trim(0) after a peak.",
        }
    }

    /// For anonymous mappings that grow.
    pub(super) fn how_to_unmap(self) -> Option<&'static str> {
        Some(match self {
            Self::Java => {
                "This is neither the Java heap nor malloc. `--metric reserved` shows who mapped it, and must unmap it."
            }
            Self::Node => {
                "V8 maps its own heap, so these are probably JavaScript objects. Compare two heap snapshots \
                 (v8.writeHeapSnapshot) to see what holds them."
            }
            Self::Python => {
                "Python maps arenas for objects of up to 512 bytes, so these are probably small objects that something \
                 still refers to; tracemalloc shows which lines made them."
            }
            Self::Go => {
                "Go maps its own heap, so these are probably Go objects or goroutine stacks. Its heap and goroutine \
                 profiles show which; `memsampler report` reads them."
            }
            Self::Other => return None,
        })
    }

    pub(super) fn how_to_bound_code(self) -> Option<&'static str> {
        match self {
            Self::Java => Some(
                "A class stays for as long as its loader is reachable. Create each proxy, script engine and JAXBContext once, \
                 and drop every reference to a loader that is done. `jcmd PID VM.classloader_stats` shows which loaders grow.",
            ),
            Self::Other => None,
            _ => Some("Compile each script, function and regular expression once, and reuse it."),
        }
    }

    pub(super) fn how_to_bound_threads(self) -> Option<&'static str> {
        (self == Self::Java).then_some(
            "Let each thread end, or run the work on one bounded pool. Shut down each ExecutorService and Timer, and share or \
             close clients that own threads. `jcmd PID Thread.print` shows what they wait for.",
        )
    }
}

/// For C and .NET.
fn how_to_free(blame: &Blame<'_>) -> &'static str {
    if blame
        .passes_through(&["System.Runtime.InteropServices.Marshal.", "System.Runtime.InteropServices.NativeMemory."])
    {
        "Pair each allocation with its FreeHGlobal or NativeMemory.Free, in a finally block or a SafeHandle."
    } else if finalizers::is_behind_a_handle(blame) {
        "Dispose the object that this method creates, with `using`. Something still refers to it, so no finalizer frees it."
    } else if blame.is_managed() {
        "Find the call that releases what this native call returns, and make it on every path, in a finally block or a SafeHandle."
    } else {
        "Free these blocks on every path, or bound the structure that holds them."
    }
}

impl View<'_> {
    pub(crate) fn malloc_command(&self, mode: &str, time: &str) -> String {
        format!("sudo memsampler --pid {} --malloc {mode} --duration {time}", self.record.process.pid)
    }

    /// The commands that name the type that grows, and what holds it.
    pub(crate) fn snapshot_commands(&self) -> String {
        format!(
            "`sudo memsampler heap --pid {} -o a.msrec`, later the same with b.msrec, then `memsampler diff a.msrec b.msrec`",
            self.record.process.pid
        )
    }

    /// The cheapest command that sees every free, after a word on its cost.
    pub(crate) fn proof(&self) -> String {
        let is_linked_in = self.ledgers().last().is_some_and(|ledger| ledger.has_linked_in_allocator);
        match is_linked_in || self.setting("--alloc-fn").is_some() {
            true => {
                let same = if self.setting("--alloc-fn").is_some() { ", with the same --alloc-fn" } else { "" };
                format!(
                    "at a high cost, since the shim cannot wrap this allocator: {}{same}",
                    self.malloc_command("probe", "15s")
                )
            }
            false => format!("at little cost: {}", self.malloc_command("shim", "5m")),
        }
    }
}

/// A sentence, with a space before it, if the cgroup has a limit that `rate` bytes a second will reach.
pub(super) fn limit_ahead(view: &View<'_>, rate: f64) -> String {
    let left = view.time_to_limit(rate).map(units::time);
    left.map(|left| format!(" At this rate the cgroup's limit is {left} away.")).unwrap_or_default()
}

/// The growth that may be a warm-up, which is `usual` unless a JVM is starting.
pub(super) fn warm_up(view: &View<'_>, usual: i64) -> i64 {
    if Runtime::of(view) == Runtime::Java && view.is_cold_start() { JVM_START_UP } else { usual }
}

/// Whether any runtime asked for the memory for its own work.
pub(crate) fn is_runtime_at_work(view: &View<'_>, stack: u32) -> bool {
    Blame::of(view.tables, stack).is_runtime_at_work() || is_jvm_at_work(view, stack)
}

/// Whether the JVM asked for the memory for its own work, such as compiling a method or loading a class.
pub(super) fn is_jvm_at_work(view: &View<'_>, stack: u32) -> bool {
    let mut callers = view.tables.stack(stack).filter(|frame| !frames::is_go_between(view.tables, frame));
    let is_jvm = |frame: &_| frames::module_name(view.tables, frame) == Some("libjvm.so");
    callers.next().is_some_and(is_jvm)
        && !callers.find(|frame| !is_jvm(frame)).is_some_and(|frame| frames::starts_with(&frame.name, &UNSAFE))
}
