package outbox_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/internal/store/hub"
	"github.com/seawall-go/seawall/internal/testing/faultproxy"
	"github.com/seawall-go/seawall/internal/testing/testserver"
	"github.com/seawall-go/seawall/outbox"
)

func TestWriteIsReadEverywhereWithoutARelay(t *testing.T) {
	on(t, engines, func(t *testing.T, f *fixture) {
		reader := f.peer()
		reader.cached(1, 1)
		must(t, f.box.Write(f.ctx, f.raise(1)))
		reader.want(1, 2)
		equal(t, "backlog", f.status().Backlog, 0)

		t.Log("an id that was read before its row existed")
		reader.want(4, absent)
		must(t, f.box.Write(f.ctx, func(tx *outbox.Tx) error {
			tx.Invalidate(f.items.Ref(4))
			_, err := tx.Exec("INSERT INTO items VALUES (4, 7)")
			return err
		}))
		reader.want(4, 7)

		t.Log("more rows than one statement takes")
		f.exec("INSERT INTO items VALUES (1200, 1)")
		reader.cached(1200, 1)
		must(t, f.box.Write(f.ctx, func(tx *outbox.Tx) error {
			tx.Invalidate(f.refs(1200)...)
			_, err := tx.Exec(raiseSQL(1200))
			return err
		}))
		reader.want(1200, 2)
	})
}

func TestRolledBackWriteLeavesNoTrace(t *testing.T) {
	on(t, engines, func(t *testing.T, f *fixture) {
		failure := errors.New("out of stock")
		after := func(then func(*outbox.Tx) error) func(*outbox.Tx) error {
			return func(tx *outbox.Tx) error {
				must(t, f.raise(1)(tx))
				f.want(1, 1)
				return then(tx)
			}
		}
		is(t, f.box.Write(f.ctx, after(func(*outbox.Tx) error { return failure })), failure)
		is(t, f.box.Write(f.ctx, after(func(tx *outbox.Tx) error {
			tx.Invalidate(seawall.Ref{Cache: "item", Key: strings.Repeat("k", 1025)})
			return nil
		})), seawall.ErrInvalidKey)
		func() {
			defer func() { equal(t, "panic", recover(), any(failure)) }()
			_ = f.box.Write(f.ctx, after(func(*outbox.Tx) error { panic(failure) }))
		}()
		ctx, cancel := context.WithCancel(f.ctx)
		err := f.box.Write(ctx, after(func(*outbox.Tx) error { cancel(); return nil }))
		is(t, err, context.Canceled)
		equal(t, "outcome unknown", errors.Is(err, outbox.ErrOutcomeUnknown), false)
		must(t, f.begin(raiseSQL(1), f.items.Ref(1)).Rollback())

		equal(t, "rows", f.number("SELECT COUNT(*) FROM seawall_outbox"), 0)
		f.cached(1, 1)
		must(t, f.box.Write(f.ctx, f.raise(1)))
		f.want(1, 2)
	})
}

func TestInvalidateAfterTheWritePanics(t *testing.T) {
	on(t, []engine{sqlite}, func(t *testing.T, f *fixture) {
		var kept *outbox.Tx
		must(t, f.box.Write(f.ctx, func(tx *outbox.Tx) error { kept = tx; return nil }))
		defer func() { equal(t, "panicked", recover() != nil, true) }()
		kept.Invalidate(f.items.Ref(1))
	})
}

func TestWritesDuringARedisOutageSucceedAndAreDelivered(t *testing.T) {
	on(t, engines, func(t *testing.T, f *fixture) {
		writer, writerLink := f.behindRedisProxy()
		relay, relayLink := f.behindRedisProxy()
		relay.run()
		f.awaitWatermark()
		for id := range int64(3) {
			f.cached(id+1, 1)
		}
		writerLink.Cut() // for good, so that only the relay can deliver
		relayLink.Cut()
		for id := range int64(3) {
			must(t, writer.box.Write(f.ctx, writer.raise(id+1)))
			writer.want(id+1, 2)
		}
		_ = relay.awaitAlert(outbox.AlertStore, true)
		f.want(1, 1)
		equal(t, "deferred", writer.box.Stats().Deferred, 3)
		status := relay.status()
		equal(t, "backlog", status.Backlog, 3)
		equal(t, "failing", status.Failing, 0)
		equal(t, "the store's error is reported", status.StoreErr != nil, true)

		relayLink.Restore()
		f.awaitWatermark()
		for id := range int64(3) {
			f.want(id+1, 2)
		}
		_ = relay.awaitAlert(outbox.AlertStore, false)
	})
}

