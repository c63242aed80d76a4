// Package flight takes misses through lease, budget, load and fill. Single reads, batches, refresh and
// warm-up all come here, so nothing reaches the store except under a lease.
//
// flight.go has the path of a miss, and late.go the rule for who may share its answer.
package flight

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/seawall-go/seawall/internal/base/async"
	"github.com/seawall-go/seawall/internal/base/mono"
	"github.com/seawall-go/seawall/internal/entry"
	"github.com/seawall-go/seawall/internal/gate"
	"github.com/seawall-go/seawall/internal/store"
	"github.com/seawall-go/seawall/internal/trust"
)

// Errors that package seawall exports.
var (
	ErrWaitTimeout   = fmt.Errorf("%w: another process's load outlasted MaxWait", gate.ErrOverloaded)
	ErrReplicaBehind = errors.New("seawall: the origin returned a version older than the last invalidation; set LoadPrimary")
)

// Reason says what a load is for. Its values are those of seawall.LoadReason.
type Reason string

// The reasons.
const (
	Miss    Reason = "miss"
	Refresh Reason = "refresh"
	Warm    Reason = "warm"
	Audit   Reason = "audit"
)

// A Target is a key to load.
type Target struct {
	Text string
	Key  any          // the typed key, which is only handed back to the Loader
	Load any          // the caller's own loader, if it brought one; likewise
	Seen entry.FillID // the content that is to be replaced
}

// A Query is one call of the user's loader.
type Query struct {
	Targets  []Target
	Reason   Reason
	Primary  bool          // use LoadPrimary, if there is one
	Batch    bool          // use LoadMany, if there is one, even for a single key
	Timeout  time.Duration // zero means LoadTimeout
	Deadline time.Time     // of the caller who asked, if any
}

// A Row is what is known of one key.
type Row struct {
	Found   bool
	Value   any    // the typed value, which is only handed back to a caller
	Payload []byte // nil if the row is absent, or could not be encoded
	Version entry.Version
	Life    trust.Life // its TTL is zero if the row is not to be cached
	// Doubted says that the row was missing from a batch whose absences can't be believed.
	Doubted bool
	// Lost names what an entry can't hold of the value, if there is anything.
	Lost []string
	// Unshared says that no copy can be made of Value, which is only for the caller who started the load.
	Unshared bool
}

// A Loader is the typed side of a cache.
type Loader interface {
	// Load uses up the slot, and returns a row for each target.
	Load(ctx context.Context, slot *gate.Slot, q Query) ([]Row, error)
	Decode(payload []byte) (any, error)
}

// Config has the fields of seawall.Config that bear on a miss.
type Config struct {
	Loader Loader
	Gate   *gate.Gate

	Batches, PrimaryBatches bool // the usual loader, and the primary's, can read several keys at once
	HasPrimary, HasVersion  bool

	LoadTimeout, LeaseTTL, MaxWait time.Duration
	FailAfterWait                  bool
	StaleWindow                    time.Duration // how long a value is kept past its TTL
	NotFoundRate                   float64
	OnWait                         func(ctx context.Context, cache string) (done func())
}

// A Group holds one cache's flights.
type Group struct {
	*trust.Judge
	cfg       Config
	notFounds *rate.Limiter
	clock     clock

	mu      sync.Mutex
	flights map[string]*Flight // by the key's text
}

// New returns an empty group.
func New(judge *trust.Judge, cfg Config) *Group {
	notFounds := rate.NewLimiter(rate.Limit(cfg.NotFoundRate), int(math.Ceil(5*cfg.NotFoundRate)))
	return &Group{Judge: judge, cfg: cfg, notFounds: notFounds, flights: map[string]*Flight{}}
}

// A Caller is a read that may join a flight, with what it last saw in the store.
type Caller struct {
	Target
	Bypass trust.Bypass
	Lease  entry.LeaseID
	Floor  entry.Version
	// Outage is why it bypasses the store, if that may soon be over.
	Outage *store.Outage

	began, looked stamp
	started       bool // the flight that it last joined is its own
	alone         bool // it has met another caller's error or value, and joins no more flights
}

