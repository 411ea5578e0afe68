# shellcheck shell=bash
# A Go program keeps a known number of objects and goroutines.
# shellcheck source=tests/packages/runtime.sh
source tests/packages/runtime.sh

install "$inputs/go" /tmp/go
start_target /tmp/go
expect_line '40.0 KiB, no pointers  (600 objects' explain
expect "a global holds them" grep 'main.headers > ' /tmp/target.report
end_target
passed "Go's heap"
