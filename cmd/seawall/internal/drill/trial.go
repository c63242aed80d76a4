package drill

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/seawall-go/seawall/internal/base/mono"
)

const (
	longTTL  = 10 * time.Minute // outlasts any drill
	shortTTL = 200 * time.Millisecond
)

// An instance is one process of the application, with its own connections to the store.
type instance interface {
	// Get reports an absent row as seawall.ErrNotFound.
	Get(ctx context.Context, id int64) (product, error)
	// InvalidateVersion follows the commit of a version.
	InvalidateVersion(ctx context.Context, id, version int64) error
	// warm loads rows in batches of warmBatch.
	warm(ctx context.Context, ids []int64) error
}

// A side starts an instance.
type side func(t *trial, number int) (instance, error)

// A trial is one drill played on one side, from an empty store and an untouched table.
type trial struct {
	env    *env
	drill  Drill
	store  storeServer
	origin *origin
	fleet  []instance
	meter  meter
	ledger *ledger
	undo   undoList

	expiresSoon atomic.Bool // rows are being cached for shortTTL
	// onWait, if a drill has set it, is told when an instance waits for another's load.
	onWait func(instance int)

	broken []string // the promises that this side did not keep
}

// try plays a drill on one side, and holds that side to the promises of every drill.
func (s *env) try(ctx context.Context, d Drill, start side) (_ *trial, err error) {
	t := &trial{env: s, drill: d, ledger: newLedger()}
	defer func() { err = errors.Join(err, t.undo.run()) }()
	if err = t.setUp(ctx, start); err == nil {
		err = d.play(ctx, t)
	}
	if err = cmp.Or(context.Cause(ctx), err); err != nil {
		return nil, err
	}
	if err = t.meter.otherError; err != nil {
		return nil, fmt.Errorf("one of the application's other queries failed: %w", err)
	}
	f := t.meter.read()
	stale := f.StaleReads - f.EarlyStaleReads
	t.expect(stale == 0, "%d of %d reads were stale", stale, f.Reads)
	t.expect(f.FailedReads == 0, "%d of %d reads failed, the first with: %v", f.FailedReads, f.Reads, t.meter.firstError)
	// This is judged in front of the pools, which would hide a budget that did not hold.
	t.expect(f.PeakOrigin <= budget, "%d queries ran or waited for a connection at once, and the budget is %d", f.PeakOrigin, budget)
	return t, nil
}

func (t *trial) setUp(ctx context.Context, start side) (err error) {
	if err := t.env.openPools(ctx, t.drill.instances()); err != nil {
		return err
	}
	t.origin = &origin{primary: t.env.products, replica: t.env.products, delay: t.drill.delay(), meter: &t.meter}
	if err := t.origin.primary.reset(ctx); err != nil {
		return err
	}
	if t.drill.replica {
		if t.origin.replica, err = t.env.createTable(ctx, "replica", &t.undo); err != nil {
			return err
		}
	}
	if t.store, err = t.env.startStore(t.drill); err != nil {
		return err
	}
	t.undo.add(t.store.close)
	for number := range t.drill.instances() {
		started, err := start(t, number)
		if err != nil {
			return err
		}
		t.fleet = append(t.fleet, started)
	}
	return nil
}

// expect notes a broken promise unless kept is true.
func (t *trial) expect(kept bool, format string, args ...any) {
	if !kept {
		t.broken = append(t.broken, fmt.Sprintf(format, args...))
	}
}

// measure runs a part of the drill that counts towards its figures.
func (t *trial) measure(ctx context.Context, part func()) {
	t.meter.on.Store(true)
	defer t.meter.on.Store(false)
	stop := t.startOtherQueries(ctx)
	defer stop()
	part()
}

func (t *trial) ttl() time.Duration {
	if t.expiresSoon.Load() {
		return shortTTL
	}
	return longTTL
}

// instance spreads any numbers over the fleet.
func (t *trial) instance(number int) instance { return t.fleet[number%len(t.fleet)] }

// prime caches rows before the failure begins.
func (t *trial) prime(ctx context.Context, rows []int64) {
	wrong := t.readEach(ctx, rows, budget)
	t.expect(wrong == 0, "%d reads were stale or failed before the failure began", wrong)
}

// primeAndExpire caches rows, and returns when all of them are past their TTL.
func (t *trial) primeAndExpire(ctx context.Context, rows []int64) error {
	t.expiresSoon.Store(true)
	t.prime(ctx, rows)
	t.expiresSoon.Store(false)
	return mono.Sleep(ctx, shortTTL+shortTTL/10)
}

// sell commits a sale of each row and invalidates it, on an instance that readEach does not give it.
func (t *trial) sell(ctx context.Context, rows ...int64) error {
	for i, id := range rows {
		err := t.ledger.record(id, func(version int64) error {
			if err := t.origin.primary.sell(ctx, t.env.db, id); err != nil {
				return err
			}
			return t.instance(i+1).InvalidateVersion(ctx, id, version)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// create adds rows that no cache has been asked for.
func (t *trial) create(ctx context.Context, rows []int64) error {
	for _, id := range rows {
		_ = t.ledger.record(id, func(int64) error { return nil })
	}
	return t.origin.primary.insert(ctx, rows...)
}

// eventually polls, and reports whether the condition came true within waitLimit.
func eventually(ctx context.Context, condition func() bool) bool {
	ctx, cancel := context.WithTimeout(ctx, waitLimit)
	defer cancel()
	for !condition() {
		if mono.Sleep(ctx, 10*time.Millisecond) != nil {
			return false
		}
	}
	return true
}

// everyInstance reports whether the condition comes true for each instance.
func (t *trial) everyInstance(ctx context.Context, condition func(instance int) bool) bool {
	for instance := range t.fleet {
		if !eventually(ctx, func() bool { return condition(instance) }) {
			return false
		}
	}
	return true
}
