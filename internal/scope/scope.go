// Package scope holds what all the parts of one cache share: its name, store, log, counters and goroutines.
package scope

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/seawall-go/seawall/internal/base/async"
	"github.com/seawall-go/seawall/internal/store"
	"github.com/seawall-go/seawall/internal/store/hub"
)

// A Scope lasts from a cache's New to its Close.
type Scope struct {
	Name   string
	Store  *hub.Hub
	Log    *slog.Logger
	Ctx    context.Context // ends at Close
	Counts Counts
	Pool   async.Pool   // for work that Close does not wait for
	Alarms async.Alarms // which all ring at Close, after Ctx has ended

	onError  func(cache string, err error)
	errorLog rate.Sometimes
	reported sync.Map // the subjects of ReportOnce

	mu      sync.Mutex // keeps Go from adding a worker once Close waits for them
	cancel  context.CancelFunc
	workers sync.WaitGroup
}

// Counts are the events that seawall.Stats reports under the same names.
type Counts struct {
	StaleReads, BypassedReads, DependencyMisses                       atomic.Uint64
	Loads, FailedLoads, LeaseWaits, RejectedFills, FailedLeases       atomic.Uint64
	FailedRefreshes, UncachedValues, UncachedNotFound, DamagedEntries atomic.Uint64
	Invalidations, FailedInvalidations                                atomic.Uint64
	Audited, Mismatches, Repairs                                      atomic.Uint64
}

// New returns an open scope. onError may be nil.
func New(name string, h *hub.Hub, log *slog.Logger, onError func(cache string, err error)) *Scope {
	s := &Scope{Name: name, Store: h, Log: log, onError: onError, errorLog: rate.Sometimes{First: 1, Interval: 10 * time.Second}}
	s.Ctx, s.cancel = context.WithCancel(context.Background())
	return s
}

// Go starts a goroutine that Close waits for. It reports false, and starts nothing, once Close has begun.
func (s *Scope) Go(work func()) bool { return s.Start(async.Func(work)) }

// Start is Go for a Job.
func (s *Scope) Start(job async.Job) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.Closed() {
		return false
	}
	s.Pool.Go(job, &s.workers)
	return true
}

// Close ends Ctx, and waits for the goroutines.
func (s *Scope) Close() {
	s.mu.Lock()
	s.cancel()
	s.mu.Unlock()
	s.Alarms.Close()
	s.Pool.Close()
	s.workers.Wait()
}

// Closed reports whether Close has begun.
func (s *Scope) Closed() bool { return s.Ctx.Err() != nil }

// Check returns why a call with this context can't start.
func (s *Scope) Check(ctx context.Context) error {
	if s.Closed() {
		return store.ErrClosed
	}
	return ctx.Err()
}

// UntilClosed returns a context that also ends at Close, with ErrClosed as its cause.
func (s *Scope) UntilClosed(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(s.Ctx, func() { cancel(store.ErrClosed) })
	return ctx, func() {
		stop()
		cancel(nil)
	}
}

// Report passes on a fault that no caller sees: always to the hook, and at a limited rate to the log.
func (s *Scope) Report(what string, err error) {
	if s.onError != nil {
		s.onError(s.Name, fmt.Errorf("%s: %w", what, err))
	}
	s.errorLog.Do(func() { s.Log.Warn("seawall: "+what, "error", err) })
}

// ReportOnce is Report for a fault that lasts until the program is changed. The first report of each subject
// goes to the hook and to the log, and later ones nowhere.
func (s *Scope) ReportOnce(subject, what string, err error) {
	if _, before := s.reported.LoadOrStore(what+subject, true); before {
		return
	}
	if s.onError != nil {
		s.onError(s.Name, fmt.Errorf("%s: %w", what, err))
	}
	s.Log.Warn("seawall: "+what, "error", err)
}
