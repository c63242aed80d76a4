package engine

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/seawall-go/seawall/internal/base/async"
	"github.com/seawall-go/seawall/internal/base/lists"
	"github.com/seawall-go/seawall/internal/base/mono"
	"github.com/seawall-go/seawall/internal/depend"
	"github.com/seawall-go/seawall/internal/entry"
	"github.com/seawall-go/seawall/internal/flight"
	"github.com/seawall-go/seawall/internal/gate"
	"github.com/seawall-go/seawall/internal/local"
	"github.com/seawall-go/seawall/internal/store"
	"github.com/seawall-go/seawall/internal/trust"
)

// A replica that is behind is tried again after 20, 40, 80 and 160 ms.
const (
	behindRetries = 4
	behindPause   = 20 * time.Millisecond
)

// A read gives up its place at the origin for at most maxOutages outages that end: a store that keeps coming
// back only to fail must not keep it from there. A read that the origin turns away has no place to lose.
const (
	maxOutages     = 3
	maxShedOutages = 30
)

// Source says where an answer came from.
type Source byte

// The sources, which seawall.Source describes. A read that failed has none.
const (
	NoSource Source = iota
	FromLocal
	FromStore
	FromFilter
	FromOrigin
	FromFallback
	sources
)

// Typed is the side of a read that holds its key and receives its value.
type Typed interface {
	// KeyText validates and encodes the key.
	KeyText() (string, error)
	TypedKey() any
	// Known is Config.DependsOn of the key.
	Known() []entry.Dependency
	// Decode sets the value from a payload. If it fails, it changes nothing.
	Decode(payload []byte) error
	// SetValue takes a flight's value, which it must copy if other callers may have it too.
	SetValue(value any, shared bool)
	// KeepCopy puts the value in the local tier.
	KeepCopy(local.Ticket, local.Life)
	// UseUnconfirmedCopy sets the value from the local tier, if trust.UseUnconfirmedCopy allows.
	UseUnconfirmedCopy() (age time.Duration, ok bool)
	// UseFallback sets the value from the fallback, if that succeeds.
	UseFallback(ctx context.Context, cause error) bool
}

// A Read is one caller's question about one key, and then the answer. Absence is no error here.
type Read struct {
	Typed Typed
	flight.Caller

	Found, Stale bool
	Source       Source
	Age          time.Duration
	Err          error

	ticket  local.Ticket
	noEntry bool          // the store had nothing at all for the key
	outage  *store.Outage // that it met in this round
	outages int           // in all
	missed  bool          // in an earlier round
	done    bool

	dependencies []entry.Dependency // of the answer
	guessed      []entry.Dependency // see recall.go
	lastNotice   uint64             // when the ticket was taken
	// A loader's read notes its row's witness, and until when its answer is fresh.
	witness    entry.Witness
	freshUntil mono.Instant
}

// Options apply to all the reads of one call.
type Options struct {
	NoStale, NoFallback, Many bool
	// Exact sends the reads to the primary database, and those of their loaders too.
	Exact bool

	outer   *depend.Load // whose loader makes the call
	follows bool         // its value depends on these reads
}

// Read answers the reads that the local tier could not. Its steps are those of docs/architecture.md.
// It takes more than one round only for a caller that its flight turned away, whose replica is behind, or
// whose store has come back.
func (e *Engine) Read(ctx context.Context, reads []*Read, opt Options) {
	if opt.outer = depend.From(ctx); opt.outer != nil {
		opt.follows = opt.outer.Follows(e.Scope)
		opt.Exact = opt.Exact || opt.outer.Exact || opt.follows && opt.outer.OutlastedBy(e.Name, e.MaxStaleness)
		opt.NoStale, opt.NoFallback = opt.NoStale || opt.outer.Exact, opt.NoFallback || opt.outer.Exact
	}
	e.begin(ctx, reads, opt)
	for open, retries := unfinished(reads), 0; len(open) > 0; open = unfinished(open) {
		e.askStore(ctx, open, opt)
		if open = unfinished(open); len(open) == 0 {
			break
		}
		for _, r := range open {
			r.missed = true
		}
		e.askFilter(ctx, open)
		e.askOrigin(ctx, unfinished(open), opt)
		if retries < behindRetries && reopenBehind(ctx, open, behindPause<<retries) {
			retries++
		}
	}
	e.degrade(ctx, reads, opt)
	if opt.follows {
		e.handUp(opt.outer, reads)
	}
	e.count(reads)
}

