package seawall

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"log/slog"
	"math"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/seawall-go/seawall/internal/base/mono"
	"github.com/seawall-go/seawall/internal/base/valid"
	"github.com/seawall-go/seawall/internal/gate"
	"github.com/seawall-go/seawall/internal/keytext"
	"github.com/seawall-go/seawall/internal/scope"
	"github.com/seawall-go/seawall/internal/store/hub"
)

const fleetInterval = time.Second

// OriginConfig is the budget of a database. The zero value is usable.
type OriginConfig struct {
	// Name tells origins apart in logs and metrics, and names the fleet. Default: "default".
	Name string

	// MaxConcurrent is the most loads that run at once in this process. A load that has overrun its
	// timeout counts until it returns. Default: 32, or this process's share of Fleet.MaxConcurrent.
	MaxConcurrent int

	// MaxQueue is the most loads that wait for their turn; more fail with ErrOverloaded. MaxWait is the
	// longest that one waits.
	//
	// By default they adapt. A burst may wait for as long as its readers do, up to 50,000 loads and 30 s.
	// Once an overload has lasted a second, and its readers are giving up or its backlog is longer than their
	// deadlines (taken as 5 to 20 s), the queue is kept to a tenth of a second's work, and the rest fail at
	// once. A reader with no deadline waits 1 s for MaxRate.
	MaxQueue int
	MaxWait  time.Duration

	// MaxRate is the most loads that start in a second in this process. A call of LoadMany is one
	// load. Default: no limit, or this process's share of Fleet.MaxRate.
	MaxRate float64

	// Burst is how many loads may start at once after a lull. Default: a tenth of a second's worth.
	Burst int

	// Breaker stops loads while the database is failing. Default: none, because hits don't reach
	// the origin, so a few keys that always fail could open the circuit for all.
	Breaker *BreakerConfig

	// Fleet is a budget for all the processes together. Default: none.
	Fleet *FleetConfig

	// Logger is told of lasting overload, when the circuit opens or closes, and when the fleet outgrows
	// MaxInstances. Default: slog.Default().
	Logger *slog.Logger
}

// BreakerConfig says when an origin's circuit opens. Errors, timeouts and panics are failures;
// "not found" and a caller's cancellation are not. The zero value is usable.
type BreakerConfig struct {
	// MinFailures is how many failures in the window it takes. Default: 10.
	MinFailures int
	// FailureRatio is the share of the window's loads that must have failed. Default: 0.5.
	FailureRatio float64
	// Window is how far back loads are counted. Default: 10 s.
	Window time.Duration
	// OpenFor is how long loads fail with ErrCircuitOpen before probes are let through. Default: 2 s.
	OpenFor time.Duration
	// Probes is how many loads are let through, and must succeed, to close the circuit. Default: 3.
	Probes int
}

// FleetConfig divides a budget evenly among processes. The shares are fixed, so they hold when the
// store is down or partly cut off; counting live processes would not.
type FleetConfig struct {
	// MaxInstances is the most processes that will ever run at once, old and new during a deploy
	// included. Seeing more is logged, and shows in OriginStats. Required.
	MaxInstances int
	// MaxConcurrent is the most loads at once in all of them. At least MaxInstances. Required.
	MaxConcurrent int
	// MaxRate is the most loads a second in all of them. Default: no limit.
	MaxRate float64
}

// An Origin holds the loads of one database to a budget. Give the same Origin to every cache that
// reads that database. Readers go before refresh, warm-up and filter rebuilds, which together get
// at most half of the slots.
type Origin struct {
	cfg       OriginConfig
	gate      *gate.Gate
	instance  string
	instances atomic.Int64
	lastJoin  atomic.Pointer[fleetJoin]
}

type fleetJoin struct {
	store *hub.Hub
	at    mono.Instant
}

// NewOrigin returns an origin. It starts nothing, and needs no closing.
func NewOrigin(cfg OriginConfig) (*Origin, error) {
	cfg, err := cfg.resolve()
	if err != nil {
		return nil, fmt.Errorf("seawall: OriginConfig.%w", err)
	}
	limits := gate.Config{Slots: cfg.MaxConcurrent, Queue: cfg.MaxQueue, Wait: cfg.MaxWait}
	overloadLog := rate.Sometimes{Interval: time.Minute}
	limits.OnOverload = func() {
		overloadLog.Do(func() {
			cfg.Logger.Warn("seawall: loads keep arriving faster than the origin serves them, so the excess fails with ErrOverloaded", "origin", cfg.Name)
		})
	}
	if cfg.MaxRate > 0 {
		limits.Limiter = rate.NewLimiter(rate.Limit(cfg.MaxRate), cfg.Burst)
	}
	if b := cfg.Breaker; b != nil {
		limits.Breaker = gate.NewBreaker(b.MinFailures, b.FailureRatio, b.Window, b.OpenFor, b.Probes, cfg.Logger.With("origin", cfg.Name))
	}
	return &Origin{cfg: cfg, gate: gate.New(limits), instance: rand.Text()}, nil
}

