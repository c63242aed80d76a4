package cdc

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/seawall-go/seawall/internal/base/mono"
	"github.com/seawall-go/seawall/internal/relay"
	"github.com/seawall-go/seawall/internal/relay/changelog"
	"github.com/seawall-go/seawall/internal/store"
)

const (
	batchSize = 1000

	saveInterval = time.Second
	// idleSaveInterval is longer, because each save moves the log, and so calls for the next.
	idleSaveInterval = 5 * time.Second
	maxVisiblePoll   = 20 * time.Millisecond
)

// A follower is one session's work. One goroutine reads the log into items, one takes notes of its
// end, and one, which owns the last group of fields, delivers, publishes and saves.
type follower struct {
	*Consumer
	session  changelog.Session
	identity string
	warned   map[string]bool
	worked   bool

	items chan item
	notes chan note
	// caughtUp is when the latest note that delivery has passed was taken.
	caughtUp mono.Atomic
	surveyed mono.Instant // when takeNotes last reached the store

	state   state
	renamed store.History // the one that state.History continues, if any
	savedAt mono.Instant
	unsaved bool                      // something was delivered since
	waiting relay.Notes[uint64, note] // all taken in state.History
	visible func(tx uint64) bool
}

// An item is an invalidation, a clear of the invalidation's cache, or a position.
type item struct {
	store.Invalidation
	tx       uint64
	whyClear string
	reached  changelog.Position
}

func (i item) isPosition() bool { return i.Cache == "" }

// A sink applies the mappings to what the session reads.
type sink struct {
	*follower
	ctx context.Context
}

func (s *sink) put(i item) {
	select {
	case s.items <- i:
	case <-s.ctx.Done():
	}
}

func (s *sink) Row(tx uint64, table int, before, after []changelog.Value) {
	s.rows.Add(1)
	for i := range min(len(before), len(after)) {
		if after[i].Kind == changelog.Unknown { // a log may leave out what an update did not change
			after[i] = before[i]
		}
	}
	for _, r := range s.plan.rules[table] {
		invalidations, err := r.invalidations(before, after)
		if err != nil {
			s.put(item{Invalidation: store.Invalidation{Cache: r.Cache}, tx: tx, whyClear: err.Error()})
		}
		for _, invalidation := range invalidations {
			s.put(item{Invalidation: invalidation, tx: tx})
		}
	}
}

func (s *sink) Clear(tx uint64, table int, why string) {
	for _, r := range s.plan.rules[table] {
		s.put(item{Invalidation: store.Invalidation{Cache: r.Cache}, tx: tx, whyClear: why})
	}
}

// Reached must not pass on a position once put may have dropped something before it.
func (s *sink) Reached(at changelog.Position) {
	if s.ctx.Err() == nil {
		s.put(item{reached: at})
	}
}

// deliver is the loop that owns the state.
func (f *follower) deliver(ctx context.Context) error {
	batch := make([]item, 0, batchSize)
	for {
		var err error
		select {
		case <-ctx.Done():
			return ctx.Err()
		case n := <-f.notes:
			f.visible = nil // transaction ids wrap around, so an old test must not be kept
			err = f.acceptQueued(ctx, n)
		case first := <-f.items:
			for batch = append(batch[:0], first); len(batch) < batchSize && len(f.items) > 0; {
				batch = append(batch, <-f.items)
			}
			err = f.deliverVisible(ctx, batch)
		}
		if err != nil {
			return err
		}
		f.publish(ctx)
		if age := mono.Now().Sub(f.savedAt); age > idleSaveInterval || f.unsaved && age > saveInterval {
			if err := f.save(ctx); err != nil {
				return err
			}
		}
	}
}

// deliverVisible delivers items in order, each once its transaction is visible. Otherwise:
//
//  1. A commit is in the log, and waits for a synchronous standby.
//  2. The consumer invalidates the row.
//  3. A reader misses, still sees the old row, and fills.
//  4. The commit becomes visible, and nothing invalidates the row again.
func (f *follower) deliverVisible(ctx context.Context, batch []item) (err error) {
	hidden := func(i item) bool { return !i.isPosition() && (f.visible == nil || !f.visible(i.tx)) }
	for pause := time.Duration(0); len(batch) > 0; pause = min(2*pause+time.Millisecond/2, maxVisiblePoll) {
		if pause > 0 {
			if err := mono.Sleep(ctx, pause); err != nil {
				return err
			}
		}
		if slices.ContainsFunc(batch, hidden) {
			if f.visible, err = f.session.Visible(ctx); err != nil {
				return err
			}
		}
		n := slices.IndexFunc(batch, hidden)
		if n < 0 {
			n = len(batch)
		}
		if err := f.send(ctx, batch[:n]); err != nil {
			return err
		}
		batch = batch[n:]
	}
	return nil
}

// send delivers items, and only then advances the position.
func (f *follower) send(ctx context.Context, items []item) error {
	changes := make([]relay.Change, 0, len(items))
	var cleared []string
	at := f.state.position()
	for _, i := range items {
		switch {
		case i.isPosition():
			if i.reached.Offset > at.Offset {
				at = i.reached
			}
		case i.whyClear == "":
			changes = append(changes, relay.Change{Invalidation: i.Invalidation})
		case !slices.Contains(cleared, i.Cache):
			cleared = append(cleared, i.Cache)
			if err := f.clear(ctx, []string{i.Cache}, i.whyClear); err != nil {
				return err
			}
		}
	}
	if len(changes) > 0 {
		history, err := f.relay.Deliver(ctx, changes)
		if err != nil {
			return err
		}
		f.noteDelivery(ctx, history)
	}
	f.state.Epoch, f.state.Offset = at.Epoch, at.Offset
	f.unsaved = f.unsaved || len(changes)+len(cleared) > 0
	return nil
}

// clear empties caches, however long the store takes to allow it.
func (f *follower) clear(ctx context.Context, caches []string, why string) error {
	for _, cache := range caches {
		for failures := 1; ; failures++ {
			err := f.relay.Clear(ctx, []string{cache}, why)
			if errors.Is(err, store.ErrClosed) {
				return err
			}
			if f.relay.Report(ctx, relay.AlertDelivery, err); err == nil {
				break
			}
			if err := mono.Sleep(ctx, relay.Backoff(failures)); err != nil {
				return err
			}
		}
	}
	return nil
}

func (f *follower) save(ctx context.Context) error {
	if err := f.session.Save(ctx, f.state.encode(), f.state.position()); err != nil {
		return fmt.Errorf("cdc: saving the position: %w", err)
	}
	f.savedAt, f.unsaved = mono.Now(), false
	return nil
}
