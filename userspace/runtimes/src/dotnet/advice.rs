//! What to do about each kind of finding.

use super::own_frames::OWN_FRAMES;
use crate::api::advice::{Advice, Condition, Countable, FinalizerAdvice, GcAdvice, SettingStyles, Tip, TraceFormat};

/// Framework types that keep their native memory in a SafeHandle, which has a finalizer.
const HANDLE_OWNERS: &[&str] = &[
    "System.IO.Compression.",
    "System.Security.Cryptography.",
    "System.Net.Security.",
    "System.Net.Quic.",
    "System.Globalization.CompareInfo.",
    "Microsoft.Win32.SafeHandles.",
    "Microsoft.Data.Sqlite.",
    "Interop.Crypto.",
    "Interop.Ssl.",
    "Interop.ZLib.",
    "Interop.Brotli.",
    "SkiaSharp.",
];

pub(super) const ADVICE: Advice = Advice {
    causes: &[
        Tip {
            when: Condition::Involves(&["SslStreamCertificateContext", "SafeSslContextHandle", "SslCtxCreate"]),
            text: "Each handler and certificate context has a TLS context of its own. Share one HttpClient or \
                   SocketsHttpHandler, and one SslStreamCertificateContext, and dispose each SslStream.",
        },
        Tip {
            when: Condition::Involves(&["X509Cert", "X509Chain", "SafeX509"]),
            text: "Load each certificate once and reuse it, or dispose each X509Certificate2 and X509Chain with \
                   `using`, and keep no reference to it.",
        },
        Tip {
            when: Condition::Involves(&["System.IO.Compression."]),
            text: "Dispose each GZipStream, DeflateStream, BrotliStream and ZipArchive with `using`, and keep no \
                   reference to it. The GC does not see their native buffers.",
        },
    ],
    free: &[
        Tip {
            when: Condition::Involves(&["InteropServices.Marshal.", "InteropServices.NativeMemory."]),
            text: "Pair each allocation with its FreeHGlobal or NativeMemory.Free, in a finally block or a SafeHandle.",
        },
        Tip {
            when: Condition::Involves(HANDLE_OWNERS),
            text: "Dispose the object that this method creates, with `using`. Something still refers to it, so no \
                   finalizer frees it.",
        },
        Tip {
            when: Condition::Managed,
            text: "Find the call that releases what this native call returns, and make it on every path, in a finally \
                   block or a SafeHandle.",
        },
    ],
    held: &[
        Tip {
            when: Condition::Involves(&["TimerQueue"]),
            text: "A running Timer keeps all that its callback refers to. Dispose each Timer, and each \
                   CancellationTokenSource that has a timeout.",
        },
        Tip {
            when: Condition::Involves(&["CancellationTokenSource"]),
            text: "A long-lived token keeps each of its callbacks. Dispose each CancellationTokenRegistration and each \
                   linked CancellationTokenSource.",
        },
        Tip {
            when: Condition::Involves(&["ServiceProviderEngineScope"]),
            text: "The root service provider keeps each disposable transient service until it ends. Resolve those \
                   from a scope, and dispose the scope.",
        },
        Tip {
            when: Condition::Involves(&["Caching.Memory."]),
            text: "Give the MemoryCache a SizeLimit and each entry a Size, or give the entries an expiration.",
        },
        Tip {
            when: Condition::Involves(&["EventHandler"]),
            text: "An event keeps each of its subscribers. Unsubscribe with -= when the subscriber is done.",
        },
        Tip {
            when: Condition::Involves(&["Channels."]),
            text: "The channel is filled faster than it is read. Use Channel.CreateBounded.",
        },
    ],
    code: &[
        Tip {
            when: Condition::Involves(&["System.Xml.Serialization."]),
            text: "An XmlSerializer with overrides, a root or extra types emits an assembly that is never unloaded. \
                   Create it once, and keep it in a static field.",
        },
        Tip {
            when: Condition::Involves(&["Reflection.Assembly.Load", "AssemblyLoadContext."]),
            text: "Each load from bytes or from a stream adds an assembly that stays. Load it once, or into a \
                   collectible AssemblyLoadContext that you Unload and keep no reference to.",
        },
        Tip {
            when: Condition::Always,
            text: "Load each assembly once, or into a collectible AssemblyLoadContext that you Unload. Create each \
                   XmlSerializer, compiled Regex, compiled expression and DynamicMethod once, and reuse it.",
        },
    ],
    threads: &[Tip {
        when: Condition::Involves(OWN_FRAMES.thread_pool_methods),
        text: "The thread pool adds threads because its workers are blocked. Replace .Result, .Wait() and Thread.Sleep \
               with await.",
    }],
    trim: Some("Call malloc_trim(0) after a peak, by P/Invoke from .NET."),
    mappings: Some(
        "This memory does not come from malloc. Unmap it, or dispose the MemoryMappedFile and its views; `--metric \
         reserved` shows who mapped it.",
    ),
    early_binding: Some("a DllImport of libc"),
    gc: Some(&GC),
    finalizers: Some(FinalizerAdvice {
        finalized_types: HANDLE_OWNERS,
        backlog: &[Tip {
            when: Condition::Always,
            text: "Dispose each of these objects, with `using`. The GC does not see native memory, so it is in no \
                   hurry to run the finalizer.",
        }],
        blocked: "A finalizer must never lock, wait or do I/O. Move that work to Dispose, and dispose the object. Until \
                  the thread goes on, only a restart frees the memory.",
    }),
    find_allocator: Some("sudo memsampler --pid {pid} --gc-alloc --metric gc-alloc --group-by type --duration 30s"),
    code_units: Some(Countable { plural: "assemblies", fewest_new: 50, too_many: 1000 }),
    trace_format: Some(TraceFormat { name: "nettrace", gc_command: "dotnet-trace collect --profile gc-verbose" }),
    settings: SettingStyles {
        defaults: &[("retain VM", "off"), ("concurrent GC", "on")],
        sizes: &["heap hard limit"],
        phrases: &["DATAS"],
    },
    ..Advice::NONE
};

