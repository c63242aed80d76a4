package sim

import (
	"math"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/seawall-go/seawall/internal/base/lists"
)

const (
	ms = time.Millisecond

	// epoch is the reading of mono at which every run starts. In a bubble it would otherwise depend on when the process did.
	epoch = 100 * 365 * 24 * time.Hour
	// longestDelay bounds every pause, late request and hung load.
	longestDelay = 1500 * ms
	maxKeys      = 6
	storeTimeout = 250 * ms
	recoveryTime = 2 * time.Second
)

// dice is one actor's stream of choices. Each has its own, so that it does not depend on the
// order in which the others run.
type dice struct {
	mu  sync.Mutex
	rng *rand.Rand
}

func newDice(seed, stream uint64) *dice { return &dice{rng: rand.New(rand.NewPCG(seed, stream))} }

func (d *dice) float() float64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.rng.Float64()
}

func (d *dice) fork() *dice { return newDice(math.Float64bits(d.float()), 0) }

func (d *dice) chance(p float64) bool { return d.float() < p }

func (d *dice) below(n int) int { return int(d.float() * float64(n)) }

// between draws evenly over the orders of magnitude, so that short and long delays both occur.
func (d *dice) between(low, high time.Duration) time.Duration {
	return time.Duration(float64(low) * math.Pow(float64(high)/float64(low), d.float()))
}

func oneOf[T any](d *dice, choices ...T) T { return choices[d.below(len(choices))] }

// replication is how a cache copes with a lagging replica.
type replication string

const (
	noReplica   replication = "none"
	withPrimary replication = "LoadPrimary"
	floorOnly   replication = "Version"
)

// dependence is how a cached value comes to follow its rows. With any, a value joins two rows, and a write
// invalidates only its row in the cache named sourceName.
type dependence string

const (
	independent dependence = ""
	fromKey     dependence = "Config.DependsOn"
	namedLate   dependence = "DependsOn, after the query"
	nested      dependence = "nested reads"
)

// A plan is what a seed decides before its run. Most features and faults are left out of any one
// plan, since a fault that is always present hides the races that need its absence.
type plan struct {
	Processes, Clients, Keys int
	Think                    time.Duration // a client's longest rest between calls
	WriteShare               float64
	Prompts                  bool // reads are aimed at writes

	TTL, LeaseTTL, LoadTimeout, MaxWait              time.Duration
	StaleWhileRevalidate, StaleIfError               time.Duration
	MaxStaleness, SecondDelete                       time.Duration
	Local, Filter, LoadMany, FailAfterWait, Fallback bool
	Relays                                           int // with any, every write goes through the outbox
	PollInterval, Retention                          time.Duration
	Strict                                           bool // with nested reads, it is the inner cache that is
	StrictReplicas, Suspends                         bool
	Replication                                      replication
	Dependence                                       dependence
	Slots                                            int
	Rate                                             float64
	Breaker                                          bool
	RoundTrip                                        time.Duration // as the store reports it
	Stalls                                           bool          // a cut link says when it is back

	// The chance of each at every step.
	Pauses, Losses, Repeats, LoadFailures float64
	Upsets                                []upset
}

func newPlan(d *dice) plan {
	p := plan{
		Processes: 2 + d.below(3), Clients: 2 + d.below(3), Keys: 1 + d.below(maxKeys),
		Think: oneOf(d, 150*ms, 400*ms), WriteShare: oneOf(d, 0.03, 0.1, 0.3), Prompts: d.chance(0.7),
		TTL: oneOf(d, 300*ms, 2*time.Second, time.Hour), LeaseTTL: oneOf(d, 100*ms, time.Second),
		LoadTimeout: oneOf(d, 400*ms, 5*time.Second), MaxWait: oneOf(d, 0, 200*ms),
		StaleWhileRevalidate: oneOf(d, 0, 0, time.Minute), StaleIfError: oneOf(d, 0, 0, time.Minute),
		SecondDelete: oneOf(d, 0, 0, 0, 200*ms),
		Local:        d.chance(0.5), Filter: d.chance(0.4), LoadMany: d.chance(0.5),
		FailAfterWait: d.chance(0.2), Fallback: d.chance(0.15),
		Relays: oneOf(d, 0, 0, 0, 0, 1, 1, 1, 1, 1, 2), PollInterval: oneOf(d, 50*ms, 200*ms, 200*ms), Retention: oneOf(d, 500*ms, time.Hour),
		Replication: oneOf(d, noReplica, noReplica, withPrimary, floorOnly),
		Slots:       oneOf(d, 2, 3, 16), Rate: oneOf[float64](d, 0, 0, 0, 20), Breaker: d.chance(0.15),
		Pauses: oneOf(d, 0, 0.03, 0.2), Losses: oneOf(d, 0, 0.02, 0.15), Repeats: oneOf(d, 0, 0.1),
		LoadFailures: oneOf(d, 0, 0.05, 0.3),
	}
	if p.Relays > 0 && p.Replication != floorOnly { // the bound needs a way to read the primary
		p.MaxStaleness = oneOf(d, 0, 300*ms, time.Second)
	}
	upsets := []upset{evict, crash, partition, outage, deafen, refuseKey, failDatabase, clearCache}
	if p.Relays > 0 {
		upsets = append(upsets, cutRelay, jamRelays, killRelay, cutDatabase)
	}
	p.Upsets = lists.Filter(upsets, func(upset) bool { return d.chance(0.4) })
	p.RoundTrip, p.Stalls = oneOf(d, 0, 30*ms), d.chance(0.5)
	if p.Replication != floorOnly && d.chance(0.5) { // a floor is for a cache's own rows
		p.Dependence, p.Filter = oneOf(d, fromKey, namedLate, nested), false
	}
	if p.Relays > 0 && d.chance(0.35) {
		p.makeStrict(d)
	}
	return p
}

// makeStrict takes out what a strict cache refuses.
func (p *plan) makeStrict(d *dice) {
	p.Strict, p.StrictReplicas, p.Suspends = true, d.chance(0.3), d.chance(0.12)
	p.Local, p.Filter, p.Fallback, p.StaleWhileRevalidate, p.StaleIfError, p.Replication = false, false, false, 0, 0, noReplica
	if p.Suspends {
		p.TTL = time.Hour // so that entries outlast the outage
	}
	if p.Dependence != nested {
		p.Dependence = independent
	}
}

func (p plan) stormLength() time.Duration {
	if p.Suspends {
		return 2*longOutage + time.Second
	}
	return 3 * time.Second
}

// markerTTL is above the replica's worst lag, as the documentation asks, plus the longest load if dependencies are named late.
func (p plan) markerTTL() time.Duration {
	if p.Dependence == namedLate {
		return 5*longestDelay + 500*ms
	}
	return longestDelay + 500*ms
}

// written is the name under which a write is invalidated.
func (p plan) written() string {
	if p.Dependence != independent {
		return sourceName
	}
	return cacheName
}

// joined returns the keys of the rows that a key's value shows.
func (p plan) joined(key int) []int {
	if p.Dependence == independent || key >= p.Keys || p.Keys == 1 {
		return []int{key}
	}
	return []int{key, (key + 1) % p.Keys}
}
