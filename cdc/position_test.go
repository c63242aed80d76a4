package cdc_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/cdc"
	"github.com/seawall-go/seawall/internal/testing/faultproxy"
	"github.com/seawall-go/seawall/internal/testing/testserver"
	"github.com/seawall-go/seawall/redisstore"
)

func configOf(mappings ...cdc.Mapping) cdc.Config { return cdc.Config{Mappings: mappings} }

func (f *fixture) lastBinlog() string {
	files := strings.Split(f.sql("SHOW BINARY LOGS"), "\n")
	return strings.Fields(files[len(files)-1])[0]
}

// awaitRelease waits until the server has noticed that a consumer has gone.
func (f *fixture) awaitRelease() {
	query := f.pick("SELECT count(*) FROM pg_stat_activity WHERE application_name = 'seawall_cdc'",
		"FLUSH LOGS; SELECT count(*) FROM information_schema.processlist WHERE command = 'Binlog Dump'")
	testserver.Eventually(f.t, "the consumer's connections to end", func() bool { return f.sql("%s", query) == "0" })
}

func TestFirstStartClearsAndRestartResumes(t *testing.T) {
	on(t, all, func(t *testing.T, f *fixture) {
		cache := f.cache(seawall.Config[int64, int64]{})
		f.wantVersion(cache, 1, 1)
		f.sql("UPDATE items SET version = 2")
		first := f.start()
		f.wantVersion(cache, 1, 2)
		f.expect("DELETE FROM items WHERE id = 3", "item:3")
		first.stop()

		f.sql("DELETE FROM items WHERE id = 2; %s", f.pick("SELECT pg_switch_wal()", "FLUSH LOGS"))
		second := f.run(f.consumer(f.log(), cdc.Config{}))
		f.catchUp()
		if heard := strings.Join(f.forget(), " "); !strings.HasPrefix(heard, "item:2") || second.Stats().Clears > 0 {
			t.Errorf("after a restart, heard %q", heard)
		}
	})
}

func TestPositionIsNotSavedBeforeDelivery(t *testing.T) {
	on(t, all, func(t *testing.T, f *fixture) {
		proxy, stuck := f.proxiedStore()
		first := f.run(f.consumer(f.log(), cdc.Config{Store: stuck}))
		f.catchUp()
		cache := f.cache(seawall.Config[int64, int64]{})
		f.wantVersion(cache, 1, 1)
		proxy.Cut()
		f.sql("UPDATE items SET version = 2 WHERE id = 1")
		f.awaitAlert(cdc.AlertDelivery, "")
		first.stop()
		if second := f.start(); second.Stats().Clears > 0 {
			t.Error("the second consumer cleared the cache")
		}
		f.wantVersion(cache, 1, 2)
	})
}

func (f *fixture) proxiedStore() (*faultproxy.Proxy, *redisstore.Store) {
	proxy := testserver.Proxy(f.t, f.redis.Addr)
	rdb := redis.NewClient(&redis.Options{Addr: proxy.Addr()})
	s := must(redisstore.New(rdb, redisstore.Config{Prefix: "shop", Timeout: 10 * time.Second, Logger: quiet}))
	f.t.Cleanup(func() { check(errors.Join(s.Close(), rdb.Close())) })
	return proxy, s
}

func TestSecondConsumerStandsByAndTakesOver(t *testing.T) {
	on(t, all, func(t *testing.T, f *fixture) {
		first, second := f.start(), f.run(f.consumer(f.log(), cdc.Config{}))
		f.expect("DELETE FROM items WHERE id = 1", "item:1")
		if s := second.Stats(); s != (cdc.Stats{}) {
			t.Errorf("the standby has %+v", s)
		}
		first.stop()
		f.sql("DELETE FROM items WHERE id = 2")
		f.catchUp()
		if s := second.Stats(); !s.Active || s.Relayed == 0 || s.Clears > 0 || first.Stats().Active {
			t.Errorf("after the takeover, the second has %+v", s)
		}
	})
}

func TestSilentConsumerIsReplaced(t *testing.T) {
	t.Parallel()
	each(t, all, func(t *testing.T, e engine) {
		f := newFixture(t, e, e.private(t).NewDatabase(t))
		proxy := testserver.Proxy(t, f.db.Addr)
		f.run(f.consumer(openLog(f.db.Driver, f.db.Via(proxy.Addr()).DSN), cdc.Config{}))
		f.catchUp()
		proxy.Hang()
		f.sql("DELETE FROM items WHERE id = 1")
		if s := f.start().Stats(); s.Relayed != 1 || s.Clears > 0 {
			t.Errorf("the second consumer has %+v", s)
		}
		proxy.Cut()
	})
}

