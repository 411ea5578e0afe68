// Cases in Go. docs/internals/corpus.md has the protocol.
package main

import (
	"bufio"
	"fmt"
	"os"
	"runtime/debug"
	"runtime/pprof"
	"strconv"
	"time"
)

var cases = map[string]func(number int){
	"goroutines": goroutines,
	"series":     series,
	"cgo":        cgo,
	"spike":      spike,
	"churn":      churn,
	"batches":    batches,
}

func setting(name string, otherwise int) int {
	if value, err := strconv.Atoi(os.Getenv(name)); err == nil {
		return value
	}
	return otherwise
}

func readLines(lines chan<- string) {
	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		lines <- input.Text()
	}
	os.Exit(0)
}

func main() {
	step := cases[os.Args[1]]
	lines := make(chan string, 1)
	go readLines(lines)
	number := 0
	// The first step also prepares the case.
	for ; number < setting("CORPUS_HEAD_START", 1); number++ {
		step(number)
	}
	fmt.Println("ready")

	due := time.Now()
	for left := 10 * setting("CORPUS_SECONDS", 600); left > 0 && len(lines) == 0; left-- {
		step(number)
		number++
		due = due.Add(100 * time.Millisecond)
		time.Sleep(time.Until(due))
	}
	for line := range lines {
		switch line {
		case "step":
			step(number)
			number++
		case "release":
			debug.FreeOSMemory()
		case "profile":
			// A service that can write a heap profile keeps the runtime's sampling on.
			pprof.WriteHeapProfile(os.Stderr)
		}
		fmt.Println("done")
	}
}
