// Runs the case that the first argument names. docs/internals/corpus.md has the protocol.
using System.Collections.Concurrent;
using System.Diagnostics;

namespace Billing;

static class Program
{
    // Whether the program is written as the advice would have it.
    public static readonly bool IsFixed = Setting("CORPUS_FIXED", 0) == 1;

    static int Setting(string name, int otherwise) =>
        int.TryParse(Environment.GetEnvironmentVariable(name), out int value) ? value : otherwise;

    // Prepares a case, and returns its step.
    static Action<int> Prepare(string name) => name switch
    {
        "streams" => Troubles.Streams(),
        "certificates" => Troubles.Certificates(),
        "callbacks" => Troubles.Callbacks(),
        "pinned" => Troubles.Pinned(),
        "spike" => Troubles.Spike(),
        "plugins" => Troubles.Plugins(),
        "blocked-finalizer" => Troubles.BlockedFinalizer(),
        "churn" => Healthy.Churn(),
        "full-cache" => Healthy.FullCache(),
        "warm-up" => Healthy.WarmUp(),
        _ => throw new ArgumentException($"no case {name}"),
    };

    static void Main(string[] arguments)
    {
        if (arguments[0] == "serve")
            Service.Run(int.Parse(arguments[1]));
        else
            Drive(Prepare(arguments[0]));
        // The runtime does not exit while its finalizer thread is blocked.
        Troubles.PrintJob.PrinterIsIdle.Set();
    }

    static void Drive(Action<int> step)
    {
        var lines = new BlockingCollection<string>();
        new Thread(() => ReadLines(lines)) { IsBackground = true }.Start();
        int number = 0;
        while (number < Setting("CORPUS_HEAD_START", 0))
            step(number++);
        Console.WriteLine("ready");

        var clock = Stopwatch.StartNew();
        long end = 1000L * Setting("CORPUS_SECONDS", 600);
        for (long due = 0; due < end && lines.Count == 0 && !lines.IsCompleted; due += 100)
        {
            step(number++);
            Thread.Sleep((int)Math.Max(0, due + 100 - clock.ElapsedMilliseconds));
        }
        foreach (string line in lines.GetConsumingEnumerable())
        {
            if (line == "step")
                step(number++);
            if (line == "release")
                GC.Collect(2, GCCollectionMode.Aggressive, blocking: true, compacting: true);
            Console.WriteLine("done");
        }
    }

    static void ReadLines(BlockingCollection<string> lines)
    {
        while (Console.ReadLine() is string line)
            lines.Add(line);
        lines.CompleteAdding();
    }
}
