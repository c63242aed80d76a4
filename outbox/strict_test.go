package outbox_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/internal/entry"
	"github.com/seawall-go/seawall/internal/store/hub"
	"github.com/seawall-go/seawall/internal/strict"
	"github.com/seawall-go/seawall/internal/testing/faultproxy"
	"github.com/seawall-go/seawall/internal/testing/testserver"
	"github.com/seawall-go/seawall/outbox"
	"github.com/seawall-go/seawall/redisstore"
)

type itemConfig = seawall.Config[int64, int64]

// strict makes the process's items strict.
func (f *fixture) strict() *fixture {
	f.items = f.cache(itemConfig{Strict: f.box})
	return f
}

func (f *fixture) lookup(id int64) seawall.Result[int64] {
	f.t.Helper()
	r, err := f.items.Lookup(f.ctx, id)
	must(f.t, err)
	return r
}

// playCommit has a reader miss between a writer's invalidation and its commit, after which nothing is delivered.
func playCommit(writer, reader *fixture) {
	for id := range int64(3) {
		reader.cached(id+1, 1)
	}
	tx := writer.begin("UPDATE items SET n = 2", writer.refs(3)...)
	for id := range int64(3) {
		equal(reader.t, "a read under the lock", reader.lookup(id+1), seawall.Result[int64]{Value: 1, Source: seawall.FromOrigin})
	}
	must(writer.t, tx.Commit())
	for id := range int64(3) {
		reader.want(id+1, 2)
		reader.cached(id+1, 2)
	}
}

var pgBouncer = engine{"pgbouncer", outbox.Postgres, func(t testing.TB) *testserver.Database {
	return testserver.PgBouncer(t, testserver.SharedPostgres(t))
}, nil}

func TestStrictReadIsNeverBehindACommit(t *testing.T) {
	on(t, append(engines, postgres18), func(_ *testing.T, f *fixture) { playCommit(f.strict(), f.peer().strict()) })
}

func TestStrictCacheWorksOnEachTopology(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(t *testing.T) (*testserver.Database, redis.UniversalClient){
		"pgbouncer": func(t *testing.T) (*testserver.Database, redis.UniversalClient) {
			pooled := *pgBouncer.shared(t)
			pooled.DSN += "&default_query_exec_mode=cache_describe"
			return &pooled, testserver.Redis(t).Client(t)
		},
		"sentinel": func(t *testing.T) (*testserver.Database, redis.UniversalClient) {
			return postgres.shared(t), testserver.Sentinel(t).Client(t)
		},
		"cluster": func(t *testing.T) (*testserver.Database, redis.UniversalClient) {
			return postgres.shared(t), testserver.Cluster(t, 1).Client(t)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			database, rdb := start(t)
			f := newFixture(t, postgres, database, rdb).strict()
			if name != "pgbouncer" {
				f.waitForReplicas(rdb, time.Minute)
			}
			playCommit(f, f.process(database, rdb).strict())
		})
	}
}

func (f *fixture) waitForReplicas(rdb redis.UniversalClient, timeout time.Duration) {
	store, err := redisstore.New(rdb, redisstore.Config{StrictReplicas: 1, Timeout: timeout, Logger: quiet})
	must(f.t, err)
	f.t.Cleanup(func() { store.Close() })
	f.store = store
	f.configure(outbox.Config{})
	f.strict()
}

func TestStrictWriteWaitsForReplicas(t *testing.T) {
	on(t, []engine{postgres}, func(t *testing.T, f *fixture) {
		replica := f.redis.Replica(t)
		f.waitForReplicas(f.redis.Client(t), time.Minute)
		f.cached(1, 1)
		tx := f.begin(raiseSQL(1), f.items.Ref(1))
		equal(t, "the replica's entry", replica.Client(t).Get(f.ctx, "seawall:item:1").Val(), f.redis.Client(t).Get(f.ctx, "seawall:item:1").Val())
		must(t, tx.Commit())

		replica.Pause()
		f.waitForReplicas(f.redis.Client(t), time.Second)
		err := f.box.Write(f.ctx, f.raise(1))
		is(t, err, outbox.ErrNotApplied)
		contains(t, err.Error(), "StrictReplicas")
		f.want(1, 2)
	})
}

