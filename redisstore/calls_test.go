package redisstore

import (
	"context"
	"reflect"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/seawall-go/seawall/internal/base/lists"
	"github.com/seawall-go/seawall/internal/entry"
	"github.com/seawall-go/seawall/internal/store"
	"github.com/seawall-go/seawall/internal/testing/faultproxy"
	"github.com/seawall-go/seawall/internal/testing/storetest"
	"github.com/seawall-go/seawall/internal/testing/testserver"
)

// longestPipeline notes the most calls of scripts that one pipeline has had.
type longestPipeline struct {
	spy
	calls atomic.Int64
}

func (l *longestPipeline) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		if cmds[0].Name() == "evalsha" {
			l.calls.Store(max(l.calls.Load(), int64(len(cmds))))
		}
		return next(ctx, cmds)
	}
}

func TestScriptsShareARoundTripButNotARefusal(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	admin, proxy := open(t, server.Client(t), Config{}), testserver.Proxy(t, server.Addr)
	admin.Must(server.Client(t).ACLSetUser(t.Context(), "limited", "on", ">limited", "&*", "+@all", "~*[^!]").Err())
	rdb := dial(t, &redis.Options{Addr: proxy.Addr(), Username: "limited", Password: "limited", PoolSize: 2}) // so only one batch is away
	longest := &longestPipeline{spy: func(redis.Cmder) error { return nil }}
	rdb.AddHook(longest)
	r := admin.sibling(rdb, generous)
	admin.Fill("old")
	admin.Build()

	trap := proxy.HoldReply(faultproxy.Text(leaseScript.hash))
	var callers sync.WaitGroup
	callers.Go(func() { r.Acquire(t.Context(), r.Cache, []store.Claim{storetest.NewClaim("first")}) })
	<-trap.Sprung()
	var grants []store.Grant
	var receipt store.Receipt
	var absent []bool
	claims := []store.Claim{storetest.NewClaim("forbidden!"), storetest.NewClaim("allowed")}
	callers.Go(func() { grants = r.Acquire(t.Context(), r.Cache, claims) })
	callers.Go(func() { receipt = r.Send("old", "forbidden!") })
	callers.Go(func() { absent = r.Absent(t.Context(), r.Cache, []string{"never"}, time.Hour) })
	witnesses := r.Backend.(*backend).StartWitness(t.Context(), []store.WitnessRequest{{Ref: entry.Ref{Cache: "tag", Key: "k"}, TTL: time.Minute}})
	r.Eventually("the callers to queue", func() bool { return r.waiting(scriptLane) == 2+2*2+1+1 })
	trap.Release()
	callers.Wait()

	r.Equal("calls in one pipeline: claims, markers, filter adds, filter checks, witnesses", longest.calls.Load(), int64(5))
	r.Is(grants[0].Err, store.ErrRefused)
	r.Equal("the other claim", []any{grants[1].Status, grants[1].Err}, []any{store.Granted, nil})
	r.Must(receipt.Errs[0])
	r.Is(receipt.Errs[1], store.ErrRefused)
	r.Equal("absent", absent, []bool{true})
	r.Equal("there is a witness", witnesses()[0].Witness != entry.Witness{}, true)
	admin.HoldsNone("old")
	admin.Admits("old")
}

func TestChecksInOneBatchEachAskTheirOwnCachesFilter(t *testing.T) {
	t.Parallel()
	r := open(t, testserver.Redis(t).Client(t), Config{})
	r.In("users").Build("ann")
	r.In("shops").Build("mill")
	check := func(cache, key string) request {
		return request{script: filterCheckScript, key: r.keys.Filter(cache), arg: string(absenceRequest(key, storetest.Long))}
	}
	replies := r.Backend.(*backend).single.evalAll(t.Context(), []request{
		check("users", "ann"), check("shops", "mill"), check("users", "mill"), check("shops", "ann"),
	})
	r.Equal("absent", lists.Map(replies, func(r reply) string { return r.body }), []string{"0", "0", "1", "1"})
}

// A call that spans slots would be refused and sent again key by key, so only its cost would show.
func TestEntriesShareACallOnlyIfSlotsDoNotMatter(t *testing.T) {
	requests := []request{{script: leaseScript, key: "a"}, {script: invalidateScript, key: "b"}, {script: leaseScript, key: "c"}}
	for oneSlotEach, want := range map[bool][]call{false: {{0, 2}, {1}}, true: {{0}, {1}, {2}}} {
		if got := group(requests, oneSlotEach); !reflect.DeepEqual(got, want) {
			t.Errorf("with oneSlotEach %v: got the calls %v, want %v", oneSlotEach, got, want)
		}
	}
}

func TestAnEntryOfUnknownSizeHoldsUpNoInvalidation(t *testing.T) {
	t.Parallel()
	for name, ask := range map[string]func(r rig){
		"a waiter's claim": func(r rig) {
			claim := storetest.NewClaim("k")
			claim.Waiting = true
			r.Acquire(r.Context(), r.Cache, []store.Claim{claim})
		},
		"a loader's read": func(r rig) {
			r.Witness(r.Context(), []store.WitnessRequest{{Ref: entry.Ref{Cache: r.Cache, Key: "k"}, TTL: time.Minute, Whole: true}})
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			proxy := testserver.Proxy(t, testserver.Redis(t).Addr)
			r := open(t, dial(t, &redis.Options{Addr: proxy.Addr(), PoolSize: 2}), Config{}) // so a lane has one batch away
			r.holdsUpNoScript(proxy.HoldReply(faultproxy.Text(r.key("k"))), func() { ask(r) })
		})
	}
}

// holdsUpNoScript checks that a call whose reply is held leaves the scripts' lane free.
func (r rig) holdsUpNoScript(trap *faultproxy.Trap, call func()) {
	var caller sync.WaitGroup
	defer caller.Wait()
	defer trap.Release()
	caller.Go(call)
	<-trap.Sprung()
	l := &r.Backend.(*backend).single.lanes[scriptLane]
	l.mu.Lock()
	defer l.mu.Unlock()
	r.Equal("batches away in the scripts' lane", len(l.away), 0)
}

func TestInClusterAFiltersScriptsShareNoBatchWithEntries(t *testing.T) {
	t.Parallel()
	cluster := testserver.Cluster(t, 0)
	r := open(t, cluster.Client(t), Config{})
	r.Drop("k")
	r.Admits("k")
	n, err := r.Backend.(*backend).route(r.keys.Filter(r.Cache))
	r.Must(err)
	l := &n.lanes[filterLane]
	l.mu.Lock()
	defer l.mu.Unlock()
	r.Equal("the size of the filter lane's last batch", l.lastSize, 1)
}
