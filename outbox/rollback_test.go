package outbox_test

import (
	"context"
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/internal/testing/faultproxy"
	"github.com/seawall-go/seawall/internal/testing/testserver"
	"github.com/seawall-go/seawall/outbox"
)

// A rewinder is a Redis that can lose acknowledged writes: rewind undoes those since mark, on the
// primary of item 1.
type rewinder struct {
	client       redis.UniversalClient
	mark, rewind func()
}

var rewinders = []struct {
	name  string
	start func(testing.TB) rewinder
}{
	{"snapshot", func(t testing.TB) rewinder { return snapshots(t, testserver.Redis(t)) }},
	{"sentinel", func(t testing.TB) rewinder {
		s := testserver.Sentinel(t)
		return rewinder{s.Client(t), func() { detach(t, s.Primary, s.Replica) }, func() {
			s.Primary.Kill()
			s.Replica.Resume()
			s.Failover()
		}}
	}},
	{"cluster", func(t testing.TB) rewinder {
		c := testserver.Cluster(t, 1)
		i := 0
		for c.Nodes[i] != c.Owner(c.Slot("seawall:item:1")) {
			i++
		}
		return rewinder{c.Client(t), func() { detach(t, c.Nodes[i], c.Nodes[i+3]) }, func() {
			c.Nodes[i].Kill()
			c.Nodes[i+3].Resume()
			c.Failover(c.Nodes[i])
		}}
	}},
}

func snapshots(t testing.TB, server *testserver.RedisServer) rewinder {
	client := server.Client(t)
	return rewinder{client, func() { must(t, client.Save(context.Background()).Err()) }, func() {
		server.Kill()
		server.Start()
	}}
}

// detach lets a replica catch up, and then stops it and ends its link.
func detach(t testing.TB, primary, replica *testserver.RedisServer) {
	offset := func(client *redis.Client) int {
		n, err := strconv.Atoi(client.InfoMap(context.Background(), "replication").Item("Replication", "master_repl_offset"))
		must(t, err)
		return n
	}
	primaryClient, replicaClient := primary.Client(t), replica.Client(t)
	goal := offset(primaryClient)
	testserver.Eventually(t, "the replica to catch up", func() bool { return offset(replicaClient) >= goal })
	replica.Pause()
	must(t, primaryClient.ClientKillByFilter(context.Background(), "TYPE", "replica").Err())
}

func TestRevivedValuesAreReplayed(t *testing.T) {
	t.Parallel()
	for _, r := range rewinders {
		t.Run(r.name, func(t *testing.T) {
			t.Parallel()
			rdb := r.start(t)
			f := newFixture(t, postgres, postgres.shared(t), rdb.client)
			bounded := f.cache(seawall.Config[int64, int64]{MaxStaleness: time.Hour})
			page := f.cache(seawall.Config[int64, int64]{Name: "page", DependsOn: func(int64) []seawall.Ref { return f.refs(1) }})
			wantPage := func(want int64) {
				n, err := page.Get(f.ctx, 1)
				must(t, err)
				equal(t, "a value that depends on item 1", n, want)
			}
			stop := f.run()
			f.awaitWatermark()
			f.cached(1, 1)
			f.cached(2, 1)
			wantPage(1)
			rdb.mark()
			must(t, f.box.Write(f.ctx, f.raise(1)))
			f.awaitWatermark()
			f.cached(1, 2)
			stop()

			rdb.rewind()
			f.await(1, 1)
			testserver.Eventually(t, "MaxStaleness to distrust the former history's watermark", func() bool {
				result, err := bounded.Lookup(f.ctx, 1)
				return err == nil && result.Bypass == seawall.BypassWatermark
			})
			f.exec("UPDATE items SET n = 9 WHERE id = 2") // shows whether item 2 stays cached
			f.run()
			f.process(f.database, rdb.client).run()
			f.awaitWatermark()
			wantPage(2)
			f.cached(1, 2)
			f.cached(2, 1)
		})
	}
}

func TestRunningRelayNoticesARollback(t *testing.T) {
	on(t, engines, func(t *testing.T, f *fixture) {
		rdb := snapshots(t, f.redis)
		f.run()
		f.awaitWatermark()
		f.cached(1, 1)
		f.cached(2, 1)
		rdb.mark()
		must(t, f.box.Write(f.ctx, f.raise(1)))
		f.raiseUndelivered(2)
		f.awaitWatermark()
		rdb.rewind()
		f.awaitWatermark()
		f.want(1, 2)
		f.want(2, 2)
		_ = f.awaitAlert(outbox.AlertRollback, false)
		// The watermark follows the rows' marks, which come before the count.
		testserver.Eventually(t, "the replay to be counted", func() bool { return f.box.Stats().Replayed >= 2 })
		stats := f.box.Stats()
		equal(t, "rollbacks, replayed rows and clears", [3]uint64{stats.Rollbacks, stats.Replayed, stats.Clears}, [3]uint64{1, 2, 0})
		equal(t, "alerts", f.alerts.count(outbox.AlertRollback), 2)
	})
}

// afterARollback caches item 1 in a new history, and returns the former one. Its relay publishes but does
// not poll, so that the test decides when a row is marked.
func (f *fixture) afterARollback() (former int64) {
	f.t.Helper()
	f.configure(outbox.Config{PollInterval: time.Minute})
	must(f.t, f.box.Write(f.ctx, f.raise(2)))
	former = f.number("SELECT history FROM seawall_outbox")
	snapshots(f.t, f.redis).rewind()
	f.run()
	f.awaitWatermark()
	f.cached(1, 1)
	return former
}

