package drill

import (
	"context"
	"sync"
	"time"

	"github.com/seawall-go/seawall/internal/base/mono"
)

// These drills are about a store that fails.

var outage = Drill{
	name: "outage", story: "The cache store dies, and later hangs", headline: peak, clients: failFastClients,
	play: func(ctx context.Context, t *trial) error {
		rows := ids(1, hotRows)
		t.prime(ctx, rows)
		for _, f := range []fault{dead, hung} {
			t.store.fail(f)
			t.measure(ctx, func() { t.readEach(ctx, rows, hotRows) })
			t.store.restart()
			t.expectHitsAgain(ctx, rows[0])
		}
		return nil
	},
}

const (
	hiccupRate   = 8000 // reads a second
	hiccupReads  = hiccupRate * 3 / 2
	hiccupStart  = hiccupRate / 4         // the read at which the store stops
	hiccupLength = 300 * time.Millisecond // longer than Seawall's default timeout
	// hiccupRows is more than are read during the stall, so that those reads share no load.
	hiccupRows = 3000
)

// One instance takes all of hiccup's reads. Spread over the fleet, they would fit in even a short queue.
var hiccup = Drill{
	name: "hiccup", story: "The cache store stops for 300 ms", headline: failedReads,
	alone: true, clients: defaultClients, queryDelay: 10 * time.Millisecond,
	play: func(ctx context.Context, t *trial) (err error) {
		if err := t.create(ctx, ids(productCount+1, hiccupRows-productCount)); err != nil {
			return err
		}
		rows := ids(1, hiccupRows)
		t.prime(ctx, rows)
		var stall sync.WaitGroup
		t.measure(ctx, func() {
			err = t.readSteadily(ctx, rows, hiccupReads, hiccupRate, func(number int) error {
				if number == hiccupStart {
					t.store.fail(hung)
					stall.Go(func() {
						_ = mono.Sleep(ctx, hiccupLength)
						t.store.resume()
					})
				}
				return nil
			})
		})
		stall.Wait()
		t.expectHitsAgain(ctx, rows[0])
		return err
	},
}

func (t *trial) expectHitsAgain(ctx context.Context, id int64) {
	resumed := t.everyInstance(ctx, func(instance int) bool {
		before := t.origin.queries.Load()
		return t.read(ctx, instance, id).right() && t.origin.queries.Load() == before
	})
	t.expect(resumed, "caching had not resumed %v after the store came back", waitLimit)
}
