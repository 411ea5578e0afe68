// Calls malloc through cgo, also within callbacks from C. Each block has its own size, and the file that the first argument
// names gets a line with that size and Go's own traceback.
package main

/*
#include <stddef.h>

void take(size_t size);
void call_back(int depth);
void call_back_from_thread(void);
*/
import "C"

import (
	"bufio"
	"fmt"
	"os"
	"runtime"
	"strings"
)

var nextSize = 100003
var expected strings.Builder

//go:noinline
func size() C.size_t {
	addresses := make([]uintptr, 100)
	frames := runtime.CallersFrames(addresses[:runtime.Callers(2, addresses)])
	nextSize += 1000
	fmt.Fprint(&expected, nextSize)
	for more := true; more; {
		var frame runtime.Frame
		if frame, more = frames.Next(); strings.HasSuffix(frame.File, "tracebacks/main.go") {
			fmt.Fprintf(&expected, " %s:%d", frame.Function, frame.Line)
		}
	}
	fmt.Fprintln(&expected)
	return C.size_t(nextSize)
}

// Makes the goroutine's stack move.
//
//go:noinline
func descend(depth int) int {
	var ballast [128]int
	ballast[depth%128] = depth
	if depth == 0 {
		return 0
	}
	return descend(depth-1) + ballast[depth%128]
}

//export onEvent
//go:noinline
func onEvent(depth C.int) {
	descend(40 << (3 - depth))
	C.take(size())
	if depth > 0 {
		C.call_back(depth - 1)
	}
}

//go:noinline
func handleOrder(done chan bool) {
	C.take(size())
	C.call_back(2)
	C.call_back_from_thread()
	done <- true
}

func main() {
	fmt.Println("ready")
	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		done := make(chan bool)
		go handleOrder(done)
		<-done
		os.WriteFile(os.Args[1], []byte(expected.String()), 0o600)
		fmt.Println("done")
	}
}