func TestStrictWriteWaitsForReplicasInAMovingOrFullCluster(t *testing.T) {
	t.Parallel()
	cluster := testserver.Cluster(t, 1)
	f, slot := newFixture(t, postgres, postgres.shared(t), cluster.Client(t)), cluster.Slot("seawall:item:1")
	f.waitForReplicas(cluster.Client(t), time.Minute)
	move := cluster.StartMove(slot)
	must(t, f.box.Write(f.ctx, f.raise(1)))
	move.Finish()

	// A lagging replica could still have the entry, and WAIT would have nothing to wait for.
	primary := cluster.Owner(slot).Client(t)
	must(t, primary.Del(f.ctx, "seawall:item:1").Err())
	must(t, primary.ConfigSet(f.ctx, "maxmemory", "1").Err())
	err := f.box.Write(f.ctx, f.raise(1))
	is(t, err, outbox.ErrNotApplied)
	contains(t, err.Error(), "is full")
}

func TestStrictMissIsAnsweredDuringADump(t *testing.T) {
	on(t, []engine{mysql, mariadb}, func(t *testing.T, f *fixture) {
		reported := make(chan error, 100)
		f.items = f.cache(itemConfig{Strict: f.box, Hooks: seawall.Hooks{OnError: func(_ string, err error) { reported <- err }}})
		dump, err := f.db.Conn(f.ctx)
		must(t, err)
		defer dump.Close()
		_, err = dump.ExecContext(f.ctx, "LOCK TABLES items READ LOCAL, seawall_locks READ LOCAL, seawall_relay READ LOCAL")
		must(t, err)
		f.want(1, 1)
		if err := <-reported; errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("the server did not end the wait itself: %v", err)
		}
		_, err = dump.ExecContext(f.ctx, "UNLOCK TABLES")
		must(t, err)
		f.cached(1, 1)
	})
}

func TestLateCallerDoesNotShareALoadThatMetTheLock(t *testing.T) {
	on(t, engines, func(t *testing.T, f *fixture) {
		var loads atomic.Int64
		loaded, resume := make(chan struct{}), make(chan struct{})
		reader := f.peer()
		reader.items = reader.cache(itemConfig{Strict: reader.box, LeaseTTL: 30 * time.Second, Load: func(ctx context.Context, id int64) (int64, error) {
			n, err := reader.load(ctx, id)
			if loads.Add(1) == 1 {
				close(loaded)
				<-resume
			}
			return n, err
		}})
		tx := f.strict().begin(raiseSQL(1), f.items.Ref(1))
		read := func() chan int64 {
			got := make(chan int64, 1)
			go func() {
				n, _ := reader.items.Get(f.ctx, 1)
				got <- n
			}()
			return got
		}
		early := read()
		<-loaded
		must(t, tx.Commit())

		// Its lease is still intact, since nothing follows the commit.
		rdb := f.redis.Client(t)
		looks := func() string {
			stats := rdb.InfoMap(f.ctx, "commandstats")
			return stats.Item("Commandstats", "cmdstat_mget") + stats.Item("Commandstats", "cmdstat_get")
		}
		before := looks()
		late := read()
		testserver.Eventually(t, "the late reader's look", func() bool { return looks() != before })
		close(resume)
		equal(t, "the early read", <-early, 1)
		equal(t, "the late read", <-late, 2)
	})
}

