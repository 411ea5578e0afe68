// Known leaks for dotnet.sh. It is compiled against a trimmed framework, so it uses little of that.
using System;
using System.Collections.Generic;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;
using System.Threading;
using static System.Runtime.CompilerServices.MethodImplOptions;

namespace Shop;

public class Order
{
    public readonly byte[] Invoice = new byte[10_000];
}

public static unsafe class Leaks
{
    static readonly List<Order> Archive = new();
    static int calls;

    // Leaks once for each line on stdin, and answers it.
    static void Main()
    {
        Console.WriteLine("ready");
        while (Console.In.ReadLine() != null)
        {
            PlaceOrders();
            Console.WriteLine("done");
        }
    }

    [MethodImpl(NoInlining)]
    static void PlaceOrders()
    {
        for (int order = 0; order < 100; order++) Checkout(10_000);
        for (int order = 0; order < 2000; order++) Archive.Add(new Order());
        Descend(200);
        Optimized();
        Sort();
        Replaced();
        var late = new Thread(OnLateThread);
        late.Start();
        late.Join();
    }

    [MethodImpl(NoInlining)]
    static void Checkout(int bytes)
    {
        *(byte*)Marshal.AllocHGlobal(bytes) = 1;
    }

    [MethodImpl(NoInlining | AggressiveOptimization)]
    static void Descend(int depth)
    {
        if (depth > 1) Descend(depth - 1);
        else Checkout(2001);
        calls++;
    }

    [MethodImpl(NoInlining | AggressiveOptimization)]
    static void Optimized()
    {
        Checkout(2002);
        calls++;
    }

    [DllImport("libc")]
    static extern void qsort(void* items, long count, long size, delegate* unmanaged[Cdecl]<void*, void*, int> compare);

    [MethodImpl(NoInlining)]
    static void Sort()
    {
        long* pair = stackalloc long[2];
        qsort(pair, 2, 8, &Compare);
    }

    [UnmanagedCallersOnly(CallConvs = [typeof(CallConvCdecl)])]
    static int Compare(void* one, void* other)
    {
        Checkout(2003);
        return 0;
    }

    // The loop is long enough for the runtime to replace the method while it runs.
    [MethodImpl(NoInlining)]
    static void Replaced()
    {
        for (int step = 0; step < 1_000_000; step++)
        {
            if (step == 999_999) Checkout(2004);
        }
    }

    [MethodImpl(NoInlining)]
    static void OnLateThread()
    {
        Checkout(2005);
        calls++;
    }
}
