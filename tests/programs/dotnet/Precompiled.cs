using System.Diagnostics;
using System.IO.Compression;
using System.Reflection.PortableExecutable;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;
using System.Runtime.Loader;
using Microsoft.FSharp.Collections;
using Microsoft.FSharp.Core;
using static System.Runtime.CompilerServices.MethodImplOptions;

namespace Shop;

// Has the ReadyToRun code of FSharp.Core call Mark. The file `truth` gets a line with the places of the library's frames
// in the runtime's own stack trace, and Mark allocates a million bytes plus that line's index.
// The arguments are the library, a folder for its copy and for that file, and where its PDB is to be.
public static class Precompiled
{
    const string Library = "FSharp.Core";
    static readonly List<string> truth = [];

    public static void Run()
    {
        string folder = Program.Arguments[1];
        string copy = $"{folder}/{Library}.dll";
        File.WriteAllBytes(copy, Deploy(File.ReadAllBytes(Program.Arguments[0]), $"{folder}/{Library}.pdb"));
        AssemblyLoadContext.Default.LoadFromAssemblyPath(copy);
        // A rundown lists these methods, and the others are first used after the attach.
        VisitLists();
        Program.OnRequest(() =>
        {
            VisitLists();
            VisitOthers();
            File.WriteAllLines($"{folder}/truth", truth);
        });
    }

    static byte[] Deploy(byte[] assembly, string beside)
    {
        if (Program.Arguments[2] == "embedded") return assembly;
        using var reader = new PEReader(new MemoryStream(assembly));
        var entries = reader.ReadDebugDirectory();
        var entry = entries.Single(entry => entry.Type == DebugDirectoryEntryType.EmbeddedPortablePdb);
        using (var file = File.Create(beside))
        {
            // The compressed PDB follows a signature and its size.
            var compressed = new MemoryStream(assembly, entry.DataPointer + 8, entry.DataSize - 8);
            new DeflateStream(compressed, CompressionMode.Decompress).CopyTo(file);
        }
        if (Program.Arguments[2] == "stale") File.Copy($"{AppContext.BaseDirectory}/Shop.pdb", beside, overwrite: true);
        // The entry's type is at byte 12 of its 28.
        reader.PEHeaders.TryGetDirectoryOffset(reader.PEHeaders.PEHeader.DebugTableDirectory, out int directory);
        assembly[directory + 28 * entries.IndexOf(entry) + 12] = (byte)DebugDirectoryEntryType.Unknown;
        return assembly;
    }

    [MethodImpl(NoInlining)]
    static T Mark<T>(T result)
    {
        var frames = new StackTrace(fNeedFileInfo: true).GetFrames();
        var own = frames.Where(frame => frame.GetMethod()?.Module.Name == $"{Library}.dll");
        string places = string.Join('\t', own.Select(frame => $"{frame.GetFileName()}:{frame.GetFileLineNumber()}"));
        if (!truth.Contains(places)) truth.Add(places);
        Marshal.FreeHGlobal(Marshal.AllocHGlobal(1_000_000 + truth.IndexOf(places)));
        return result;
    }

    // Each is called too seldom for the runtime to compile the library's methods again.
    static class Functions
    {
        public static readonly string[] Words = ["a", "b"];
        public static readonly FSharpFunc<string, string> Same = FuncConvert.FromFunc((string word) => Mark(word));
        public static readonly FSharpFunc<string, bool> True = FuncConvert.FromFunc((string word) => Mark(true));
        public static readonly FSharpFunc<int, string> Word = FuncConvert.FromFunc((int index) => Mark("a"));
        public static readonly FSharpFunc<string, FSharpFunc<string, string>> First =
            FuncConvert.FromFunc((string one, string other) => Mark(one));
        public static readonly FSharpFunc<string, FSharpFunc<string, int>> Equal =
            FuncConvert.FromFunc((string one, string other) => Mark(0));
    }

    [MethodImpl(NoInlining)]
    static void VisitLists()
    {
        var list = ListModule.OfArray(Functions.Words);
        ListModule.Map(Functions.Same, list);
        ListModule.Filter(Functions.True, list);
        ListModule.Partition(Functions.True, list);
        ListModule.Initialize(2, Functions.Word);
        ListModule.Fold(Functions.First, "", list);
        ListModule.Map2(Functions.First, list, list);
        ListModule.SortWith(Functions.Equal, list);
        ListModule.DistinctBy(Functions.Same, list);
        ListModule.GroupBy(Functions.Same, list);
    }

    [MethodImpl(NoInlining)]
    static void VisitOthers()
    {
        var words = Functions.Words;
        ArrayModule.Map(Functions.Same, words);
        ArrayModule.Filter(Functions.True, words);
        ArrayModule.Partition(Functions.True, words);
        ArrayModule.SortBy(Functions.Same, words);
        ArrayModule.Scan(Functions.First, "", words);
        ArrayModule.CountBy(Functions.Same, words);
        SeqModule.ToList(SeqModule.Filter(Functions.True, SeqModule.Map(Functions.Same, words)));
        SeqModule.ToArray(SeqModule.Cache(SeqModule.Initialize(2, Functions.Word)));
        SeqModule.Reduce(Functions.First, words);
        SetModule.Map(Functions.Same, SetModule.OfArray(words));
        MapModule.Map(Functions.First, MapModule.OfArray(ArrayModule.Zip(words, words)));
        // The SDK of .NET 10 has little generic code precompiled, and these functions are not generic.
        StringModule.Map(FuncConvert.FromFunc((char letter) => Mark(letter)), "ab");
        StringModule.MapIndexed(FuncConvert.FromFunc((int index, char letter) => Mark(letter)), "ab");
        StringModule.Filter(FuncConvert.FromFunc((char letter) => Mark(true)), "ab");
        StringModule.Exists(FuncConvert.FromFunc((char letter) => Mark(false)), "ab");
        StringModule.ForAll(FuncConvert.FromFunc((char letter) => Mark(true)), "ab");
        StringModule.Collect(FuncConvert.FromFunc((char letter) => Mark("a")), "ab");
        StringModule.Iterate(FuncConvert.FromAction((char letter) => Mark(0)), "ab");
        StringModule.Initialize(2, Functions.Word);
        var format = new PrintfFormat<FSharpFunc<object, string>, Unit, string, string>("%A");
        var print = ExtraTopLevelOperators.PrintFormatToString(format);
        print.Invoke(Tuple.Create(new Printed(), ListModule.Singleton(new Printed()), new[] { new Printed() }));
        // The library disposes of the enumerator in an exception handler, which is a function of its own.
        try
        {
            SeqModule.Iterate(FuncConvert.FromAction((string word) => throw new InvalidOperationException()), Disposing());
        }
        catch (InvalidOperationException)
        {
        }
    }

    sealed class Printed
    {
        public override string ToString() => Mark("a");
    }

    static IEnumerable<string> Disposing()
    {
        try
        {
            yield return "a";
        }
        finally
        {
            Mark(0);
        }
    }
}
