//go:build profile

package main

import "runtime"

// The linker leaves the heap profile on only in a program that can read it.
func startProfile() {
	runtime.MemProfileRate = 64 << 10
	runtime.MemProfile(nil, false)
}
