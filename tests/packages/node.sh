# shellcheck shell=bash
# Debian's Node keeps Buffers, and a known number of objects.
# shellcheck source=tests/packages/runtime.sh
source tests/packages/runtime.sh

start_target node tests/programs/node/leak.js known
record_request
expect_bytes $((64 << 16)) 'known;handleOrder;.*;checkout;.*;calloc'
expect "the culprit has its line" grep '> checkout  leak.js:7' /tmp/target.log
end_target
passed "Node's stacks"

start_target node tests/programs/heaps/many.js 200000
expect_line 'Item  (200,000 objects' explain
expect "a global holds them" grep 'items > ' /tmp/target.report
end_target
passed "Node's heap"
