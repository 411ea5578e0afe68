//go:build !profile

package main

func startProfile() {}
