// For each line on stdin, leaks 64 blocks of 64 KiB from goroutines whose stacks move all the while.
// It is built with leak_pure.go or with leak_cgo.go.
package main

import (
	"bufio"
	"fmt"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

//go:noinline
func descend(depth int) int {
	var ballast [64]int
	ballast[depth%64] = depth
	if depth == 0 {
		return 0
	}
	return descend(depth-1) + ballast[depth%64]
}

//go:noinline
func handleOrder(sum *atomic.Int64) {
	checkout()
	sum.Add(int64(descend(100)))
}

func main() {
	fmt.Println("ready")
	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		var orders sync.WaitGroup
		var sum atomic.Int64
		for order := 0; order < 64; order++ {
			orders.Add(1)
			go func() {
				defer orders.Done()
				handleOrder(&sum)
			}()
			if order%16 == 0 {
				runtime.GC()
			}
			// A sample of a goroutine's stack is large, and the pause keeps them within the ring.
			time.Sleep(5 * time.Millisecond)
		}
		orders.Wait()
		fmt.Println("done", sum.Load())
	}
}
