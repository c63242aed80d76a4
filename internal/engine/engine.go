// Package engine is a cache without its types: it works on keys' texts and on bytes. Package seawall
// lends it the few steps that need a typed key or value. read.go has the path of a read.
package engine

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/seawall-go/seawall/internal/base/lists"
	"github.com/seawall-go/seawall/internal/entry"
	"github.com/seawall-go/seawall/internal/flight"
	"github.com/seawall-go/seawall/internal/local"
	"github.com/seawall-go/seawall/internal/store"
	"github.com/seawall-go/seawall/internal/trust"
)

// Config has the fields of seawall.Config that the engine uses.
type Config struct {
	flight.Config
	LocalTTL time.Duration
	NoLoader bool // only a read that brings a loader can load

	StaleWhileRevalidate        time.Duration
	NoEarlyRefresh, HasFallback bool
	SecondDelete                time.Duration
	Grace                       time.Duration // of the comparisons in shadow mode

	Equal      func(cached, loaded any) bool
	OnStale    func(cache string, age time.Duration)
	OnMismatch func(Mismatch)
}

// An Engine runs one cache, until its scope is closed.
type Engine struct {
	*trust.Judge
	*local.Versions // nil without a local tier
	Flights         *flight.Group
	// Reads counts the reads by their source: those that found no row, and those that found one.
	Reads [sources]struct{ NotFound, Found atomic.Uint64 }

	cfg         Config
	refreshes   refreshQueue
	loadCost    atomic.Int64 // a moving average, in nanoseconds
	startShadow sync.Once
	shadowed    chan comparison
}

// New starts an engine. To hear of other processes, it must be given to the hub's Watch.
func New(judge *trust.Judge, copies *local.Versions, cfg Config) *Engine {
	e := &Engine{Judge: judge, Versions: copies, cfg: cfg, Flights: flight.New(judge, cfg.Config)}
	e.refreshes.work, e.refreshes.states = make(chan struct{}, 1), map[string]refreshState{}
	e.Go(e.runRefreshes)
	return e
}

// Wake implements hub.Watcher, together with the Drop and DropAll of Versions.
func (e *Engine) Wake(text string) { e.Flights.Wake(text) }

var errSecondDeletesFull = errors.New("seawall: too many second deletes are waiting; send them through the outbox")

// Invalidate invalidates keys, and schedules their second deletes.
func (e *Engine) Invalidate(ctx context.Context, texts []string, floor entry.Version) error {
	if e.Closed() {
		return store.ErrClosed
	}
	items := lists.Map(texts, func(text string) store.Invalidation {
		return store.Invalidation{Cache: e.Name, Key: text, Floor: floor}
	})
	err := e.Store.Invalidate(ctx, items, false).Err()
	for try := 0; try < maxOutages && e.outlast(ctx, store.OutageOf(err)); try++ {
		err = e.Store.Deliver(ctx, items, false).Err()
	}
	e.Counts.Invalidations.Add(uint64(len(items)))
	if err != nil {
		e.Counts.FailedInvalidations.Add(1)
	}
	for _, item := range items {
		if e.cfg.SecondDelete > 0 && !e.Store.InvalidateLater(item, e.cfg.SecondDelete) {
			e.Report("a second delete is dropped", errSecondDeletesFull)
		}
	}
	return err
}

// A stored is an entry as background work sees it, which answers no read.
type stored struct {
	flight.Row
	fresh bool
	fill  entry.FillID
}

// peek reads entries whatever the mode and the watermark say.
func (e *Engine) peek(ctx context.Context, texts []string) ([]stored, error) {
	all := make([]stored, len(texts))
	for i, reading := range e.Store.Read(ctx, e.Name, texts) {
		if reading.Err != nil {
			return nil, reading.Err
		}
		parsed, _ := entry.Parse(reading.Data)
		all[i].Row, all[i].fresh = e.Flights.FreshRow(&parsed, reading.Now)
		all[i].fill = parsed.FillID()
	}
	return all, nil
}
