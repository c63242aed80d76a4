package redisstore

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/seawall-go/seawall/internal/base/mono"
	"github.com/seawall-go/seawall/internal/store"
	"github.com/seawall-go/seawall/internal/testing/faultproxy"
	"github.com/seawall-go/seawall/internal/testing/hosted"
	"github.com/seawall-go/seawall/internal/testing/storetest"
	"github.com/seawall-go/seawall/internal/testing/testserver"
)

// onServices runs a test on a stand-in for each service.
func onServices(t *testing.T, services []hosted.Rules, test func(t *testing.T, s *hosted.Service)) {
	t.Parallel()
	var all sync.WaitGroup // they mostly wait, so t.Parallel's limit would be too low
	for _, rules := range services {
		all.Go(func() { t.Run(rules.Name, func(t *testing.T) { test(t, hosted.Start(t, rules)) }) })
	}
	all.Wait()
}

func (r rig) view() *view { return r.Backend.(*backend).view.Load() }

// awaitHeartbeat waits until every primary has answered one that was sent after the call.
func (r rig) awaitHeartbeat() {
	r.Helper()
	now := mono.Now()
	for n := range r.view().histories {
		r.Eventually("a heartbeat", func() bool { return n.told.Load().sent > now })
	}
}

func TestConformanceOnHostedServices(t *testing.T) {
	onServices(t, hosted.Services, func(t *testing.T, s *hosted.Service) {
		s.HoldReplicas()
		conform(t, s.Client(t), nil)
	})
}

func TestAServiceIsKnownByItsRules(t *testing.T) {
	want := map[string]store.Traits{
		"Serverless":        {Hosted: true, Sharded: true},
		"Enterprise":        {Hosted: true},
		"EnterpriseSharded": {Hosted: true, Sharded: true},
		"EnterpriseOSS":     {Hosted: true, Sharded: true},
		"TairProxy":         {Hosted: true, Sharded: true, ReplicaReads: true},
		"TairSplitting":     {Hosted: true, Sharded: true, ReplicaReads: true},
		"Upstash":           {Hosted: true, ReplicaReads: true},
	}
	onServices(t, hosted.Services, func(t *testing.T, s *hosted.Service) {
		r := open(t, s.Client(t), Config{})
		r.Equal("the traits", r.Traits(), want[s.Name])
	})
}

func TestAReplicaThatOnlyAProbeShowsIsAvoidedForGood(t *testing.T) {
	t.Parallel()
	s := hosted.Start(t, hosted.Rules{Replica: true})
	s.HoldReplicas()
	r := open(t, s.Client(t), Config{})
	r.Fill("k")
	r.Filled("k", "k")
	r.Filled("k")
	// The next probe finds nothing, as it does when a replica happens to keep up.
	r.Must(s.Shards[0].Server.Client(t).Do(t.Context(), "acl", "setuser", "default", "-set").Err())
	r.Must(r.Backend.(*backend).single.discover(t.Context()))
	r.Equal("the traits", r.Traits(), store.Traits{ReplicaReads: true})
}

// A full server may evict the probe's key, which is the next to expire, before it is read back.
func TestAProbeThatIsEvictedShowsNoReplica(t *testing.T) {
	t.Parallel()
	rdb := testserver.Redis(t).Client(t)
	rdb.AddHook(spy(func(cmd redis.Cmder) error {
		if args := cmd.Args(); args[0] == "set" {
			args[3] = "pxat" // long ago, so the key is gone at once
		}
		return nil
	}))
	r := open(t, rdb, Config{})
	r.Equal("the traits", r.Traits(), store.Traits{})
}

// An application may reach one shard in cluster mode with a plain client, while `seawall relay` uses a cluster client.
func TestBothKindsOfClientAgreeOnTheHistory(t *testing.T) {
	oneNode := hosted.MemoryDB
	oneNode.Shards = 1
	onServices(t, []hosted.Rules{oneNode, hosted.Serverless}, func(t *testing.T, s *hosted.Service) {
		relay := open(t, s.Client(t), Config{})
		r := relay.sibling(dial(t, &redis.Options{Addr: s.Addr}), generous)
		keys := storetest.Keys("k", 20)
		r.Fill(keys...)
		r.Filled(keys...)
		relay.PublishNow(1)
		r.Equal("a valid watermark", r.Mark().Valid, true)
	})
}

