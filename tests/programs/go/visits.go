// Keeps a block for each request in a global slice, while other code makes and drops many more of the same size.
package main

import (
	"fmt"
	"io"
	"os"
	"time"
)

var history [][]byte
var page []byte

//go:noinline
func render() {
	for line := 0; line < 10; line++ {
		page = make([]byte, 10000)
	}
}

//go:noinline
func remember() {
	history = append(history, make([]byte, 10000))
}

func main() {
	go func() {
		for range time.Tick(20 * time.Millisecond) {
			render()
			remember()
		}
	}()
	fmt.Println("ready")
	_, _ = io.Copy(io.Discard, os.Stdin)
}
