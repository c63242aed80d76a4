package redisstore

import (
	"context"
	"math"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/seawall-go/seawall/internal/store"
	"github.com/seawall-go/seawall/internal/testing/storetest"
	"github.com/seawall-go/seawall/internal/testing/testserver"
)

// onEveryFilter runs a test on both kinds of filter, and in Cluster.
func onEveryFilter(t *testing.T, test func(t *testing.T, rdb redis.UniversalClient)) {
	t.Parallel()
	t.Run("bitmap", func(t *testing.T) { test(t, testserver.Redis(t).Client(t)) })
	t.Run("BF", func(t *testing.T) { test(t, testserver.Bloom(t).Client(t)) })
	t.Run("Cluster", func(t *testing.T) { test(t, testserver.Cluster(t, 0).Client(t)) })
}

// A harm is done to the state and to one of the filters that it describes.
type harm func(r rig, state, filter string)

var harms = map[string]harm{
	"the filter is evicted": func(r rig, _, filter string) { r.do("del", filter) },
	"the state is evicted":  func(r rig, state, _ string) { r.do("del", state) },
	"all is flushed":        func(r rig, state, _ string) { r.do(append([]any{"del"}, filterKeys(state)...)...) },
	"the filter is a list":  func(r rig, _, filter string) { r.do("del", filter); r.do("rpush", filter, "x") },
	"the state is a string": func(r rig, state, _ string) { r.do("del", state); r.do("set", state, "x") },
	"the state is garbled":  func(r rig, state, _ string) { r.do("hset", state, "live", "1 x", "next", "") },
	"the state is of a later format": func(r rig, state, _ string) {
		for role, text := range r.rdb.HGetAll(r.Context(), state).Val() {
			r.do("hset", state, role, "2"+text[1:])
		}
	},
	"the filter is made again, empty": func(r rig, _, filter string) {
		size, err := r.rdb.StrLen(r.Context(), filter).Result()
		if r.do("del", filter); err == nil {
			r.do("setbit", filter, size*8-1, 0)
		} else {
			r.do("bf.add", filter, "by hand")
		}
	},
	"the filter is cut short": func(r rig, _, filter string) {
		head := r.rdb.GetRange(r.Context(), filter, 0, 40).Val()
		r.do("del", filter)
		r.do("set", filter, head)
	},
	"the filter is another cache's": func(r rig, _, filter string) {
		other := r.Cache + "}other" // in the same slot
		r.In(other).Build()
		r.do("del", filter)
		r.do("rename", r.keys.Filter(other)+":live", filter)
	},
}

func TestAHarmedFilterNeverRefusesAnAddedKey(t *testing.T) {
	onEveryFilter(t, func(t *testing.T, rdb redis.UniversalClient) {
		for name, harm := range harms {
			t.Run("in force, "+name, func(t *testing.T) {
				r := open(t, rdb, Config{})
				state := r.keys.Filter(r.Cache)
				r.Build("scanned")
				r.Drop("before")
				harm(r, state, state+":live")
				r.Admits("scanned", "before")
				r.Equal("the filter", r.Info(), store.FilterInfo{})
				r.Drop("after")
				r.Admits("scanned", "before", "after")
				r.Build("scanned")
			})
			t.Run("half built, "+name, func(t *testing.T) {
				r := open(t, rdb, Config{})
				state := r.keys.Filter(r.Cache)
				r.Build("first", "second")
				build := r.Begin("first")
				r.Drop("before")
				harm(r, state, state+":next")
				_ = build.Add(t.Context(), []string{"second"}) // only a BF.* filter can notice yet
				r.Is(build.Commit(t.Context()), store.ErrRebuildLost)
				r.Drop("after")
				r.Admits("first", "second", "before", "after")
				r.Build()
			})
		}
		t.Run("put back after it missed a key", func(t *testing.T) {
			r := open(t, rdb, Config{})
			live := r.keys.Filter(r.Cache) + ":live"
			r.Build()
			r.do("rename", live, live+":aside")
			r.Drop("missed")
			r.do("rename", live+":aside", live)
			r.Admits("missed")
		})
		t.Run("a dead rebuild expires", func(t *testing.T) {
			r := open(t, rdb, Config{})
			next := r.keys.Filter(r.Cache) + ":next"
			dead := r.Begin()
			if ttl := rdb.PTTL(t.Context(), next).Val(); ttl <= 0 || ttl > store.RebuildTTL {
				t.Fatalf("the registration lasts %v", ttl)
			}
			r.do("pexpire", next, 1)
			r.Eventually("the registration to expire", func() bool { return !r.Info().Rebuilding })
			r.Build("k")
			r.Is(dead.Commit(t.Context()), store.ErrRebuildLost)
			r.Admits("k")
			r.Equal("the TTL of the filter in force", r.do("pttl", r.keys.Filter(r.Cache)+":live"), int64(-1))
		})
		t.Run("keys are created during rebuilds", func(t *testing.T) { churn(open(t, rdb, Config{})) })
	})
}