func TestSpreadTagsReachEachOfSixteenShards(t *testing.T) {
	t.Parallel()
	for shards := 1; shards <= 16; shards++ {
		reached := map[int]bool{}
		for _, tag := range spreadTags {
			reached[hosted.Slot(tag)*shards/16384] = true
		}
		if len(reached) != shards {
			t.Errorf("the tags reach %d of %d shards", len(reached), shards)
		}
	}
}

func TestAFailoverOfAnyShardStartsANewHistory(t *testing.T) {
	onServices(t, hosted.Services, func(t *testing.T, s *hosted.Service) {
		r := open(t, s.Client(t), Config{})
		heard := r.Record()
		for i, shard := range s.Shards {
			keys := storetest.Keys("k", 100)
			revived := keys[slices.IndexFunc(keys, func(key string) bool { return s.ShardOf(r.key(key)) == shard })]
			r.Fill(revived)
			r.Build()
			build, survivor := r.Begin(), r.PublishNow(int64(10*i+1))
			shard.Save()
			r.Equal("the receipt", r.Send(revived), store.Receipt{History: survivor.History})
			r.PublishNow(survivor.Position + 1)
			r.awaitHeartbeat() // the failover is quick, so this is the only sign of it

			seen := len(heard.Events())
			shard.Fail()
			shard.Recover()
			r.Eventually("a new history", func() bool { return r.Available() && r.Look().History != survivor.History })
			r.Filled(revived)
			oldest := slices.MinFunc(r.Look().Checkpoints, func(a, b store.Checkpoint) int { return cmp.Compare(a.Position, b.Position) })
			r.Equal("the oldest checkpoint", oldest, store.Checkpoint{History: survivor.History, Position: survivor.Position})
			r.Equal("the watermark", r.Mark(), store.Watermark{Exists: true})
			r.Is(r.Publish(t.Context(), storetest.Source, survivor), store.ErrHistoryChanged)
			if s.EndpointEach && shard != s.ShardOf(r.keys.Filter(r.Cache)) {
				r.Must(build.Abort(t.Context())) // a filter needs only its own primary's history
			} else {
				r.Admits("never")
				r.Is(build.Commit(t.Context()), store.ErrRebuildLost)
			}
			r.resumedAfterDroppingAll(heard, seen)
			r.Drop(revived)
		}
	})
}

// 1. A key is added to the filter, after the last heartbeat that the replica has.
// 2. The primary fails. A reader asks the filter, in the history that it knows, and the proxy holds the request.
// 3. The replica takes over. It has every heartbeat, and lacks the key.
// 4. The proxy passes the request on.
func TestAFailoverThatLosesNoHeartbeatIsKnownByItsLength(t *testing.T) {
	t.Parallel()
	s := hosted.Start(t, hosted.Enterprise)
	proxy := testserver.Proxy(t, s.Addr)
	r := open(t, dial(t, &redis.Options{Addr: proxy.Addr()}), Config{Timeout: harmlessGap})
	n := r.Backend.(*backend).single
	r.Build()
	before := r.Look().History
	tick := proxy.HoldRequest(faultproxy.Text(tickScript.hostedHash))
	<-tick.Sprung()
	s.Shards[0].Save()
	r.Drop("created")
	check := n.command(t.Context(), filterCheckScript, 3, append(filterKeys(r.keys.Filter(r.Cache)), absenceRequest("created", storetest.Long))...)
	s.Shards[0].Fail()
	r.Eventually("the heartbeat to be late", func() bool { return mono.Now().Sub(n.told.Load().sent) > harmlessGap+beatInterval })
	s.Shards[0].Recover()

	n.sendHere(t.Context(), check)
	r.Equal("the answer to the request that was held", check.Val(), []string{"", "0"})
	r.Admits("created")
	tick.Release()
	r.Eventually("a new history", func() bool { return r.Available() && r.Look().History != before })
	r.Admits("created")
}