func TestWriteDestroysTheLeaseOfALoadThatPassedTheLock(t *testing.T) {
	on(t, engines, func(t *testing.T, f *fixture) {
		writer, first := f.peer().strict(), true
		f.items = f.cache(itemConfig{Strict: f.box, Load: func(ctx context.Context, id int64) (int64, error) {
			n, err := f.load(ctx, id)
			if first {
				first = false
				writer.raiseUndelivered(id)
			}
			return n, err
		}})
		f.want(1, 1)
		f.want(1, 2)
	})
}

// The reader's lease and load come between the commit and the invalidation that follows it.
func TestWriteSparesALeaseThatIsYoungerThanItsLock(t *testing.T) {
	on(t, []engine{postgres}, func(t *testing.T, f *fixture) {
		writer, proxy := f.behindDatabaseProxy()
		committed, done := proxy.HoldReply(faultproxy.Commit), make(chan error)
		go func() { done <- writer.strict().box.Write(f.ctx, writer.raise(1)) }()
		<-committed.Sprung()
		f.items = f.cache(itemConfig{Strict: f.box, LeaseTTL: 30 * time.Second, Load: func(ctx context.Context, id int64) (int64, error) {
			committed.Release()
			must(t, <-done)
			return f.load(ctx, id)
		}})
		f.want(1, 2)
		testserver.Eventually(t, "the fill", func() bool {
			e, _ := entry.Parse(hub.Of(f.store).Read(f.ctx, "item", []string{"1"})[0].Data)
			return e.Kind() == entry.Value
		})
	})
}

func TestWriteDestroysAnOlderLeaseThatRedisHasBroughtBack(t *testing.T) {
	on(t, []engine{postgres}, func(t *testing.T, f *fixture) {
		writer, proxy := f.behindDatabaseProxy()
		writer.strict()
		first := true
		f.items = f.cache(itemConfig{Strict: f.box, LeaseTTL: 30 * time.Second, Load: func(ctx context.Context, id int64) (int64, error) {
			n, err := f.load(ctx, id)
			if first {
				first = false
				rdb := f.redis.Client(t)
				must(t, rdb.Save(f.ctx).Err())
				committed, done := proxy.HoldReply(faultproxy.Commit), make(chan error)
				go func() { done <- writer.box.Write(f.ctx, writer.raise(1)) }()
				<-committed.Sprung()
				f.redis.Kill()
				f.redis.Start()
				equal(t, "entries", rdb.Exists(f.ctx, "seawall:item:1").Val(), 1)
				testserver.Eventually(t, "Redis", func() bool { return seawall.Invalidate(f.ctx, writer.store, seawall.Tag("other")) == nil })
				committed.Release()
				must(t, <-done)
			}
			return n, err
		}, LoadTimeout: time.Minute})
		f.want(1, 1)
		f.cached(1, 2)
	})
}

func TestEveryWayToWriteIsStrict(t *testing.T) {
	on(t, []engine{postgres, mysql}, func(t *testing.T, f *fixture) {
		writer, proxy := f.behindDatabaseProxy()
		other := writer.box
		writer.configure(outbox.Config{})
		writer.strict()
		f.strict()
		byHand := func(tx *outbox.Tx) error {
			tx.Invalidate(seawall.Ref{Cache: "item", Key: "1"})
			_, err := tx.Exec(raiseSQL(1))
			return err
		}
		for n, write := range []func() error{
			func() error { return writer.box.Write(f.ctx, writer.raise(1)) },
			func() error { return writer.box.Write(f.ctx, byHand) },
			func() error { return other.Write(f.ctx, writer.raise(1)) },
			func() error {
				_, err := writer.box.WriteOnce(f.ctx, "once", writer.raise(1))
				return err
			},
		} {
			f.cached(1, int64(n+1))
			committed, done := proxy.HoldReply(faultproxy.Commit), make(chan error)
			go func() { done <- write() }()
			<-committed.Sprung()
			f.want(1, int64(n+2))
			committed.Release()
			must(t, <-done)
		}
		equal(t, "rows that their writers have not marked", f.status().Backlog, 0)

		elsewhere, err := outbox.New(f.db, outbox.Config{Dialect: f.dialect, Store: f.store, Source: "elsewhere"})
		must(t, err)
		for _, box := range []*outbox.Outbox{elsewhere, other} {
			contains(t, box.Write(f.ctx, f.raise(1)).Error(), "another outbox")
		}
	})
}

