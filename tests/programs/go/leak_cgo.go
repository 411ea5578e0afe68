package main

/*
#include <stdlib.h>

void *volatile kept;

__attribute__((noinline)) static void make_receipt(void) {
    kept = malloc(65536);
}
*/
import "C"

//go:noinline
func checkout() {
	C.make_receipt()
}
