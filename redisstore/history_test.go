package redisstore

import (
	"slices"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/seawall-go/seawall/internal/store"
	"github.com/seawall-go/seawall/internal/testing/storetest"
	"github.com/seawall-go/seawall/internal/testing/testserver"
)

// replicated waits until a primary's replica has all that it has.
func replicated(t *testing.T, primary *testserver.RedisServer) {
	t.Helper()
	rdb := primary.Client(t)
	testserver.Eventually(t, "the replica to catch up", func() bool {
		info := rdb.InfoMap(t.Context(), "replication").Val()["Replication"]
		return strings.Contains(info["slave0"], "offset="+info["master_repl_offset"]+",")
	})
}

// startedAfresh checks that nothing from before a change of history is believed, and that the last
// checkpoint shows how much survived.
func (r rig) startedAfresh(survivor store.Publication) {
	r.Helper()
	r.Admits("never")
	r.Equal("the filter", r.Info().Health, store.FilterOutOfStep)
	r.Equal("the watermark", r.Mark(), store.Watermark{Exists: true})
	r.Is(r.Publish(r.Context(), storetest.Source, survivor), store.ErrHistoryChanged)
	r.Checkpointed(store.Checkpoint{History: survivor.History, Position: survivor.Position})
	p := r.PublishNow(survivor.Position+2, "held")
	r.Equal("the receipt", r.Send("k"), store.Receipt{History: p.History})
	r.Equal("valid watermarks", []bool{r.Mark().Valid, r.In("held").Mark().Valid}, []bool{true, false})
	r.Build()
}

func TestARollbackStartsANewHistory(t *testing.T) {
	t.Parallel()
	for _, promotion := range []bool{false, true} {
		t.Run(map[bool]string{false: "a restart from a snapshot", true: "a promotion"}[promotion], func(t *testing.T) {
			t.Parallel()
			server := testserver.Redis(t)
			successor := server
			if promotion {
				successor = server.Replica(t)
			}
			proxy := testserver.Proxy(t, server.Addr)
			r := open(t, dial(t, &redis.Options{Addr: proxy.Addr()}), Config{})
			heard := r.Record()
			r.Fill("revived")
			r.Build()
			build, survivor := r.Begin(), r.PublishNow(1)
			if promotion {
				replicated(t, server)
				r.Must(successor.Client(t).Do(t.Context(), "replicaof", "no", "one").Err())
			} else {
				r.do("save")
			}
			r.Equal("the receipt", r.Send("revived", "created"), store.Receipt{History: survivor.History})
			r.PublishNow(2)

			seen := len(heard.Events())
			if server.Kill(); !promotion {
				server.Start()
			}
			proxy.SetTarget(successor.Addr)
			r.Eventually("an invalidation", func() bool {
				receipt := r.Send("k")
				r.Admits("created")
				r.Equal("acknowledged in the old history", receipt.Err() == nil && receipt.History == survivor.History, false)
				return receipt.Err() == nil && receipt.History != store.Unknown
			})
			r.Filled("revived")
			r.Is(build.Commit(t.Context()), store.ErrRebuildLost)
			r.startedAfresh(survivor)
			r.resumedAfterDroppingAll(heard, seen)
		})
	}
}

func TestSentinelFailover(t *testing.T) {
	t.Parallel()
	for name, killed := range map[string]bool{"from a running primary": false, "from a dead one": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := testserver.Sentinel(t)
			r := open(t, s.Client(t), Config{})
			heard := r.Record()
			r.Fill("kept")
			r.Build()
			p, seen := r.PublishNow(1), len(heard.Events())
			if replicated(t, s.Primary); killed {
				s.Primary.Kill()
			}
			s.Failover()
			r.Eventually("a new history", func() bool { return r.Available() && r.Look().History != p.History })
			r.Filled("kept")
			r.startedAfresh(p)
			r.resumedAfterDroppingAll(heard, seen)

			r.sibling(s.Primary.Client(t), generous).Drop("kept")
			r.CatchUp(heard)
			r.Equal("the drop", slices.Contains(heard.Events(), storetest.Event{Call: "Drop", Cache: r.Cache, Key: "kept"}), true)
		})
	}
}

