// An HTTP service on loopback with its own clients, for 10 seconds.
package main

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"sort"
	"sync"
	"time"
)

type order struct {
	Customer string
	Items    map[string]int
}

var customer = regexp.MustCompile(`^[a-z]+-\d*[13579]$`)

func serve(w http.ResponseWriter, r *http.Request) {
	var orders, kept []order
	json.NewDecoder(r.Body).Decode(&orders)
	for _, o := range orders {
		if customer.MatchString(o.Customer) {
			kept = append(kept, o)
		}
	}
	sort.Slice(kept, func(a, b int) bool { return kept[a].Customer < kept[b].Customer })
	packed := gzip.NewWriter(w)
	json.NewEncoder(packed).Encode(kept)
	packed.Close()
}

func main() {
	server := httptest.NewServer(http.HandlerFunc(serve))
	defer server.Close()
	var orders []order
	for i := 0; i < 300; i++ {
		orders = append(orders, order{fmt.Sprint("shop-", i*7919%1000), map[string]int{"nuts": i, "bolts": 2 * i}})
	}
	var clients sync.WaitGroup
	deadline := time.Now().Add(10 * time.Second)
	for i := 0; i < 4; i++ {
		clients.Add(1)
		go func() {
			defer clients.Done()
			for time.Now().Before(deadline) {
				body, _ := json.Marshal(orders)
				if reply, err := http.Post(server.URL, "application/json", bytes.NewReader(body)); err == nil {
					io.Copy(io.Discard, reply.Body)
					reply.Body.Close()
				}
			}
		}()
	}
	clients.Wait()
}