func TestStrictWriteIsNotAppliedWithoutRedisAndReadsGoOn(t *testing.T) {
	on(t, engines, func(t *testing.T, f *fixture) {
		p, proxy := f.behindRedisProxy()
		p.strict().cached(1, 1)
		proxy.Cut()
		err := p.box.Write(f.ctx, p.raise(1))
		is(t, err, outbox.ErrNotApplied)
		is(t, err, seawall.ErrStoreUnavailable)
		contains(t, err.Error(), `"item"`, "suspend")
		applied, err := p.box.WriteOnce(f.ctx, "once", p.raise(1))
		if applied || !errors.Is(err, outbox.ErrNotApplied) {
			t.Errorf("WriteOnce: %v, %v", applied, err)
		}
		tx := p.begin(raiseSQL(1))
		is(t, p.box.Enqueue(f.ctx, tx, p.items.Ref(1)), outbox.ErrNotApplied)
		must(t, tx.Rollback())
		equal(t, "the read", p.lookup(1), seawall.Result[int64]{Value: 1, Source: seawall.FromOrigin, Bypass: seawall.BypassStoreDown})
		equal(t, "rows", f.number("SELECT COUNT(*) FROM seawall_outbox"), 0)

		must(t, p.box.Write(f.ctx, func(tx *outbox.Tx) error {
			tx.Invalidate(seawall.Tag("not-strict"))
			return nil
		}))
	})
}

func TestStrictEnqueueOnAPoolIsRefused(t *testing.T) {
	on(t, []engine{postgres}, func(t *testing.T, f *fixture) {
		err := f.strict().box.Enqueue(f.ctx, outbox.ExecFunc(f.db.ExecContext), f.items.Ref(1))
		contains(t, fmt.Sprint(err), "needs the transaction")
	})
}

func TestStrictWritersInOppositeOrdersDoNotWaitForEachOther(t *testing.T) {
	on(t, servers, func(t *testing.T, f *fixture) {
		f.strict()
		a, b := f.begin("", f.items.Ref(1)), f.begin("", f.items.Ref(2))
		must(t, f.box.Enqueue(f.ctx, a, f.items.Ref(2)))
		must(t, f.box.Enqueue(f.ctx, b, f.refs(5000)...))
		must(t, a.Commit())
		f.want(1, 1)
		equal(t, "the source while one still holds the lock", f.lookup(1).Source, seawall.FromOrigin)
		must(t, b.Rollback())
		f.cached(1, 1)
	})
}

func TestOnlyLockedKeysOfABatchGoUncached(t *testing.T) {
	on(t, servers, func(t *testing.T, f *fixture) {
		f.items = f.cache(itemConfig{Strict: f.box, LoadMany: func(ctx context.Context, ids []int64) (map[int64]int64, error) {
			rows := map[int64]int64{}
			for _, id := range ids {
				rows[id], _ = f.load(ctx, id)
			}
			return rows, nil
		}})
		tx := f.begin(raiseSQL(2), f.items.Ref(2))
		_, err := f.items.GetMany(f.ctx, []int64{1, 2, 3})
		must(t, err)
		_, err = f.items.Warm(f.ctx, func(yield func(int64, error) bool) { yield(2, nil) }, seawall.WarmConfig{})
		must(t, err)
		must(t, tx.Commit())
		testserver.Eventually(t, "the fills", func() bool { return f.items.Stats().RejectedFills == 2 })
		equal(t, "an unlocked key's source", f.lookup(3).Source, seawall.FromStore)
		f.want(2, 2)
	})
}

