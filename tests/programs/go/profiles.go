// Writes Go's own profiles of work with known answers into the folder that it is given.
package main

import (
	"context"
	"os"
	"path/filepath"
	"runtime"
	"runtime/pprof"
	"syscall"
	"time"
)

var kept [200][]byte

//go:noinline
func leak(blocks [][]byte) {
	for i := range blocks {
		blocks[i] = make([]byte, 1<<16)
	}
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	check(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

//go:noinline
func spin(context.Context) {
	for end := cpuTime() + 200*time.Millisecond; cpuTime() < end; {
	}
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func create(name string) *os.File {
	file, err := os.Create(filepath.Join(os.Args[1], name))
	check(err)
	return file
}

func save(profile, name string) {
	runtime.GC()
	check(pprof.Lookup(profile).WriteTo(create(name), 0))
}

func main() {
	runtime.MemProfileRate = 1
	leak(kept[:50])
	save("heap", "before")
	leak(kept[50:])
	save("heap", "heap")
	save("allocs", "allocs")
	save("goroutine", "goroutine")
	runtime.MemProfileRate = 0
	check(pprof.StartCPUProfile(create("cpu")))
	pprof.Do(context.Background(), pprof.Labels("host", "a sample's own"), spin)
	pprof.StopCPUProfile()
	runtime.KeepAlive(&kept)
}