// Hosted Redis fails over like this: the name leads to the new primary, and the old one keeps its
// connections as a replica.
func TestAReaderLeavesADemotedPrimaryWhenItsAddressMoves(t *testing.T) {
	t.Parallel()
	old := testserver.Redis(t)
	successor, proxy := old.Replica(t), testserver.Proxy(t, old.Addr)
	r := open(t, dial(t, &redis.Options{Addr: proxy.Addr(), PoolSize: 1}), Config{}) // so that no new connection is needed
	before := r.Look().History
	r.Must(successor.Client(t).Do(t.Context(), "replicaof", "no", "one").Err())
	proxy.SetTarget(successor.Addr)
	host, port, _ := strings.Cut(successor.Addr, ":")
	r.Must(old.Client(t).Do(t.Context(), "replicaof", host, port).Err())
	r.Equal("the same history", r.Look().History == before, false)
}

func TestWithoutINFOThereIsNoWatermark(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	admin := open(t, server.Client(t), Config{})
	admin.Build()
	admin.PublishNow(1)
	admin.do("acl", "setuser", "blind", "on", ">blind", "~*", "&*", "+@all", "-info")
	r := admin.sibling(dial(t, &redis.Options{Addr: server.Addr, Username: "blind", Password: "blind"}), generous)
	r.Fill("k")
	r.Equal("the receipt", r.Send("k"), store.Receipt{})
	admin.Admits("k")
	r.Admits("never")
	r.Equal("the watermark", r.Mark(), store.Watermark{Exists: true})
	_, err := r.Survey(t.Context(), storetest.Source)
	r.Is(err, errNoHistory)
	_, err = r.BeginFilter(t.Context(), r.Cache, 10, 0.1)
	r.Is(err, errNoHistory)
}

func TestABackupIsNotARollback(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(testing.TB, ...string) *testserver.RedisServer{"Redis": testserver.Redis, "Redis7": testserver.Redis7, "Valkey": testserver.Valkey} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := start(t)
			r := open(t, server.Client(t), Config{})
			r.Build()
			for _, rename := range []func(testing.TB){server.Backup, server.FreeBacklog} {
				build, p := r.Begin(), r.PublishNow(1)
				rename(t)
				r.Equal("the watermark is valid, and the filter refuses", []any{r.Mark().Valid, r.Refused("never")}, []any{true, 1})
				r.Must(build.Commit(t.Context()))
				r.Equal("the same name", r.Look().History == p.History, false)
				r.Equal("the store goes on from the history before", r.Look().Continues(p.History), true)
				r.PublishNow(2, "held")
				r.Equal("after a publication", []bool{r.Look().Continues(p.History), r.In("held").Mark().Valid}, []bool{true, true})
			}
		})
	}
}

// The primary is the same process throughout, as it is in a backup.
func TestAFailbackIsARollback(t *testing.T) {
	t.Parallel()
	for name, synced := range map[string]bool{"after it has followed the other": true, "before it could": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := testserver.Redis(t)
			other := server.Replica(t)
			r := open(t, server.Client(t), Config{})
			r.Build()
			survivor := r.PublishNow(1)
			replicated(t, server)
			r.Must(other.Client(t).Do(t.Context(), "replicaof", "no", "one").Err())
			link := testserver.Proxy(t, other.Addr)
			if !synced {
				link.Cut()
			}
			host, port, _ := strings.Cut(link.Addr(), ":")
			r.do("replicaof", host, port)
			if synced {
				r.Must(other.Client(t).Set(t.Context(), r.key("copied"), "1", 0).Err())
				r.Eventually("a write to be copied", func() bool { return r.do("exists", r.key("copied")) == int64(1) })
				link.Cut()
			}
			r.sibling(other.Client(t), generous).Drop("never")
			r.do("replicaof", "no", "one")

			r.Equal("the store goes on from the history before", r.Look().Continues(survivor.History), false)
			r.startedAfresh(survivor)
		})
	}
}