func unfinished(reads []*Read) []*Read {
	return lists.Filter(reads, func(r *Read) bool { return !r.done })
}

// begin encodes the keys, and notes when the reads began.
func (e *Engine) begin(ctx context.Context, reads []*Read, opt Options) {
	refusal := e.Check(ctx)
	for _, r := range reads {
		r.Err = refusal
		if refusal == nil {
			r.Text, r.Err = r.Typed.KeyText()
		}
		r.done = r.Err != nil
		if !r.done && e.Versions != nil {
			r.ticket, r.lastNotice = e.Ticket(r.Text), e.Store.LastNotice()
		}
		if !r.done && e.cfg.DependsOn != nil {
			r.Known = r.Typed.Known()
		}
		r.Exact, r.Direct = opt.Exact, opt.Exact
		e.Flights.Begin(&r.Caller)
	}
}

// askStore answers the hits, and queues a refresh for those that are due one.
func (e *Engine) askStore(ctx context.Context, reads []*Read, opt Options) {
	window := e.cfg.StaleWhileRevalidate
	if opt.NoStale {
		window = 0
	}
	var due []flight.Target
	e.look(ctx, reads, opt, window, func(r *Read, life trust.Life) {
		if r.Found && e.wantsRefresh(life) {
			due = append(due, flight.Target{Text: r.Text, Key: r.Typed.TypedKey(), Load: r.Load, Seen: r.Seen, Side: r.Side, Former: r.Former})
		}
	})
	if len(due) > 0 {
		e.refresh(ctx, due...)
	}
}

// meet lets the read go back to the store when an outage ends. The outage may be nil.
func (r *Read) meet(outage *store.Outage) {
	if outage == nil {
		return
	}
	r.outage = outage
	r.outages++
	if r.outages <= maxOutages {
		r.Outage = outage
	}
}

// worthAwaiting returns the outage, if any, that a read waits for after this error of the origin's.
func (r *Read) worthAwaiting(err error) *store.Outage {
	if errors.Is(err, gate.ErrOverloaded) && r.outages <= maxShedOutages {
		return r.outage
	}
	return r.Outage
}

// askFilter leaves out keys that have any entry: a marker or a lease means that the row may exist. So it does those that
// depend on another key of this cache, which may be how the filter knows them.
func (e *Engine) askFilter(ctx context.Context, reads []*Read) {
	if !e.UseFilter() {
		return
	}
	reads = lists.Filter(reads, func(r *Read) bool {
		return r.noEntry && !slices.ContainsFunc(r.Known, func(d entry.Dependency) bool { return d.Cache == e.Name })
	})
	texts := lists.Map(reads, func(r *Read) string { return r.Text })
	for i, absent := range e.Store.Absent(ctx, e.Name, texts, e.FilterMaxAge) {
		if absent {
			e.answer(reads[i], FromFilter, false, trust.Life{})
		}
	}
}

// askOrigin has flights take the reads through lease, budget, load and fill.
func (e *Engine) askOrigin(ctx context.Context, reads []*Read, opt Options) {
	wait, cancel := e.untilDegrading(ctx, reads, opt)
	defer cancel()
	if opt.outer != nil && len(reads) > 0 {
		var done func()
		reads, done = e.waitAsLoader(wait, opt.outer, reads)
		defer done()
	}
	if len(reads) <= 1 || e.cfg.Batches {
		e.joinFlights(wait, reads, opt.Many)
		return
	}
	// Each key is a load of its own. Taking them a few at a time keeps a large batch from
	// overflowing the origin's queue, and from holding leases that it is not yet using.
	atOnce := e.cfg.Gate.Slots
	if opt.outer != nil && opt.outer.InBackground() {
		atOnce = 1 // in its loader's place, which keeps background work to its share
	}
	async.Each(reads, atOnce, func(r *Read) { e.joinFlights(wait, []*Read{r}, opt.Many) })
}

