using System.IO.Compression;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;
using System.Runtime.Loader;
using System.Security.Cryptography;
using System.Security.Cryptography.X509Certificates;

namespace Billing;

static class Troubles
{
    // The statement is large enough for zlib to touch all that it allocates.
    public static Action<int> Streams()
    {
        byte[] statement = new byte[70_000];
        new Random(1).NextBytes(statement);
        return number =>
        {
            if (number % 2 == 0)
                ArchiveStatement(statement);
        };
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static void ArchiveStatement(byte[] statement)
    {
        var archive = new GZipStream(Stream.Null, CompressionLevel.Optimal, leaveOpen: true);
        archive.Write(statement);
        archive.Flush();
        if (Program.IsFixed)
            archive.Dispose();
    }

    public static Action<int> Certificates()
    {
        var names = new SubjectAlternativeNameBuilder();
        for (int index = 0; index < 150; index++)
            names.AddDnsName($"tenant-{index}.billing.example");
        using var key = ECDsa.Create();
        var request = new CertificateRequest("CN=billing.example", key, HashAlgorithmName.SHA256);
        request.CertificateExtensions.Add(names.Build());
        using var original = request.CreateSelfSigned(DateTimeOffset.Now, DateTimeOffset.Now.AddDays(1));
        byte[] encoded = original.RawData;
        return _ =>
        {
            for (int caller = 0; caller < 3; caller++)
                IdentifyCaller(encoded);
        };
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static bool IdentifyCaller(byte[] encoded) => new X509Certificate2(encoded).NotAfter > DateTime.Now;

    // Each request registers with a token that lives as long as the process, and drops the registration.
    static readonly CancellationTokenSource Shutdown = new();

    sealed class RequestScope
    {
        public readonly decimal[] Amounts = new decimal[250];
    }

    public static Action<int> Callbacks() => _ =>
    {
        for (int request = 0; request < 30; request++)
            BeginRequest();
        Healthy.RenderInvoices(100);
    };

    [MethodImpl(MethodImplOptions.NoInlining)]
    static void BeginRequest()
    {
        var scope = new RequestScope();
        Shutdown.Token.Register(() => Array.Clear(scope.Amounts));
    }

    // Connections opened during an import pin their buffers among its rows, which have since died.
    static readonly List<GCHandle> ReceiveBuffers = [];

    public static Action<int> Pinned()
    {
        Import(OpenConnection);
        GC.Collect(2, GCCollectionMode.Forced, blocking: true, compacting: true);
        return _ => Healthy.RenderInvoices(1);
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static void OpenConnection()
    {
        byte[] buffer = GC.AllocateArray<byte>(2048, pinned: Program.IsFixed);
        ReceiveBuffers.Add(GCHandle.Alloc(buffer, GCHandleType.Pinned));
    }

    // Holds 100 MB until it returns.
    [MethodImpl(MethodImplOptions.NoInlining)]
    static void Import(Action meanwhile)
    {
        var rows = new List<string>();
        for (int index = 0; index < 10_000; index++)
        {
            rows.Add(new string('r', 5000));
            if (index % 20 == 0)
                meanwhile();
        }
        GC.KeepAlive(rows);
    }

    // An ordinary full collection has found the import dead, and then too little happens for another.
    public static Action<int> Spike()
    {
        Import(() => { });
        GC.Collect();
        return _ => Healthy.RenderInvoices(1);
    }

    public static Action<int> Plugins()
    {
        byte[] image = File.ReadAllBytes(typeof(Troubles).Assembly.Location);
        return number =>
        {
            RunTaxPlugin(image);
            if (Program.IsFixed && number % 20 == 0)
            {
                GC.Collect();
                GC.WaitForPendingFinalizers();
            }
        };
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static void RunTaxPlugin(byte[] image)
    {
        var context = new AssemblyLoadContext("tax", isCollectible: Program.IsFixed);
        Type plugin = context.LoadFromStream(new MemoryStream(image)).GetType("Billing.TaxPlugin");
        if ((int)plugin.GetMethod("Tax").Invoke(null, [500]) != 100)
            throw new InvalidOperationException("the plugin gave a wrong answer");
        if (Program.IsFixed)
            context.Unload();
    }

    // The first finalizer waits for a printer that never answers, so no later one frees its page.
    public sealed class PrintJob
    {
        public static readonly ManualResetEventSlim PrinterIsIdle = new();
        readonly IntPtr page = Marshal.StringToHGlobalUni(new string('p', 40_000));

        ~PrintJob()
        {
            PrinterIsIdle.Wait();
            Marshal.FreeHGlobal(page);
        }
    }

    public static Action<int> BlockedFinalizer() => number =>
    {
        GC.KeepAlive(new PrintJob());
        Healthy.RenderInvoices(100);
        if (number == 5)
            GC.Collect();
    };
}

public static class TaxPlugin
{
    public static int Tax(int amount) => amount / 5;
}