// With the OSS Cluster API, the replica that takes over is on another node, and the client is sent there.
func TestAFailoverToAnotherAddressStartsANewHistory(t *testing.T) {
	t.Parallel()
	s := hosted.Start(t, hosted.Enterprise)
	first, second := testserver.Proxy(t, s.Addr), testserver.Proxy(t, s.Addr)
	var primary atomic.Pointer[faultproxy.Proxy]
	primary.Store(first)
	rdb := redis.NewClusterClient(&redis.ClusterOptions{ClusterSlots: func(context.Context) ([]redis.ClusterSlot, error) {
		return []redis.ClusterSlot{{End: 16383, Nodes: []redis.ClusterNode{{Addr: primary.Load().Addr()}}}}, nil
	}})
	t.Cleanup(func() { rdb.Close() })
	r := open(t, rdb, Config{})
	r.Build()
	before := r.Look().History
	s.Shards[0].Save()
	r.Drop("created")
	r.awaitHeartbeat()
	old, err := r.Backend.(*backend).route("k")
	r.Must(err)

	first.Cut()
	s.Shards[0].Fail()
	s.Shards[0].Recover()
	primary.Store(second)
	r.Eventually("the store to follow", func() bool {
		v := r.view()
		return v.byClient[old.owner] == nil && v.available && v.history != store.Unknown
	})
	r.Equal("the history is the same, and the keys refused", []any{r.Look().History == before, r.Refused("created")}, []any{false, 0})
}

// The rules that an earlier release printed lack ZSCORE, and were enough for it to cache on such a service.
func TestAUserWithoutZSCOREStillHasAHeartbeat(t *testing.T) {
	t.Parallel()
	s, log := hosted.Start(t, hosted.Enterprise), &logBook{}
	if err := s.Shards[0].Server.Client(t).ACLSetUser(t.Context(), "default", "-zscore").Err(); err != nil {
		t.Fatal(err)
	}
	r := open(t, s.Client(t), Config{Logger: log.logger()})
	first := r.Backend.(*backend).single.told.Load()
	r.Eventually("the end of another heartbeat", func() bool { return r.Backend.(*backend).single.told.Load() != first || !r.Available() })
	r.Fill("k")
	r.Filled("k")
	r.Equal("an outage was logged", log.has("Redis is unavailable"), false)
}

func TestProcessesThatComeAndGoKeepTheHistory(t *testing.T) {
	onServices(t, []hosted.Rules{hosted.Enterprise, hosted.Serverless}, func(t *testing.T, s *hosted.Service) {
		r := open(t, s.Client(t), Config{})
		r.Build()
		p := r.PublishNow(1)
		for range 2 {
			next := r.sibling(s.Client(t), generous)
			next.awaitHeartbeat()
			r.Must(r.store.Close())
			r = next
		}
		r.Equal("the history, the watermark and the filter", []any{r.Look().History, r.Mark().Valid, r.Refused("never")}, []any{p.History, true, 1})
	})
}

// The proxy goes on answering the subscriber's pings.
func TestALinkThatAProxyStarvesIsNotHeard(t *testing.T) {
	t.Parallel()
	s := hosted.Start(t, hosted.Enterprise)
	log := &logBook{}
	r := open(t, s.Client(t), Config{Logger: log.logger()})
	heard := r.Record()
	s.LoseMessages(true)
	cut := mono.Now()
	r.Drop("k")
	r.Eventually("the log to say so", func() bool { return log.has("the local tier is off", errNoEcho.Error()) })
	r.Equal("heard past the cut", heard.LastHeard() > cut, false)

	seen := len(heard.Events())
	s.LoseMessages(false)
	r.CatchUp(heard)
	events := heard.Events()[seen:]
	resumed := slices.IndexFunc(events, func(e storetest.Event) bool { return e.At > cut })
	r.Equal("all was dropped before the link resumed", slices.Contains(events[:resumed], droppedAll), true)
	r.Eventually("the log to say so", func() bool { return log.has("hears of invalidations again") })
}