func TestConsumerThatCannotReachTheStoreGivesWay(t *testing.T) {
	t.Parallel()
	f := newFixture(t, pg, pg.private(t).NewDatabase(t))
	proxy, stuck := f.proxiedStore()
	// The link fails at the worst moment: no request gets through after the first watermark.
	proxy.Intercept(func(_ context.Context, chunk faultproxy.Chunk) faultproxy.Verdict {
		if !chunk.Reply && f.watermark(f.store).Valid {
			return faultproxy.Disconnect
		}
		return faultproxy.Forward
	})
	first := f.run(f.consumer(f.log(), cdc.Config{Store: stuck}))
	testserver.Eventually(t, "the first watermark", func() bool { return f.watermark(f.store).Valid })
	proxy.Cut()
	f.sql("DELETE FROM items WHERE id = 1")
	if s := f.start().Stats(); s.Relayed != 1 || s.Clears > 0 {
		t.Errorf("the second consumer has %+v", s)
	}
	testserver.Eventually(t, "the first to stand by without alerts", func() bool { return len(first.Alerts()) == 0 })
}

func TestLostPositionClearsBeforeTheWatermarkPasses(t *testing.T) {
	const slots = " FROM pg_replication_slots WHERE database = current_database()"
	on(t, all, func(t *testing.T, f *fixture) {
		losses := []func(){
			func() { f.sql("SELECT pg_drop_replication_slot(slot_name)" + slots) },
			func() { f.sql("SELECT pg_replication_slot_advance(slot_name, pg_current_wal_lsn())" + slots) },
		}
		if f.engine != pg.name {
			reset := map[string]string{my.name: "RESET BINARY LOGS AND GTIDS", maria.name: "RESET MASTER"}[f.engine]
			losses = []func(){
				func() {
					testserver.Eventually(t, "the purge", func() bool {
						return !strings.Contains(f.sql("PURGE BINARY LOGS TO '%s'; SHOW BINARY LOGS", f.lastBinlog()), "\n")
					})
				},
				func() { f.sql("%s", reset) },
				// The new binlog has the saved position's file name, and grows past it.
				func() { f.sql("DO SLEEP(1); %s; CREATE TABLE pad AS SELECT REPEAT('x', 60000) AS x", reset) },
			}
		}
		consumer, cache := f.start(), f.cache(seawall.Config[int64, int64]{})
		for i, lose := range losses {
			consumer.stop()
			f.awaitRelease()
			f.wantVersion(cache, 1, int64(i+1))
			f.sql("UPDATE items SET version = version + 1")
			if f.engine != pg.name {
				f.sql("FLUSH LOGS")
			}
			lose()

			// The clear is held up, and the watermark must wait for it.
			proxy, slow := f.proxiedStore()
			scan, lost := proxy.HoldRequest(faultproxy.Text("scan")), time.Now()
			consumer = f.run(f.consumer(f.log(), cdc.Config{Store: slow}))
			select {
			case <-scan.Sprung():
			case <-time.After(time.Minute):
				t.Fatalf("loss %d: there was no clear", i)
			}
			if time.Sleep(250 * time.Millisecond); f.passed(f.store, lost) {
				t.Fatalf("loss %d: the watermark passed the gap", i)
			}
			scan.Release()
			f.catchUp()
			f.wantVersion(cache, 1, int64(i+2))
			if f.awaitAlert(cdc.AlertLostPosition, "lost"); consumer.Stats().LostPositions != 1 {
				t.Errorf("loss %d: got %+v", i, consumer.Stats())
			}
		}
	})
}

func TestSlotThatTheServerGaveUpIsReplaced(t *testing.T) {
	t.Parallel()
	f := newFixture(t, pg, pg.private(t, "max_slot_wal_keep_size=1MB").NewDatabase(t))
	f.start().stop()
	f.awaitRelease()
	testserver.Eventually(t, "the slot to be lost", func() bool {
		return strings.HasSuffix(f.sql("UPDATE items SET version = 2; SELECT pg_switch_wal(); CHECKPOINT; SELECT wal_status FROM pg_replication_slots"), "lost")
	})
	wantFinding(t, must(cdc.Check(t.Context(), f.log(), cdc.Config{})), "slot lag", "pg_drop_replication_slot")
	f.run(f.consumer(f.log(), cdc.Config{}))
	f.expect("", "item:*")
	f.awaitAlert(cdc.AlertLostPosition, "discarded")
}

