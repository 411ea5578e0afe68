// Fills a .NET heap with known objects under each kind of root, and prints the runtime's own figures: once when it is
// ready, and again after each command that it reads. It is compiled for .NET 6, and runs on every later version.
using System;
using System.Collections.Generic;
using System.IO;
using System.Reflection;
using System.Reflection.Emit;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;
using System.Threading;

namespace Depot;

sealed class Bitmap
{
    public readonly IntPtr Pixels = Marshal.AllocHGlobal(40_000);

    public Bitmap() => Marshal.Copy(new byte[40_000], 0, Pixels, 40_000);
}

sealed class Order
{
    public sealed class Line { public long Price; }

    public readonly Line First = new();
}

// Each of these is held in one way only, and is large enough to have a row of its own.
class Load { public readonly long[] Weight = new long[500]; }
sealed class InGeneric : Load { }
sealed class InStruct : Load { }
sealed class InThreadStatic : Load { }
sealed class InHandle : Load { }
sealed class InTable : Load { }
sealed class OnStack : Load { }
sealed class Dead : Load { }

sealed class Stuck : Load
{
    public static readonly ManualResetEventSlim Entered = new();

    ~Stuck()
    {
        Entered.Set();
        Thread.Sleep(Timeout.Infinite);
    }
}

struct Shelf
{
    public int Number;
    public InStruct[] Items;
}

static class Pool<T>
{
    public static T[] Items;
}

static class Program
{
    const int Count = 200;

    static readonly List<Bitmap> Thumbnails = new();
    static readonly Dictionary<int, Order> Orders = new();
    static readonly ConditionalWeakTable<Order, InTable> Notes = new();
    static readonly List<byte[]> Large = new();
    static Shelf shelf;
    static object sink;
    [ThreadStatic] static InThreadStatic[] perThread;

    static string[,] Grid { get; set; }

    static T[] Many<T>() where T : new()
    {
        var all = new T[Count];
        for (int i = 0; i < Count; i++) all[i] = new T();
        return all;
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static void Fill()
    {
        Thumbnails.AddRange(Many<Bitmap>());
        for (int i = 0; i < 50_000; i++) Orders[i] = new Order();
        for (int i = 0; i < Count; i++) Notes.Add(Orders[i], new InTable());
        for (int i = 0; i < 8; i++) Large.Add(new byte[500_000]);
        Large.Add(GC.AllocateArray<byte>(1_000_000, pinned: true));
        Grid = new string[300, 300];
        Pool<InGeneric>.Items = Many<InGeneric>();
        shelf.Items = Many<InStruct>();
        perThread = Many<InThreadStatic>();
        GCHandle.Alloc(Many<InHandle>());
        Many<Stuck>();
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static void Pin()
    {
        var all = new List<byte[]>();
        for (int i = 1; i <= 30_000; i++)
        {
            all.Add(new byte[900]);
            if (i % 300 == 0) GCHandle.Alloc(all[^1], GCHandleType.Pinned);
        }
    }

    static void Emit()
    {
        var method = new DynamicMethod("Measure", typeof(void), new[] { typeof(int), typeof(Order) });
        method.GetILGenerator().Emit(OpCodes.Ret);
        var measure = method.CreateDelegate<Action<int, Order>>();
        measure(1, null);
        var assembly = AssemblyBuilder.DefineDynamicAssembly(new AssemblyName("Emitted"), AssemblyBuilderAccess.Run);
        TypeBuilder type = assembly.DefineDynamicModule("Emitted").DefineType("Emitted.Proxy", TypeAttributes.Public);
        var flags = MethodAttributes.Public | MethodAttributes.Static;
        type.DefineMethod("Forward", flags, typeof(void), new[] { typeof(Version[]) }).GetILGenerator().Emit(OpCodes.Ret);
        type.CreateType().GetMethod("Forward").Invoke(null, new object[1]);
        sink = measure;
    }

    static void Churn()
    {
        for (int round = 0; ; round++)
        {
            for (int i = 0; i < 2000; i++) sink = new string('x', 200);
            Orders[round % 50_000] = new Order();
            Thread.Sleep(5);
        }
    }

    static void Run(string command)
    {
        switch (command)
        {
            case "pin":
                Pin();
                GC.Collect();
                break;
            case "background":
                for (int i = Count; i < 20_000; i++) Orders[i] = new Order();
                GC.Collect(0);
                GC.Collect(2, GCCollectionMode.Forced, blocking: false);
                while (GC.GetGCMemoryInfo(GCKind.Background).Index == 0) Thread.Sleep(10);
                break;
            case "load":
                byte[] image = File.ReadAllBytes(Environment.GetEnvironmentVariable("DEPOT_ASSEMBLY"));
                for (int i = 0; i < Count; i++) Assembly.Load(image).GetType("Depot.Order");
                break;
            case "litter":
                // A stale word of a stack may still point to the array, so it is emptied.
                var thread = new Thread(() => Array.Clear(Many<Dead>()));
                thread.Start();
                thread.Join();
                break;
            case "emit":
                Emit();
                break;
            case "churn":
                new Thread(Churn) { IsBackground = true }.Start();
                break;
        }
    }

    static void Report()
    {
        GCMemoryInfo last = GC.GetGCMemoryInfo(GCKind.FullBlocking);
        Console.WriteLine(
            $"live={last.HeapSizeBytes - last.FragmentedBytes} " +
            $"gaps={last.FragmentedBytes} committed={last.TotalCommittedBytes} limit={last.TotalAvailableMemoryBytes} " +
            $"large={last.GenerationInfo[3].SizeAfterBytes - last.GenerationInfo[3].FragmentationAfterBytes} " +
            $"collections={GC.CollectionCount(0)} full={GC.CollectionCount(2)} pinned={last.PinnedObjectsCount} " +
            $"assemblies={AppDomain.CurrentDomain.GetAssemblies().Length}");
    }

    static void Main()
    {
        OnStack[] local = Many<OnStack>();
        Fill();
        GC.Collect(0);
        GC.Collect();
        Stuck.Entered.Wait();
        Report();
        while (Console.ReadLine() is string command)
        {
            Run(command);
            Report();
        }
        GC.KeepAlive(local);
    }
}