func TestRowMarkedLateWithTheFormerHistoryIsDeliveredAgain(t *testing.T) {
	on(t, engines, func(t *testing.T, f *fixture) {
		former := f.afterARollback()
		f.raiseUndelivered(1)
		f.exec(fmt.Sprintf("UPDATE seawall_outbox SET state = 2, history = %d, state_at = %d WHERE state = 0", former, time.Now().UnixMilli()))
		f.awaitWatermark()
		f.want(1, 2)
	})
}

func TestRetryMarkedLateWithTheFormerHistoryIsDeliveredAgain(t *testing.T) {
	on(t, engines, func(t *testing.T, f *fixture) {
		former := f.afterARollback()
		f.raiseUndelivered(1)
		f.exec(fmt.Sprintf("UPDATE seawall_outbox SET state = 1, state_at = %d WHERE state = 0", time.Now().UnixMilli()+1))
		f.awaitWatermark()
		f.awaitWatermark()
		f.exec(fmt.Sprintf("UPDATE seawall_outbox SET state = 2, history = %d WHERE state = 1", former))
		f.awaitWatermark()
		f.want(1, 2)
	})
}

func TestFailingRowIsNeverMarkedBeforeItWasDue(t *testing.T) {
	on(t, engines, func(t *testing.T, f *fixture) {
		f.raiseUndelivered(1)
		due := time.Now().Add(time.Hour).UnixMilli()
		f.exec(fmt.Sprintf("UPDATE seawall_outbox SET state = 1, state_at = %d, repeat_at = 1", due))
		f.run()
		testserver.Eventually(t, "its second delete", func() bool { return f.status().Failing == 0 })
		equal(t, "the time of the mark", f.number("SELECT state_at FROM seawall_outbox WHERE state = 2"), due)
	})
}

func TestCachesAreClearedWhenAReplayWillNotDo(t *testing.T) {
	cases := map[string]struct {
		cfg        outbox.Config
		checkpoint bool
	}{
		"the rows are pruned":          {outbox.Config{Retention: time.Millisecond}, true},
		"pruned, and no checkpoint":    {outbox.Config{Retention: time.Millisecond}, false},
		"the replay would be too long": {outbox.Config{MaxReplay: 1}, true},
	}
	t.Parallel()
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			on(t, engines, func(t *testing.T, f *fixture) {
				rdb := snapshots(t, f.redis)
				f.configure(c.cfg)
				f.cached(1, 1)
				if c.checkpoint {
					stop := f.run()
					f.awaitWatermark()
					stop()
				}
				rdb.mark()
				stop := f.run()
				must(t, f.box.Write(f.ctx, f.raise(1)))
				must(t, f.box.Write(f.ctx, f.raise(2)))
				if c.cfg.Retention != 0 {
					testserver.Eventually(t, "pruning", func() bool { return f.box.Stats().Pruned == 2 })
				}
				stop()
				rdb.rewind()
				f.await(1, 1)

				stop = f.run()
				f.awaitWatermark()
				f.want(1, 2)
				stop()
				equal(t, "clears", f.box.Stats().Clears, 1)

				next := f.peer()
				next.run()
				f.awaitWatermark()
				equal(t, "clears by the next relay", next.box.Stats().Clears, 0)
			})
		})
	}
}

func TestClearCoversAMarkThatCommitsLate(t *testing.T) {
	on(t, servers, func(t *testing.T, f *fixture) {
		rdb := snapshots(t, f.redis)
		f.cached(1, 1)
		rdb.mark()
		must(t, f.box.Write(f.ctx, func(tx *outbox.Tx) error {
			tx.Invalidate(seawall.Ref{Cache: "zone", Key: "1"}, seawall.Ref{Cache: "zone", Key: "2"})
			return nil
		}))
		f.raiseUndelivered(1)
		mark := f.begin(fmt.Sprintf("UPDATE seawall_outbox SET state = 2, history = %d, state_at = %d WHERE id = 3",
			f.number("SELECT MAX(history) FROM seawall_outbox"), f.number("SELECT MAX(state_at) FROM seawall_outbox")))
		rdb.rewind()

		relay, link := f.behindRedisProxy()
		relay.configure(outbox.Config{MaxReplay: 1})
		scan := link.HoldRequest(faultproxy.Text("seawall:zone:*"))
		relay.run()
		sprung(t, scan)
		must(t, mark.Commit())
		scan.Release()
		f.awaitWatermark()
		f.want(1, 2)
	})
}

func TestNeitherAFirstStartNorAnEvictedCheckpointClears(t *testing.T) {
	on(t, engines, func(t *testing.T, f *fixture) {
		f.configure(outbox.Config{MaxReplay: 1, Retention: time.Millisecond})
		for id := range int64(3) {
			must(t, f.box.Write(f.ctx, f.raise(id+1)))
		}
		stop := f.run()
		testserver.Eventually(t, "pruning", func() bool { return f.box.Stats().Pruned == 3 })
		stop()
		must(t, f.box.Retire(f.ctx))
		equal(t, "bound to", f.status().BoundTo, "")
		f.run()
		f.awaitWatermark()
		equal(t, "clears and deliveries", f.box.Stats().Clears+f.box.Stats().Relayed, 0)
		f.noAlerts()
	})
}
