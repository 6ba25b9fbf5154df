// Spends its time in the places where Go's runtime has left the goroutine's stack, and in inlined code.
package main

/*
#cgo CFLAGS: -O2 -fomit-frame-pointer
volatile unsigned long sink;
__attribute__((noinline)) void c_leaf(void) {
#ifdef __x86_64__
	__asm__ volatile("mov $1, %%ebp" ::: "rbp");
#endif
	for (long i = 0; i < 200000000; i++) sink += i;
}
*/
import "C"

import "runtime"

var sink uint64
var kept [][]byte

func mix(n uint64) uint64 {
	return (n*31 ^ n>>7) / (n%13 + 1)
}

//go:noinline
func inlines() {
	for i := uint64(0); i < 40000000; i++ {
		sink += mix(i + sink)
	}
}

func down(n int) int {
	var pad [99]int
	if n > 0 {
		pad[n%99] = down(n - 1)
	}
	return pad[n%7]
}

//go:noinline
func grows(done chan int) { done <- down(99) }

//go:noinline
func allocates() {
	for i := 0; i < 20000; i++ {
		kept = append(kept[:len(kept)%100], make([]byte, 40000))
	}
}

//go:noinline
func yields() {
	for i := 0; i < 500000; i++ {
		runtime.Gosched()
	}
}

//go:noinline
func callsC() { C.c_leaf() }

func main() {
	inlines()
	done := make(chan int)
	for i := 0; i < 3000; i++ {
		go grows(done)
		<-done
	}
	allocates()
	yields()
	callsC()
}
