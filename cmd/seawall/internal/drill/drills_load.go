package drill

import (
	"cmp"
	"context"
	"time"

	"github.com/seawall-go/seawall"
)

// These drills are about the load that reaches the database.

const (
	absentIDs = 2000
	// filterAllowance is three times the 1% of absent ids that the filter is sized to let through.
	filterAllowance = absentIDs * 3 / 100

	crowd     = 1000 // readers at once
	hotRows   = 500
	warmBatch = 100
)

var penetration = Drill{
	name: "penetration", story: "2,000 ids that don't exist are read", headline: queries, optIn: "Filter",
	configure: func(o originClient, cfg *cacheConfig, _ *seawall.OriginConfig) {
		cfg.Filter = &seawall.FilterConfig[int64]{Capacity: productCount, Keys: o.keys, Manual: true}
	},
	play: func(ctx context.Context, t *trial) (err error) {
		absent := ids(productCount+1, absentIDs)
		var firstTime int
		t.measure(ctx, func() {
			if c := t.seawall(0); c != nil {
				err = c.RebuildFilter(ctx)
			}
			t.readEach(ctx, absent, 100)
			firstTime = t.meter.read().rowsLoaded
			t.readEach(ctx, absent, 100)
		})
		if err != nil {
			return err
		}
		again := t.meter.read().rowsLoaded - firstTime
		t.expect(firstTime <= filterAllowance, "%d of %d absent ids reached the database", firstTime, absentIDs)
		t.expect(again == 0, "%d absent ids reached the database a second time", again)

		created := absent[0]
		err = t.ledger.record(created, func(version int64) error {
			return cmp.Or(t.origin.primary.insert(ctx, created), t.instance(1).InvalidateVersion(ctx, created, version))
		})
		refused := t.readEach(ctx, append(ids(1, 100), created), budget)
		t.expect(refused == 0, "%d rows that exist were not found", refused)
		return err
	},
}

var stampede = Drill{
	name: "stampede", story: "1,000 readers miss one row at once", headline: queries, configure: allowPauses,
	play: func(ctx context.Context, t *trial) error {
		// No load returns until every instance has missed, and is either loading or waiting.
		missed := newLatches(fleetSize)
		t.onWait = func(instance int) { missed[instance].open() }
		t.origin.afterLoad = func(ctx context.Context, instance int, _ int64) error {
			missed[instance].open()
			return awaitAll(ctx, missed)
		}
		t.measure(ctx, func() { together(crowd, func(reader int) { t.read(ctx, reader, 1) }) })
		t.expectOneLoadEach(1)
		return nil
	},
}

func (t *trial) expectOneLoadEach(rows int) {
	loaded := t.meter.read().rowsLoaded
	t.expect(loaded == rows, "rows were loaded %d times, where one load each makes %d", loaded, rows)
}

var massExpiry = Drill{
	name: "mass-expiry", story: "500 popular rows expire together", headline: peak, configure: keepLeases,
	play: func(ctx context.Context, t *trial) error {
		rows := ids(1, hotRows)
		if err := t.primeAndExpire(ctx, rows); err != nil {
			return err
		}
		// The two readers of a row are on different instances.
		t.measure(ctx, func() { together(2*hotRows, func(reader int) { t.read(ctx, reader, rows[reader/2]) }) })
		t.expectOneLoadEach(hotRows)
		return nil
	},
}

var originFailure = Drill{
	name: "origin-failure", story: "The database fails as rows expire", headline: failedReads, optIn: "StaleIfError",
	configure: func(_ originClient, cfg *cacheConfig, originConfig *seawall.OriginConfig) {
		cfg.StaleIfError = longTTL
		originConfig.Breaker = &seawall.BreakerConfig{OpenFor: 300 * time.Millisecond}
	},
	play: func(ctx context.Context, t *trial) error {
		const readers, readsEach = 200, 5
		rows := ids(1, readers+1)
		changed := rows[readers]
		if err := cmp.Or(t.primeAndExpire(ctx, rows), t.sell(ctx, changed)); err != nil {
			return err
		}
		t.origin.down.Store(true)
		t.measure(ctx, func() {
			for range readsEach {
				t.readEach(ctx, rows[:readers], readers)
			}
		})
		f := t.meter.read()
		t.expect(f.OriginCalls < f.Reads, "every read was sent to the failing database")
		t.expect(!t.read(ctx, 0, changed).stale, "an invalidated value was served while the database was down")

		t.origin.down.Store(false)
		// These rows were never cached, so each instance has to get through to the database.
		recovered := t.everyInstance(ctx, func(instance int) bool { return t.read(ctx, instance, productCount-int64(instance)).right() })
		t.expect(recovered, "loads had not resumed %v after the database came back", waitLimit)
		return nil
	},
}

var coldStart = Drill{
	name: "cold-start", story: "Traffic arrives during the warm-up", headline: peak, configure: keepLeases,
	play: func(ctx context.Context, t *trial) (err error) {
		rows := ids(1, productCount)
		t.measure(ctx, func() {
			together(1+hotRows, func(number int) {
				if number == hotRows {
					err = t.instance(0).warm(ctx, rows)
				} else {
					t.read(ctx, number, rows[2*number])
				}
			})
		})
		t.expectOneLoadEach(productCount)
		before := t.origin.queries.Load()
		wrong := t.readEach(ctx, rows, budget)
		cold := t.origin.queries.Load() - before
		t.expect(wrong == 0 && cold == 0, "after the warm-up, %d rows were not cached and %d were wrong", cold, wrong)
		return err
	},
}
