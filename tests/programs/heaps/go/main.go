// Builds a heap with known contents. Prints its own figures then, and after each command that it reads.
package main

import (
	"bufio"
	"bytes"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"sync"
	"time"
)

type Order struct {
	next  *Order
	lines [120]int64
}

var (
	headers [][]byte
	orders  *Order
	never   = make(chan int)
)

//go:noinline
func keepHeader() { headers = append(headers, bytes.Repeat([]byte{1}, 40000)[:16]) }

//go:noinline
func worker(started *sync.WaitGroup) {
	buffer := bytes.Repeat([]byte{2}, 3000)
	started.Done()
	fmt.Println(buffer[<-never])
}

//go:noinline
func serve() {
	var started sync.WaitGroup
	for i := 0; i < 2000; i++ {
		started.Add(1)
		go worker(&started)
	}
	started.Wait()
}

func grow() {
	for range time.Tick(time.Millisecond) {
		orders = &Order{next: orders}
	}
}

func report() {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	fmt.Printf("used=%d in_use=%d idle=%d released=%d stacks=%d goal=%d collections=%d goroutines=%d\n",
		stats.HeapAlloc, stats.HeapInuse, stats.HeapIdle-stats.HeapReleased, stats.HeapReleased, stats.StackInuse,
		stats.NextGC, stats.NumGC, runtime.NumGoroutine())
}

func main() {
	startProfile()
	for i := 0; i < 600; i++ {
		keepHeader()
	}
	for i := 0; i < 10000; i++ {
		orders = &Order{next: orders}
	}
	serve()
	report()
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); report() {
		switch lines.Text() {
		case "release":
			headers = nil
			debug.FreeOSMemory()
		case "grow":
			go grow()
		case "tune":
			debug.SetGCPercent(-1)
			debug.SetMemoryLimit(300 << 20)
		}
	}
}