// churn checks each new key as soon as it has been invalidated, while rebuilds scan the keys so far.
func churn(r rig) {
	var mu sync.Mutex
	var rows []string
	ctx, stop := context.WithCancel(r.Context())
	var rebuilder sync.WaitGroup
	defer rebuilder.Wait()
	defer stop()
	r.Build()
	rebuilder.Go(func() {
		for ctx.Err() == nil {
			build, err := r.BeginFilter(r.Context(), r.Cache, 1000, 1e-6)
			mu.Lock()
			scanned := slices.Clone(rows)
			mu.Unlock()
			if err != nil || build.Add(r.Context(), scanned) != nil || build.Commit(r.Context()) != nil {
				r.Error("a rebuild failed", err)
				return
			}
		}
	})
	for _, key := range storetest.Keys("k", 100) {
		mu.Lock()
		rows = append(rows, key)
		mu.Unlock()
		r.Drop(key)
		r.Equal("refused", r.Refused(key, rows[len(rows)/2], "never"), 1)
	}
}

// 1. A rebuild registers its filter, and a copy of that request is delayed.
// 2. A key is invalidated, and reaches the new filter.
// 3. The new filter is evicted.
// 4. The copy arrives, and registers an empty filter.
// 5. The rebuild commits.
func TestALateBeginDoesNotReviveARebuild(t *testing.T) {
	onEveryFilter(t, func(t *testing.T, rdb redis.UniversalClient) {
		begins := make(chan []any, 10)
		record := spy(func(cmd redis.Cmder) error {
			if args := cmd.Args(); len(args) > 1 && args[1] == filterBeginScript.hash {
				begins <- slices.Clone(args)
			}
			return nil
		})
		if cluster, ok := rdb.(*redis.ClusterClient); ok {
			cluster.OnNewNode(func(node *redis.Client) { node.AddHook(record) })
		} else {
			rdb.AddHook(record)
		}
		r := open(t, rdb, Config{})
		build := r.Begin()
		r.Drop("created")
		r.do("del", r.keys.Filter(r.Cache)+":next")
		r.do(append([]any{"eval", sources[filterBeginScript.hash]}, (<-begins)[2:]...)...)
		r.Equal("rebuilding", r.Info().Rebuilding, true)
		r.Is(build.Commit(t.Context()), store.ErrRebuildLost)
		r.Admits("created")
	})
}

func TestABitmapIsMergedWhole(t *testing.T) {
	t.Parallel()
	r := open(t, testserver.Redis7(t).Client(t), Config{})
	build, err := r.BeginFilter(t.Context(), r.Cache, 500_000, 0.01) // three chunks
	r.Must(err)
	scanned, created := storetest.Keys("scanned", 1000), storetest.Keys("created", 1000)
	r.Must(build.Add(t.Context(), scanned))
	r.Drop(created...)
	r.Must(build.Commit(t.Context()))
	r.Admits(slices.Concat(scanned, created)...)
	r.Equal("refused", r.Refused(storetest.Keys("never", 1000)...), 1000)
	r.Equal("the filter's keys", len(r.do("keys", "*!filter*").([]any)), 2)

	_, err = r.BeginFilter(t.Context(), r.Cache, math.MaxInt64, 0.01)
	r.Equal("the refusal names the setting", err != nil && strings.Contains(err.Error(), "Capacity"), true)
	r.do("flushall")
	r.Admits(created...)
}

func TestABFFilterThatRefusesAKeyIsDisabled(t *testing.T) {
	t.Parallel()
	r := open(t, testserver.Bloom(t).Client(t), Config{})
	state := r.keys.Filter(r.Cache)
	r.Build()
	id := strings.Fields(r.do("hget", state, "live").(string))[1]
	r.do("del", state+":live")
	r.do("bf.reserve", state+":live", "0.000000001", 5, "nonscaling")
	r.do("bf.madd", state+":live", id+"0", id+"1", id+"2", id+"3")
	r.Equal("refused", r.Refused("never"), 1)
	r.Drop("fits", "does not", "nor this")
	r.Admits("fits", "does not", "nor this")
	r.Equal("the filter", r.Info(), store.FilterInfo{})
}
