// Events and spans for memsampler, from C#. Add this file to a project that allows unsafe code, and put
// libmemsampler.so beside the program. Without that library, everything here does nothing.
//
//     static readonly Memsampler.EventType Resize = new("shop", "resize", "tenant", "width");
//     using var span = Resize.Begin(tenant, 640);

using System;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;

namespace Memsampler;

/// <summary>A label of a span, or a field of an event: a string or a number.</summary>
public readonly struct Value
{
    internal const uint Number = 1, Real = 2, Text = 3;
    internal readonly uint Kind;
    internal readonly long Bits;
    internal readonly string Characters;

    Value(uint kind, long bits, string characters) => (Kind, Bits, Characters) = (kind, bits, characters);

    public static implicit operator Value(long number) => new(Number, number, "");
    public static implicit operator Value(double real) => new(Real, BitConverter.DoubleToInt64Bits(real), "");
    public static implicit operator Value(string text) => new(Text, 0, text ?? "");
}

/// <summary>An open span. It belongs to its thread, so the compiler lets no <c>await</c> come before its end.</summary>
public readonly ref struct OpenSpan
{
    readonly Native.Span span;

    internal OpenSpan(Native.Span span) => this.span = span;

    public void Dispose()
    {
        if (span.Lane != 0)
            Native.memsampler_end(span);
    }
}

/// <summary>A kind of event or span.</summary>
public sealed unsafe class EventType
{
    const int MaxValues = 8;
    // More than the library keeps, so that it knows when a text is cut.
    const int TextRoom = 608;
    readonly uint type;

    public EventType(string provider, string name, params string[] keys)
    {
        try
        {
            type = Native.memsampler_register(provider, name, string.Join(',', keys));
        }
        catch (DllNotFoundException)
        {
        }
    }

    /// <summary>Until its end, this thread's samples have the label span=NAME, and the values under the keys.</summary>
    public OpenSpan Begin(scoped ReadOnlySpan<Value> values = default) => new(Write(values, isSpan: true));
    public OpenSpan Begin(Value first) => Begin([first]);
    public OpenSpan Begin(Value first, Value second) => Begin([first, second]);

    /// <summary>Raises an event, with a value for each key.</summary>
    public void Emit(ReadOnlySpan<Value> values = default) => Write(values, isSpan: false);
    public void Emit(Value first) => Emit([first]);
    public void Emit(Value first, Value second) => Emit([first, second]);

    [SkipLocalsInit]
    Native.Span Write(ReadOnlySpan<Value> values, bool isSpan)
    {
        if (type == 0)
            return default;
        var natives = stackalloc Native.Value[MaxValues];
        var texts = stackalloc byte[TextRoom];
        int count = Math.Min(values.Length, MaxValues), used = 0;
        for (int index = 0; index < count; index++)
        {
            natives[index] = new() { Kind = values[index].Kind, Bits = values[index].Bits };
            if (values[index].Kind != Value.Text)
                continue;
            var room = new Span<byte>(texts + used, TextRoom - used);
            System.Text.Unicode.Utf8.FromUtf16(values[index].Characters, room, out _, out int length);
            // Where nothing fits, the library has no room either. It reads no byte, and marks the text as cut.
            int claimed = length == 0 && values[index].Characters.Length > 0 ? 1 : length;
            (natives[index].Bits, natives[index].Length) = ((long)(texts + used), (uint)claimed);
            used += length;
        }
        if (isSpan)
            return Native.memsampler_begin(type, natives, (nuint)count);
        Native.memsampler_emit(type, natives, (nuint)count);
        return default;
    }
}

static unsafe class Native
{
    const string Library = "memsampler";

    public struct Value
    {
        public uint Kind, Length;
        public long Bits;
    }

    [StructLayout(LayoutKind.Sequential)]
    public struct Span
    {
        public ulong Lane, Entry;
    }

    // On Linux a string goes as UTF-8.
    [DllImport(Library)]
    public static extern uint memsampler_register(string provider, string name, string keys);

    [DllImport(Library)]
    public static extern void memsampler_emit(uint type, Value* values, nuint count);

    [DllImport(Library)]
    public static extern Span memsampler_begin(uint type, Value* values, nuint count);

    [DllImport(Library)]
    public static extern void memsampler_end(Span span);
}
