using System.Runtime.InteropServices;

namespace Shop;

// What the process itself knows, for tests to compare with.
public static class Truth
{
    [StructLayout(LayoutKind.Sequential)]
    struct MallocInfo
    {
        public long Arena, OrdBlks, SmBlks, HBlks, HBlkHd, UsmBlks, FsmBlks, UordBlks, FordBlks, KeepCost;
    }

    [DllImport("libc")]
    static extern MallocInfo mallinfo2();

    public static void AnswerUntilEnd()
    {
        while (Console.ReadLine() is string line)
        {
            if (line == "collect") GC.Collect();
            var malloc = mallinfo2();
            Console.WriteLine($"done {malloc.UordBlks + malloc.HBlkHd} {GC.GetGCMemoryInfo().TotalCommittedBytes}");
        }
        Environment.Exit(0);
    }
}
