//go:build cgo

package main

// With this the program is linked by the C compiler, and its threads are libc's.

// int answer(void) { return 42; }
import "C"

var answer = C.answer()
