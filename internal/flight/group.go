// Package flight takes misses through lease, budget, load and fill. Single reads, batches, refresh and
// warm-up all come here, so nothing reaches the store except under a lease.
//
// flight.go and then fill.go have the path of a miss, late.go the rule for who may share its answer, and
// witness.go what dependencies add to it.
package flight

import (
	"cmp"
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
	"github.com/seawall-go/seawall/internal/depend"
	"github.com/seawall-go/seawall/internal/entry"
	"github.com/seawall-go/seawall/internal/gate"
	"github.com/seawall-go/seawall/internal/keytext"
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
	// Side says that another release's entry is in the key's place, so that this one's goes beside it.
	Side bool
	// Known is the dependencies that the key gives, if they have been worked out, and Former those of the last value.
	Known, Former []entry.Dependency
}

// A place is where a flight's entry goes.
type place struct {
	text string
	side bool
}

func (t *Target) place() place { return place{t.Text, t.Side} }

// A Query is one call of the user's loader.
type Query struct {
	Targets  []Target
	Reason   Reason
	Primary  bool          // use LoadPrimary, if there is one
	Batch    bool          // use LoadMany, if there is one, even for a single key
	Timeout  time.Duration // zero means LoadTimeout
	Deadline time.Time     // of the caller who asked, if any
	Nested   bool          // a running loader waits for it
	Exact    bool          // the loader's own reads must go to the database too
	Leased   bool          // some of its rows may be stored
	Start    Start
}

// A Row is what is known of one key.
type Row struct {
	Found   bool
	Value   any    // the typed value, which is only handed back to a caller
	Payload []byte // nil if the row is absent, or could not be encoded
	Version entry.Version
	Life    trust.Life // its TTL is zero if the row is not to be cached
	// Unstorable says that it is only the encoding that keeps the row from being cached.
	Unstorable bool
	depend.Findings
	// Locked says that a strict write of it may be under way. It is then Incomplete too, so its lease confirms nothing.
	Locked bool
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
	// DependsOn returns the sorted dependencies that a key gives. It is nil if keys give none.
	DependsOn func(key any) []entry.Dependency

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
	SideName  string
	cfg       Config
	notFounds *rate.Limiter
	clock     clock

	mu      sync.Mutex
	flights map[place]*Flight
}

// New returns an empty group.
func New(judge *trust.Judge, cfg Config) *Group {
	notFounds := rate.NewLimiter(rate.Limit(cfg.NotFoundRate), int(math.Ceil(5*cfg.NotFoundRate)))
	return &Group{Judge: judge, SideName: keytext.SideName(judge.Name, uint64(judge.Schema)), cfg: cfg, notFounds: notFounds, flights: map[place]*Flight{}}
}

// Self returns a dependency on one of the cache's own keys.
func (g *Group) Self(text string) entry.Dependency {
	return entry.Dependency{Ref: entry.Ref{Cache: g.Name, Key: text}, Source: g.Source}
}

// A Caller is a read that may join a flight, with what it last saw in the store.
type Caller struct {
	Target
	Bypass trust.Bypass
	Lease  entry.LeaseID
	Floor  entry.Version
	// Outage is why it bypasses the store, if that may soon be over.
	Outage *store.Outage
	// Direct says that it joins no flight and takes no lease. Exact is as in Query.
	Direct, Exact bool
	// Patience is set if it is a loader's, and bounds its wait for another process's load.
	Patience time.Duration

	flight        *Flight // that it last joined
	began, looked stamp
	skips         int  // how often a flight has left it to look again
	started       bool // that flight is its own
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
	batch       *loadBatch
	taken       atomic.Bool // a caller has the outcome's own value

	// The group's mutex guards these.
	callers    int
	onDeserted func(*Flight) // set while it is in the origin's queue
	onNested   func()
	patience   time.Duration // zero unless it is nested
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

	exact, offered bool
	fromReplica    bool               // its row may be a replica's
	early          []entry.Dependency // those foreseen, with the witnesses that they had before the query
	witnessed      mono.Instant       // when they were asked for
	recent         bool               // a replica may be behind one of them
	extended       bool               // its witnesses have been made to last as long as its value
}

func (f *Flight) leased() bool { return f.granted != stamp{} }

func (f *Flight) drawToken() { binary.BigEndian.PutUint32(f.token[:], rand.Uint32()) }

// An Outcome is how a flight ended.
type Outcome struct {
	Row
	Loaded bool // the row is from the origin, and not from an entry that was filled meanwhile
	Stored bool // the store holds the row
	Err    error

	stamp          stamp
	replicaVersion entry.Version // the row's, unless LoadPrimary gave it
	skipped        bool          // the flight gave way, and left the key to its callers
}

// FreshEnd returns until when a value that is made from this one may be fresh.
func (o *Outcome) FreshEnd() mono.Instant {
	if o.Incomplete {
		return depend.Expired
	}
	return min(cmp.Or(o.FreshUntil, mono.Forever), mono.Now().Add(o.Life.Left()))
}

// add starts a flight in a batch. It is called with the group's mutex held.
func (b *loadBatch) add(t Target) *Flight {
	f := b.newFlight(t)
	b.flights[t.place()] = f
	return f
}

// newFlight takes targets that all have the same Side.
func (b *loadBatch) newFlight(t Target) *Flight {
	f := &b.first
	if len(b.members) > 0 {
		f = new(Flight)
	}
	f.Target, f.batch, f.Done = t, b, make(chan struct{})
	if b.distant {
		f.loaded = make(chan struct{})
	}
	f.drawToken()
	b.members, b.name = append(b.members, f), b.Name
	if t.Side {
		b.name = b.SideName
	}
	return f
}

// Background waits for room in the budget, and starts flights for the targets that have none. They carry
// ctx's values, and all have the same Side. then, if set, is called as each ends.
func (g *Group) Background(ctx context.Context, targets []Target, reason Reason, then func(*Flight)) ([]*Flight, error) {
	slot, err := g.cfg.Gate.Enter(ctx, gate.Background)
	if err != nil {
		return nil, err
	}
	b := g.newBatch(context.WithoutCancel(ctx), reason, reason == Warm)
	b.slot.Store(slot)
	g.mu.Lock()
	for _, t := range targets {
		if g.flights[t.place()] == nil {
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
	if g.flights[f.place()] == f {
		delete(g.flights, f.place())
	}
}

// Wake makes a flight that waits for another process's lease ask again.
func (g *Group) Wake(text string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, side := range [...]bool{false, true} {
		if f := g.flights[place{text, side}]; f != nil {
			async.Nudge(f.batch.wakeup())
		}
	}
}

// wakeup returns the channel that Wake nudges, which few batches need. It is called with the group's mutex held.
func (b *loadBatch) wakeup() chan struct{} {
	if b.wake == nil {
		b.wake = make(chan struct{}, 1)
	}
	return b.wake
}

// Callers returns how many callers wait for the key's flight, so that a test can order a race.
func (g *Group) Callers(text string) int {
	g.mu.Lock()
	defer g.mu.Unlock()
	if f := g.flights[place{text: text}]; f != nil {
		return f.callers
	}
	return 0
}
