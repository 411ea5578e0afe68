using System.Diagnostics.Tracing;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;
using static System.Runtime.CompilerServices.MethodImplOptions;

namespace Shop;

[EventSource(Name = "Shop-Routes")]
public sealed class RouteEvents : EventSource
{
    public static readonly RouteEvents Log = new();

    [Event(1)]
    public void Arrived(int route) => WriteEvent(1, route);
}

// Events and allocations in methods that native code calls. The argument is the library that is built from routes.c.
// Each event says which route led to it, and routes 0 to 2 have the same managed frames.
public static unsafe class Callbacks
{
    const int Nested = 3, ByDelegate = 4, Handler = 5, OwnThread = 6, Sorting = 7, Direct = 8;
    const int WindowChanged = 28;

    delegate void Visitor(int route);

    static readonly Visitor visitor = Arrive;
    static delegate* unmanaged<int, nint, void> travel;
    static delegate* unmanaged<int, nint, void> travelOnThread;
    static object last;

    [DllImport("libc")]
    static extern void qsort(int* items, nint count, nint size, delegate* unmanaged<int*, int*, int> compare);

    [DllImport("libc")]
    static extern int kill(int pid, int signal);

    public static void Raising() => Serve(() =>
    {
        for (int turn = 0; turn < 60; turn++) Travel(turn % 3, &OnArrival);
        Travel(0, &TravelOn);
        travel(ByDelegate, Marshal.GetFunctionPointerForDelegate(visitor));
        Travel(Handler, &ArriveInHandler);
        travelOnThread(OwnThread, (nint)(delegate* unmanaged<int, void>)&OnArrival);
        int* items = stackalloc int[2];
        qsort(items, 2, sizeof(int), &Compare);
        Arrive(Direct);
    });

    // Route N allocates N + 1 arrays of 4 MB, each of which is sure to be sampled.
    public static void Allocating() => Serve(() =>
    {
        for (int turn = 0; turn < 30; turn++) Travel(turn % 3, &Allocate);
    });

    // Each request raises 20,000 events, which is more than the probes' savings pay for. The signal then has a native
    // thread call precompiled code, which hands it to the thread pool.
    public static void Flooding() => Serve(() =>
    {
        for (int turn = 0; turn < 20_000; turn++) Travel(turn % 3, &OnArrival);
        var handled = new TaskCompletionSource();
        using var handler = PosixSignalRegistration.Create((PosixSignal)WindowChanged, _ => handled.SetResult());
        kill(Environment.ProcessId, WindowChanged);
        handled.Task.Wait();
    });

    static void Serve(Action work)
    {
        nint library = NativeLibrary.Load(Program.Arguments[0]);
        travel = (delegate* unmanaged<int, nint, void>)NativeLibrary.GetExport(library, "travel");
        travelOnThread = (delegate* unmanaged<int, nint, void>)NativeLibrary.GetExport(library, "travel_on_thread");
        work();
        Program.OnRequest(work);
    }

    [MethodImpl(NoInlining)]
    static void Travel(int route, delegate* unmanaged<int, void> arrive) => travel(route, (nint)arrive);

    [MethodImpl(NoInlining | NoOptimization)]
    static void Arrive(int route) => RouteEvents.Log.Arrived(route);

    [UnmanagedCallersOnly]
    static void OnArrival(int route) => Arrive(route);

    [UnmanagedCallersOnly]
    static void TravelOn(int route) => Travel(Nested, &OnArrival);

    [UnmanagedCallersOnly]
    static void ArriveInHandler(int route)
    {
        try
        {
            int.Parse("no number");
        }
        catch (FormatException)
        {
            Arrive(route);
        }
    }

    [UnmanagedCallersOnly]
    static int Compare(int* one, int* other)
    {
        Arrive(Sorting);
        return 0;
    }

    [UnmanagedCallersOnly]
    static void Allocate(int route)
    {
        for (int i = 0; i <= route; i++) last = new long[500_000];
    }
}
