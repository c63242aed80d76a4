package outbox_test

import (
	"context"
	"iter"
	"testing"
	"time"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/internal/testing/hosted"
	"github.com/seawall-go/seawall/internal/testing/testserver"
	"github.com/seawall-go/seawall/outbox"
)

// withEverything returns a cache of the items that has a filter, a local tier and MaxStaleness.
func (f *fixture) withEverything() *seawall.Cache[int64, int64] {
	keys := func(context.Context) iter.Seq2[int64, error] {
		return func(yield func(int64, error) bool) {
			_ = yield(1, nil) && yield(2, nil) && yield(3, nil)
		}
	}
	return f.cache(seawall.Config[int64, int64]{
		MaxStaleness: time.Minute, Local: &seawall.LocalConfig{Size: 10, TTL: time.Minute},
		Filter: &seawall.FilterConfig[int64]{Capacity: 100, FalsePositiveRate: 1e-6, Keys: keys},
	})
}

func (f *fixture) awaitSource(cache *seawall.Cache[int64, int64], id, n int64, source seawall.Source) {
	f.t.Helper()
	testserver.Eventually(f.t, "an answer from the "+string(source), func() bool {
		result, _ := cache.Lookup(f.ctx, id)
		return result.Source == source && result.Value == n
	})
}

func TestAHiddenFailoverIsReplayed(t *testing.T) {
	t.Parallel()
	for _, rules := range []hosted.Rules{hosted.Serverless, hosted.EnterpriseSharded, hosted.TairProxy, hosted.Upstash} {
		t.Run(rules.Name, func(t *testing.T) {
			t.Parallel()
			service := hosted.Start(t, rules)
			service.HoldReplicas()
			f := newFixture(t, postgres, postgres.shared(t), service.Client(t))
			reader := f.process(f.database, service.Client(t))
			everything := reader.withEverything()
			f.run()
			f.awaitWatermark()
			f.cached(1, 1)
			f.cached(2, 1)
			f.awaitSource(everything, 1, 1, seawall.FromLocal)
			f.awaitSource(everything, 9, 0, seawall.FromFilter)

			shard := service.ShardOf("seawall:item:1")
			shard.Save()
			must(t, f.box.Write(f.ctx, f.raise(1)))
			f.awaitWatermark()
			f.awaitSource(everything, 1, 2, seawall.FromLocal)
			shard.AwaitWrite("seawall:!history:*")
			f.exec("UPDATE items SET n = 9 WHERE id = 2") // shows whether item 2 stays cached
			shard.Fail()
			shard.Recover()

			testserver.Eventually(t, "the relay to notice", func() bool { return f.box.Stats().Rollbacks > 0 })
			_ = f.awaitAlert(outbox.AlertRollback, false)
			f.awaitWatermark()
			f.cached(1, 2)
			f.cached(2, 1)
			f.awaitSource(everything, 1, 2, seawall.FromLocal)
			equal(t, "clears", f.box.Stats().Clears, 0)
		})
	}
}

func TestABackupIsNoRollback(t *testing.T) {
	on(t, []engine{postgres}, func(t *testing.T, f *fixture) {
		f.configure(outbox.Config{MaxReplay: 1, Retention: time.Millisecond})
		stop := f.run()
		f.awaitWatermark()
		f.cached(2, 1)
		f.redis.Backup(t)
		must(t, f.box.Write(f.ctx, f.raise(1)))
		f.awaitWatermark()
		testserver.Eventually(t, "pruning", func() bool { return f.box.Stats().Pruned == 1 })
		stop()

		f.redis.FreeBacklog(t)
		next := f.peer()
		next.run()
		next.awaitWatermark()
		for _, relay := range []*fixture{f, next} {
			equal(t, "rollbacks and clears", relay.box.Stats().Rollbacks+relay.box.Stats().Clears, 0)
			relay.noAlerts()
		}
	})
}
