package redisstore

import (
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/seawall-go/seawall/internal/store"
	"github.com/seawall-go/seawall/internal/testing/faultproxy"
	"github.com/seawall-go/seawall/internal/testing/storetest"
	"github.com/seawall-go/seawall/internal/testing/testserver"
)

// patient is the timeout of a store that must run into it, but not because the machine is busy.
const patient = 2 * time.Second

// openSteady returns a store that fails the test if it ever counts Redis as unavailable.
func openSteady(t *testing.T, rdb *redis.Client, timeout time.Duration) rig {
	log := &logBuffer{}
	t.Cleanup(func() {
		if log.has("unavailable") {
			t.Errorf("an outage was logged: %s", log.text.String())
		}
	})
	return open(t, rdb, Config{Timeout: timeout, Logger: slog.New(slog.NewTextHandler(log, nil))})
}

// countSent counts the commands with these names.
func countSent(rdb *redis.Client, names ...string) *atomic.Int64 {
	sent := new(atomic.Int64)
	rdb.AddHook(spy(func(cmd redis.Cmder) error {
		if slices.Contains(names, cmd.Name()) {
			sent.Add(1)
		}
		return nil
	}))
	return sent
}

// heldRead starts a read, and returns once the proxy is holding its reply, which it does until the test ends.
func (r rig) heldRead(proxy *faultproxy.Proxy, key string) {
	trap := proxy.HoldReply(faultproxy.Text(r.key(key)))
	var read sync.WaitGroup
	read.Go(func() { _ = r.readErr(r.Context(), key) })
	r.Cleanup(func() { trap.Release(); read.Wait() })
	<-trap.Sprung()
}

func TestASilentConnectionFailsNothing(t *testing.T) {
	t.Parallel()
	for name, call := range map[string]func(r rig, silence func(text string)){
		"read": func(r rig, silence func(string)) {
			silence(r.key("k"))
			r.Filled("k")
		},
		"claim": func(r rig, silence func(string)) {
			silence(leaseScript.hash)
			r.Fill("new")
			r.Filled("new")
		},
		"invalidation": func(r rig, silence func(string)) {
			silence(invalidateScript.hash)
			r.Drop("k")
			r.HoldsNone("k")
		},
		"watermark": func(r rig, silence func(string)) {
			r.PublishNow(1)
			silence(watermarkScript.hash)
			r.Equal("valid", r.Mark().Valid, true)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			proxy := testserver.Proxy(t, testserver.Redis(t).Addr)
			r := openSteady(t, dial(t, &redis.Options{Addr: proxy.Addr()}), patient)
			r.Fill("k")
			call(r, func(text string) {
				trap := proxy.HoldReply(faultproxy.Text(text))
				t.Cleanup(trap.Release)
				t.Cleanup(sprung(t, trap))
			})
		})
	}
}

func TestABrokenConnectionFailsNothingEvenIfTheClientNeverRetries(t *testing.T) {
	t.Parallel()
	proxy := testserver.Proxy(t, testserver.Redis(t).Addr)
	r := openSteady(t, dial(t, &redis.Options{Addr: proxy.Addr(), MaxRetries: -1}), generous)
	r.Fill("k")
	t.Cleanup(sprung(t, proxy.DropReply(faultproxy.Text(r.key("k")))))
	r.Filled("k")
}

func TestALateBatchHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	proxy := testserver.Proxy(t, testserver.Redis(t).Addr)
	r := openSteady(t, dial(t, &redis.Options{Addr: proxy.Addr()}), time.Hour)
	r.Fill("k")
	r.heldRead(proxy, "late")
	r.Filled("k")
}

func TestASlowLinkHasManyBatchesAway(t *testing.T) {
	t.Parallel()
	const roundTrip = 10 * time.Millisecond
	proxy := testserver.Proxy(t, testserver.Redis(t).Addr)
	proxy.Slow(roundTrip, 0)
	r := openSteady(t, dial(t, &redis.Options{Addr: proxy.Addr(), PoolSize: 20}), time.Hour)
	r.Fill("k")
	r.Eventually("the link to be measured", func() bool { return r.RoundTrip() >= roundTrip })
	for i := range 3 * fewAway {
		r.heldRead(proxy, fmt.Sprintf("late-%02d", i))
	}
	r.Filled("k")
}

