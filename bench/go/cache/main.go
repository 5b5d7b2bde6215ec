// A contender's process for rueidisaside; bench/cache/src/foreign.rs describes its orders.
package main

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidisaside"

	"peers/internal/must"
)

const span = 200 * time.Millisecond

type product struct {
	ID          uint64   `json:"id"`
	Version     uint64   `json:"version"`
	Name        string   `json:"name,omitempty"`
	Description string   `json:"description,omitempty"`
	PriceCents  uint32   `json:"price_cents,omitempty"`
	Reviews     []review `json:"reviews,omitempty"`
}

type review struct {
	Stars uint8  `json:"stars"`
	Text  string `json:"text"`
}

type worker struct {
	cache rueidisaside.TypedCacheAsideClient[product]
	row   *product
	loads atomic.Int64
}

func main() {
	var w *worker
	for orders := bufio.NewScanner(os.Stdin); orders.Scan(); {
		switch words := strings.Fields(orders.Text()); words[0] {
		case "connect":
			w = connect(words[1], string(must.Get(os.ReadFile(words[2]))))
			fmt.Println("@@ done")
		case "close":
			w.cache.Client().Close()
			fmt.Println("@@ done")
		case "read":
			fmt.Println("@@", w.read(keysIn(words[1]), must.Get(strconv.Atoi(words[2]))))
			fmt.Println("@@", w.loads.Swap(0))
		case "hit":
			fmt.Println("@@", w.hit(keysIn(words[1]), must.Get(strconv.Atoi(words[2]))))
		}
	}
}

func connect(url, row string) *worker {
	server := rueidis.MustParseURL(url)
	server.CacheSizeEachConn = 512 << 20
	client := must.Get(rueidisaside.NewClient(rueidisaside.ClientOption{ClientOption: server}))
	return &worker{cache: rueidisaside.NewTypedCacheAsideClient(client, encode, decode), row: must.Get(decode(row))}
}

func (w *worker) get(key string) {
	must.Get(w.cache.Get(context.Background(), time.Hour, key, w.load))
}

func (w *worker) load(context.Context, string) (*product, error) {
	w.loads.Add(1)
	return w.row, nil
}

func (w *worker) read(keys []string, callers int) float64 {
	began := time.Now()
	var next atomic.Int64
	var group sync.WaitGroup
	for range callers {
		group.Go(func() {
			for index := next.Add(1) - 1; index < int64(len(keys)); index = next.Add(1) - 1 {
				w.get(keys[index])
			}
		})
	}
	group.Wait()
	return time.Since(began).Seconds()
}

func (w *worker) hit(keys []string, threads int) (mean float64) {
	results := make(chan float64)
	for thread := range threads {
		go func() {
			began, calls := time.Now(), 0
			for batch := 1; time.Since(began) < span; batch = min(2*batch, 1024) {
				for range batch {
					w.get(keys[(thread*500_009+calls)&(len(keys)-1)])
					calls++
				}
			}
			results <- time.Since(began).Seconds() / float64(calls)
		}()
	}
	for range threads {
		mean += <-results / float64(threads)
	}
	return mean
}

func keysIn(file string) []string {
	return strings.Fields(string(must.Get(os.ReadFile(file))))
}

func encode(value *product) (string, error) {
	bytes, err := json.Marshal(value)
	return string(bytes), err
}

func decode(text string) (value *product, err error) {
	err = json.Unmarshal([]byte(text), &value)
	return value, err
}
