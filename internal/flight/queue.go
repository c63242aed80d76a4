package flight

import (
	"cmp"
	"context"
	"errors"

	"github.com/seawall-go/seawall/internal/gate"
	"github.com/seawall-go/seawall/internal/store"
)

// takeSlot waits for room in the origin's budget, for as long as any of the flights has a caller.
func (b *loadBatch) takeSlot(flights []*Flight) (*gate.Slot, error) {
	if slot := b.slot.Swap(nil); slot != nil {
		return slot, nil
	}
	ctx, cancel := context.WithCancel(b.Ctx)
	defer cancel()
	priority := gate.Foreground
	if b.background() {
		ctx, cancel = context.WithTimeout(ctx, cmp.Or(b.cfg.Gate.Wait, gate.ShortWait))
		defer cancel()
		priority = gate.Background
	} else {
		b.whenDeserted(flights, cancel)
	}
	slot, err := b.cfg.Gate.Enter(ctx, priority)
	if b.Closed() && err != nil {
		return nil, store.ErrClosed
	} else if errors.Is(err, context.DeadlineExceeded) {
		return nil, gate.ErrOverloaded
	}
	return slot, err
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

// stillWanted ends the flights whose callers have all left, and returns the others.
func (b *loadBatch) stillWanted(flights []*Flight) (wanted []*Flight) {
	var deserted []*Flight
	b.mu.Lock()
	for _, f := range flights {
		f.onDeserted = nil
		if f.callers > 0 {
			wanted = append(wanted, f)
		} else {
			deserted = append(deserted, f)
			b.remove(f) // so that no caller joins it before it fails
		}
	}
	b.mu.Unlock()
	b.fail(deserted, context.Canceled)
	return wanted
}
