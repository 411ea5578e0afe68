using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;

namespace Shop;

// Managed heaps whose shape is known.
public static class Heaps
{
    const int MiB = 1 << 20;

    class Link { public Link Next; }
    class Ping { public Pong Other; }
    class Pong { public Ping Other; }
    class Branch { public Branch Left, Right; }
    class OnlyWeak { }
    class AlsoWeak { }
    class Key { }
    class Attached { }
    class InHandle { }
    class Local { }
    class Old { }
    class Middle { }
    class Young { }
    class Resource { ~Resource() { } }
    class Queued { ~Queued() { } }

    class Blocker
    {
        public static readonly ManualResetEventSlim Entered = new();

        ~Blocker()
        {
            Entered.Set();
            Thread.Sleep(Timeout.Infinite);
        }
    }

    // Two static fields with one name.
    static class Orders { public static object Cache; }
    static class Prices { public static object Cache; }

    static readonly byte[][] Slots = new byte[1000][];
    static readonly List<byte[]> Kept = [];
    static readonly List<object> Ages = [];
    static readonly ConditionalWeakTable<Key, Attached> Attachments = new();
    static Link Chain;
    static Ping Ring;
    static Branch Tree;
    static Key TheKey;
    static AlsoWeak[] Strong;
    static Resource[] Resources;
    static WeakReference[] WeakReferences;

    // Each request replaces every slot 20 times over, and keeps 200 of those arrays of 10,000 bytes for ever.
    public static void Churn()
    {
        var random = new Random(1);
        for (int slot = 0; slot < Slots.Length; slot++) Slots[slot] = new byte[10_000];
        Program.OnRequest(() =>
        {
            for (int step = 0; step < 20_000; step++)
            {
                int slot = random.Next(Slots.Length);
                if (step % 100 == 0) Kept.Add(Slots[slot]);
                Slots[slot] = new byte[10_000];
            }
        });
    }

    // Every kind of root, and shapes that defeat recursion.
    public static void Shapes()
    {
        BuildShapes();
        var local = new Local();
        Program.OnRequest(() => { });
        GC.KeepAlive(local);
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static void BuildShapes()
    {
        Lengthen(1_000_000);
        var last = Ring = new Ping();
        for (int pair = 1; pair < 1000; pair++) last = (last.Other = new Pong()).Other = new Ping();
        last.Other = new Pong { Other = Ring };
        Tree = Grow(12);
        Strong = [new AlsoWeak()];
        WeakReferences = [new(Strong[0]), new(new OnlyWeak()), new(new OnlyWeak(), trackResurrection: true)];
        Attachments.Add(TheKey = new Key(), new Attached());
        GCHandle.Alloc(new InHandle());
        GCHandle.Alloc(new short[50_000], GCHandleType.Pinned);
        Resources = Enumerable.Range(0, 300).Select(_ => new Resource()).ToArray();
        (Orders.Cache, Prices.Cache) = (new float[1000], new double[1000]);
    }

    static void Lengthen(int links)
    {
        for (int link = 0; link < links; link++) Chain = new Link { Next = Chain };
    }

    static Branch Grow(int depth) => depth == 0 ? null : new Branch { Left = Grow(depth - 1), Right = Grow(depth - 1) };

    // A thousand objects in each generation, with garbage between them so that a collection moves them.
    public static void Generations()
    {
        Ages.Capacity = 4000;
        Add<Old>();
        GC.Collect();
        GC.Collect();
        Add<Middle>();
        GC.Collect(0);
        Add<Young>();
        Ages.Add(new long[MiB]);
        Ages.Add(GC.AllocateArray<ulong>(100, pinned: true));
        // The runtime may leave survivors where they are, so the test takes its word for it.
        var counts = Enumerable.Range(0, 3).Select(age => Ages.Take(3000).Count(one => GC.GetGeneration(one) == age));
        Console.WriteLine($"ready {string.Join(' ', counts)}");
        Console.In.ReadToEnd();
    }

    static void Add<T>() where T : new()
    {
        for (int count = 0; count < 1000; count++)
        {
            Ages.Add(new T());
            Slots[0] = new byte[200];
        }
    }

    // 500 dead objects wait behind a finalizer that never returns.
    public static void Queue()
    {
        Abandon<Blocker>(1);
        GC.Collect();
        Blocker.Entered.Wait();
        Abandon<Queued>(500);
        Program.OnRequest(() => { });
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static void Abandon<T>(int count) where T : new()
    {
        for (int made = 0; made < count; made++) GC.KeepAlive(new T());
    }

    // Each request keeps 20 MiB more and runs a full collection. The answer counts the full collections so far.
    public static void Steps()
    {
        // createdump writes to this process's stdout, which is for the answers.
        using var answers = new StreamWriter(Console.OpenStandardOutput()) { AutoFlush = true };
        answers.WriteLine("ready");
        dup2(2, 1);
        while (Console.ReadLine() is string line)
        {
            if (line != "count")
            {
                for (int part = 0; part < 20; part++) Kept.Add(Enumerable.Repeat((byte)1, MiB).ToArray());
                GC.Collect();
            }
            answers.WriteLine($"done {GC.CollectionCount(2)}");
        }
    }

    [DllImport("libc")]
    static extern int dup2(int from, int to);

    // For the runtime's generational analysis: the only collection of generation 0 meets old garbage that a weak handle
    // still points to, and 4 MB of survivors.
    public static void Promote()
    {
        MakeOldGarbage();
        for (int part = 0; part < 400; part++) Kept.Add(new byte[10_000]);
        GC.Collect(0);
        Program.OnRequest(() => { });
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static void MakeOldGarbage()
    {
        var garbage = new OnlyWeak();
        WeakReferences = [new(garbage)];
        GC.Collect();
        GC.Collect();
        GC.KeepAlive(garbage);
    }

    // As many objects as the argument says: half in a chain, and half in a dictionary's values.
    public static void Many()
    {
        int count = int.Parse(Program.Arguments[0]);
        Lengthen(count / 2);
        Orders.Cache = Enumerable.Range(0, count / 4).ToDictionary(number => number.ToString(), _ => new Branch());
        Program.OnRequest(() => { });
    }
}
