package main

/*
#include <stdlib.h>
#include <string.h>

__attribute__((noinline)) char *expand_template(size_t size) {
	char *text = malloc(size);
	memset(text, 'e', size - 1);
	text[size - 1] = 0;
	return text;
}
*/
import "C"

import "bytes"

var lastScrape []byte

// Makes 8 KB of garbage for each.
func scrape(count int) {
	for ; count > 0; count-- {
		lastScrape = bytes.Repeat([]byte{'s'}, 8000)
	}
}

// The caller has given up before the answer comes, so the send never ends.
//
//go:noinline
func probeTarget() {
	answer := make(chan int)
	go func() { answer <- 200 }()
}

func goroutines(int) {
	for range [30]int{} {
		probeTarget()
	}
	scrape(20)
}

type histogram struct {
	buckets [512]uint64
}

// A label has the request's id in it, so each request makes a new series.
var seriesByLabel = map[int]*histogram{}

//go:noinline
func observeLatency(request int) {
	created := &histogram{}
	for index := range created.buckets {
		created.buckets[index] = 1
	}
	seriesByLabel[request] = created
}

func series(number int) {
	for index := 0; index < 40; index++ {
		observeLatency(number*40 + index)
	}
	scrape(100)
}

// The library's result is copied, and never freed.
//
//go:noinline
func renderAlert() string {
	return C.GoString(C.expand_template(4000))
}

func cgo(int) {
	for range [20]int{} {
		renderAlert()
	}
}

var samples [][]byte

//go:noinline
func bufferSamples(count int) {
	for ; count > 0; count-- {
		samples = append(samples, bytes.Repeat([]byte{'b'}, 8192))
	}
}

// After a compaction of 100 MB the program is nearly idle, so the next collection is two minutes away.
func spike(number int) {
	if number == 0 {
		bufferSamples(12200)
		samples = nil
	}
	if number%10 == 0 {
		scrape(1)
	}
}

// With 30 MB live, the heap doubles between collections.
func churn(number int) {
	if number == 0 {
		bufferSamples(3600)
	}
	scrape(30)
}

// Samples pile up for six seconds, and are then sent.
func batches(number int) {
	if number%60 == 0 {
		samples = nil
	}
	bufferSamples(30)
}
