//! The inputs are what .NET 8 and 10 send, shortened in places.

use proptest::prelude::*;

use super::*;

/// Each line is `TYPE :: METHOD :: SIGNATURE => NAME`.
fn check(table: &str) {
    for line in table.lines().map(str::trim).filter(|line| !line.is_empty()) {
        let (input, expected) = line.split_once(" => ").unwrap();
        let parts: Vec<_> = input.split(" :: ").collect();
        assert_eq!(method(parts[0], parts[1], parts[2]).text, expected);
    }
}

fn parameters(list: &str) -> String {
    method("C", "M", &format!("instance void  ({list})")).text["C.M".len()..].to_owned()
}

#[test]
fn parameter_types() {
    let cases = [
        ("int32,class System.String,class System.Object,bool,wchar", "(int, string, object, bool, char)"),
        ("unsigned int8,int8,int16,unsigned int16,unsigned int32", "(byte, sbyte, short, ushort, uint)"),
        ("int64,unsigned int64,float32,float64,value class System.Decimal", "(long, ulong, float, double, decimal)"),
        ("int,unsigned int,unsigned int8*,void**", "(nint, nuint, byte*, void**)"),
        ("int32&,value class Shop.Money&,int32[,],class System.String[][]", "(ref int, ref Money, int[,], string[][])"),
        ("required_modifier System.Runtime.InteropServices.InAttribute int32&", "(ref int)"),
        ("value class System.Nullable`1<int32>,value class Enumerator<int32>", "(int?, Enumerator<int>)"),
        ("value class System.ValueTuple`2<int32,class System.String>", "((int, string))"),
        ("class A.Dictionary`2<class System.String,class A.List`1<int32>>", "(Dictionary<string, List<int>>)"),
        ("fnptr void(int32),fnptr unmanaged cdecl int32(int64)", "(delegate*<int, void>, delegate*<long, int>)"),
    ];
    for (list, expected) in cases {
        assert_eq!(parameters(list), expected);
    }
}

#[test]
fn members() {
    check(
        "Shop.Cart :: Checkout :: instance void  (int32,class System.String) => Shop.Cart.Checkout(int, string)
        Shop.Cart+Line+Deep :: Go :: instance void  (class Line,class Deep) => Shop.Cart.Line.Deep.Go(Line, Deep)
        Shop.Cart+Line :: .ctor :: instance void  (int32) => Shop.Cart.Line.Line(int)
        Shop.Cart :: .cctor :: void  () => Shop.Cart.{static constructor}()
        Shop.Cart :: get_Item :: instance int32  (int32) => Shop.Cart.get_Item(int)
        Shop.Money :: op_Implicit :: int32  (value class Shop.Money) => Shop.Money.op_Implicit(Money)
        Shop.Cart :: System.IDisposable.Dispose :: instance void  () => Shop.Cart.IDisposable.Dispose()
        Cart :: A.IEnumerable<A.Pair<System.Int32,System.String>>.Get :: () => Cart.IEnumerable<Pair<int, string>>.Get()
        Shop.<Names>FCC78511D7C3EE70__Hidden :: Go :: instance void  () => Shop.Hidden.Go()
        <>f__AnonymousType0`1[System.Int32] :: ToString :: () => {anonymous}<int>.ToString()",
    );
}

#[test]
fn generics() {
    check(
        "Generic.List`1[System.Int32] :: Add :: instance void  (!0) => Generic.List<int>.Add(int)
        Shop.Box`1[System.__Canon] :: .ctor :: instance void  (!0[]) => Shop.Box<T>.Box(T[])
        Map`2[System.__Canon,System.__Canon] :: Add :: instance void  (!0,!1) => Map<T1, T2>.Add(T1, T2)
        Box`1+Inner`1[System.Int32,System.__Canon] :: Go :: instance void  (!0,!1) => Box<int>.Inner<T>.Go(int, T)
        Box`1[A.Pair`2[System.Int32,System.__Canon]] :: Put :: (!0) => Box<Pair<int, T>>.Put(Pair<int, T>)
        Box`1[A.List`1+Enumerator[System.Byte]] :: Clear :: () => Box<List<byte>.Enumerator>.Clear()
        Box`1[System.Int32] :: Map :: instance generic !!0  (!0,class A.List`1<!!0>) => Box<int>.Map(int, List<U>)
        Shop.Cart :: Gen :: generic !!0  (!!0,!!1[]) => Shop.Cart.Gen(T, T2[])",
    );
}