func TestUnwatchedWritesAdvanceTheSlot(t *testing.T) {
	t.Parallel()
	server := pg.private(t)
	f := newFixture(t, pg, server.NewDatabase(t))
	f.start()
	server.NewDatabase(t).CLI(t, "CREATE TABLE elsewhere AS SELECT generate_series(1, 10000)")
	f.expect("CREATE TABLE other AS SELECT generate_series(1, 10000)")
	end := f.sql("SELECT pg_current_wal_lsn()")
	testserver.Eventually(t, "the slot to let go of the log", func() bool {
		time.Sleep(200 * time.Millisecond)
		return f.sql("CHECKPOINT; SELECT restart_lsn >= '%s' FROM pg_replication_slots", end) == "t"
	})
}

func TestRollbackWhileNoConsumerRunsIsNoticed(t *testing.T) {
	f := newFixture(t, pg, pg.shared(t))
	rdb, cache := f.redis.Client(t), f.cache(seawall.Config[int64, int64]{})
	first := f.start()
	f.wantVersion(cache, 1, 1)
	check(rdb.Save(t.Context()).Err())
	f.expect("UPDATE items SET version = 2 WHERE id = 1", "item:1")
	first.stop()
	f.redis.Kill()
	f.redis.Start()
	testserver.Eventually(t, "the old value to be back", func() bool { return must(cache.Get(t.Context(), 1)) == 1 })
	f.start()
	f.wantVersion(cache, 1, 2)
}

func TestDeliveriesToAnotherPrefixDoNotCount(t *testing.T) {
	f := newFixture(t, pg, pg.shared(t))
	f.start().stop()
	cache := f.cache(seawall.Config[int64, int64]{})
	f.wantVersion(cache, 1, 1)
	f.sql("UPDATE items SET version = 2")
	mistyped, now := f.newStore("shpo"), time.Now()
	wrong := f.run(f.consumer(f.log(), cdc.Config{Store: mistyped}))
	testserver.Eventually(t, "the other prefix's watermark", func() bool { return f.passed(mistyped, now) })
	wrong.stop()
	f.start()
	f.wantVersion(cache, 1, 2)
}

func TestSourceIsBoundToOneDatabase(t *testing.T) {
	each(t, all, func(t *testing.T, e engine) {
		f := newFixture(t, e, e.shared(t))
		f.start().stop()
		// The database is the same without its position.
		f.sql("DROP TABLE seawall_cdc")
		f.start().stop()
		state := f.sql("SELECT state FROM seawall_cdc")

		f.db = e.shared(t)
		f.sql("CREATE TABLE items (id BIGINT PRIMARY KEY)")
		other := f.consumer(f.log(), cdc.Config{})
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		if err := other.Run(ctx); !errors.Is(err, cdc.ErrOtherDatabase) {
			t.Fatalf("got %v, want ErrOtherDatabase", err)
		}

		// A copy delivers, but does not publish until it is rebound.
		f.sql("CREATE TABLE seawall_cdc (id INT PRIMARY KEY, state TEXT%s); INSERT INTO seawall_cdc (id, state) VALUES (1, '%s')", f.pick("", ", fence BIGINT DEFAULT 0"), state)
		copied := f.run(other)
		f.awaitAlert(cdc.AlertCopy, "copy")
		f.sql("INSERT INTO items VALUES (9)")
		testserver.Eventually(t, "a delivery", func() bool { return copied.Stats().Relayed == 1 })
		if s := copied.Stats(); s.Publications > 0 {
			t.Errorf("the copy has %+v", s)
		}
		check(copied.Rebind(t.Context()))
		f.catchUp()

		copied.stop()
		testserver.Eventually(t, "Retire", func() bool { return copied.Retire(t.Context()) == nil })
		if f.watermark(f.store).Exists || e.name == pg.name && f.sql("SELECT count(*) FROM pg_replication_slots WHERE database = current_database()") != "0" {
			t.Error("Retire left the watermark or the slot")
		}
	})
}
