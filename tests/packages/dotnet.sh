# shellcheck shell=bash
# .NET runs Leaks.cs, whose leaks are known: first read only from outside, and then with its diagnostics socket.
# shellcheck source=tests/packages/runtime.sh
source tests/packages/runtime.sh

cp -r "$inputs/dotnet" /tmp/app
export DOTNET_BUNDLE_EXTRACT_BASE_DIR=/tmp/extracted DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1
orders='Shop.Leaks.Main();Shop.Leaks.PlaceOrders()'

expect_the_leaks() {
    local checkout='Shop.Leaks.Checkout(int);[^;]*AllocHGlobal.*NativeMemory.Alloc(nuint);malloc'
    expect_bytes 1000000 "$orders;$checkout"
    expect_bytes 2001 "$orders\(;Shop.Leaks.Descend(int)\)\{200\};$checkout"
    expect_bytes 2002 "$orders;Shop.Leaks.Optimized();$checkout"
    expect_bytes 2003 "$orders;Shop.Leaks.Sort();qsort.*;Shop.Leaks.Compare(void\*, void\*);$checkout"
    expect_bytes 2004 "$orders;Shop.Leaks.Replaced();$checkout"
    expect_bytes 2005 "Shop.Leaks.OnLateThread();$checkout"
    expect "the culprit has its line" grep '> Shop.Leaks.Checkout(int)  Leaks.cs:49' /tmp/target.log
}

start_target env DOTNET_EnableDiagnostics_IPC=0 /tmp/app/shop
record_request
expect_the_leaks
expect_line 'Shop.Leaks.Archive holds 19.2 MiB, mostly in Shop.Order' explain
end_target
passed ".NET from outside"

start_target /tmp/app/shop
# Under emulation, the first session compiles for longer than memsampler waits.
wait_until "the socket answers" /tmp/memsampler heap --exact --pid "$pid"
more_options=(--gc-alloc)
record_request
expect_the_leaks
fold_metric gc-alloc
invoices=$(bytes_of "$orders;Shop.Order.*byte\[\]")
# There are about 200 samples, so this allows for five standard deviations.
expect "the invoices are about 20 MB, and not $invoices" test "$invoices" -gt 13000000 -a "$invoices" -lt 27000000
expect_line 'Archive  \[static\]  (4,002 objects)' heap --exact
end_target
passed ".NET through its socket"