func TestWriterReadsItsWriteWhenItsContextEndsAfterTheCommit(t *testing.T) {
	on(t, engines, func(t *testing.T, f *fixture) {
		writer, link := f.behindRedisProxy()
		writer.cached(1, 1)
		trap := link.HoldRequest(faultproxy.Text("seawall:item:1"))
		defer trap.Release()
		ctx, cancel := context.WithCancel(f.ctx)
		done := make(chan error)
		go func() { done <- writer.box.Write(ctx, writer.raise(1)) }()
		<-trap.Sprung()
		cancel()
		must(t, <-done)
		writer.want(1, 2)
		equal(t, "backlog", f.status().Backlog, 1)
	})
}

func TestWriteReturnsWhenItsContextEndsDuringTheCommit(t *testing.T) {
	on(t, servers, func(t *testing.T, f *fixture) {
		writer, link := f.behindDatabaseProxy()
		f.cached(1, 1)
		trap := link.HoldReply(faultproxy.Commit)
		defer trap.Release()
		ctx, cancel := context.WithCancel(f.ctx)
		done := make(chan error)
		go func() { done <- writer.box.Write(ctx, writer.raise(1)) }()
		<-trap.Sprung()
		cancel()
		is(t, <-done, outbox.ErrOutcomeUnknown)
		equal(t, "unknown outcomes", writer.box.Stats().UnknownOutcomes, 1)
		f.await(1, 2)
	})
}

func TestWriteReturnsByItsDeadlineWhileItWaitsForALock(t *testing.T) {
	on(t, engines, func(t *testing.T, f *fixture) {
		holder := f.peer().begin(raiseSQL(1))
		ctx, cancel := context.WithTimeout(f.ctx, 50*time.Millisecond)
		defer cancel()
		done := make(chan error, 1)
		go func() { done <- f.box.Write(ctx, f.raise(1)) }()
		testserver.Eventually(t, "Write to return", func() bool { return len(done) == 1 })
		is(t, <-done, context.DeadlineExceeded)
		must(t, holder.Rollback())
		must(t, f.box.Write(f.ctx, f.raise(1)))
		f.want(1, 2)
	})
}

func TestCommitThatTheServerRefusesIsNotApplied(t *testing.T) {
	on(t, []engine{postgres, sqlite}, func(t *testing.T, f *fixture) {
		f.db.SetMaxOpenConns(1)
		if f.dialect == outbox.SQLite {
			f.exec("PRAGMA foreign_keys = ON")
		}
		f.exec("CREATE TABLE orders (item BIGINT REFERENCES items DEFERRABLE INITIALLY DEFERRED)")
		is(t, f.box.Write(f.ctx, func(tx *outbox.Tx) error {
			_, err := tx.Exec("INSERT INTO orders VALUES (99)")
			return err
		}), outbox.ErrNotApplied)
		must(t, f.box.Write(f.ctx, f.raise(1)))
		equal(t, "orders", f.number("SELECT COUNT(*) FROM orders"), 0)
	})
}

func TestIsolationReachesTheTransaction(t *testing.T) {
	on(t, []engine{postgres}, func(t *testing.T, f *fixture) {
		var level string
		must(t, f.box.Write(f.ctx, func(tx *outbox.Tx) error {
			return tx.QueryRow("SHOW transaction_isolation").Scan(&level)
		}, outbox.Isolation(sql.LevelSerializable)))
		equal(t, "level", level, "serializable")
	})
}

