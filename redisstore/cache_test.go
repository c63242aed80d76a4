package redisstore

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/internal/testing/faultproxy"
	"github.com/seawall-go/seawall/internal/testing/storetest"
	"github.com/seawall-go/seawall/internal/testing/testserver"
)

// These tests put whole caches, with their defaults, on a store.

type numbers = seawall.Cache[int, int]

// newCache returns a cache in which each key is its own value. It calls onLoad with the keys of each load.
func (r rig) newCache(cfg seawall.Config[int, int], onLoad func(keys []int)) *numbers {
	cfg.TTL, cfg.Store, cfg.Logger = time.Hour, r.store, slog.New(slog.DiscardHandler)
	cfg.LoadMany = func(_ context.Context, keys []int) (map[int]int, error) {
		onLoad(keys)
		rows := make(map[int]int, len(keys))
		for _, key := range keys {
			rows[key] = key
		}
		return rows, nil
	}
	cache, err := seawall.New(cfg)
	r.Must(err)
	r.Cleanup(func() { cache.Close() })
	return cache
}

func upTo(n int) []int {
	keys := make([]int, n)
	for i := range keys {
		keys[i] = i
	}
	return keys
}

func TestCachedReadsOutlastAStallThatTheOriginCannotCover(t *testing.T) {
	t.Parallel()
	const readers, budget = 1200, 32
	server := testserver.Redis(t)
	r := open(t, server.Client(t), Config{Timeout: 250 * time.Millisecond})
	var stuck atomic.Bool
	var running atomic.Int64
	cache := r.newCache(seawall.Config[int, int]{Name: "n", LoadTimeout: time.Minute}, func([]int) {
		if stuck.Load() {
			running.Add(1)
			<-t.Context().Done()
		}
	})
	r.Eventually("every key to be cached", func() bool {
		loads := cache.Stats().Loads
		_, err := cache.GetMany(t.Context(), upTo(readers))
		return err == nil && cache.Stats().Loads == loads
	})

	stuck.Store(true)
	server.Pause()
	var reads sync.WaitGroup
	for key := range readers {
		reads.Go(func() {
			if got, err := cache.Get(t.Context(), key); err != nil || got != key {
				t.Errorf("key %d: got %d, %v", key, got, err)
			}
		})
	}
	r.Eventually("the reads to reach the origin", func() bool {
		origin := cache.Stats().Budget
		return origin.Queued+int(origin.Shed) >= readers-budget && running.Load() == budget
	})
	server.Resume()
	reads.Wait()
	r.Equal("loads", running.Load(), int64(budget))
}

func TestTheLargestBatchIsCachedOverASlowLink(t *testing.T) {
	t.Parallel()
	proxy := testserver.Proxy(t, testserver.Redis(t).Addr)
	proxy.Slow(5*time.Millisecond, 0)
	r := open(t, dial(t, &redis.Options{Addr: proxy.Addr()}), Config{})
	var loaded atomic.Int64
	cache := r.newCache(seawall.Config[int, int]{Name: "n", LoadTimeout: time.Minute}, func(keys []int) { loaded.Add(int64(len(keys))) })
	keys := upTo(100_000)
	for range 2 {
		got, err := cache.GetMany(t.Context(), keys)
		r.Must(err)
		r.Equal("values", len(got), len(keys))
		r.Equal("keys loaded", loaded.Load(), int64(len(keys)))
	}
}

func TestManyIdleCachesCostRedisNoMoreThanTwiceOne(t *testing.T) {
	t.Parallel()
	// Both run for the same stretch, on servers of their own.
	var servers [2]*redis.Client
	var r rig
	for i, caches := range []int{1, 200} {
		servers[i] = testserver.Redis(t).Client(t)
		r = open(t, servers[i], Config{})
		for n := range caches {
			r.newCache(seawall.Config[int, int]{Name: fmt.Sprint("n", n), MaxStaleness: 500 * time.Millisecond}, func([]int) {})
		}
	}
	total := func(server *redis.Client) (n int64) {
		for command, count := range calls(t, server) {
			if command != "info" {
				n += count
			}
		}
		return n
	}
	one, many := total(servers[0]), total(servers[1])
	r.Eventually("some polls", func() bool { return total(servers[0]) > one+100 })
	one, many = total(servers[0])-one, total(servers[1])-many
	if t.Logf("one cache: %d commands; 200 caches: %d", one, many); many == 0 || many > 2*one {
		t.Error("want at most twice as many")
	}
}

func TestAnEvictedWatermarkSendsNoReadToTheOrigin(t *testing.T) {
	t.Parallel()
	rdb := testserver.Redis(t).Client(t)
	var polls atomic.Int64
	rdb.AddHook(spy(func(cmd redis.Cmder) error {
		if cmd.Name() == "evalsha" && cmd.Args()[1] == watermarkScript.hash {
			polls.Add(1)
		}
		return nil
	}))
	r := open(t, rdb, Config{})
	r.PublishNow(1)
	cache := r.newCache(seawall.Config[int, int]{Name: "n", Source: storetest.Source, MaxStaleness: time.Hour}, func([]int) {})
	r.Equal("keys evicted", r.do("del", r.keys.Source(storetest.Source)), int64(1))
	before := polls.Load()
	r.Eventually("a whole poll", func() bool { return polls.Load() >= before+2 })
	_, err := cache.Get(t.Context(), 1)
	r.Must(err)
	r.Equal("bypassed reads", cache.Stats().BypassedReads, uint64(0))
}

func TestAValueThatOutlastsItsLeaseAndTheTimeoutOnTheWireIsCached(t *testing.T) {
	t.Parallel()
	const size = 3e6
	server, prefix := testserver.Redis(t), testserver.Prefix()
	proxy := testserver.Proxy(t, server.Addr)
	proxy.Slow(0, 8*size/2.5) // 2.5 s each way
	var sent atomic.Int64
	proxy.Intercept(func(_ context.Context, c faultproxy.Chunk) faultproxy.Verdict {
		sent.Add(int64(len(c.Data)))
		return faultproxy.Forward
	})
	// The second has not seen the value, and so can't know its size beforehand.
	for _, want := range []seawall.Source{seawall.FromOrigin, seawall.FromStore} {
		r := open(t, dial(t, &redis.Options{Addr: proxy.Addr()}), Config{Prefix: prefix, Timeout: 500 * time.Millisecond})
		cache, err := seawall.New(seawall.Config[int, string]{
			Name: "large", TTL: time.Hour, LeaseTTL: 2 * time.Second, Store: r.store,
			Load: func(context.Context, int) (string, error) { return strings.Repeat("x", size), nil },
		})
		r.Must(err)
		got, err := cache.Lookup(t.Context(), 1)
		r.Must(errors.Join(err, cache.Close()))
		r.Equal("source, size and rejected fills", []any{got.Source, len(got.Value), cache.Stats().RejectedFills}, []any{want, int(size), uint64(0)})
	}
	if t.Logf("%d bytes crossed", sent.Load()); sent.Load() > 4*size {
		t.Error("want one copy each way, and at most a false start of each")
	}
}
