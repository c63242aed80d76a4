// Package gate admits calls to a database: so many at once, so many a second, and none while its
// circuit is open.
package gate

import (
	"container/list"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sony/gobreaker/v2"
	"golang.org/x/time/rate"

	"github.com/seawall-go/seawall/internal/base/mono"
)

// The reasons for turning a call away. Each matches ErrOverloaded.
var (
	ErrOverloaded  = errors.New("seawall: origin overloaded")
	ErrRateLimited = fmt.Errorf("%w: its rate limit is reached", ErrOverloaded)
	ErrCircuitOpen = fmt.Errorf("%w: its circuit is open after repeated failures", ErrOverloaded)

	errQueueFull = fmt.Errorf("%w: its queue is full", ErrOverloaded)
	errNoSlot    = fmt.Errorf("%w: no slot came free in time", ErrOverloaded)
	errLasting   = fmt.Errorf("%w: loads keep arriving faster than it serves them", ErrOverloaded)
	errHanging   = fmt.Errorf("%w: the loads ahead of this one overran LoadTimeout", ErrOverloaded)
)

// Priority orders the calls that wait.
type Priority int

// The priorities. A Nested call is one that a running loader waits for: see nested.go. Background calls wait
// behind all others, and get at most half of the slots.
const (
	Nested Priority = iota
	Foreground
	Background
	priorities
)

// Config is a gate's limits, all validated by the caller.
type Config struct {
	Slots   int
	Queue   int                                        // zero: it adapts; see queue.go
	Wait    time.Duration                              // zero: likewise
	Limiter *rate.Limiter                              // nil: no rate limit
	Breaker *gobreaker.TwoStepCircuitBreaker[struct{}] // nil: no breaker
	// OnOverload, if set, is called for a call that lasting overload turns away.
	OnOverload func()
}

// A Gate is safe for concurrent use.
type Gate struct {
	Config
	calls, shed atomic.Uint64

	mu      sync.Mutex
	taken   [priorities]int
	idle    int                   // those of the taken slots that are suspended
	waiting [priorities]list.List // of waiter
	trend   trend
	// lastAnswer is when a call last ended in time. hanging says that one has overrun since.
	lastAnswer, lastOverrun mono.Instant
	hanging                 bool
	// patience is the longest timeout of any call that may still be running, and patienceEnds when that runs out.
	patience     time.Duration
	patienceEnds mono.Instant
}

// New returns a gate.
func New(cfg Config) *Gate { return &Gate{Config: cfg} }

// A Slot is the right to have one call running. Its holder must Run or Leave, once.
type Slot struct {
	gate         *Gate
	priority     Priority
	began        mono.Instant
	waited       time.Duration
	queued, long bool

	// The gate's mutex guards these.
	suspensions int
	idle, ended bool

	call running
}

// Enter waits for a slot: a Foreground call for a bounded time, any other until ctx ends.
func (g *Gate) Enter(ctx context.Context, p Priority) (*Slot, error) {
	deadline, _ := ctx.Deadline()
	return g.EnterBy(ctx, p, deadline)
}

// EnterBy is Enter for a call that others may join. The deadline, of the reader who asked, does not end the wait,
// but says how long a backlog that reader can bear.
func (g *Gate) EnterBy(ctx context.Context, p Priority, deadline time.Time) (*Slot, error) {
	if g.Breaker != nil && g.Breaker.State() == gobreaker.StateOpen {
		return nil, g.refuse(ErrCircuitOpen)
	}
	// A background call never books a token ahead, where a foreground call would queue behind it.
	for p == Background && g.Limiter != nil && g.Limiter.Tokens() < 1 {
		if err := mono.Sleep(ctx, max(time.Millisecond, time.Duration(float64(time.Second)/float64(g.Limiter.Limit())))); err != nil {
			return nil, err
		}
	}
	slot := &Slot{gate: g, priority: p, began: mono.Now()}
	place, limit, err := g.takeOrQueue(p, slot.began, deadline)
	if errors.Is(err, errLasting) && g.OnOverload != nil {
		g.OnOverload()
	}
	if place != nil {
		slot.queued = true
		err = slot.await(ctx, place, limit)
	}
	if err != nil {
		return nil, err
	}
	return slot, nil
}

// takeOrQueue takes a slot or, if there is none, returns a place in the queue and how long to keep it.
func (g *Gate) takeOrQueue(p Priority, now mono.Instant, deadline time.Time) (place *list.Element, limit time.Duration, err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.take(p, now) {
		return nil, 0, nil
	}
	if p == Foreground {
		var room int
		queued := g.waiting[p].Len()
		g.trend.arrive(now, queued, g.Slots)
		g.trend.bearable = max(g.trend.bearable, time.Until(deadline))
		switch room, limit = g.limits(); {
		case queued >= room && g.trend.overloaded:
			return nil, 0, g.refuse(errLasting)
		case queued >= room:
			return nil, 0, g.refuse(errQueueFull)
		}
	}
	return g.waiting[p].PushBack(waiter{now, make(chan error, 1)}), limit, nil
}