// It is not parallel, because it stops every test in the process.
func TestAPauseOfTheProcessIsNoOutage(t *testing.T) {
	server := testserver.Redis(t)
	rdb := server.Client(t)
	sent := countSent(rdb, "mget")
	r := openSteady(t, rdb, patient)
	r.Fill("a", "b")

	// Redis is stopped too, so that the reply can't be there before the store's timer fires.
	server.Pause()
	var read sync.WaitGroup
	var readings []store.Reading
	before := sent.Load()
	read.Go(func() { readings = r.Read(t.Context(), r.Cache, []string{"a", "b"}) })
	r.Eventually("the read to be sent", func() bool { return sent.Load() > before })
	r.Must(exec.CommandContext(t.Context(), "sh", "-c",
		fmt.Sprintf("kill -STOP %[1]d; sleep %[2]f; kill -CONT %[1]d", os.Getpid(), 1.25*patient.Seconds())).Run())
	n := r.Backend.(*backend).single
	r.Eventually("the timer to fire", func() bool { return n.breaker.resumed.Load() > 0 || n.failure() != nil })
	server.Resume()
	read.Wait()
	r.Must(readings[0].Err)
}

func TestAStalledServerIsWaitedForAndADeadOneIsNot(t *testing.T) {
	t.Parallel()
	for name, want := range map[string]bool{"hung": true, "dead": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := testserver.Redis(t)
			r := open(t, server.Client(t), Config{Timeout: 250 * time.Millisecond})
			outages[name].begin(server)
			outage := store.OutageOf(r.readErr(t.Context(), "k"))
			if outage == nil {
				t.Fatal("the read's error is no outage")
			}
			if want {
				server.Resume()
			}
			beforeTheClient(t, "the wait", func() { r.Equal("the server came back", outage.Await(t.Context()), want) })
		})
	}
}

func TestABatchAsksForEachKeyOnce(t *testing.T) {
	t.Parallel()
	rdb := testserver.Redis(t).Client(t)
	asked := make(chan int, 1)
	rdb.AddHook(spy(func(cmd redis.Cmder) error {
		if cmd.Name() == "mget" {
			asked <- len(cmd.Args()) - 1
		}
		return nil
	}))
	r := open(t, rdb, Config{})
	r.Fill("a", "b", "c")
	keys := []string{"a", "b", "a", "c", "b", "a"}
	values := r.Values(keys...)
	r.Equal("keys asked for", <-asked, 3)
	for i, key := range keys {
		r.Equal("the value of "+key, values[i], values[slices.Index(keys, key)])
	}
	r.Equal("different values", len(slices.Compact(slices.Sorted(slices.Values(values)))), 3)
}

func (r rig) fillLarge(count, size int) (keys []string) {
	for i := range count {
		keys = append(keys, fmt.Sprintf("large-%03d", i))
		r.Apply(storetest.NewFill(keys[i], r.Lease(keys[i]), strings.Repeat("x", size)), true)
	}
	return keys
}

func TestAReplyThatTakesLongerThanTheTimeoutIsWaitedFor(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	writer := open(t, server.Client(t), Config{})
	keys := writer.fillLarge(3, 1e6)
	proxy := testserver.Proxy(t, server.Addr)
	proxy.Slow(0, 1e7) // 2.4 s for them all
	// This store has not seen the values, and so can't know their size beforehand.
	r := writer.sibling(dial(t, &redis.Options{Addr: proxy.Addr()}), patient)
	for _, value := range r.Values(keys...) {
		r.Equal("the value's length", len(value), int(1e6))
	}
}

func TestALateReadIsGivenTimeForItsBytes(t *testing.T) {
	t.Parallel()
	const count, size = 3, 1e6
	server := testserver.Redis(t)
	writer := open(t, server.Client(t), Config{})
	keys := writer.fillLarge(count, size)
	rdb := server.Client(t)
	rdb.AddHook(spy(func(cmd redis.Cmder) error {
		if cmd.Name() == "mget" {
			<-t.Context().Done()
		}
		return nil
	}))
	r := writer.sibling(rdb, patient)
	var read sync.WaitGroup
	t.Cleanup(read.Wait)
	read.Go(func() { r.Read(t.Context(), r.Cache, keys) })
	n := r.Backend.(*backend).single
	r.Eventually("the allowance to grow", func() bool { return time.Duration(n.pace.workAway.Load()) >= count*size*timePerByte })
}

func TestLargeValuesHoldUpNoSmallRead(t *testing.T) {
	t.Parallel()
	proxy := testserver.Proxy(t, testserver.Redis(t).Addr)
	r := openSteady(t, dial(t, &redis.Options{Addr: proxy.Addr(), PoolSize: 20}), time.Hour)
	r.Fill("k")
	for _, key := range r.fillLarge(fewAway, 2*bulkBytes) { // as many as a lane sends at once
		r.heldRead(proxy, key)
	}
	r.Filled("k")
}
