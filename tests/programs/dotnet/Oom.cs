using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;

namespace Shop;

// Leaks until the OOM killer comes.
public static unsafe class Oom
{
    // Each line on stdin leaks a megabyte, and "flood" goes on to the end.
    public static void Run()
    {
        Console.WriteLine("ready");
        for (string line; (line = Console.ReadLine()) != null; Console.WriteLine("done"))
        {
            do
            {
                RenderThumbnail();
                Thread.Sleep(10);
            } while (line == "flood");
        }
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static void RenderThumbnail()
    {
        const int bytes = 1 << 20;
        new Span<byte>((void*)Marshal.AllocHGlobal(bytes), bytes).Fill(1);
    }
}
