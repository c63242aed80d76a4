package cdc

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/seawall-go/seawall/internal/base/mono"
	"github.com/seawall-go/seawall/internal/entry"
	"github.com/seawall-go/seawall/internal/relay"
	"github.com/seawall-go/seawall/internal/relay/changelog"
	"github.com/seawall-go/seawall/internal/store"
)

// backlogAge is how far behind the consumer may be before it raises AlertBacklog.
const backlogAge = 10 * time.Second

// A note is a future watermark: every commit before its moment lies before end in the log.
type note struct {
	at      entry.Time // on the store's clock
	history store.History
	earlier []store.History // those that it continues
	end     uint64
	taken   mono.Instant
	// copied says that the source belongs to the database that this one was copied from.
	copied bool
}

// takeNotes also watches for a backlog, since the delivering goroutine may be the one that is stuck.
func (f *follower) takeNotes(ctx context.Context) error {
	tick := time.Tick(relay.PublishInterval)
	f.surveyed = mono.Now()
	f.caughtUp.Store(f.surveyed)
	for {
		if err := f.takeNote(ctx); err != nil {
			return err
		}
		var backlog error
		if mono.Now().Sub(f.caughtUp.Load()) > backlogAge {
			backlog = fmt.Errorf("cdc: commits from more than %v ago may be undelivered", backlogAge)
		}
		f.relay.Report(ctx, relay.AlertBacklog, backlog)
		select {
		case <-tick:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (f *follower) takeNote(ctx context.Context) error {
	n := note{taken: mono.Now()}
	survey, err := f.relay.Survey(ctx, f.identity)
	n.copied = f.isCopy(survey)
	switch {
	case n.copied:
		// This may be a clone, whose watermark would speak for commits that it never sees. So it only delivers.
		f.relay.Report(ctx, relay.AlertCopy, fmt.Errorf("this database is a copy of the source's; if it replaces that one, rebind it: %w", err))
	case errors.Is(err, ErrOtherDatabase), errors.Is(err, store.ErrClosed):
		return err
	case err != nil && n.taken.Sub(f.surveyed) > changelog.LockTimeout:
		return errReported // ending the session frees the lock for a consumer that can reach the store
	case err != nil:
		return nil
	default:
		f.relay.Report(ctx, relay.AlertCopy, nil)
	}
	f.surveyed = n.taken
	// The end is read after the clock, so it covers every commit before the note's moment.
	n.at, n.history, n.earlier = survey.Now, survey.History, survey.Earlier
	if n.end, err = f.session.End(ctx); err != nil {
		return err
	}
	select {
	case f.notes <- n:
	default:
	}
	return nil
}

// acceptQueued accepts a note and those that are waiting behind it, so that they share one publication. At a round
// trip for each, a consumer on a slow link would work its notes off more slowly than it takes them.
func (f *follower) acceptQueued(ctx context.Context, first note) error {
	behind := len(f.notes)
	err := f.accept(ctx, first)
	for ; behind > 0 && err == nil; behind-- {
		err = f.accept(ctx, <-f.notes)
	}
	return err
}

// accept queues a note. A log can't be replayed, so a new history first costs a clear, unless nothing was lost.
func (f *follower) accept(ctx context.Context, n note) error {
	switch {
	case n.history == f.state.History:
	case n.history == f.renamed:
		return nil // it was taken before a delivery found the new name
	case slices.Contains(n.earlier, f.state.History):
		f.rename(n.history)
	case !f.isPresent(ctx, n.history):
		// It was queued before a rollback. A clear for it would be void at the next delivery, and so again for each such note.
		return nil
	default:
		if err := f.clear(ctx, f.plan.caches, "the store's history changed"); err != nil {
			return err
		}
		f.state.History = n.history
		f.waiting.Reset()
		if err := f.save(ctx); err != nil {
			return err
		}
		if !n.copied {
			f.pair(ctx)
		}
	}
	f.waiting.Add(n.end, n)
	return nil
}

func (f *follower) isPresent(ctx context.Context, history store.History) bool {
	survey, err := f.hub.Survey(ctx, f.cfg.Source)
	return err == nil && survey.History == history
}

// rename moves to a history that continues the state's.
func (f *follower) rename(history store.History) {
	f.renamed, f.state.History, f.unsaved = f.state.History, history, true
	f.waiting.Reset()
}

// noteDelivery records which history has acknowledged a delivery.
func (f *follower) noteDelivery(ctx context.Context, history store.History) {
	if history == f.state.History || f.state.History == mixedHistory {
		return
	}
	if survey, err := f.hub.Survey(ctx, f.cfg.Source); err == nil && survey.History == history && survey.Continues(f.state.History) {
		f.rename(history)
		return
	}
	f.state.History = mixedHistory
	f.waiting.Reset()
}

// publish publishes the latest note that delivery has passed.
func (f *follower) publish(ctx context.Context) {
	n, ok := f.waiting.Latest(f.state.Offset)
	if !ok {
		return
	}
	f.waiting.Done()
	f.caughtUp.Store(n.taken)
	if !n.copied {
		// The relay reports a failure, and the next note makes up for it.
		_ = f.relay.Publish(ctx, store.Publication{Database: f.identity, History: n.history, At: n.at, Position: f.state.Pairing})
	}
}
