using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;
using Memsampler;
using static System.Runtime.CompilerServices.MethodImplOptions;

namespace Shop;

// Spans by P/Invoke. The same callsites run in two spans by turns, and do three times as much in the second.
public static class Spans
{
    static readonly EventType Preview = new("shop", "preview"), Resize = new("shop", "resize", "tenant", "width");
    static readonly EventType Paid = new("shop", "paid", "amount", "note");
    static object last;

    public static void Known()
    {
        Paid.Emit(0, "before the attach");
        Program.OnRequest(() =>
        {
            for (int turn = 0; turn < 200; turn++)
            {
                using (turn % 2 == 0 ? Preview.Begin() : Resize.Begin("caf\u00e9", 640))
                    Work(turn % 2 == 0 ? 1 : 3);
            }
            Paid.Emit(9.5, new string('x', 1000));
        });
    }

    [MethodImpl(NoInlining)]
    static void Work(int parts)
    {
        Marshal.AllocHGlobal(1000 * parts);
        for (int array = 0; array < 1000 * parts; array++)
            last = new byte[1000];
    }
}
