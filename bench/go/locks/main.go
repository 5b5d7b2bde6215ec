// A contender's process for rueidislock; bench/locks/src/worker.rs describes its orders.
// Its arguments are "no-loop" or "rueidis", and the URL of Redis.
package main

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidislock"

	"peers/internal/must"
)

type worker struct {
	locker rueidislock.Locker
	data   rueidis.Client
}

func main() {
	server := rueidis.MustParseURL(os.Args[2])
	// As its README advises for a single Redis of 7.0.5 or later.
	options := rueidislock.LockerOption{ClientOption: server, KeyMajority: 1, TryNextAfter: time.Second, NoLoopTracking: os.Args[1] == "no-loop"}
	w := worker{must.Get(rueidislock.NewLocker(options)), must.Get(rueidis.NewClient(server))}

	var unlock func()
	fmt.Println("@@ ready")
	for orders := bufio.NewScanner(os.Stdin); orders.Scan(); {
		switch words := strings.Fields(orders.Text()); words[0] {
		case "take":
			unlock = w.lock(words[1])
			fmt.Println("@@", time.Now().UnixMicro())
		case "give":
			before := time.Now().UnixMicro()
			unlock()
			fmt.Println("@@", before)
		default:
			length := must.Get(time.ParseDuration(words[3] + "s"))
			fmt.Println("@@", w.run(words[0], words[1], must.Get(strconv.Atoi(words[2])), length))
		}
	}
}

func (w worker) run(work, name string, tasks int, length time.Duration) string {
	began := time.Now()
	sections, waits := make([]int, tasks), make([]time.Duration, tasks)
	var group sync.WaitGroup
	for task := range tasks {
		own := name
		if work == "distinct" {
			own = fmt.Sprint(name, "-", task)
		}
		group.Go(func() {
			for asked := time.Now(); asked.Sub(began) < length; asked = time.Now() {
				unlock := w.lock(own)
				waits[task] = max(waits[task], time.Since(asked))
				if work != "distinct" {
					w.addOne()
				}
				unlock()
				sections[task]++
			}
		})
	}
	group.Wait()
	counts := strings.Trim(fmt.Sprint(sections), "[]")
	return fmt.Sprint(time.Since(began).Seconds(), slices.Max(waits).Seconds(), " ", counts)
}

// Under contention its waiters sometimes never wake, so each starts over after a second.
func (w worker) lock(name string) func() {
	for {
		ctx, cancel := context.WithCancel(context.Background())
		timer := time.AfterFunc(time.Second, cancel)
		_, unlock, err := w.locker.WithContext(ctx, name)
		if timer.Stop() {
			return must.Get(unlock, err)
		}
		if err == nil {
			unlock()
		}
	}
}

func (w worker) addOne() {
	ctx := context.Background()
	count, _ := w.data.Do(ctx, w.data.B().Get().Key("counter").Build()).AsInt64()
	set := w.data.B().Set().Key("counter").Value(strconv.FormatInt(count+1, 10))
	must.Get(w.data.Do(ctx, set.Build()).ToString())
}
