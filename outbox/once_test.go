package outbox_test

import (
	"context"
	"database/sql"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/seawall-go/seawall/internal/testing/faultproxy"
	"github.com/seawall-go/seawall/internal/testing/testserver"
	"github.com/seawall-go/seawall/outbox"
)

func (f *fixture) once(id string, wantApplied bool, opts ...outbox.WriteOption) {
	f.t.Helper()
	applied, err := f.box.WriteOnce(f.ctx, id, f.raise(1), opts...)
	must(f.t, err)
	equal(f.t, "applied", applied, wantApplied)
}

func TestTenConcurrentRetriesApplyOnce(t *testing.T) {
	on(t, engines, func(t *testing.T, f *fixture) {
		processes := []*fixture{f, f.peer()}
		failure := errors.New("the first try fails")
		for round, level := range []sql.IsolationLevel{sql.LevelDefault, sql.LevelSerializable} {
			before := int64(round + 1)
			f.cached(1, before)
			var runs, applications, failures atomic.Int64
			var wg sync.WaitGroup
			for i := range 11 {
				p := processes[i%2]
				wg.Go(func() {
					applied, err := p.box.WriteOnce(f.ctx, level.String(), func(tx *outbox.Tx) error {
						if err := p.raise(1)(tx); err != nil || runs.Add(1) > 1 {
							return err
						}
						return failure
					}, outbox.Isolation(level))
					if errors.Is(err, failure) {
						failures.Add(1)
						return
					}
					if applied {
						applications.Add(1)
					}
					if n, readErr := p.items.Get(f.ctx, 1); err != nil || readErr != nil || n != before+1 {
						t.Errorf("WriteOnce: %v; then read %d, %v", err, n, readErr)
					}
				})
			}
			wg.Wait()
			equal(t, "runs, failures and applications", [3]int64{runs.Load(), failures.Load(), applications.Load()}, [3]int64{2, 1, 1})
			equal(t, "n", f.number("SELECT n FROM items WHERE id = 1"), before+1)
		}
	})
}

func TestOperationIDsAndFingerprintsCompareAsBytes(t *testing.T) {
	on(t, engines, func(t *testing.T, f *fixture) {
		for _, applied := range []bool{true, false} {
			for _, id := range []string{"a", "A", "a ", "á", "a\x00", "\xff", strings.Repeat("x", 255)} {
				f.once(id, applied, outbox.Fingerprint([]byte("request")))
			}
		}
		for _, opts := range [][]outbox.WriteOption{nil, {outbox.Fingerprint([]byte("Request"))}} {
			_, err := f.box.WriteOnce(f.ctx, "a", f.raise(1), opts...)
			is(t, err, outbox.ErrOperationReused)
		}
		for _, id := range []string{"", strings.Repeat("y", 256)} {
			if _, err := f.box.WriteOnce(f.ctx, id, f.raise(1)); err == nil {
				t.Errorf("an id of %d bytes was taken", len(id))
			}
		}
		f.want(1, 8)
	})
}

func TestRetryDeliversWhatTheFirstCallDidNot(t *testing.T) {
	on(t, engines, func(t *testing.T, f *fixture) {
		f.cached(1, 1)
		first, link := f.behindRedisProxy()
		link.Cut()
		first.once("op", true)
		f.want(1, 1)
		f.once("op", false)
		f.want(1, 2)
	})
}

func TestLostReplyToACommitIsFoundApplied(t *testing.T) {
	on(t, servers, func(t *testing.T, f *fixture) {
		writer, link := f.behindDatabaseProxy()
		writer.configure(outbox.Config{ConfirmTimeout: time.Minute})
		f.cached(1, 1)
		trap := link.DropReply(faultproxy.Commit)
		writer.once("op", true)
		<-trap.Sprung()
		f.want(1, 2)
		writer.once("op", false)

		t.Log("Write can't tell, and invalidates in case")
		link.DropReply(faultproxy.Commit)
		is(t, writer.box.Write(f.ctx, writer.raise(1)), outbox.ErrOutcomeUnknown)
		f.want(1, 3)
	})
}

func TestLostCommitIsFoundNotApplied(t *testing.T) {
	on(t, servers, func(t *testing.T, f *fixture) {
		writer, link := f.behindDatabaseProxy()
		writer.configure(outbox.Config{ConfirmTimeout: time.Minute})
		link.DropRequest(faultproxy.Commit)
		_, err := writer.box.WriteOnce(f.ctx, "op", writer.raise(1))
		is(t, err, outbox.ErrNotApplied)
		equal(t, "outcome unknown", errors.Is(err, outbox.ErrOutcomeUnknown), false)
		f.want(1, 1)
		writer.once("op", true)
		f.want(1, 2)
	})
}

func TestCommitWhoseRecordMayHaveBeenPrunedIsNotCalledNotApplied(t *testing.T) {
	on(t, servers, func(t *testing.T, f *fixture) {
		cfg := outbox.Config{OperationRetention: time.Millisecond, ConfirmTimeout: time.Minute}
		writer, link := f.behindDatabaseProxy()
		writer.configure(cfg)
		reply, done := link.HoldReply(faultproxy.Commit), make(chan error, 1)
		defer reply.Release()
		go func() {
			_, err := writer.box.WriteOnce(f.ctx, "op", writer.raise(1))
			done <- err
		}()
		<-reply.Sprung()
		f.configure(cfg)
		f.run()
		testserver.Eventually(t, "the pruning", func() bool { return f.number("SELECT COUNT(*) FROM seawall_operations") == 0 })
		link.DropConnections()
		is(t, <-done, outbox.ErrOutcomeUnknown)
		f.want(1, 2)
	})
}

// The client's connection breaks while its COMMIT is held further along the way, so the server still
// has the transaction open when WriteOnce asks.
func TestCommitThatMayStillLandIsNeverCalledNotApplied(t *testing.T) {
	on(t, servers, func(t *testing.T, f *fixture) {
		far, farLink := f.behindDatabaseProxy()
		writer, nearLink := far.behindDatabaseProxy()
		type result struct {
			applied bool
			err     error
		}
		interrupt := func(id string) (*faultproxy.Trap, chan result) {
			commit, done := farLink.HoldRequest(faultproxy.Commit), make(chan result, 1)
			go func() {
				applied, err := writer.box.WriteOnce(f.ctx, id, writer.raise(1))
				done <- result{applied, err}
			}()
			<-commit.Sprung()
			return commit, done
		}

		writer.configure(outbox.Config{ConfirmTimeout: 300 * time.Millisecond})
		commit, done := interrupt("lands after the check")
		nearLink.DropConnections()
		is(t, (<-done).err, outbox.ErrOutcomeUnknown)
		commit.Release()
		writer.once("lands after the check", false)
		f.cached(1, 2)

		writer.configure(outbox.Config{ConfirmTimeout: time.Minute})
		commit, done = interrupt("lands during the check")
		asked := make(chan struct{})
		ask := sync.OnceFunc(func() { close(asked) })
		defer farLink.Intercept(func(_ context.Context, chunk faultproxy.Chunk) faultproxy.Verdict {
			if chunk.Matches(faultproxy.Text("lands during the check")) {
				ask()
			}
			return faultproxy.Forward
		})()
		nearLink.DropConnections()
		<-asked
		commit.Release()
		equal(t, "result", <-done, result{applied: true})
		f.want(1, 3)
	})
}
