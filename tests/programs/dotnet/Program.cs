using System.Reflection;
using System.Runtime.CompilerServices;

namespace Shop;

// `dotnet Shop.dll Leaks.Steady` runs that public static method. Each prints "ready" when it can be attached to.
public static class Program
{
    public static string[] Arguments = [];

    static void Main(string[] args)
    {
        Arguments = args[1..];
        var name = args[0].Split('.');
        var method = Type.GetType($"Shop.{name[0]}", throwOnError: true).GetMethod(name[1], BindingFlags.Public | BindingFlags.Static);
        method.CreateDelegate<Action>()();
    }

    // Runs `work` once for each line on stdin, answers "done", and exits at the end of stdin.
    [MethodImpl(MethodImplOptions.NoInlining)]
    public static void OnRequest(Action work)
    {
        Console.WriteLine("ready");
        while (Console.ReadLine() != null)
        {
            work();
            Console.WriteLine("done");
        }
    }

    // Runs `work` again and again, answers each line on stdin with the runtime's own numbers, and exits at its end.
    [MethodImpl(MethodImplOptions.NoInlining)]
    public static void Repeat(int pauseMilliseconds, Action work)
    {
        work();
        new Thread(Truth.AnswerUntilEnd) { IsBackground = true }.Start();
        Console.WriteLine("ready");
        while (true)
        {
            work();
            Thread.Sleep(pauseMilliseconds);
        }
    }
}