// resolve validates the config, and fills in its defaults and its share of the fleet's budget.
func (cfg OriginConfig) resolve() (OriginConfig, error) {
	cfg.Name, cfg.Logger = cmp.Or(cfg.Name, "default"), cmp.Or(cfg.Logger, slog.Default())
	errs := []error{
		valid.Field("Name", keytext.CheckName(cfg.Name)),
		valid.AtLeast("MaxConcurrent", cfg.MaxConcurrent, 0), valid.AtLeast("MaxQueue", cfg.MaxQueue, 0),
		valid.AtLeast("MaxWait", cfg.MaxWait, 0), valid.Within("MaxRate", cfg.MaxRate, 0, math.MaxInt32), valid.AtLeast("Burst", cfg.Burst, 0),
	}
	if cfg.Fleet != nil {
		fleet := *cfg.Fleet
		cfg.Fleet = &fleet
		errs = append(errs, valid.AtLeast("Fleet.MaxInstances", fleet.MaxInstances, 1),
			valid.AtLeast("Fleet.MaxConcurrent", fleet.MaxConcurrent, fleet.MaxInstances),
			valid.Within("Fleet.MaxRate", fleet.MaxRate, 0, math.MaxInt32))
		if fleet.MaxInstances > 0 {
			cfg.MaxConcurrent = lowerLimit(cfg.MaxConcurrent, fleet.MaxConcurrent/fleet.MaxInstances)
			cfg.MaxRate = lowerLimit(cfg.MaxRate, fleet.MaxRate/float64(fleet.MaxInstances))
		}
	}
	if b := cfg.Breaker; b != nil {
		b = &BreakerConfig{
			MinFailures: cmp.Or(b.MinFailures, 10), FailureRatio: cmp.Or(b.FailureRatio, 0.5),
			Window: cmp.Or(b.Window, 10*time.Second), OpenFor: cmp.Or(b.OpenFor, 2*time.Second), Probes: cmp.Or(b.Probes, 3),
		}
		cfg.Breaker = b
		errs = append(errs, valid.AtLeast("Breaker.MinFailures", b.MinFailures, 1), valid.Within("Breaker.FailureRatio", b.FailureRatio, 0, 1),
			valid.AtLeast("Breaker.Window", b.Window, time.Millisecond), valid.AtLeast("Breaker.OpenFor", b.OpenFor, time.Millisecond),
			valid.Within("Breaker.Probes", b.Probes, 1, math.MaxInt32))
	}
	cfg.MaxConcurrent, cfg.Burst = cmp.Or(cfg.MaxConcurrent, 32), cmp.Or(cfg.Burst, max(1, int(cfg.MaxRate/10)))
	return cfg, cmp.Or(errs...)
}

// lowerLimit returns the stricter of two limits, where zero is none.
func lowerLimit[T int | float64](a, b T) T { return min(cmp.Or(a, b), cmp.Or(b, a)) }

// countFleet keeps this process among the fleet's until the cache closes. The count is only reported: no
// share of the budget depends on it.
func (o *Origin) countFleet(cache *scope.Scope) {
	for running := true; running; running = mono.Sleep(cache.Ctx, fleetInterval) == nil {
		// Of the caches that share the origin and a store, the first to wake does it for all.
		last, now := o.lastJoin.Load(), mono.Now()
		if last != nil && last.store == cache.Store && now.Sub(last.at) < fleetInterval || !o.lastJoin.CompareAndSwap(last, &fleetJoin{cache.Store, now}) {
			continue
		}
		if seen, err := cache.Store.JoinFleet(cache.Ctx, o.cfg.Name, o.instance, 3*fleetInterval); err == nil {
			o.noteFleet(seen)
		}
	}
}

func (o *Origin) noteFleet(seen int) {
	stated := o.cfg.Fleet.MaxInstances
	switch before := int(o.instances.Swap(int64(seen))); {
	case seen > stated && before <= stated:
		o.cfg.Logger.Warn("seawall: more instances than Fleet.MaxInstances, so the fleet's budget can be exceeded; raise it",
			"origin", o.cfg.Name, "seen", seen, "stated", stated)
	case seen <= stated && before > stated:
		o.cfg.Logger.Info("seawall: the fleet is within Fleet.MaxInstances again", "origin", o.cfg.Name, "seen", seen)
	}
}

// CircuitState is the state of an origin's breaker.
type CircuitState string

// The states. An origin without a breaker is always closed.
const (
	CircuitClosed   CircuitState = "closed"
	CircuitHalfOpen CircuitState = "half-open"
	CircuitOpen     CircuitState = "open"
)

// OriginStats is an origin's state in this process.
type OriginStats struct {
	Name          string
	MaxConcurrent int    // this process's limit
	InFlight      int    // slots in use
	Queued        int    // loads waiting for a slot
	Calls         uint64 // loads started
	Shed          uint64 // loads turned away
	Circuit       CircuitState
	Instances     int // processes of the fleet last seen in the store; 0 without a Fleet
	MaxInstances  int // as stated; 0 without a Fleet
}

// Stats returns the origin's state.
func (o *Origin) Stats() OriginStats {
	usage := o.gate.Usage()
	stats := OriginStats{
		Name: o.cfg.Name, MaxConcurrent: o.cfg.MaxConcurrent, InFlight: usage.InFlight, Queued: usage.Queued,
		Calls: usage.Calls, Shed: usage.Shed, Circuit: CircuitClosed, Instances: int(o.instances.Load()),
	}
	if o.gate.Breaker != nil {
		stats.Circuit = CircuitState(o.gate.Breaker.State().String())
	}
	if o.cfg.Fleet != nil {
		stats.MaxInstances = o.cfg.Fleet.MaxInstances
	}
	return stats
}
