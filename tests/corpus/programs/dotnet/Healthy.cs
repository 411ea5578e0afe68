using System.Runtime.CompilerServices;

namespace Billing;

static class Healthy
{
    static string lastInvoice;

    // Makes 8 KB of garbage for each.
    [MethodImpl(MethodImplOptions.NoInlining)]
    public static void RenderInvoices(int count)
    {
        for (int index = 0; index < count; index++)
            lastInvoice = new string('i', 4000);
    }

    // So little garbage that the heap takes many seconds to reach each collection.
    public static Action<int> Churn() => _ => RenderInvoices(25);

    // Replaced entries die in the oldest generation, where they pile up until it is collected.
    static readonly string[] Quotes = new string[4000];

    public static Action<int> FullCache()
    {
        var random = new Random(1);
        for (int slot = 0; slot < Quotes.Length; slot++)
            Quotes[slot] = new string('q', 3000);
        return _ =>
        {
            for (int request = 0; request < 20; request++)
                Quotes[random.Next(Quotes.Length)] = new string('q', 3000);
            RenderInvoices(100);
        };
    }

    // Each endpoint's first call compiles generic code for its own types. All have been called after 14 s.
    public static Action<int> WarmUp()
    {
        Type[] types =
        [
            typeof(byte), typeof(short), typeof(int), typeof(long), typeof(float), typeof(double),
            typeof(decimal), typeof(char), typeof(Guid), typeof(DateTime), typeof(TimeSpan), typeof(bool),
        ];
        var open = typeof(Healthy).GetMethod(nameof(Endpoint));
        var endpoints = types.SelectMany(key => types.Select(value => open.MakeGenericMethod(key, value))).ToArray();
        return number => endpoints[number % endpoints.Length].Invoke(null, null);
    }

    public static int Endpoint<TKey, TValue>() => new Dictionary<TKey, TValue> { [default] = default }.Count;
}