func TestOwnTransactionIsDeliveredPromptly(t *testing.T) {
	on(t, engines, func(t *testing.T, f *fixture) {
		f.cached(1, 1)
		f.raiseUndelivered(1)
		f.want(1, 1)
		f.box.Deliver(f.ctx, f.items.Ref(1))
		f.want(1, 2)
		if err := f.box.Enqueue(f.ctx, f.db, f.items.Ref(1)); err == nil {
			t.Error("Enqueue took a pool for a transaction")
		}
	})
}

func TestTrackDeliversWhatItsTransactionNamed(t *testing.T) {
	on(t, []engine{postgres}, func(t *testing.T, f *fixture) {
		conn, err := pgx.Connect(f.ctx, f.database.DSN)
		must(t, err)
		defer conn.Close(f.ctx)
		var kept *outbox.Tracker
		write := func(beforeCommit, afterCommit error) error {
			return f.box.Track(f.ctx, func(tracker *outbox.Tracker) error {
				kept = tracker
				return errors.Join(afterCommit, pgx.BeginFunc(f.ctx, conn, func(tx pgx.Tx) error {
					_, err := tx.Exec(f.ctx, raiseSQL(1))
					return errors.Join(err, tracker.Enqueue(f.ctx, outbox.ExecFunc(tx.Exec), f.items.Ref(1)), beforeCommit)
				}))
			})
		}
		f.cached(1, 1)
		must(t, write(nil, nil))
		f.cached(1, 2)
		is(t, write(sql.ErrNoRows, nil), sql.ErrNoRows)
		f.cached(1, 2)
		is(t, write(nil, sql.ErrConnDone), sql.ErrConnDone) // as if the commit's reply were lost
		f.want(1, 3)
		equal(t, "backlog", f.status().Backlog, 2)
		if kept.Enqueue(f.ctx, outbox.ExecFunc(conn.Exec), f.items.Ref(1)) == nil {
			t.Error("a Tracker took a ref that it would never deliver")
		}
	})
}

func TestNativePgxTransaction(t *testing.T) {
	on(t, []engine{postgres}, func(t *testing.T, f *fixture) {
		for i, mode := range []string{"cache_statement", "exec", "simple_protocol"} {
			conn, err := pgx.Connect(f.ctx, f.database.DSN+"&default_query_exec_mode="+mode)
			must(t, err)
			defer conn.Close(f.ctx)
			id := int64(i + 1)
			write := func(outcome error) error {
				return pgx.BeginFunc(f.ctx, conn, func(tx pgx.Tx) error {
					_, err := tx.Exec(f.ctx, raiseSQL(id))
					return errors.Join(err, f.box.Enqueue(f.ctx, outbox.ExecFunc(tx.Exec), f.items.Ref(id)), outcome)
				})
			}
			f.cached(id, 1)
			is(t, write(sql.ErrNoRows), sql.ErrNoRows)
			must(t, write(nil))
			f.box.Deliver(f.ctx, f.items.Ref(id))
			f.cached(id, 2)
			must(t, write(nil))
			f.want(id, 2)
		}
		equal(t, "backlog", f.status().Backlog, 6)

		t.Log("the relay, as it would run behind PgBouncer")
		pooled := *f.database
		pooled.DSN += "&default_query_exec_mode=simple_protocol"
		relay := f.process(&pooled, f.redis.Client(t))
		relay.run()
		f.awaitWatermark()
		for id := range int64(3) {
			f.want(id+1, 3)
		}
		relay.noAlerts()
	})
}

// stored returns what the store holds for a key.
func (f *fixture) stored(cache, key string) []byte {
	reading := hub.Of(f.store).Read(f.ctx, cache, []string{key})[0]
	must(f.t, reading.Err)
	return reading.Data
}

func TestKeysReachTheStoreByteForByte(t *testing.T) {
	on(t, engines, func(t *testing.T, f *fixture) {
		keys := []string{"", "a", "A", "a ", "\x00\xff'\\?", "é", strings.Repeat("k", 1024)}
		for _, key := range keys {
			must(t, f.begin("", seawall.Ref{Cache: "Text", Key: key}).Commit())
		}
		f.run()
		f.awaitWatermark()
		for _, key := range keys {
			equal(t, fmt.Sprintf("a marker at %.20q", key), f.stored("Text", key) != nil, true)
		}
	})
}