// A Flight is this process's one attempt at a key, which every caller that misses it shares.
type Flight struct {
	Target
	Outcome Outcome // set before Done is closed
	Done    chan struct{}
	// With a distant store, loaded is closed as the fill is sent. unconfirmed is the outcome as it then stands.
	loaded      chan struct{}
	unconfirmed *Outcome
	then        func(*Flight)
	wake        chan struct{} // its batch's
	taken       atomic.Bool   // a caller has the outcome's own value

	// The group's mutex guards these.
	callers    int
	onDeserted func(*Flight) // set while it is in the origin's queue
	lease      entry.LeaseID
	yielded    bool  // it has given its lease up, and is in the origin's queue
	reclaims   int   // how often it has asked for the lease with a slot in hand
	granted    stamp // zero unless the flight has been granted a lease

	// Only the flight's batch uses these.
	direct     bool // it loads without a lease, and so fills nothing
	token      entry.Token
	unanswered bool         // a claim failed, and may have left a lease
	claimed    stamp        // of the last claim that was answered
	marker     entry.Marker // the live marker that this claim found, if any
	holder     entry.Lease  // another load's, as last seen
	waitBegan  mono.Instant // when it first found one
	sawTimeout bool         // a holder's load overran LoadTimeout
	turns      int          // how often the entry has changed while the flight asked for its lease
	action     store.Action // what is to become of its lease
	leaseLost  atomic.Bool
	settled    atomic.Bool
}

func (f *Flight) leased() bool { return f.granted != stamp{} }

func (f *Flight) drawToken() {
	binary.BigEndian.PutUint64(f.token[:], rand.Uint64())
	binary.BigEndian.PutUint32(f.token[8:], rand.Uint32())
}

// An Outcome is how a flight ended.
type Outcome struct {
	Row
	Loaded bool // the row is from the origin, and not from an entry that was filled meanwhile
	Stored bool // the store holds the row
	Err    error

	stamp          stamp
	replicaVersion entry.Version // the row's, unless LoadPrimary gave it
	skipped        bool          // background work gave way, and left the key to the callers that joined it
}

// add starts a flight in a batch. It is called with the group's mutex held.
func (b *loadBatch) add(t Target) *Flight {
	f := &Flight{Target: t, wake: b.wake, Done: make(chan struct{})}
	if b.distant {
		f.loaded = make(chan struct{})
	}
	f.drawToken()
	b.members = append(b.members, f)
	b.flights[t.Text] = f
	return f
}

// Background waits for room in the budget, and starts flights for the targets that have none. They carry
// ctx's values. then, if set, is called as each ends.
func (g *Group) Background(ctx context.Context, targets []Target, reason Reason, then func(*Flight)) ([]*Flight, error) {
	slot, err := g.cfg.Gate.Enter(ctx, gate.Background)
	if err != nil {
		return nil, err
	}
	b := g.newBatch(context.WithoutCancel(ctx), reason, reason == Warm)
	b.slot.Store(slot)
	g.mu.Lock()
	for _, t := range targets {
		if g.flights[t.Text] == nil {
			f := b.add(t)
			f.callers, f.then = 1, then
		}
	}
	g.mu.Unlock()
	b.start()
	return b.members, nil
}

func (g *Group) finish(f *Flight) {
	g.mu.Lock()
	g.remove(f)
	g.mu.Unlock()
	if f.then != nil {
		f.then(f)
	}
	close(f.Done)
}

// remove leaves alone a newer flight that has taken this one's place.
func (g *Group) remove(f *Flight) {
	if g.flights[f.Text] == f {
		delete(g.flights, f.Text)
	}
}

// Wake makes a flight that waits for another process's lease ask again.
func (g *Group) Wake(text string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if f := g.flights[text]; f != nil {
		async.Nudge(f.wake)
	}
}

// Callers returns how many callers wait for the key's flight, so that a test can order a race.
func (g *Group) Callers(text string) int {
	g.mu.Lock()
	defer g.mu.Unlock()
	if f := g.flights[text]; f != nil {
		return f.callers
	}
	return 0
}
