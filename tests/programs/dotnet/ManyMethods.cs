using System.Diagnostics;
using System.Reflection;
using System.Reflection.Emit;
using System.Runtime.CompilerServices;

namespace Shop;

// Compiles as many methods as its argument says, and then one more every 5 ms. Each line on stdin is answered with the
// milliseconds of the longest such compilation since the last answer.
public static class ManyMethods
{
    const int MethodsPerType = 100;
    const int TypesPerAssembly = 50;
    static ModuleBuilder module;
    static int types;
    static long longestTicks;
    static int callsPerMethod = 12;

    static MethodInfo[] DefineType()
    {
        if (types % TypesPerAssembly == 0)
        {
            var name = new AssemblyName($"Generated{types}");
            module = AssemblyBuilder.DefineDynamicAssembly(name, AssemblyBuilderAccess.Run).DefineDynamicModule("Main");
        }
        var type = module.DefineType($"Contoso.Shop.Orders.Generated.OrderProcessor{types++}", TypeAttributes.Public);
        for (int i = 0; i < MethodsPerType; i++)
        {
            var parameters = new[] { typeof(int), typeof(string), typeof(CancellationToken) };
            var attributes = MethodAttributes.Public | MethodAttributes.Static;
            var il = type.DefineMethod($"ProcessOrder{i}", attributes, typeof(int), parameters).GetILGenerator();
            // A few calls bring the code to the size of an average method.
            il.Emit(OpCodes.Ldarg_0);
            for (int call = 0; call < callsPerMethod; call++)
            {
                il.Emit(OpCodes.Ldarg_1);
                il.Emit(OpCodes.Call, typeof(ManyMethods).GetMethod(nameof(Mix)));
            }
            il.Emit(OpCodes.Ret);
        }
        return type.CreateType().GetMethods(BindingFlags.Public | BindingFlags.Static | BindingFlags.DeclaredOnly);
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    public static int Mix(int value, string text) => value + text.Length;

    static void CompileForever()
    {
        while (true)
        {
            foreach (var method in DefineType())
            {
                long start = Stopwatch.GetTimestamp();
                RuntimeHelpers.PrepareMethod(method.MethodHandle);
                long ticks = Stopwatch.GetTimestamp() - start;
                if (ticks > Interlocked.Read(ref longestTicks)) Interlocked.Exchange(ref longestTicks, ticks);
                Thread.Sleep(5);
            }
        }
    }

    static void CompileAll()
    {
        int count = int.Parse(Program.Arguments[0]);
        while (types * MethodsPerType < count)
            foreach (var method in DefineType()) RuntimeHelpers.PrepareMethod(method.MethodHandle);
    }

    // The smallest methods that there can be, and no more afterwards. Each line on stdin leaks a block.
    public static void Tiny()
    {
        callsPerMethod = 0;
        CompileAll();
        Program.OnRequest(() => Cart.Checkout(1000, "Ada"));
    }

    public static void Run()
    {
        CompileAll();
        new Thread(CompileForever) { IsBackground = true }.Start();
        Console.WriteLine("ready");
        while (Console.ReadLine() != null)
        {
            long milliseconds = Interlocked.Exchange(ref longestTicks, 0) * 1000 / Stopwatch.Frequency;
            Console.WriteLine($"done {milliseconds}");
        }
    }
}
