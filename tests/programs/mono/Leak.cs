// Leaks 64 blocks of 64 KiB for each line on stdin, amid exceptions and collections.
using System;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;

namespace Shop
{
    class Cart
    {
        long total;

        // The loop makes Mono use the frame pointer's register for a variable.
        [MethodImpl(MethodImplOptions.NoInlining)]
        public void Checkout(int blocks, string note)
        {
            long first = 0, second = 1, third = 2;
            for (int block = 0; block < blocks; block++)
            {
                first += (long)Marshal.AllocHGlobal(65536);
                second += first ^ note.Length;
                third += second ^ block;
            }
            total += first + second + third;
        }
    }

    static class Program
    {
        [MethodImpl(MethodImplOptions.NoInlining)]
        static void HandleOrder()
        {
            new Cart().Checkout(8, "note");
            throw new InvalidOperationException();
        }

        static void Main()
        {
            Console.WriteLine("ready");
            while (Console.ReadLine() != null)
            {
                int caught = 0;
                for (int order = 0; order < 8; order++)
                {
                    try { HandleOrder(); }
                    catch (InvalidOperationException) { caught++; }
                    GC.Collect();
                }
                Console.WriteLine("done " + caught);
            }
        }
    }
}
