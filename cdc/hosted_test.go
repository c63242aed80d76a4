package cdc_test

import (
	"context"
	"errors"
	"iter"
	"testing"
	"time"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/internal/testing/hosted"
	"github.com/seawall-go/seawall/internal/testing/testserver"
	"github.com/seawall-go/seawall/outbox"
	"github.com/seawall-go/seawall/redisstore"
)

func TestABackupClearsNothing(t *testing.T) {
	f := newFixture(t, pg, pg.shared(t))
	first := f.start()
	cleared := first.Stats().Clears
	f.redis.Backup(t)
	f.expect("UPDATE items SET version = 2 WHERE id = 1", "item:1")
	if s := first.Stats(); s.Clears != cleared || s.Rollbacks > 0 {
		t.Errorf("the running consumer has %+v", s)
	}
	first.stop()

	f.redis.FreeBacklog(t)
	if s := f.start().Stats(); s.Clears > 0 || s.Rollbacks > 0 {
		t.Errorf("the next consumer has %+v", s)
	}
}

// strictest has the limits of Tair, Upstash and ElastiCache Serverless at once. TIME stays, because Tair's
// check of a script's text would refuse even the attempt.
func strictest() hosted.Rules {
	r := hosted.TairProxy
	r.Name, r.Replica, r.Causal, r.Replication = "strictest", true, true, hosted.Upstash.Replication
	r.ShardedChannels, r.MaxArguments = true, hosted.Serverless.MaxArguments
	return r
}

func (f *fixture) ids(ctx context.Context) iter.Seq2[int64, error] {
	return func(yield func(int64, error) bool) {
		rows, err := f.pool.QueryContext(ctx, "SELECT id FROM items")
		if err != nil {
			yield(0, err)
			return
		}
		defer rows.Close()
		for id := int64(0); rows.Next(); {
			if err := rows.Scan(&id); !yield(id, err) {
				return
			}
		}
		if err := rows.Err(); err != nil {
			yield(0, err)
		}
	}
}

func TestEverythingWorksUnderTheStrictestRules(t *testing.T) {
	for _, rules := range []hosted.Rules{hosted.Serverless, strictest()} {
		t.Run(rules.Name, func(t *testing.T) {
			service, f := hosted.Start(t, rules), newFixture(t, pg, pg.shared(t))
			service.HoldReplicas()
			process := func() *redisstore.Store {
				s := must(redisstore.New(service.Client(t), redisstore.Config{Prefix: "shop", Timeout: 10 * time.Second, Logger: quiet}))
				t.Cleanup(func() { s.Close() })
				return s
			}
			f.store = process()
			consumer := f.start()
			cache := f.cache(seawall.Config[int64, int64]{
				Store: process(), MaxStaleness: 2 * time.Second, Local: &seawall.LocalConfig{Size: 10, TTL: time.Hour},
				Filter: &seawall.FilterConfig[int64]{Capacity: 100, FalsePositiveRate: 1e-6, Keys: f.ids},
			})
			await := func(id, version int64, source seawall.Source) {
				t.Helper()
				testserver.Eventually(t, "an answer from the "+string(source), func() bool {
					result, _ := cache.Lookup(t.Context(), id)
					return result.Source == source && result.Value == version
				})
			}
			await(1, 1, seawall.FromLocal)
			await(9, 0, seawall.FromFilter)

			shard := service.ShardOf("shop:item:1")
			shard.Save()
			f.sql("UPDATE items SET version = 2 WHERE id = 1; INSERT INTO items VALUES (9, 1)")
			f.catchUp()
			f.wantVersion(cache, 9, 1)
			await(1, 2, seawall.FromLocal)

			// A failover that no connection shows brings version 1 back.
			shard.AwaitWrite("shop:!history:*")
			clears := consumer.Stats().Clears
			shard.Fail()
			shard.Recover()
			testserver.Eventually(t, "a clear", func() bool { return consumer.Stats().Clears > clears })
			f.catchUp()
			f.wantVersion(cache, 1, 2)
			f.wantVersion(cache, 9, 1)
			await(1, 2, seawall.FromLocal)

			// With the consumer dead, MaxStaleness holds until the outbox's relay takes its place.
			consumer.stop()
			f.sql("UPDATE items SET version = 3 WHERE id = 1")
			await(1, 3, seawall.FromOrigin)
			box := must(outbox.New(f.pool, outbox.Config{Dialect: outbox.Postgres, Store: f.store, Logger: quiet}))
			check(errors.Join(box.Migrate(t.Context()), box.Rebind(t.Context())))
			tx := must(f.pool.Begin())
			check(errors.Join(box.Enqueue(t.Context(), tx, cache.Ref(1)), tx.Commit()))
			ctx, stop := context.WithCancel(t.Context())
			done := make(chan error)
			go func() { done <- box.Run(ctx) }()
			defer func() { stop(); check(<-done) }()
			await(1, 3, seawall.FromLocal)
		})
	}
}
