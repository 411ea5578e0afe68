using System.Diagnostics;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;
using static System.Runtime.CompilerServices.MethodImplOptions;

namespace Shop;

// Each call of Mark allocates 1,000 bytes for each line of this file up to its own, so every stack carries its answer.
// The optimizer drops some statements from its map. Those and their neighbours may have no line, but not a wrong one.
public static class Lines
{
    public struct Before;
    public struct After;

    public static bool IsWarming;
    public static int Offset, Calls;

    public static void Run()
    {
        // Each value type gets its own copy of the code.
        Sites<Before>.Visit();
        Program.OnRequest(() =>
        {
            Sites<Before>.Visit();
            Sites<After>.Visit();
        });
    }

    [MethodImpl(NoInlining)]
    public static int Mark([CallerLineNumber] int line = 0)
    {
        if (IsWarming) Offset = new StackFrame(1).GetNativeOffset();
        else Marshal.FreeHGlobal(Marshal.AllocHGlobal(line * 1000));
        return ++Calls;
    }
}

public static class Sites<T> where T : struct
{
    static bool isWarm;

    public static void Visit()
    {
        Plain();
        Optimized(3);
        if (!isWarm) Warm();
        Tiered(3);
        Replaced();
        Handlers();
        Awaiting().Wait();
        Chained();
        ChainedOptimized();
    }

    [MethodImpl(NoInlining)]
    static void Plain()
    {
        Lines.Mark();
        Lines.Mark();
    }

    [MethodImpl(NoInlining | AggressiveOptimization)]
    static void Optimized(int count)
    {
        Lines.Mark();
        for (int i = 0; i < count; i++)
        {
            if (i == 1) Lines.Mark(); // May be lost.
            else Lines.Calls += Lines.Mark(); // May be lost.
        }
        Lines.Mark();
    }

    // The call moves when the runtime has compiled the method again.
    static void Warm()
    {
        Lines.IsWarming = true;
        Tiered(0);
        for (int first = Lines.Offset; Lines.Offset == first; Thread.Sleep(1)) Tiered(0);
        (Lines.IsWarming, isWarm) = (false, true);
    }

    [MethodImpl(NoInlining)]
    static void Tiered(int count)
    {
        if (count > 0) Lines.Mark();
        Lines.Calls += count;
        Lines.Calls += Lines.Mark();
    }

    // The loop is long enough for the runtime to replace the method while it runs.
    [MethodImpl(NoInlining)]
    static void Replaced()
    {
        Lines.Mark();
        for (int i = 0; i < 1_000_000; i++)
        {
            if (i == 999_999) Lines.Mark();
        }
        Lines.Calls += Lines.Mark(); // May be lost.
    }

    [MethodImpl(NoInlining)]
    static void Handlers()
    {
        try
        {
            if (Lines.Mark() > 0) throw new InvalidOperationException();
        }
        catch (InvalidOperationException)
        {
            Lines.Mark();
        }
        finally
        {
            Lines.Mark();
        }
    }

    static async Task Awaiting()
    {
        Lines.Mark();
        await Task.Yield();
        Lines.Mark();
    }

    // The compiler keeps the list on the IL stack from the first statement to the last.
    [MethodImpl(NoInlining)]
    static List<int> Chained()
    {
        var list = new List<int>();
        list.Add(Lines.Mark());
        list.Add(Lines.Mark());
        return list;
    }

    [MethodImpl(NoInlining | AggressiveOptimization)]
    static List<int> ChainedOptimized()
    {
        var list = new List<int>();
        list.Add(Lines.Mark());
        list.Add(Lines.Mark());
        return list;
    }
}
