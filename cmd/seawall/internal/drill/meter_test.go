package drill

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

// These tests play drills in fake time, where the figures don't depend on the machine.

func bothSides(t *testing.T, d Drill) (plain, guarded Figures) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		s := embeddedEnv(t)
		plain = play(t, s, d, plainSide).meter.read()
		played := play(t, s, d, seawallSide)
		if guarded = played.meter.read(); len(played.broken) > 0 {
			t.Errorf("Seawall broke %q", played.broken)
		}
	})
	return plain, guarded
}

func TestFloodWaitsAtThePoolAndHoldsUpOtherQueries(t *testing.T) {
	plain, guarded := bothSides(t, massExpiry)
	if plain.PeakOrigin != 2*hotRows || plain.PeakDatabase != budget || guarded.PeakDatabase != budget {
		t.Errorf("want all of plain's queries started, and %d at the database on each side: %+v and %+v", budget, plain, guarded)
	}
	// Behind the budget, a query waits only for those that have a connection.
	if one := millis(usualQueryDelay); plain.PoolWaitP99Millis <= one || guarded.PoolWaitP99Millis > one {
		t.Errorf("want only plain's other queries to wait for more than one query: %+v and %+v", plain, guarded)
	}
}

func TestHiccupStallsBothSidesAndFailsNoRead(t *testing.T) {
	plain, guarded := bothSides(t, hiccup)
	for _, f := range []Figures{plain, guarded} {
		if f.Reads != hiccupReads || f.FailedReads != 0 || f.P99Millis < millis(shortStoreTimeout) {
			t.Errorf("want %d reads, some of them stalled and none failed: %+v", hiccupReads, f)
		}
	}
	if plain.OriginCalls != 0 || guarded.PeakDatabase != budget {
		t.Errorf("want plain to wait for the store, and Seawall to use its budget: %+v and %+v", plain, guarded)
	}
}

func TestReadsBetweenACrashAndTheRelayAreCounted(t *testing.T) {
	plain, guarded := bothSides(t, lostInvalidation)
	if plain.EarlyStaleReads == 0 || plain.StaleReads-plain.EarlyStaleReads != writtenRows*fleetSize {
		t.Errorf("want plain stale during the crashes, and in every read after them: %+v", plain)
	}
	if guarded.EarlyStaleReads == 0 || guarded.StaleReads != guarded.EarlyStaleReads || guarded.StalestMillis >= plain.StalestMillis {
		t.Errorf("want Seawall stale only until its relay caught up: %+v", guarded)
	}
}

// fixedInstance answers every read with one product.
type fixedInstance struct {
	instance
	product product
}

func (f fixedInstance) Get(context.Context, int64) (product, error) { return f.product, nil }

func TestOnlyAnOldVersionIsExcusedAsEarly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		played := &trial{ledger: newLedger()}
		played.meter.on.Store(true)
		played.meter.early.Store(true)
		if err := played.ledger.record(1, func(int64) error { return nil }); err != nil {
			t.Fatal(err)
		}
		time.Sleep(7 * time.Millisecond)
		for _, p := range []product{{ID: 1, Version: 2}, {ID: 1, Version: 1}, {ID: 1, Version: 3}, {ID: 1}, {ID: 2, Version: 1}} {
			played.fleet = []instance{fixedInstance{product: p}}
			played.read(t.Context(), 0, 1)
		}
		if got, want := played.meter.read(), (Figures{Reads: 5, StaleReads: 4, EarlyStaleReads: 1, StalestMillis: 7}); got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
	})
}

func TestP99IsTheNearestRank(t *testing.T) {
	var m meter
	for millis := 200; millis > 0; millis-- {
		m.countRead(answer{}, time.Duration(millis)*time.Millisecond)
	}
	if got := m.read().P99Millis; got != 198 {
		t.Errorf("got %v ms, want 198", got)
	}
}