func TestALateMessageProvesOnlyTheTimeThatItWasSent(t *testing.T) {
	t.Parallel()
	s := hosted.Start(t, hosted.Enterprise)
	r := open(t, s.Client(t), Config{})
	heard := r.Record()
	spy := s.Shards[0].Server.Client(t).Subscribe(t.Context(), r.keys.Drop())
	defer spy.Close()
	echo, err := spy.ReceiveMessage(t.Context())
	r.Must(err)
	s.LoseMessages(true)
	cut := mono.Now()
	r.awaitHeartbeat()
	r.awaitHeartbeat()
	r.Must(s.Shards[0].Server.Client(t).Publish(t.Context(), r.keys.Drop(), echo.Payload+string(r.keys.ClearMessage("late"))).Err())
	r.Eventually("the late message", func() bool { return slices.Contains(heard.Events(), storetest.Event{Call: "DropAll", Cache: "late"}) })
	r.awaitHeartbeat()
	r.Equal("heard past the cut", heard.LastHeard() > cut, false)
}

func TestABFFilterIsBuiltWithinTheLimitOnArguments(t *testing.T) {
	t.Parallel()
	rules := hosted.Serverless
	rules.Bloom, rules.Shards = true, 1
	r := open(t, hosted.Start(t, rules).Client(t), Config{})
	keys := storetest.Keys("k", 4100)
	build, err := r.BeginFilter(t.Context(), r.Cache, 5000, 1e-6)
	r.Must(err)
	r.Must(errors.Join(build.Add(t.Context(), keys), build.Commit(t.Context())))
	r.Equal("the kind, and the keys refused", []any{r.Info().Kind, r.Refused(keys[0], keys[4099], "never")}, []any{store.FilterModule, 1})
}

func TestTwemproxyIsNamedAsTheCause(t *testing.T) {
	t.Parallel()
	log := &logBook{}
	r := start(t, hosted.Start(t, hosted.Twemproxy).Client(t), Config{Timeout: time.Second, Logger: log.logger()})
	r.Eventually("the log to name it", func() bool { return log.has("Redis is unavailable", "twemproxy") })
	err := r.readErr(t.Context(), "k")
	r.Is(err, store.ErrUnavailable)
	r.Equal("a read's error names it", strings.Contains(err.Error(), "twemproxy"), true)
}

// 1. A quick failover loses an invalidation, and the checkpoints and heartbeats around it.
// 2. Before its next heartbeat, the relay publishes in the history that it knows.
// 3. The heartbeat finds the loss, and the replay starts from the new checkpoint, past that invalidation.
func TestACheckpointCannotCoverUpAFailover(t *testing.T) {
	onServices(t, []hosted.Rules{hosted.Enterprise, hosted.TairSplitting}, func(t *testing.T, s *hosted.Service) {
		rdb := s.Client(t)
		var heartbeats sync.RWMutex
		rdb.AddHook(spy(func(cmd redis.Cmder) error {
			if args := cmd.Args(); len(args) > 1 && (args[1] == tickScript.hostedHash || args[1] == tickScript.shardedHash) {
				heartbeats.RLock()
				defer heartbeats.RUnlock()
			}
			return nil
		}))
		r := open(t, rdb, Config{})
		survivor := r.PublishNow(1)
		s.Shards[0].Save()
		r.awaitHeartbeat()
		heartbeats.Lock()
		s.Shards[0].Fail()
		s.Shards[0].Recover()
		late := survivor
		late.Position = 2
		err := r.Publish(t.Context(), storetest.Source, late)
		heartbeats.Unlock()
		r.Eventually("a new history", func() bool { return r.Look().History != survivor.History })
		r.Checkpointed(store.Checkpoint{History: survivor.History, Position: survivor.Position})
		r.Equal("the publication failed", err != nil, true)
	})
}
