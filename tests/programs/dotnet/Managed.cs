using System.Diagnostics;
using System.Diagnostics.Tracing;
using System.Runtime.CompilerServices;
using static System.Runtime.CompilerServices.MethodImplOptions;

namespace Shop;

// 32 bytes.
public class Receipt
{
    public long Number, Total;
}

[EventSource(Name = "Shop-Legacy")]
public sealed class LegacyEvents : EventSource
{
    public static readonly LegacyEvents Log = new();

    public static class Keywords
    {
        public const EventKeywords Calls = (EventKeywords)1, Details = (EventKeywords)2;
    }

    [Event(1, Keywords = Keywords.Calls, Level = EventLevel.Warning)]
    public void Deprecated(string function, int order) => WriteEvent(1, function, order);

    [Event(2, Keywords = Keywords.Details, Level = EventLevel.Verbose)]
    public void Paid(bool late, double amount, long balance, Guid customer, DateTime when) =>
        WriteEvent(2, late, amount, balance, customer, when);

    [Event(3, Keywords = Keywords.Details, Level = EventLevel.Verbose)]
    public void Signed(byte[] signature) => WriteEvent(3, signature);
}

[EventSource(Name = "Shop-Modern")]
public sealed class ModernEvents() : EventSource(EventSourceSettings.EtwSelfDescribingEventFormat)
{
    [Event(1)]
    public void Measured(int[] sizes, bool fits) => WriteEvent(1, sizes, fits);
}

// Managed allocations and events with known amounts.
public static class Managed
{
    static readonly ModernEvents modern = new();
    static object last;

    // Answers each line with the bytes that the runtime has counted meanwhile.
    public static void Allocating()
    {
        Console.WriteLine("ready");
        while (Console.ReadLine() != null)
        {
            long before = GC.GetTotalAllocatedBytes(precise: true);
            PrintReceipts(10_000_000);
            ScanPages();
            PinBuffers();
            Console.WriteLine($"done {GC.GetTotalAllocatedBytes(precise: true) - before}");
        }
    }

    [MethodImpl(NoInlining)]
    static void PrintReceipts(int count)
    {
        for (int i = 0; i < count; i++) last = new Receipt();
    }

    [MethodImpl(NoInlining)]
    static void ScanPages()
    {
        for (int i = 0; i < 200; i++) last = new int[250_000];
    }

    [MethodImpl(NoInlining)]
    static void PinBuffers()
    {
        for (int i = 0; i < 20_000; i++) last = GC.AllocateArray<byte>(10_000, pinned: true);
    }

    // The child is a .NET program too, and must not wait for a tool.
    public static void Counted()
    {
        PrintReceipts(12_345);
        using var child = Process.Start(Environment.ProcessPath, [typeof(Managed).Assembly.Location, "Leaks.Brief"]);
        child.WaitForExit();
        Environment.ExitCode = child.ExitCode;
    }

    public static void Raising()
    {
        // Everything is compiled before the attach.
        Raise();
        Program.OnRequest(Raise);
    }

    [MethodImpl(NoInlining)]
    static void Raise()
    {
        for (int order = 0; order < 30; order++) ExportOrders(order);
        PrintLabels();
        var when = new DateTime(2024, 2, 29, 12, 30, 15, DateTimeKind.Utc);
        LegacyEvents.Log.Paid(true, 2.5, -7, new Guid("01234567-89ab-cdef-0123-456789abcdef"), when);
        LegacyEvents.Log.Signed([0xca, 0xfe]);
        modern.Write("Packed", new { fragile = true, box = new { width = 3 }, note = "a\n\u001b[2J" });
        modern.Measured([3, 4], true);
        try
        {
            throw new InvalidOperationException("out of boxes");
        }
        catch (InvalidOperationException)
        {
        }
        PrintReceipts(100_000);
    }

    [MethodImpl(NoInlining)]
    static void ExportOrders(int order) => OldFormat(order);

    [MethodImpl(NoInlining)]
    static void PrintLabels() => OldFormat(-1);

    [MethodImpl(NoInlining)]
    static void OldFormat(int order) => LegacyEvents.Log.Deprecated("OldFormat", order);

    public static void Flooding() => Program.OnRequest(() =>
    {
        for (int order = 0; order < 50_000; order++) ExportOrders(order);
    });

    // As fast as it can, for the benchmarks.
    public static void Churning() => Program.Repeat(0, () => PrintReceipts(1_000_000));
}
