package flight

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"github.com/seawall-go/seawall/internal/base/lists"
	"github.com/seawall-go/seawall/internal/entry"
	"github.com/seawall-go/seawall/internal/gate"
	"github.com/seawall-go/seawall/internal/store"
)

// takeSlot waits for room in the origin's budget, for as long as any of the flights has a caller.
func (b *loadBatch) takeSlot(flights []*Flight) (*gate.Slot, error) {
	if slot := b.slot.Swap(nil); slot != nil {
		return slot, nil
	}
	if !b.background() {
		if slot := b.cfg.Gate.TryEnter(); slot != nil {
			return slot, nil
		}
	}
	ctx, cancel := context.WithCancel(b.Ctx)
	defer cancel()
	if !b.background() {
		b.yield(flights, (*Flight).contested)
		b.whenDeserted(flights, cancel)
	}
	slot, err := b.queue(ctx, flights)
	if b.Closed() && err != nil {
		return nil, store.ErrClosed
	} else if errors.Is(err, context.DeadlineExceeded) {
		return nil, gate.ErrOverloaded
	}
	return slot, err
}

// queue waits at the batch's own priority, until one of the flights is nested.
func (b *loadBatch) queue(ctx context.Context, flights []*Flight) (*gate.Slot, error) {
	usual, leave := context.WithCancel(ctx)
	defer leave()
	if !b.whenNested(flights, leave) {
		priority := gate.Foreground
		if b.background() {
			priority = gate.Background
			var cancel context.CancelFunc
			usual, cancel = context.WithTimeout(usual, cmp.Or(b.cfg.Gate.Wait, gate.ShortWait))
			defer cancel()
		}
		if slot, err := b.cfg.Gate.EnterBy(usual, priority, b.deadline); err == nil || !b.anyNested(flights) {
			return slot, err
		}
	}
	return b.cfg.Gate.EnterBy(ctx, gate.Nested, b.deadline)
}

// whenDeserted calls giveUp once none of the flights has a caller. Until stillWanted is called, no caller can
// join a flight that has lost its last.
func (b *loadBatch) whenDeserted(flights []*Flight, giveUp func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	wanted := len(flights)
	deserted := func(f *Flight) {
		b.remove(f)
		wanted--
		if wanted == 0 {
			giveUp()
		}
	}
	for _, f := range flights {
		f.onDeserted = deserted
		if f.callers == 0 {
			deserted(f)
		}
	}
}

// leave takes a caller off a flight that has not ended.
func (g *Group) leave(f *Flight) {
	g.mu.Lock()
	defer g.mu.Unlock()
	f.callers--
	if f.callers == 0 && f.onDeserted != nil {
		f.onDeserted(f)
	}
}

// yield releases the leases of flights that must queue, and that pick chooses with the mutex held. Another
// process that wants the same key may have room for it. The flights keep their places.
func (b *loadBatch) yield(flights []*Flight, pick func(*Flight) bool) {
	var releases []store.Settlement
	b.mu.Lock()
	for _, f := range flights {
		if f.leased() && f.reclaims < maxTurns && pick(f) {
			releases = append(releases, store.Settlement{Key: f.Text, Lease: f.lease, Action: store.Release})
			f.yielded, f.granted = true, stamp{}
		}
	}
	b.mu.Unlock()
	if len(releases) > 0 {
		b.Store.Settle(b.ctx, b.name, releases)
	}
}

func (f *Flight) queued() bool { return f.onDeserted != nil }

// contested reports whether the flight has waited for another's lease.
func (f *Flight) contested() bool { return f.holder.Until != 0 }

// mayReclaim reports whether a flight lacks a lease only because others wanted it too.
func (f *Flight) mayReclaim(slot *gate.Slot) bool {
	return f.yielded || f.direct && f.turns >= maxTurns && f.reclaims < maxTurns && slot.Queued()
}

// reclaim asks for leases again, with a slot in hand, so that processes that all have a backlog share their keys out.
func (b *loadBatch) reclaim(flights []*Flight, slot *gate.Slot) {
	var ready, asking []*Flight
	b.mu.Lock()
	for _, f := range flights {
		if !f.mayReclaim(slot) {
			ready = append(ready, f)
			continue
		}
		f.yielded, f.direct, f.turns, f.reclaims = false, false, 0, f.reclaims+1
		f.holder = entry.Lease{}
		f.leaseLost.Store(false)
		f.drawToken() // the release of its old lease may still be on its way
		asking = append(asking, f)
	}
	b.mu.Unlock()
	won, waiting := b.lease(asking, nil)
	if len(waiting) > 0 {
		var wait sync.WaitGroup
		defer wait.Wait()
		wait.Go(func() { b.await(nil, waiting) })
	}
	ready = append(ready, won...)
	// The new claims may have found markers.
	if calls := b.plan(ready); len(calls) == 1 {
		b.query(calls[0], slot)
	} else {
		slot.Leave()
		b.load(ready)
	}
}

// stillWanted ends the flights whose callers have all left, and returns the others.
func (b *loadBatch) stillWanted(flights []*Flight) []*Flight {
	var deserted []*Flight
	b.mu.Lock()
	for _, f := range flights {
		f.onDeserted = nil
		if f.callers == 0 {
			deserted = append(deserted, f)
			b.remove(f) // so that no caller joins it before it fails
		}
	}
	wanted := lists.Filter(flights, func(f *Flight) bool { return f.callers > 0 })
	b.mu.Unlock()
	b.fail(deserted, context.Canceled)
	return wanted
}