func TestEntryBesideAnotherSchemasIsStrictToo(t *testing.T) {
	on(t, []engine{postgres}, func(t *testing.T, f *fixture) {
		older := f.peer()
		older.items = older.cache(itemConfig{Schema: "older"})
		older.cached(1, 1)
		f.strict().cached(1, 1)
		tx := f.begin(raiseSQL(1), f.items.Ref(1))
		older.cached(1, 1)
		f.want(1, 1)
		must(t, tx.Commit())
		f.want(1, 2)
	})
}

func TestMixedFleetKeepsTheOtherPromises(t *testing.T) {
	on(t, []engine{postgres}, func(t *testing.T, f *fixture) {
		loose := f.peer()
		writer, proxy := f.behindDatabaseProxy()
		committing, done := proxy.HoldRequest(faultproxy.Commit), make(chan error)
		go func() { done <- writer.strict().box.Write(f.ctx, writer.raise(1)) }()
		<-committing.Sprung()
		loose.cached(1, 1)
		committing.Release()
		must(t, <-done)
		loose.want(1, 2)

		unlocked := func() bool {
			found, err := strict.Of(f.box).WrittenWithoutLock(f.ctx, "item", time.Minute)
			must(t, err)
			return found
		}
		equal(t, "writes without the lock", unlocked(), false)
		must(t, loose.box.Write(f.ctx, loose.raise(1)))
		f.strict().want(1, 3)
		equal(t, "writes without the lock", unlocked(), true)
	})
}

func TestStrictValueWithADependencyIsExactAndUncached(t *testing.T) {
	on(t, []engine{postgres}, func(t *testing.T, f *fixture) {
		f.cached(1, 1)
		f.exec(raiseSQL(1))
		for _, inner := range []*seawall.Cache[int64, int64]{f.items, f.peer().items} {
			var reported atomic.Pointer[error]
			f.items = f.cache(itemConfig{
				Name: "outer", Strict: f.box, Load: inner.Get,
				Hooks: seawall.Hooks{OnError: func(_ string, err error) { reported.Store(&err) }},
			})
			for range 3 {
				equal(t, "the read", f.lookup(1), seawall.Result[int64]{Value: 2, Source: seawall.FromOrigin})
			}
			contains(t, (*reported.Load()).Error(), "not cached", "reads another cache")
		}
	})
}

func TestDependentEntryFromBeforeTheRollOutIsNotServed(t *testing.T) {
	on(t, []engine{postgres}, func(t *testing.T, f *fixture) {
		before := f.peer()
		before.items = before.cache(itemConfig{Name: "outer", Load: before.items.Get})
		before.cached(1, 1)
		outer := f.cache(itemConfig{Name: "outer", Strict: f.box, Load: f.load})
		f.raiseUndelivered(1)
		f.items = outer
		f.want(1, 2)
		f.cached(1, 2)
	})
}

func TestInvalidateOfAStrictKeyIsReported(t *testing.T) {
	on(t, []engine{sqlite}, func(t *testing.T, f *fixture) {
		for _, invalidate := range []func() error{
			func() error { return f.items.Invalidate(f.ctx, 1) },
			func() error { return seawall.Invalidate(f.ctx, f.store, f.items.Ref(1)) },
		} {
			var reports atomic.Int64
			f.items = f.cache(itemConfig{Strict: f.box, Hooks: seawall.Hooks{OnError: func(string, error) { reports.Add(1) }}})
			must(t, errors.Join(invalidate(), invalidate()))
			equal(t, "reports", reports.Load(), 1)
		}
	})
}

