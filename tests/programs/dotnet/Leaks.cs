using System.IO.Compression;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;
using System.Security.Cryptography;
using static System.Runtime.CompilerServices.MethodImplOptions;

namespace Shop;

public static unsafe class Cart
{
    static readonly List<object> forgotten = new();

    [MethodImpl(NoInlining)]
    public static void Checkout(int bytes, string customer)
    {
        new Span<byte>((void*)Marshal.AllocHGlobal(bytes), bytes).Fill((byte)customer.Length);
    }

    [MethodImpl(NoInlining)]
    public static void CompressInvoice()
    {
        var stream = new DeflateStream(Stream.Null, CompressionLevel.Optimal);
        stream.WriteByte(1);
        forgotten.Add(stream);
    }

    [MethodImpl(NoInlining)]
    public static void SignReceipt()
    {
        forgotten.Add(IncrementalHash.CreateHMAC(HashAlgorithmName.SHA256, new byte[32]));
    }

    [MethodImpl(NoInlining)]
    public static void Browse()
    {
        Marshal.FreeHGlobal(Marshal.AllocHGlobal(5000));
    }
}

public static class Payments
{
    public static async Task PayAsync()
    {
        await Task.Yield();
        Cart.Checkout(3000, "Ada");
    }
}

public class Shelf<T>
{
    [MethodImpl(NoInlining)]
    public void Stock(T item) => Cart.Checkout(3001, item.ToString() + "!");
}

public static unsafe class Leaks
{
    static int calls;

    // The demo.
    public static void Steady() => Program.Repeat(40, HandleOrder);

    [MethodImpl(NoInlining)]
    static void HandleOrder()
    {
        Cart.Browse();
        Cart.Checkout(200_000, "Ada");
        if (calls++ % 4 == 0) Cart.CompressInvoice();
        Cart.SignReceipt();
    }

    public static void Known()
    {
        Cart.SignReceipt();
        Program.OnRequest(PlaceOrders);
    }

    [MethodImpl(NoInlining)]
    static void PlaceOrders()
    {
        for (int i = 0; i < 100; i++)
        {
            Cart.Checkout(10_000, "Ada");
            Cart.CompressInvoice();
            Cart.SignReceipt();
            Cart.Browse();
            // Every call gets a stack, the JIT's too. The pauses keep those within the ring.
            Thread.Sleep(i == 0 ? 50 : 2);
        }
        Descend(200);
        DescendWide(200);
        WithUntouchedStack();
        Frameless();
        Thread.Sleep(50);
        Payments.PayAsync().Wait();
        new Shelf<int>().Stock(1);
        Action<int> lambda = bytes => { Cart.Checkout(bytes, "Ada"); calls++; };
        lambda(3002);
        Sort();
        var late = new Thread(OnLateThread) { Name = "late" };
        late.Start();
        late.Join();
        Thread.Sleep(50);
        Replaced();
    }

    [MethodImpl(NoInlining | AggressiveOptimization)]
    static void Descend(int depth)
    {
        if (depth > 1) Descend(depth - 1);
        else
        {
            Cart.Checkout(2001, "Ada");
            Cart.CompressInvoice();
            Cart.SignReceipt();
        }
        calls++;
    }

    // 200 of these are more stack than is copied.
    [MethodImpl(NoInlining)]
    static void DescendWide(int depth)
    {
        Span<byte> locals = stackalloc byte[2000];
        if (depth > 1) DescendWide(depth - 1);
        else
        {
            Cart.Checkout(2002, "Ada");
            Cart.CompressInvoice();
        }
        calls += locals[0];
    }

    [SkipLocalsInit, MethodImpl(NoInlining)]
    static void WithUntouchedStack()
    {
        byte* untouched = stackalloc byte[600_000];
        Cart.Checkout(2003, "Ada");
        untouched[0] = 1;
    }

    // Optimized, with one call: the JIT gives it no frame.
    [MethodImpl(NoInlining | AggressiveOptimization)]
    static void Frameless()
    {
        Cart.Checkout(2004, "Ada");
        Unsafe.AsRef<int>(counter)++;
    }

    static readonly int* counter = (int*)NativeMemory.AllocZeroed(4);

    [DllImport("libc")]
    static extern void qsort(void* items, nuint count, nuint size, delegate* unmanaged<void*, void*, int> compare);

    [MethodImpl(NoInlining)]
    static void Sort()
    {
        long* pair = stackalloc long[2];
        qsort(pair, 2, 8, &Compare);
    }

    [UnmanagedCallersOnly]
    static int Compare(void* one, void* other)
    {
        Cart.Checkout(4000, "Ada");
        return 0;
    }

    [MethodImpl(NoInlining)]
    static void OnLateThread()
    {
        Cart.Checkout(4001, "Ada");
        calls++;
    }

    // The loop is long enough for the runtime to replace the method while it runs.
    [MethodImpl(NoInlining)]
    static void Replaced()
    {
        for (int i = 0; i < 1_000_000; i++)
        {
            if (i == 999_999) Cart.Checkout(4002, "Ada");
        }
    }

    // The same, in a method that never returns.
    public static void Endless()
    {
        for (long i = 0; ; i++)
        {
            if (i < 1_000_000) continue;
            Console.WriteLine(i == 1_000_000 ? "ready" : "done");
            if (Console.ReadLine() == null) Environment.Exit(0);
            Cart.Checkout(4003, "Ada");
        }
    }

    public static void Flood() => Program.OnRequest(() =>
    {
        for (int i = 0; i < 200_000; i++) Cart.Checkout(100, "Ada");
    });

    public static void Brief()
    {
        Cart.Checkout(5_000_000, "Ada");
        Thread.Sleep(300);
        Environment.ExitCode = 7;
    }

    public static void LargeMapping() => Program.OnRequest(() =>
    {
        Cart.Checkout(1 << 20, "Ada");
        LoadCatalogue();
    });

    [MethodImpl(NoInlining)]
    static void LoadCatalogue()
    {
        NativeMemory.Alloc(40 << 20);
        calls++;
    }

    // Keeps the JIT busy, and so the stream of names.
    public static void Compiling() => Program.Repeat(0, () =>
    {
        System.Linq.Expressions.Expression<Action> leak = () => Cart.Checkout(64, "Ada");
        leak.Compile()();
    });
}
