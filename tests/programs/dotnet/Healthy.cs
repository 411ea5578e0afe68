using System.IO.Compression;
using System.Runtime.InteropServices;

namespace Shop;

// Programs that look guilty, and are not.
public static unsafe class Healthy
{
    static readonly Queue<nint> cache = new();

    static void AddToCache(int capacity)
    {
        nint entry = Marshal.AllocHGlobal(40_000);
        new Span<byte>((void*)entry, 40_000).Fill(1);
        cache.Enqueue(entry);
        if (cache.Count > capacity) Marshal.FreeHGlobal(cache.Dequeue());
    }

    // Each new entry outlives the recording, and each evicted one is older than it.
    public static void FullCache()
    {
        for (int i = 0; i < 2000; i++) AddToCache(2000);
        Program.Repeat(20, () => AddToCache(2000));
    }

    public static void FillingCache() => Program.Repeat(10, () => AddToCache(400));

    public static void DisposedStreams() => Program.Repeat(20, () =>
    {
        using var stream = new DeflateStream(Stream.Null, CompressionLevel.Optimal);
        stream.Write(new byte[20_000]);
    });

    // The heap is larger after some full GCs, and smaller after others.
    public static void Batches()
    {
        var batch = new List<byte[]>();
        int calls = 0;
        Program.Repeat(20, () =>
        {
            batch.Add(new byte[80_000]);
            if (++calls % 150 == 0) batch.Clear();
            if (calls % 50 == 0) GC.Collect(2, GCCollectionMode.Forced, blocking: true, compacting: true);
        });
    }

    // A heap, some blocks and some threads of known size, for the ledger.
    public static void Steady()
    {
        var objects = Enumerable.Range(0, 3000).Select(i => new byte[i % 10 == 0 ? 200_000 : 20_000]).ToList();
        objects.ForEach(array => Array.Fill(array, (byte)1));
        for (int i = 0; i < 1000; i++) AddToCache(1000);
        cache.Enqueue(Marshal.AllocHGlobal(50 << 20));
        new Span<byte>((void*)cache.Last(), 50 << 20).Fill(1);
        for (int i = 0; i < 20; i++) new Thread(() => Thread.Sleep(-1)) { IsBackground = true }.Start();
        Program.Repeat(1000, () => GC.KeepAlive(objects));
    }
}
