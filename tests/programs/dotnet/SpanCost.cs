using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;
using Memsampler;
using static System.Runtime.CompilerServices.MethodImplOptions;

namespace Shop;

// What ../spans/cost.c does, by P/Invoke.
public static unsafe class SpanCost
{
    const int Rounds = 100, ThreadCpuClock = 3;
    static readonly EventType Plain = new("bench", "plain"), Labelled = new("bench", "labelled", "tenant", "width");
    static long added, bare;

    public static void Answer()
    {
        Plain.Emit();
        Console.WriteLine("ready");
        for (string line; (line = Console.ReadLine()) != null; added = bare = 0)
        {
            var numbers = line.Split(' ').Select(long.Parse).ToArray();
            var (count, spans, labels, work) = (numbers[0], numbers[1], numbers[2], numbers[3]);
            var threads = Enumerable.Range(0, (int)count).Select(_ => new Thread(() => Measure(spans / Rounds, labels > 0, work))).ToList();
            threads.ForEach(thread => thread.Start());
            threads.ForEach(thread => thread.Join());
            Console.WriteLine($"done {added / spans / count} {bare / spans / count}");
        }
    }

    static void Measure(long turns, bool hasLabels, long work)
    {
        for (int round = 0; round < Rounds; round++)
        {
            long start = Picoseconds();
            for (long turn = 0; turn < turns; turn++)
                _ = work > 0 ? Multiply(turn, work) : 0;
            long middle = Picoseconds();
            for (long turn = 0; turn < turns; turn++)
            {
                using (hasLabels ? Labelled.Begin("acme-corporation", turn % 16) : Plain.Begin())
                    _ = work > 0 ? Multiply(turn, work) : 0;
            }
            Interlocked.Add(ref added, Picoseconds() - middle - (middle - start));
            Interlocked.Add(ref bare, middle - start);
        }
    }

    [MethodImpl(NoInlining)]
    static long Multiply(long value, long times)
    {
        for (long time = 0; time < times; time++)
            value *= value;
        return value;
    }

    static long Picoseconds()
    {
        var now = stackalloc long[2];
        clock_gettime(ThreadCpuClock, now);
        return (now[0] * 1_000_000_000 + now[1]) * 1000;
    }

    [DllImport("libc")]
    static extern int clock_gettime(int clock, long* time);
}
