package chaos

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/internal/base/lists"
	"github.com/seawall-go/seawall/internal/testing/checker"
	"github.com/seawall-go/seawall/outbox"
)

var errChangedMind = errors.New("the write is rolled back")

func (w *worker) call(name string, do func(context.Context) (applied string)) {
	ctx, cancel, r := w.newRead(0, 0, sometimesShort(writeTimeout))
	defer cancel()
	call := checker.Call{Process: w.Process, Name: name, Span: r.Span, Deadline: r.Deadline, Applied: do(ctx)}
	call.Ended = w.Epoch.now()
	w.note(func(p *page) { p.Calls = append(p.Calls, call) })
}

// clear takes one table's caches, since each costs a scan of the store.
func (w *worker) clear() {
	for _, cache := range table(rand.N(int(tables))).caches() {
		w.call("Clear", func(ctx context.Context) string {
			_ = w.caches[cache].Clear(ctx) // no read depends on it
			return ""
		})
	}
}

// write commits a change in one of the ways that an application can, and notes what it learns of
// it. The ledger tells of the writes whose outcome it does not learn.
func (w *worker) write(t table) {
	write := checker.Write{Process: w.Process, Key: t.rowToWrite(), Deleted: rand.N(4) == 0, Began: w.Epoch.now()}
	if t == named || t == strict {
		w.writeNamed(t, &write)
	} else {
		w.call("UPDATE", func(ctx context.Context) string {
			if t.change(ctx, w.db, &write) == nil {
				write.Committed = w.Epoch.now()
			}
			return ""
		})
	}
	if write.Committed == 0 {
		return
	}
	if write.Returned == 0 && t != strict && rand.N(4) == 0 {
		w.invalidate(t, &write)
	}
	w.note(func(p *page) { p.Writes = append(p.Writes, write) })
}

// writeNamed writes through the outbox.
func (w *worker) writeNamed(t table, write *checker.Write) {
	refs := lists.Map(t.caches(), func(cache int) seawall.Ref { return w.caches[cache].Ref(write.Key) })
	inTx := func(ctx context.Context, outcome error) func(*outbox.Tx) error {
		return func(tx *outbox.Tx) error {
			tx.Invalidate(refs...)
			return cmp.Or(t.change(ctx, tx, write), outcome)
		}
	}
	deferred := w.box.Stats().Deferred
	delivered := func() {
		// The count is the process's, so another writer's failure can hide an acknowledgement, but not invent one.
		if write.Committed, write.Returned = w.Epoch.now(), w.Epoch.now(); w.box.Stats().Deferred == deferred {
			write.Acked = write.Returned
		}
	}
	succeeded := func(err error) bool {
		if errors.Is(err, errChangedMind) || errors.Is(err, outbox.ErrNotApplied) {
			w.note(func(p *page) { p.Writes = append(p.Writes, *write) }) // with no time of commit
		}
		return err == nil
	}
	switch choice := rand.N(20); {
	case choice < 1:
		w.call("Write", func(ctx context.Context) string {
			succeeded(w.box.Write(ctx, inTx(ctx, errChangedMind)))
			return ""
		})
	case choice < 10:
		w.call("Write", func(ctx context.Context) string {
			if succeeded(w.box.Write(ctx, inTx(ctx, nil))) {
				delivered()
			}
			return ""
		})
	case choice < 14:
		// All the processes draw the same id in the same tick, as retries of one request would.
		write.Operation = fmt.Sprint("request-", int64(write.Began/w.Workload.Tick))
		for attempt, settled := 0, false; attempt < 2 && !settled; attempt++ {
			w.call("WriteOnce", func(ctx context.Context) string {
				applied, err := w.box.WriteOnce(ctx, write.Operation, inTx(ctx, nil))
				if settled = succeeded(err); !settled {
					return ""
				}
				if applied {
					delivered()
				}
				return write.Operation
			})
		}
	default:
		w.call("Enqueue", func(ctx context.Context) string {
			w.writeInOwnTx(ctx, t, write, refs)
			return ""
		})
	}
}

// writeInOwnTx leaves the invalidation to the relay.
func (w *worker) writeInOwnTx(ctx context.Context, t table, write *checker.Write, refs []seawall.Ref) {
	tx, err := w.db.BeginTx(ctx, nil)
	if err != nil {
		return
	}
	defer tx.Rollback()
	if t.change(ctx, tx, write) == nil && w.box.Enqueue(ctx, tx, refs...) == nil && tx.Commit() == nil {
		write.Committed = w.Epoch.now()
	}
}

// invalidate does not wait for the relay.
func (w *worker) invalidate(t table, write *checker.Write) {
	var errs error
	for _, cache := range t.caches() {
		w.call("Invalidate", func(ctx context.Context) string {
			errs = errors.Join(errs, w.caches[cache].Invalidate(ctx, write.Key))
			return ""
		})
	}
	if write.Returned = w.Epoch.now(); errs == nil {
		write.Acked = write.Returned
	}
}
