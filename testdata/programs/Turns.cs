// Usage: Turns MILLISECONDS. Main calls Mid calls Leaf, which also uses the precompiled library.
using System;
using System.Diagnostics;
using System.Runtime.CompilerServices;

class Turns {
    static long sink;

    [MethodImpl(MethodImplOptions.NoInlining)]
    static void Leaf(int n) {
        for (int i = 0; i < 2000; i++) sink = sink * 31 + i;
        sink += decimal.Parse(n + ".5").ToString().Length;
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static void Mid() {
        for (int i = 0; i < 1000; i++) Leaf(i);
    }

    static void Main(string[] arguments) {
        Console.WriteLine("ready");
        while (Process.GetCurrentProcess().TotalProcessorTime.TotalMilliseconds < int.Parse(arguments[0])) Mid();
    }
}
