// The source of Sample.pdb and Sample.dll, whose PDB is embedded. The .NET 8 SDK's compiler made them, from
//   csc -nostdlib -r:System.Runtime.dll -t:library -optimize -deterministic -pathmap:$PWD=/src -debug:portable Sample.cs
// and then the same with -debug:embedded.
public static class Sample
{
    public static void Work() { }

    public static void Loop(int count)
    {
        Work();
        while (count-- > 0)
            Work();
#line 20000 "Other.cs"
        Work();
#line default
    }
}