// TryEnter returns a Foreground slot if one is free and the circuit is not open, and otherwise nil.
func (g *Gate) TryEnter() *Slot {
	if g.Breaker != nil && g.Breaker.State() == gobreaker.StateOpen {
		return nil
	}
	now := mono.Now()
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.take(Foreground, now) {
		return nil
	}
	return &Slot{gate: g, priority: Foreground, began: now}
}

func (g *Gate) take(p Priority, now mono.Instant) bool {
	if !g.hasRoom(p) {
		return false
	}
	// On a quiet origin the last timeout may be hours old. This call will tell if it still hangs.
	g.hanging = g.hanging && now.Sub(g.lastOverrun) <= calm
	g.taken[p]++
	return true
}

// hasRoom needn't look at the queues: Leave hands slots to waiters before anyone else can see them.
func (g *Gate) hasRoom(p Priority) bool {
	return g.running() < g.Slots && (p == Nested || g.taken[Foreground]+g.taken[Background] < g.Slots) &&
		(p != Background || g.taken[Background] < max(1, g.Slots/2))
}

func (g *Gate) running() int {
	return g.taken[Nested] + g.taken[Foreground] + g.taken[Background] - g.idle
}

// markLong says that the slot is for a long call. It then leaves the background's share to short ones,
// and is never one of the breaker's probes, all of which must end before the circuit can close.
func (s *Slot) markLong() {
	g := s.gate
	g.mu.Lock()
	defer g.mu.Unlock()
	g.taken[Foreground]++
	g.release(s.priority)
	s.priority, s.long = Foreground, true
}

// admit applies the rate limit and the breaker. It comes last before the call, so that the
// database sees the rate that was set. The caller reports the call's outcome to done, once.
func (s *Slot) admit(ctx context.Context, call Call) (done func(error), err error) {
	g := s.gate
	if g.Limiter != nil {
		limit := max(0, g.Wait-s.waited)
		if g.Wait == 0 {
			limit = min(max(ShortWait, time.Until(call.Deadline)), burstWait)
		}
		token := g.Limiter.Reserve()
		if delay := token.Delay(); delay > limit {
			err = g.refuse(ErrRateLimited)
		} else if delay > 0 {
			err = mono.Sleep(ctx, delay)
		}
		if err != nil {
			token.Cancel()
			return nil, err
		}
	}
	done = func(error) {}
	if g.Breaker != nil && s.long {
		if g.Breaker.State() != gobreaker.StateClosed {
			return nil, g.refuse(ErrCircuitOpen)
		}
	} else if g.Breaker != nil && (!call.Nested || g.Breaker.State() != gobreaker.StateHalfOpen) { // a probe's own reads are part of it
		if done, err = g.Breaker.Allow(); err != nil {
			return nil, g.refuse(ErrCircuitOpen)
		}
	}
	g.calls.Add(1)
	return done, nil
}

// Queued reports whether the slot had to be waited for.
func (s *Slot) Queued() bool { return s.queued }

// Leave gives back a slot that was not used.
func (s *Slot) Leave() {
	s.gate.mu.Lock()
	defer s.gate.mu.Unlock()
	s.gate.release(s.priority)
}

// finish gives back the slot of a call that has returned.
func (s *Slot) finish(inTime bool) {
	g := s.gate
	g.mu.Lock()
	defer g.mu.Unlock()
	if inTime {
		g.lastAnswer, g.hanging = mono.Now(), false
	}
	if s.priority != Nested {
		g.trend.served++
	}
	s.ended = true
	s.setIdle(false)
	g.release(s.priority)
}

func (g *Gate) release(p Priority) {
	g.taken[p]--
	g.handOut()
}

func (g *Gate) handOut() {
	for next := range priorities {
		for g.waiting[next].Len() > 0 && g.hasRoom(next) {
			g.taken[next]++
			g.waiting[next].Remove(g.waiting[next].Front()).(waiter).verdict <- nil
		}
	}
}

func (g *Gate) refuse(err error) error {
	g.shed.Add(1)
	return err
}

// Usage is a gate's present load and its totals.
type Usage struct {
	InFlight, Queued int
	Calls, Shed      uint64
}

// Usage returns the gate's usage.
func (g *Gate) Usage() Usage {
	g.mu.Lock()
	defer g.mu.Unlock()
	return Usage{
		InFlight: g.running(),
		Queued:   g.waiting[Nested].Len() + g.waiting[Foreground].Len() + g.waiting[Background].Len(),
		Calls:    g.calls.Load(), Shed: g.shed.Load(),
	}
}
