package sim

import (
	"context"
	"errors"
	"iter"
	"strconv"
	"time"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/internal/store"
	"github.com/seawall-go/seawall/internal/strict"
	"github.com/seawall-go/seawall/internal/testing/checker"
)

var errDatabase = errors.New("the database failed")

// The rows that loaders read are the history's list of writes, so that a replica is only an older view of it.
// SQLite has the outbox's tables, and decides which transactions commit.
type database struct {
	world *world
	down  condition
}

// commit writes the next version of a row. The replica applies commits in order, each after a lag.
func (db *database) commit(c *change) {
	w := db.world
	w.log.record(func(h *checker.History, now checker.Time) {
		c.id, c.committed = len(h.Writes), true
		if w.plan.Relays == 0 {
			c.Version = int64(c.id + 1)
		}
		write := c.Write
		write.Outbox, write.Began, write.Committed = w.plan.Relays > 0, now, now
		if w.plan.Replication != noReplica {
			write.Replicated = max(now+c.lag, h.Writes[c.id-1].Replicated)
		}
		if h.Writes = append(h.Writes, write); c.disowned {
			w.fail("a write commits after it was reported as not applied: %v", write)
		}
	})
	w.log.count(commits, 1)
	w.prompt(c.Key, time.Microsecond)
	if w.plan.MaxStaleness > 0 {
		w.prompt(c.Key, w.plan.MaxStaleness+ms)
	}
	if w.plan.Suspends && w.outage.heldFor() > strict.Validity {
		w.log.count(suspendedWrites, 1)
	}
}

// acknowledge records that the store has answered an invalidation. That covers every write of the key which had
// committed when it was sent, whoever sent it, unless the write needs a higher floor.
func (db *database) acknowledge(item store.Invalidation, sent checker.Time) {
	plan := db.world.plan
	db.world.log.record(func(h *checker.History, now checker.Time) {
		for i, w := range h.Writes {
			if w.Acked == 0 && w.Committed != 0 && w.Committed < sent && item.Cache == plan.written() && item.Key == strconv.Itoa(w.Key) &&
				(plan.Replication != floorOnly || item.Floor.Valid && item.Floor.N >= w.Version) {
				h.Writes[i].Acked = now
			}
		}
	})
}

func (db *database) snapshot(replica bool) map[int]checker.Row {
	rows := map[int]checker.Row{}
	db.world.log.record(func(h *checker.History, now checker.Time) {
		for _, w := range h.Writes {
			switch {
			case replica && w.Replicated > now:
				return
			case w.Deleted:
				delete(rows, w.Key)
			default:
				rows[w.Key] = checker.Row{Key: w.Key, Version: w.Version}
			}
		}
	})
	return rows
}

// A session is one process's use of the primary or of the replica.
type session struct {
	*database
	process int
	dice    *dice
	replica bool
}

type loadBegan struct{}

// noteStart is a strict cache's OnLoad. Its load begins with the try of the lock, which comes before the query.
func (db *database) noteStart(ctx context.Context, _ seawall.LoadInfo) (context.Context, func(error)) {
	return context.WithValue(ctx, loadBegan{}, db.world.log.now()), func(error) {}
}

// query ignores its context while it waits, and then may pass off having been cut short as having
// found nothing, as a careless loader would.
func (s session) query(ctx context.Context, keys []int) (map[int]checker.Row, error) {
	w := s.world
	began, isStrict := ctx.Value(loadBegan{}).(checker.Time)
	if !isStrict {
		began = w.log.now()
	}
	defer w.log.record(func(h *checker.History, now checker.Time) {
		h.Loads = append(h.Loads, checker.Load{Process: s.process, Keys: keys, Span: checker.Span{Began: began, Ended: now}})
	})
	time.Sleep(w.delay(s.dice) / 2)
	rows := s.snapshot(s.replica)
	time.Sleep(max(w.delay(s.dice)/2, s.dice.between(ms, 60*ms)))
	switch {
	case ctx.Err() != nil && s.dice.chance(0.5):
		return nil, nil
	case s.down.holds(), w.befalls(s.dice, w.plan.LoadFailures):
		return nil, errDatabase
	}
	return rows, ctx.Err()
}

func (s session) load(ctx context.Context, key int) (checker.Row, error) {
	return one(s.loadMany)(ctx, key)
}

func (s session) loadMany(ctx context.Context, keys []int) (map[int]checker.Row, error) {
	rows, err := s.query(ctx, keys)
	found := map[int]checker.Row{}
	for _, key := range keys {
		if row, ok := rows[key]; ok {
			found[key] = row
		}
	}
	return found, err
}

func (s session) keys(ctx context.Context) iter.Seq2[int, error] {
	return func(yield func(int, error) bool) {
		rows, err := s.query(ctx, nil)
		if err != nil {
			yield(0, err)
			return
		}
		for key := range rows {
			if !yield(key, nil) {
				return
			}
		}
	}
}
