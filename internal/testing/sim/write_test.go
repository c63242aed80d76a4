package sim

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/internal/testing/checker"
	"github.com/seawall-go/seawall/outbox"
)

// A change is one try at writing a row.
type change struct {
	checker.Write
	lag time.Duration // of the replica

	// The journal's mutex guards these.
	committed, disowned bool
	id                  int // in the history, once it has committed
}

func (p *process) write(d *dice, key int, timeout time.Duration) {
	c := &change{Write: checker.Write{Process: p.id, Key: key, Deleted: d.chance(0.3)}, lag: d.between(10*ms, longestDelay)}
	p.prompt(key, d.between(100*time.Microsecond, 100*ms))
	switch choice := d.float(); {
	case p.box == nil:
		p.db.commit(c)
		p.invalidate(d, c, timeout)
	case choice < 0.3:
		err := p.call("Write", timeout, func(ctx context.Context) error {
			return p.box.Write(p.recording(ctx, c), func(tx *outbox.Tx) error { return p.updateIn(ctx, tx, c) })
		})
		p.conclude(c, err == nil, err)
	case choice < 0.45:
		p.writeOnce(d, *c, timeout)
	case choice < 0.85:
		p.enqueue(d, c, timeout) // which leaves the invalidation to the relay
	case p.enqueue(d, c, timeout):
		p.invalidate(d, c, timeout)
	}
}

// recording returns a context whose transaction puts the change in the history if it commits.
func (p *process) recording(ctx context.Context, c *change) context.Context {
	return onCommit(ctx, func() { p.db.commit(c) })
}

type transaction interface {
	QueryRowContext(context.Context, string, ...any) *sql.Row
}

// update is a write's own statement. It takes the next version, and returns what is to be invalidated.
func (p *process) update(ctx context.Context, tx transaction, c *change) (seawall.Ref, error) {
	err := tx.QueryRowContext(ctx, "UPDATE versions SET last = last + 1 RETURNING last + ?", p.plan.Keys+coldKeys).Scan(&c.Version)
	switch {
	case p.source != nil:
		return p.source.Ref(c.Key), err
	case p.plan.Dependence != independent:
		return sourceRef(c.Key), err
	case p.plan.Replication == floorOnly:
		return p.cache.Ref(c.Key).WithVersion(c.Version), err
	}
	return p.cache.Ref(c.Key), err
}

func (p *process) updateIn(ctx context.Context, tx *outbox.Tx, c *change) error {
	ref, err := p.update(ctx, tx, c)
	tx.Invalidate(ref)
	return err
}

// conclude holds the outbox to what it has said of a change.
func (p *process) conclude(c *change, applied bool, err error) {
	p.log.record(func(h *checker.History, now checker.Time) {
		c.disowned = !applied && !errors.Is(err, outbox.ErrOutcomeUnknown)
		switch {
		case applied && c.committed:
			h.Writes[c.id].Returned = now
		case applied:
			p.fail("a write is reported as applied, and has not committed: %v", c.Write)
		case c.disowned && c.committed:
			p.fail("a write is reported as not applied (%v), and has committed: %v", err, h.Writes[c.id])
		}
	})
}

// writeOnce retries until it has an answer, and now and then after that, as if the answer had been lost.
func (p *process) writeOnce(d *dice, first change, timeout time.Duration) {
	first.Operation = fmt.Sprint(p.id, " at ", p.log.now())
	for again := true; again; time.Sleep(d.between(ms, 100*ms)) {
		c := first
		ctx, cancel, r := p.begin(c.Key, timeout)
		applied, err := p.box.WriteOnce(p.recording(ctx, &c), c.Operation, func(tx *outbox.Tx) error { return p.updateIn(ctx, tx, &c) })
		cancel()
		p.conclude(&c, applied, err)
		call := checker.Call{Process: p.id, Name: "WriteOnce", Span: r.Span, Deadline: r.Deadline}
		if err == nil {
			call.Applied = c.Operation
		}
		if p.log.call(call); err == nil && !applied {
			p.log.count(repeatedOperations, 1)
		}
		again = (err != nil || d.chance(0.3)) && p.storm.holds() && !p.link.dead.Load()
	}
}

// enqueue writes in a transaction of its own, and reports whether that committed.
func (p *process) enqueue(d *dice, c *change, timeout time.Duration) bool {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	p.log.count(calls, 1)
	tx, err := p.pool.BeginTx(p.recording(ctx, c), nil)
	if err != nil {
		return false
	}
	defer tx.Rollback()
	ref, err := p.update(ctx, tx, c)
	if err != nil || p.box.Enqueue(ctx, tx, ref) != nil {
		return false
	}
	time.Sleep(d.between(ms, 100*ms)) // the rest of the transaction
	return d.chance(0.9) && tx.Commit() == nil
}

// invalidate follows a commit.
func (p *process) invalidate(d *dice, c *change, timeout time.Duration) {
	time.Sleep(p.delay(d))
	clears := p.plan.Dependence != independent && slices.Contains(p.plan.Upsets, clearCache) && d.chance(0.3)
	err := p.call("Invalidate", timeout, func(ctx context.Context) error {
		switch {
		case clears:
			return p.hub.Clear(ctx, sourceName)
		case p.plan.Dependence != independent:
			return seawall.Invalidate(ctx, p.hub.Handle(), sourceRef(c.Key))
		case p.plan.Replication == floorOnly:
			return p.cache.InvalidateVersion(ctx, c.Key, c.Version)
		}
		return p.cache.Invalidate(ctx, c.Key)
	})
	if err != nil && clears {
		return // nothing retries it, or bypasses the key
	}
	p.log.record(func(h *checker.History, now checker.Time) {
		w := &h.Writes[c.id]
		if w.Returned = now; err == nil && w.Acked == 0 {
			w.Acked = now
		}
	})
}