const GC: GcAdvice = GcAdvice {
    collect_sooner: "DOTNET_GCConserveMemory=5",
    // The environment variable is hexadecimal and the JSON setting is decimal, so the advice gives both values.
    hard_limit: "For {size}, set DOTNET_GCHeapHardLimit={hex}, which is hexadecimal, or \
                 System.GC.HeapHardLimit={bytes} in runtimeconfig.json.",
    large_gaps: "Rent large arrays from ArrayPool, or set DOTNET_GCConserveMemory=5. \
                 GCSettings.LargeObjectHeapCompactionMode compacts it once.",
    pinned_gaps: "Pin for less long, or take long-lived pinned buffers from GC.AllocateArray(pinned: true), which keeps \
                  them apart. No collection closes the gaps while they stay pinned.",
    swept_gaps: "Set DOTNET_GCConserveMemory=5, which makes the GC compact when gaps pass half of the heap.",
    large_pages: "The GC never gives large pages back. Lower its hard limit, or turn off GCLargePages.",
    retain_setting: "retain VM",
    stop_retaining: "Turn off System.GC.RetainVM, which tells the GC to keep freed memory.",
    release_call: "GC.Collect(2, GCCollectionMode.Aggressive, true, true)",
    high_load_setting: "high memory percent",
    default_high_load,
    raise_high_load: "If this load is intended, raise System.GC.HighMemoryPercent in runtimeconfig.json, or \
                      DOTNET_GCHighMemPercent, which is hexadecimal: 0x61 is 97%.",
};

/// The memory load, in percent, that the GC considers high by default. With 80 GB or more, it rises with the number of
/// processors.
fn default_high_load(memory: u64, processors: u32) -> u64 {
    if memory >= 80 << 30 { 100 - (3 + 47 / u64::from(processors.max(1))).min(10) } else { 90 }
}