func TestVersionOnARowKeepsAnOlderReplicaOut(t *testing.T) {
	on(t, engines, func(t *testing.T, f *fixture) {
		for id, version := range []int64{0, 5, math.MaxInt64} {
			must(t, f.begin("", f.items.Ref(int64(id)).WithVersion(version)).Commit())
		}
		f.run()
		f.awaitWatermark()
		for id, version := range []int64{0, 5, math.MaxInt64} {
			f.items = f.cache(seawall.Config[int64, int64]{
				Load:    func(context.Context, int64) (int64, error) { return version - 1, nil },
				Version: func(n int64) int64 { return n },
			})
			if n, err := f.items.Get(f.ctx, int64(id)); err == nil {
				t.Errorf("read version %d under a floor of %d", n, version)
			}
		}
	})
}

func TestSecondDeleteOutlivesItsWriter(t *testing.T) {
	on(t, engines, func(t *testing.T, f *fixture) {
		f.items = f.cache(seawall.Config[int64, int64]{SecondDelete: time.Hour})
		f.configure(outbox.Config{Retention: time.Millisecond})
		must(t, f.box.Write(f.ctx, f.raise(1)))
		f.raiseUndelivered(2)
		must(t, f.begin("", seawall.Ref{Cache: "item", Key: "3"}).Commit())
		f.run()
		f.awaitWatermark() // they don't hold the watermark back
		testserver.Eventually(t, "the third row alone to be pruned", func() bool { return f.box.Stats().Pruned == 1 })
		equal(t, "second deletes", f.status().SecondDeletes, 2)

		// What is cached now stands for a replica's old row.
		f.cached(1, 2)
		f.cached(2, 2)
		f.exec("UPDATE items SET n = 9")
		f.awaitWatermark()
		f.want(1, 2)
		f.exec("UPDATE seawall_outbox SET repeat_at = repeat_at - 3600000")
		f.await(1, 9)
		f.await(2, 9)
		testserver.Eventually(t, "the rows to be pruned", func() bool { return f.number("SELECT COUNT(*) FROM seawall_outbox") == 0 })
	})
}

func TestRelaysNeverFailAWriter(t *testing.T) {
	hammer := func(t *testing.T, f *fixture, processes ...*fixture) {
		const writers, writes = 6, 25
		f.addItems(writers)
		for _, p := range processes {
			p.configure(outbox.Config{PollInterval: 10 * time.Millisecond, Retention: time.Millisecond, OperationRetention: time.Millisecond})
			p.run()
		}
		var wg sync.WaitGroup
		for id := int64(1); id <= writers; id++ {
			p := processes[int(id)%len(processes)]
			readThenWrite := func(tx *outbox.Tx) error {
				var n int64
				return errors.Join(tx.QueryRow(fmt.Sprint("SELECT n FROM items WHERE id = ", id)).Scan(&n), p.raise(id)(tx))
			}
			wg.Go(func() {
				for i := range writes {
					_, err := p.box.WriteOnce(f.ctx, fmt.Sprint(id, "/", i), readThenWrite)
					if err := errors.Join(err, p.box.Write(f.ctx, readThenWrite)); err != nil {
						t.Error(err)
					}
					if n, err := p.items.Get(f.ctx, id); err != nil || n != int64(3+2*i) {
						t.Errorf("read %d, %v after writing %d", n, err, 3+2*i)
					}
				}
			})
		}
		wg.Wait()
		testserver.Eventually(t, "everything to be pruned", func() bool {
			return f.number("SELECT COUNT(*) FROM seawall_outbox")+f.number("SELECT COUNT(*) FROM seawall_operations") == 0
		})
		for _, p := range processes {
			p.noAlerts()
		}
	}
	t.Parallel()
	t.Run("two processes", func(t *testing.T) {
		on(t, engines, func(t *testing.T, f *fixture) { hammer(t, f, f, f.peer()) })
	})
	t.Run("a pool of one", func(t *testing.T) {
		on(t, []engine{mysql, sqlite}, func(t *testing.T, f *fixture) {
			f.db.SetMaxOpenConns(1)
			hammer(t, f, f)
		})
	})
}
