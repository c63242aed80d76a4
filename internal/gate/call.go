package gate

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/pprof"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sony/gobreaker/v2"

	"github.com/seawall-go/seawall/internal/base/async"
	"github.com/seawall-go/seawall/internal/base/mono"
	"github.com/seawall-go/seawall/internal/scope"
	"github.com/seawall-go/seawall/internal/store"
)

var (
	// ErrLoadTimeout is returned for a call that overruns its timeout.
	ErrLoadTimeout = fmt.Errorf("seawall: the load overran LoadTimeout: %w", context.DeadlineExceeded)
	// errCallerLeft is what the breaker is told of a call that says nothing of the database's health.
	errCallerLeft = errors.New("the caller left")

	errGoexit = errors.New("seawall: the loader called runtime.Goexit")
)

// Unshared is a call's error that concerns only the reader who asked for it.
type Unshared struct{ Err error }

func (u Unshared) Error() string { return u.Err.Error() }

func (u Unshared) Unwrap() error { return u.Err }

// IsUnshared reports whether err has an Unshared in its chain.
func IsUnshared(err error) bool {
	_, ok := errors.AsType[Unshared](err)
	return ok
}

// A Call is one query of the database.
type Call struct {
	// Timeout is zero for a scan, which may take any time.
	Timeout time.Duration
	// Deadline, if set, is that of the reader who asked. It bounds the wait for the rate limit.
	Deadline time.Time
	// Nested says that a running loader waits for it.
	Nested bool
	// OnStart, if set, is called once the call is admitted. done is given Run's result.
	OnStart func(context.Context) (_ context.Context, done func(error))
	Worker  Worker
}

// A Worker makes a call's query.
type Worker interface {
	Work(ctx context.Context) error
}

// WorkFunc makes a function a Worker.
type WorkFunc func(context.Context) error

// Work implements Worker.
func (f WorkFunc) Work(ctx context.Context) error { return f(ctx) }

// running is a call that has been admitted. It runs on a goroutine of its own, so that Slot.Run can leave it behind.
type running struct {
	slot    *Slot
	worker  Worker
	timeout time.Duration
	caller  context.Context
	ctx     callContext
	alarm   async.Alarm

	waiting         sync.WaitGroup // until it has returned, or its alarm has rung
	woken, returned atomic.Bool
	err             error // set before returned
}

// Run implements async.Job.
func (r *running) Run() {
	pprof.SetGoroutineLabels(r.ctx.parent) // as a goroutine of the caller's would have
	err := errGoexit
	defer func() {
		r.noteTimeout() // before the slot goes to one who has queued through it
		r.slot.finish(r.ctx.Err() == nil)
		r.err = err
		r.returned.Store(true)
		r.wake()
	}()
	err = r.worker.Work(&r.ctx)
}

// Ring is called at the timeout, and when the caller's context ends or the cache closes.
func (r *running) Ring() {
	r.ctx.live.Store(true)
	r.wake()
}

func (r *running) wake() {
	if !r.woken.Swap(true) {
		r.waiting.Done()
	}
}

func (r *running) noteTimeout() {
	if errors.Is(r.ctx.Err(), context.DeadlineExceeded) && r.caller.Err() == nil {
		r.slot.noteTimeout(r.timeout)
	}
}

// Run makes a call under the rate limit and the breaker, and uses up the slot. It returns at the timeout,
// or when the cache closes, whether or not the worker has; the slot comes free only when that really returns.
func (s *Slot) Run(caller context.Context, cache *scope.Scope, call Call) (err error) {
	if call.Timeout == 0 {
		s.markLong()
	}
	verdict, err := s.admitWhileOpen(caller, cache, call)
	if err != nil {
		s.Leave()
		return err
	}
	ctx := caller
	if call.OnStart != nil {
		var done func(error)
		ctx, done = call.OnStart(ctx)
		defer func() { done(err) }()
	}
	r := &s.call
	r.slot, r.worker, r.timeout, r.caller = s, call.Worker, call.Timeout, caller
	r.ctx.parent, r.ctx.ends = ctx, mono.Forever
	if call.Timeout > 0 {
		now := mono.Now()
		s.gate.noteStart(now, call.Timeout)
		r.ctx.ends = now.Add(call.Timeout)
	}
	defer r.ctx.end()

	cache.Counts.Loads.Add(1)
	r.waiting.Add(1)
	cache.Alarms.Set(&r.alarm, r.ctx.ends, r)
	if ctx.Done() != nil {
		defer context.AfterFunc(ctx, r.Ring)()
	}
	cache.Pool.Go(r, nil)
	r.waiting.Wait()
	cache.Alarms.Stop(&r.alarm)
	switch {
	case r.returned.Load():
		err = r.err
	case cache.Closed():
		verdict(errCallerLeft)
		return store.ErrClosed
	default:
		<-r.ctx.Done() // or the loader could see its timeout as a cancellation
		r.noteTimeout()
	}
	// What comes back once the context has ended is not believed: a query that was cut short can
	// look like one that found nothing.
	if r.ctx.Err() != nil {
		if caller.Err() != nil {
			verdict(errCallerLeft)
			return caller.Err()
		}
		err = ErrLoadTimeout
	}
	verdict(err)
	if err != nil {
		cache.Counts.FailedLoads.Add(1)
	}
	return err
}

func (s *Slot) admitWhileOpen(caller context.Context, cache *scope.Scope, call Call) (verdict func(error), err error) {
	if caller.Done() == nil {
		caller = cache.Ctx
	}
	if !cache.Closed() {
		if verdict, err = s.admit(caller, call); err == nil || !cache.Closed() {
			return verdict, err
		}
	}
	return nil, store.ErrClosed
}

// NewBreaker takes the fields of seawall.BreakerConfig.
func NewBreaker(minFailures int, failureRatio float64, window, openFor time.Duration, probes int, log *slog.Logger) *gobreaker.TwoStepCircuitBreaker[struct{}] {
	return gobreaker.NewTwoStepCircuitBreaker[struct{}](gobreaker.Settings{
		MaxRequests: uint32(probes), Interval: window, BucketPeriod: window / 10, Timeout: openFor,
		IsExcluded: func(err error) bool { return errors.Is(err, errCallerLeft) || IsUnshared(err) },
		ReadyToTrip: func(counts gobreaker.Counts) bool {
			failures, ended := float64(counts.TotalFailures), float64(counts.TotalFailures+counts.TotalSuccesses)
			return failures >= float64(minFailures) && failures >= failureRatio*ended
		},
		OnStateChange: func(_ string, from, to gobreaker.State) {
			if from == gobreaker.StateClosed {
				log.Warn("seawall: the origin's circuit is open; loads fail until a probe succeeds")
			} else if to == gobreaker.StateClosed {
				log.Info("seawall: the origin's circuit is closed again")
			}
		},
	})
}
