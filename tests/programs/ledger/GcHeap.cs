using System;
using System.Collections.Generic;
using System.Runtime.InteropServices;

// Fills the small, large and pinned object heaps, beside anonymous memory that is not the GC's.
//
// Its argument is the MiB for each of these. It prints "ready", the GC's committed bytes, the bytes of its objects, and
// the memory that the GC may use. It needs no more than .NET 6.
static unsafe class GcHeap
{
    const int MiB = 1 << 20;
    const int ReadAndWrite = 3;
    const int PrivateAndAnonymous = 0x22;

    [DllImport("libc")]
    static extern byte* mmap(byte* address, nint size, int protection, int flags, int file, nint offset);

    static readonly List<byte[]> kept = new();

    static void Keep(long total, int size, bool pinned)
    {
        for (long bytes = 0; bytes < total; bytes += size)
        {
            var array = GC.AllocateArray<byte>(size, pinned);
            Array.Fill(array, (byte)1);
            kept.Add(array);
        }
    }

    static void Main(string[] args)
    {
        int each = int.Parse(args[0]) * MiB;
        Keep(each, 20_000, pinned: false);
        Keep(each, MiB, pinned: false);
        Keep(each, 20_000, pinned: true);
        new Span<byte>(mmap(null, each, ReadAndWrite, PrivateAndAnonymous, -1, 0), each).Fill(1);
        GC.Collect();
        var heap = GC.GetGCMemoryInfo();
        Console.WriteLine($"ready {heap.TotalCommittedBytes} {heap.HeapSizeBytes} {heap.TotalAvailableMemoryBytes}");
        Console.ReadLine();
    }
}
