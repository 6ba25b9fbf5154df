// main calls mid calls leaf, and allocates enough to keep the collector busy.
package main

var kept [][]byte

//go:noinline
func leaf(n int) int {
	sum := 0
	for i := 0; i < n; i++ {
		sum = sum*31 ^ i
	}
	return sum
}

//go:noinline
func mid() {
	for i := 0; i < 20000; i++ {
		kept = append(kept[:len(kept)%1000], make([]byte, 4096+leaf(10000)&1))
	}
}

func main() { mid() }
