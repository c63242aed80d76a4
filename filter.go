package seawall

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/seawall-go/seawall/internal/filter"
	"github.com/seawall-go/seawall/internal/gate"
)

var errNoFilter = errors.New("seawall: the cache has no Config.Filter")

// FilterState says whether a filter's "no" is believed and, if not, why. In every state but
// FilterReady, reads go on as if there were no filter.
type FilterState string

// The states.
const (
	FilterReady FilterState = "ready"
	// FilterMissing means that it was never built, or has been cleared, evicted or disabled.
	FilterMissing FilterState = "missing"
	// FilterOutOfStep means that its server restarted or failed over, and may have lost keys.
	FilterOutOfStep FilterState = "out of step"
	// FilterExpired means that it is older than FilterConfig.MaxAge.
	FilterExpired FilterState = "expired"
	// FilterRelayBehind means that its source's relay is more than 3 s behind.
	FilterRelayBehind FilterState = "relay behind"
)

// FilterStatus describes a cache's filter.
type FilterStatus struct {
	State      FilterState
	Rebuilding bool   // in any process
	Backend    string // "bf" for the server's BF.* commands, or "bitmap"
	Capacity   int64
	Keys       int64 // scanned and added since; an estimate
	// Fill is Keys over Capacity. Past 1 the filter is still right, but lets more absent keys through.
	Fill              float64
	FalsePositiveRate float64 // estimated from Keys
	Age               time.Duration
}

func filterStatusOf(s filter.Status) FilterStatus {
	return FilterStatus{FilterState(s.State), s.Rebuilding, s.Backend, s.Capacity, s.Keys, s.Fill, s.FalsePositiveRate, s.Age}
}

// FilterStatus asks the store about the cache's filter.
func (c *Cache[K, V]) FilterStatus(ctx context.Context) (FilterStatus, error) {
	if c.filter == nil {
		return FilterStatus{}, errNoFilter
	}
	status, err := c.filter.Status(ctx)
	return filterStatusOf(status), err
}

// RebuildFilter builds a new filter from FilterConfig.Keys and puts it in force. The scan takes one
// slot of the budget. If it fails, the old filter stays. It returns ErrRebuildRunning if another
// process is at it; one that died there is forgotten after 5 s. It returns ErrRebuildLost if the store
// lost the new filter meanwhile.
func (c *Cache[K, V]) RebuildFilter(ctx context.Context) error {
	if c.filter == nil {
		return errNoFilter
	}
	if err := c.engine.Check(ctx); err != nil {
		return err
	}
	if c.cfg.Filter.Keys == nil {
		return errors.New("seawall: RebuildFilter needs Config.Filter.Keys")
	}
	return c.filter.Rebuild(ctx)
}

func (c *Cache[K, V]) startFilter() {
	cfg := c.cfg.Filter
	c.filter = filter.New(c.judge, filter.Config{
		Capacity: cfg.Capacity, FalsePositiveRate: cfg.FalsePositiveRate, Progress: cfg.Progress,
		Keys: c.filterKeys, RunScan: c.runScan,
	})
	c.engine.Go(func() { c.filter.Maintain(cfg.Manual) })
}

// filterKeys leaves out a key that has no text, which can't be read through the cache either.
func (c *Cache[K, V]) filterKeys(ctx context.Context) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		for key, err := range c.cfg.Filter.Keys(ctx) {
			if err != nil {
				yield("", err)
				return
			}
			if text, err := c.keyText(key); err == nil && !yield(text, nil) {
				return
			}
		}
	}
}

func (c *Cache[K, V]) runScan(ctx context.Context, scan func(context.Context) error) error {
	slot, err := c.cfg.Origin.gate.Enter(ctx, gate.Background)
	if err != nil {
		return err
	}
	work := gate.WorkFunc(func(ctx context.Context) (err error) {
		defer recoverInto(&err)
		return scan(ctx)
	})
	return slot.Run(ctx, c.engine.Scope, gate.Call{OnStart: c.onLoad(LoadFilter, 0, true), Worker: work})
}