func TestSettingsThatWouldBreakStrictAreRefused(t *testing.T) {
	on(t, []engine{sqlite}, func(t *testing.T, f *fixture) {
		for field, cfg := range map[string]itemConfig{
			"Local":                {Local: &seawall.LocalConfig{}},
			"Filter":               {Filter: &seawall.FilterConfig[int64]{Capacity: 1, Keys: func(context.Context) iter.Seq2[int64, error] { return nil }}},
			"StaleWhileRevalidate": {StaleWhileRevalidate: time.Second},
			"StaleIfError":         {StaleIfError: time.Second},
			"Fallback":             {Fallback: func(context.Context, int64, error) (int64, error) { return 0, nil }},
			"LoadPrimary":          {LoadPrimary: f.load},
			"LoadManyPrimary":      {LoadManyPrimary: func(context.Context, []int64) (map[int64]int64, error) { return map[int64]int64{}, nil }},
			"Version":              {Version: func(n int64) int64 { return n }},
			"DependsOn":            {DependsOn: func(int64) []seawall.Ref { return nil }},
			"Store":                {Store: f.peer().store},
			"Source":               {Source: "other"},
			"Strict":               {Strict: (*outbox.Outbox)(nil)},
		} {
			if cfg.Name, cfg.TTL = "item", time.Hour; cfg.Strict == nil {
				cfg.Strict = f.box
			}
			_, err := seawall.New(cfg)
			contains(t, fmt.Sprint(err), "Config."+field+" ", "Strict")
		}
		cache, err := seawall.New(itemConfig{Name: "item", TTL: time.Hour, Strict: f.box, Load: f.load})
		must(t, err)
		defer cache.Close()
		_, err = cache.Get(f.ctx, 1)
		must(t, err)
		f.cached(1, 1)
		equal(t, "loads of another cache on the outbox's store", f.items.Stats().Loads, 0)
		_, err = seawall.NewIndex(cache, seawall.IndexConfig[int64, int64, int64]{})
		contains(t, fmt.Sprint(err), "strict")
	})
}

func TestMigrateAddsTheLocksThatAStrictCacheAsksFor(t *testing.T) {
	on(t, []engine{mysql, mariadb}, func(t *testing.T, f *fixture) {
		for n, damage := range []string{"DROP TABLE seawall_locks", "DELETE FROM seawall_locks WHERE id > 9"} {
			f.exec(damage)
			p, reported := f.peer(), make(chan error, 100)
			p.items = p.cache(itemConfig{Strict: p.box, Hooks: seawall.Hooks{OnError: func(_ string, err error) { reported <- err }}})
			equal(t, "the bypass", p.lookup(1).Bypass, seawall.BypassSuspended)
			contains(t, (<-reported).Error(), "seawall_locks", "migrate")
			must(t, f.box.Migrate(f.ctx))
			must(t, p.box.Write(f.ctx, p.raise(1)))
			p.cached(1, int64(n+2))
			p.items.Close()
		}
	})
}

func TestStrictHitsOutlastTheDatabaseUnlessRedisFailsToo(t *testing.T) {
	on(t, []engine{postgres}, func(t *testing.T, f *fixture) {
		database := testserver.Proxy(t, f.database.Addr)
		f.database = f.database.Via(database.Addr())
		p, store := f.behindRedisProxy()
		failures := make(chan error, 100)
		p.items = p.cache(itemConfig{Strict: p.box, Hooks: seawall.Hooks{OnError: func(_ string, err error) { failures <- err }}})
		p.cached(1, 1)
		database.Cut()
		for range strict.Validity/time.Second + 2 {
			<-failures
			equal(t, "the source", p.lookup(1).Source, seawall.FromStore)
		}

		// Writes may have been suspended for that.
		store.Cut()
		testserver.Eventually(t, "doubt", func() bool { return !strict.Of(p.box).Believes() })
		store.Restore()
		testserver.Eventually(t, "Redis", hub.Of(p.store).Available)
		if n, err := p.items.Get(f.ctx, 1); err == nil {
			t.Errorf("a read gave %d", n)
		}
	})
}

