# shellcheck shell=bash
# Debian's CPython leaks through ctypes, and keeps a known number of objects.
# shellcheck source=tests/packages/runtime.sh
source tests/packages/runtime.sh

start_target python3 tests/programs/python/leak.py known
record_request
expect_bytes $((64 << 16)) 'serve;known;handle_order;Cart.checkout;.*malloc'
expect "the culprit has its line" grep '> Cart.checkout  leak.py:14' /tmp/target.log
end_target
passed "Python's stacks"

start_target python3 tests/programs/heaps/many.py 200000
expect_line 'Item  (200,000 objects' explain
expect "a global holds them" grep 'items > list' /tmp/target.report
end_target
passed "Python's heap"