// joinFlights gives each read its flight's outcome, or leaves it open if the flight turns it away or the
// store comes back first. If the origin fails a read while the store is stalled, it waits for the store.
func (e *Engine) joinFlights(ctx context.Context, reads []*Read, many bool) {
	if err := e.Check(ctx); err != nil {
		for _, r := range reads {
			r.Err, r.done = err, true
		}
		return
	}
	reads = lists.Filter(reads, func(r *Read) bool { return !r.Outage.HasEnded() })
	callers := make([]*flight.Caller, len(reads))
	for i, r := range reads {
		r.Key, callers[i] = r.Typed.TypedKey(), &r.Caller
	}
	e.Flights.Join(ctx, callers, many)
	for _, r := range reads {
		switch outcome, shared, err := e.Flights.TakeResult(ctx, &r.Caller); {
		case outcome != nil:
			e.takeOutcome(ctx, r, outcome, shared)
		case err != nil && !e.outlast(ctx, r.worthAwaiting(err)):
			r.Err, r.done = err, true
		}
	}
}

// outlast waits for an outage, if there is one, and reports whether it ended in time.
func (e *Engine) outlast(ctx context.Context, outage *store.Outage) bool {
	if outage == nil {
		return false
	}
	ctx, cancel := e.UntilClosed(ctx)
	defer cancel()
	return outage.Await(ctx)
}

func (e *Engine) takeOutcome(ctx context.Context, r *Read, o *flight.Outcome, shared bool) {
	// Each caller gets a value of its own, as from a hit: the first has the loader's, and the others decode.
	if o.Found && (o.Payload == nil || !shared || r.Typed.Decode(o.Payload) != nil) {
		r.Typed.SetValue(o.Value, o.Payload == nil)
	}
	if !o.Found && r.Bypass != trust.NotBypassed {
		e.Drop(r.Text) // or the deleted row could come back as an unconfirmed copy
	}
	if r.Bypass == trust.ShadowMode {
		e.shadow(ctx, r.Target, &o.Row)
	}
	source, life := FromStore, trust.Life{}
	if o.Loaded {
		source = FromOrigin
	}
	if o.Stored {
		life = o.Life
	}
	r.dependencies, r.freshUntil = o.Dependencies, o.FreshEnd()
	e.answer(r, source, o.Found, life)
}

// answer ends a read whose value, if it has one, is set. It keeps a local copy of what the store holds.
func (e *Engine) answer(r *Read, source Source, found bool, life trust.Life) {
	r.Source, r.Found, r.Age, r.Stale, r.Err, r.done = source, found, life.Age, life.Expired(), nil, true
	if r.Stale {
		e.servedStale(r.Age)
	} else if e.Versions != nil && life.TTL > 0 && r.Bypass == trust.NotBypassed {
		e.keepCopy(r, life)
	}
}

// keepCopy counts the entry's life from before the store was asked, so the copy can't outlive it.
// The copy steps aside when the entry is due for refresh, so that the next read sees to that.
func (e *Engine) keepCopy(r *Read, life trust.Life) {
	asked, left := r.ticket.At, life.Left()-time.Millisecond // the store's clock is rounded down
	serve := left
	if r.Found {
		serve -= e.refreshWindow(life)
	}
	kept := local.Life{FilledAt: asked.Add(-life.Age), FreshUntil: asked.Add(left), ServeUntil: asked.Add(min(serve, e.cfg.LocalTTL))}
	if len(r.dependencies) > 0 {
		if kept.Guard = e.Guard(r.lastNotice, r.dependencies); kept.Guard == nil {
			return
		}
	}
	r.Typed.KeepCopy(r.ticket, kept)
}

// reopenBehind reopens the reads whose replica was behind, after a pause for it to catch up.
func reopenBehind(ctx context.Context, reads []*Read, pause time.Duration) bool {
	behind := lists.Filter(reads, func(r *Read) bool { return errors.Is(r.Err, flight.ErrReplicaBehind) })
	if len(behind) == 0 || mono.Sleep(ctx, pause) != nil {
		return false
	}
	for _, r := range behind {
		r.done, r.Err = false, nil
	}
	return true
}

// count adds a batch's hits in one step.
func (e *Engine) count(reads []*Read) {
	var hits uint64
	for _, r := range reads {
		if r.Bypass != trust.NotBypassed {
			e.Counts.BypassedReads.Add(1)
		}
		switch {
		case !r.Found:
			e.Reads[r.Source].NotFound.Add(1)
		case r.Source != FromStore:
			e.Reads[r.Source].Found.Add(1)
		default:
			hits++
		}
	}
	if hits > 0 {
		e.Reads[FromStore].Found.Add(hits)
	}
}
