using System.IO.Compression;
using System.Reflection.Emit;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;
using System.Xml.Serialization;
using static System.Runtime.CompilerServices.MethodImplOptions;

namespace Shop;

public class Invoice
{
    public int Id;
}

class Connection
{
    public static readonly object Pool = new();

    ~Connection() => ReturnToPool();

    [MethodImpl(NoInlining)]
    void ReturnToPool()
    {
        lock (Pool) { }
    }
}

unsafe class Picture
{
    readonly void* pixels = NativeMemory.Alloc(50_000);

    ~Picture() => NativeMemory.Free(pixels);
}

// One program for each finding.
public static unsafe class Troubles
{
    static readonly List<object> kept = new();
    static int calls;

    [DllImport("libc")]
    static extern nint mmap(nint address, nint length, int protection, int flags, int file, nint offset);

    static bool Every(int count) => ++calls % count == 0;

    static byte[] Filled(int bytes)
    {
        var array = new byte[bytes];
        Array.Fill(array, (byte)1);
        return array;
    }

    public static void NativeLeak() => Program.Repeat(20, () =>
    {
        Cart.Browse();
        Cart.Checkout(60_000, "Ada");
    });

    [DllImport("libc")]
    static extern void free(nint block);

    // No leak, but the first call binds `free` before any shim is there.
    public static void MixedFrees() => Program.Repeat(10, () => free(Marshal.AllocHGlobal(50_000 + calls++ % 50 * 16)));

    public static void KeptStreams() => Program.Repeat(50, () =>
    {
        Cart.CompressInvoice();
        if (Every(20)) GC.Collect();
    });

    // Begins at the first request, since a mapping from before the attach has no known owner.
    public static void MappingLeak() => Program.OnRequest(() => Program.Repeat(50, MapBuffer));

    [MethodImpl(NoInlining)]
    static void MapBuffer() => new Span<byte>((void*)mmap(0, 1 << 18, 3, 0x22, -1, 0), 1 << 18).Fill(1);

    // The peak comes after the attach, and a few small blocks pin what it used.
    public static void AllocatorRetention() => Program.OnRequest(() => Program.Repeat(100, () =>
    {
        if (++calls == 30) DecodeBatch();
    }));

    [MethodImpl(NoInlining)]
    public static void DecodeBatch()
    {
        var blocks = new nint[1500];
        for (int i = 0; i < blocks.Length; i++) new Span<byte>((void*)(blocks[i] = Marshal.AllocHGlobal(100_000)), 100_000).Fill(1);
        for (int i = 0; i < blocks.Length; i++) if (i % 100 != 99) Marshal.FreeHGlobal(blocks[i]);
    }

    public static void EarlierRetention()
    {
        DecodeBatch();
        Program.Repeat(100, () => { });
    }

    // Blocked before the program is ready.
    public static void FinalizerBlocked()
    {
        Monitor.Enter(Connection.Pool);
        Abandon(() => new Connection());
        GC.Collect();
        Thread.Sleep(500);
        Program.Repeat(20, () =>
        {
            Abandon(() => new Picture());
            if (Every(50)) GC.Collect();
        });
    }

    [MethodImpl(NoInlining)]
    static void Abandon(Func<object> create) => create();

    [MethodImpl(NoInlining)]
    static void CompressAndForget() => new DeflateStream(Stream.Null, CompressionLevel.Optimal).WriteByte(1);

    public static void BacklogWithoutGc() => Program.Repeat(50, CompressAndForget);

    public static void BacklogWithGc() => Program.Repeat(30, () =>
    {
        CompressAndForget();
        if (Every(100)) GC.Collect();
    });

    public static void Serializers() => Program.Repeat(30, ExportInvoice);

    [MethodImpl(NoInlining)]
    static void ExportInvoice() => new XmlSerializer(typeof(Invoice), new XmlAttributeOverrides()).Serialize(Stream.Null, new Invoice());

    public static void DynamicMethods() => Program.Repeat(5, CompileRule);

    [MethodImpl(NoInlining)]
    static void CompileRule()
    {
        var method = new DynamicMethod("Rule", typeof(int), null);
        var code = method.GetILGenerator();
        code.Emit(OpCodes.Ldc_I4, calls++);
        code.Emit(OpCodes.Ret);
        var rule = method.CreateDelegate<Func<int>>();
        calls += rule() & 0;
        kept.Add(rule);
    }

    public static void Threads() => Program.Repeat(80, StartListener);

    [MethodImpl(NoInlining)]
    static void StartListener()
    {
        new Thread(() => Thread.Sleep(-1)) { IsBackground = true }.Start();
        calls++;
    }

    public static void ManagedLeak() => Program.Repeat(20, () =>
    {
        kept.Add(Filled(60_000));
        if (Every(50)) GC.Collect(2, GCCollectionMode.Forced, blocking: true, compacting: true);
    });

    // The same, with no help from GC.Collect.
    public static void UnaidedManagedLeak() => Program.OnRequest(() => Program.Repeat(20, () => kept.Add(Filled(500_000))));

    // Started with a budget for generation 0 that it never uses up.
    public static void GcNotRun() => Program.Repeat(20, () => Filled(80_000).AsSpan().Clear());

    public static void Fragmentation()
    {
        for (int i = 0; i < 1000; i++) kept.Add(Filled(150_000));
        for (int i = 0; i < 1000; i++) if (i % 8 != 0) kept[i] = null;
        Program.Repeat(1000, () => GC.Collect());
    }

    // Started with RetainVM, as a server might be.
    public static void GcRetention() => Program.OnRequest(() => Program.Repeat(500, () =>
    {
        if (++calls != 4) return;
        for (int i = 0; i < 4000; i++) kept.Add(Filled(60_000));
        kept.Clear();
        GC.Collect(2, GCCollectionMode.Forced, blocking: true, compacting: true);
    }));

    // Fills the cgroup up to its argument, in bytes of RSS outside mapped files.
    public static void HighLoad()
    {
        int bytes = int.Parse(Program.Arguments[0]);
        nint block = Marshal.AllocHGlobal(bytes);
        new Span<byte>((void*)block, bytes).Fill(1);
        kept.Add(block);
        Program.Repeat(1000, () => GC.Collect(0));
    }

    public static void PageCache()
    {
        using var log = File.Create(Program.Arguments[0]);
        var line = Filled(1 << 16);
        Program.Repeat(50, () =>
        {
            // It is done long before the recording, whose last census then sees the whole file.
            for (int i = 0; i < 100 && log.Length < 300 << 20; i++) log.Write(line);
        });
    }

    // Neighbours with different protections do not merge.
    public static void MapCount() => Program.Repeat(20, () =>
    {
        for (int i = 0; i < 20; i++) mmap(0, 4096, calls++ % 2 == 0 ? 1 : 3, 0x22, -1, 0);
    });
}