// Redis stays up for the reader, which is the case that nothing but the suspension makes safe.
func TestSuspensionTakesWritesWithoutRedisAndKeepsReadsStrict(t *testing.T) {
	on(t, engines, func(t *testing.T, f *fixture) {
		writer, proxy := f.behindRedisProxy()
		writer.strict()
		for id := range int64(2) {
			f.strict().cached(id+1, 1)
		}
		proxy.Cut()
		operator, err := outbox.New(f.db, outbox.Config{Dialect: f.dialect, Store: hub.None{}})
		must(t, err)
		began := time.Now()
		must(t, operator.SuspendStrict(f.ctx))
		equal(t, "it has outlasted the belief of a reader that has not asked since", time.Since(began) >= strict.Validity, true)
		f.wantFinding(true, "suspended", "seawall outbox resume")
		testserver.Eventually(t, "a write", func() bool { return writer.box.Write(f.ctx, writer.raise(1)) == nil })
		equal(t, "the read", f.lookup(1), seawall.Result[int64]{Value: 2, Source: seawall.FromOrigin, Bypass: seawall.BypassSuspended})
		contains(t, writer.box.ResumeStrict(f.ctx).Error(), "stay as they are")

		resumeFails := func(why string) {
			ctx, cancel := context.WithTimeout(f.ctx, strict.Validity+2*time.Second)
			defer cancel()
			err := f.box.ResumeStrict(ctx)
			is(t, err, context.DeadlineExceeded)
			if strings.HasPrefix(err.Error(), "outbox:") { // a busy machine may not get that far
				contains(t, err.Error(), why)
			}
			f.want(1, 2)
		}
		if f.dialect == outbox.SQLite { // where an open transaction would hold up the operator's own statements
			resumeFails("no relay")
			f.run()
		} else {
			open := writer.begin(raiseSQL(2), writer.items.Ref(2))
			f.run()
			resumeFails("still open")
			must(t, open.Commit())
			f.begin("", f.items.Ref(3)) // it has not done without Redis, so nothing waits for it
		}
		must(t, f.box.ResumeStrict(f.ctx))
		is(t, writer.box.Write(f.ctx, writer.raise(1)), outbox.ErrNotApplied)
		f.cached(1, 2)
		f.cached(2, f.number("SELECT n FROM items WHERE id = 2"))
		equal(t, "findings", len(f.findings()), 0)
	})
}

func TestStrictCostsOneRoundTripForAMissOrAWriteAndNoneForAHit(t *testing.T) {
	on(t, servers, func(t *testing.T, f *fixture) {
		p, proxy := f.behindDatabaseProxy()
		var requests atomic.Int64
		// MySQL's closing of a statement has no reply, and may share a packet with what follows.
		notWaitedFor := regexp.MustCompile(`(?s)^\x05\x00\x00\x00\x19.{1,4}$`)
		proxy.Intercept(func(_ context.Context, c faultproxy.Chunk) faultproxy.Verdict {
			if !c.Reply && len(c.Data) > 0 && !notWaitedFor.Match(c.Data) {
				requests.Add(1)
			}
			return faultproxy.Forward
		})
		// The least of several leaves out new connections, and the question about suspension.
		cost := func(call func()) int64 {
			var counts []int64
			for range 9 {
				before := requests.Load()
				call()
				counts = append(counts, requests.Load()-before)
			}
			return slices.Min(counts)
		}
		measure := func() (write, miss, hit int64) {
			write = cost(func() { must(t, p.box.Write(f.ctx, p.raise(1))) })
			miss = cost(func() {
				must(t, seawall.Invalidate(f.ctx, p.store, p.items.Ref(2)))
				p.want(2, 1)
			})
			return write, miss, cost(func() { p.want(2, 1) })
		}
		write, miss, _ := measure()
		p.strict()
		strictWrite, strictMiss, strictHit := measure()
		equal(t, "more for a write, a miss and a hit", [3]int64{strictWrite - write, strictMiss - miss, strictHit}, [3]int64{1, 1, 0})
	})
}