#[test]
fn what_the_compiler_generates() {
    check(
        r"Shop.Cart+<CheckoutAsync>d__0 :: MoveNext :: instance void  () => Shop.Cart.CheckoutAsync()
        Shop.Box`1+<GetAsync>d__4`1[System.Int32,System.Int64] :: MoveNext :: () => Shop.Box<int>.GetAsync()
        Shop.Cart+<Items>d__19 :: <>m__Finally1 :: instance void  () => Shop.Cart.Items()
        Cart+<Items>d__19 :: System.IDisposable.Dispose :: () => Cart.Items.{state machine}.IDisposable.Dispose()
        Cart+<A-IMap<System-Int32\,System-String>-Get>d__17 :: MoveNext :: () => Cart.IMap<int, string>.Get()
        Shop.Cart+<>c :: <All>b__24_0 :: instance int32  (int32) => Shop.Cart.All.{lambda}(int)
        Shop.Cart+<>c__DisplayClass1_0 :: <.ctor>b__0 :: instance void  () => Shop.Cart.Cart.{lambda}()
        Shop.Cart+<>c__DisplayClass1_0 :: .ctor :: instance void  () => Shop.Cart.{closure}.{constructor}()
        Cart :: <All>g__Local|24_1 :: int32  (int32,value class <>c__DisplayClass24_0&) => Cart.All.Local(int)
        Till+<>c__DisplayClass0_0+<<PayAsync>b__0>d :: MoveNext :: instance void  () => Till.PayAsync.{lambda}()
        Till+<<PayAsync>g__LocalAsync|0_1>d :: MoveNext :: instance void  () => Till.PayAsync.LocalAsync()
        Box`1[Shop.Till+<>c+<<PayAsync>b__0>d] :: MoveNext :: () => Box<Till.PayAsync.{lambda}>.MoveNext()
        Program :: <Main>$ :: void  (class System.String[]) => Program.Main(string[])
        Program+<<Main>$>d__0 :: MoveNext :: instance void  () => Program.Main()
        Program :: <<Main>$>g__TopLocal|0_0 :: int32  (int32) => Program.Main.TopLocal(int)",
    );
}

#[test]
fn stubs_and_dynamic_methods() {
    let named = |name| method(NO_TYPE, name, "int32  (int32,pMT: 0x7f0b37911588)");
    assert_eq!(named("IL_STUB_PInvoke"), Name { text: "[PInvoke stub]".into(), is_stub: true, is_dynamic: false });
    assert_eq!(named("InvokeStub_Cart.Checkout"), stub("reflection"));
    assert_eq!(named("Emitted"), Name { text: "Emitted(int, ?)".into(), is_stub: false, is_dynamic: true });
}

#[test]
fn perf_map_entries() {
    let cases = [
        ("instance void [Names] Shop.Cart::Checkout(int32,string)[QuickJitted]", "Shop.Cart.Checkout(int, string)"),
        ("class [System.Runtime]A.Task [Names] Program::<Main>$(string[])[OptimizedTier1]", "Program.Main(string[])"),
        ("instance !0[] [Names] Shop.Box`1[System.Int32]::Put(!0)", "Shop.Box<int>.Put(int)"),
        ("void [N] C::M(native uint,int32[0...,0...],class Shop.Cart/Line)[Optimized]", "C.M(nuint, int[,], Line)"),
        ("void [N] C::M(valuetype [System.Runtime]System.Span`1<uint8>)[Optimized]", "C.M(Span<byte>)"),
        ("void [N] C::M(int32& modreq([System.Runtime]A.InAttribute))[Optimized]", "C.M(ref int)"),
        ("void [N] C::M(method void *(int32))[Optimized]", "C.M(delegate*<int, void>)"),
        ("int32 [A Hosted Assembly] dynamicClass::F(Shop.Cart /* MT: 0x7fd0550e1588 */)[Optimized]", "F(Cart)"),
        ("native int [Names] dynamicClass::IL_STUB_PInvoke(string)[Optimized]", "[PInvoke stub]"),
        ("stub<681> GenerateDispatchStub<GenerateDispatchStub>", "[runtime stub]"),
        ("stub Link<InstantiatingStub>", "[runtime stub]"),
    ];
    for (entry, expected) in cases {
        assert_eq!(perf_map_entry(entry).unwrap().text, expected);
    }
    for other in ["JS:*f /a.js:1:2", "py::f:/a.py", "void java.util.List.add(int)", "ns::f(int)"] {
        assert_eq!(perf_map_entry(other), None);
    }
}

#[test]
fn deep_nesting_is_cut_off() {
    assert_eq!(parameters(&format!("int32{}", "*".repeat(30_000))), format!("(...{})", "*".repeat(16)));
    let nested = format!("{}M{}", "<".repeat(10_000), ">b__0".repeat(10_000));
    let machines = format!("{}M{}", "<".repeat(5_000), ">d.M".repeat(5_000));
    assert!(method("C", &machines, "()").text.ends_with(".M()"));
    assert!(method("C", &nested, "()").text.ends_with(".{lambda}()"));
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn any_input_gives_a_printable_name(
        parts in proptest::array::uniform3(r"([<>\[\]()+.,`!&*/\\| é\n12-]|class |b__|g__|<>c|>d| modreq| /\*|\*/){0,24}"),
    ) {
        let [declaring_type, name, list] = &parts;
        let from_map = perf_map_entry(&format!("void [A] {declaring_type}::{name}({list})"));
        for name in from_map.into_iter().chain([method(declaring_type, name, &format!("({list})"))]) {
            let name = name.into_code(0, 0, None).name;
            prop_assert!(name.ends_with(')') && !name.contains(char::is_control));
        }
    }
}

#[test]
fn types_of_objects() {
    for (runtime, source) in [
        ("System.Byte[]", "byte[]"),
        ("Shop.Order[,][]", "Shop.Order[,][]"),
        ("System.Collections.Generic.List`1[System.Byte[]]", "System.Collections.Generic.List<byte[]>"),
        ("Shop.Map`2+Entry[System.String,Shop.Order][]", "Shop.Map<string, Order>.Entry[]"),
        ("Shop.Cart+<>c__DisplayClass3_0", "Shop.Cart.<>c__DisplayClass3_0"),
        ("Entry[System.String,Shop.Order][]", "Entry<string, Order>[]"),
        ("Top", "Top"),
    ] {
        assert_eq!(super::type_name(runtime), source);
    }
}
