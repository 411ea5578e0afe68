package main

import "syscall"

//go:noinline
func checkout() {
	block, _ := syscall.Mmap(-1, 0, 65536, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_PRIVATE|syscall.MAP_ANON)
	for index := range block {
		block[index] = 1
	}
}
