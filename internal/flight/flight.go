package flight

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/seawall-go/seawall/internal/base/lists"
	"github.com/seawall-go/seawall/internal/entry"
	"github.com/seawall-go/seawall/internal/gate"
	"github.com/seawall-go/seawall/internal/store"
	"github.com/seawall-go/seawall/internal/trust"
)

// maxTurns is how often a flight sees the entry pass to someone else before it loads for itself.
// A key that is written faster than it loads is never filled, and could starve a waiter.
const maxTurns = 3

// distantStore is the round trip from which a fill's reply is not worth a caller's wait. Nearer than that it
// costs little, and lets the caller keep a local copy at once.
const distantStore = 2 * time.Millisecond

// A large batch goes to the store in steps of at most this size, between which its leases are renewed.
const (
	stepKeys  = 8000
	stepBytes = 32 << 20
)

// Join gives each caller a flight, and starts the new ones as one batch. many says that the callers
// are those of a GetMany.
func (g *Group) Join(ctx context.Context, callers []*Caller, many bool) {
	var usual, side *loadBatch
	g.mu.Lock()
	for _, c := range callers {
		f := g.flights[c.place()]
		// A flight whose lease the caller has seen to be gone would only turn the caller away at its end.
		c.started = f == nil || c.alone || c.Direct || f.leased() && !f.granted.after(c.looked) && c.Bypass == trust.NotBypassed && c.Lease != f.lease
		if c.started {
			b := &usual
			if c.Side {
				b = &side
			}
			if *b == nil {
				*b = g.newBatch(context.WithoutCancel(ctx), Miss, many)
				(*b).deadline, _ = ctx.Deadline()
			}
			f = (*b).add(c.Target)
			f.direct, f.exact = c.Bypass != trust.NotBypassed || c.Direct, c.Exact
		}
		if c.Patience > 0 {
			f.nest(c.Patience)
		}
		f.callers++
		c.flight = f
	}
	g.mu.Unlock()
	for _, b := range [...]*loadBatch{usual, side} {
		if b != nil {
			b.start()
		}
	}
}

// TakeResult waits for the caller's flight, and returns its outcome. With no outcome and no error, the caller must read
// again: it has been turned away, or the store is back. shared says that another caller has the same Value.
func (g *Group) TakeResult(ctx context.Context, c *Caller) (o *Outcome, shared bool, err error) {
	f := c.flight
	for loaded := f.loaded; o == nil; {
		select {
		case <-f.Done:
			o = &f.Outcome
		case <-loaded:
			// A caller that began after the load needs the fill's reply to confirm it.
			loaded = nil
			if f.unconfirmed.stamp.after(c.began) {
				o = f.unconfirmed
			}
		case <-c.Outage.Ended():
			g.leave(f)
			return nil, false, nil
		case <-ctx.Done():
			g.leave(f)
			return nil, false, ctx.Err()
		}
	}
	switch {
	case o.skipped:
		c.skips++
		c.Direct = c.skips >= maxTurns
		return nil, false, nil
	case !c.started && (o.Unshared || gate.IsUnshared(o.Err)):
		c.alone = true
		return nil, false, nil
	case o.Err != nil:
		return nil, false, o.Err
	case !o.stamp.after(c.began):
		// A late caller: the answer may be from before an invalidation that this caller must see.
		return nil, false, nil
	case o.replicaVersion.Below(c.Floor):
		// The caller saw a marker that the flight did not.
		return nil, false, ErrReplicaBehind
	}
	return o, f.taken.Swap(true), nil
}

// A loadBatch is the flights that start together, and share their round trips.
type loadBatch struct {
	*Group
	ctx      context.Context // carries values only
	deadline time.Time       // of the caller that started it, if any
	reason   Reason
	many     bool
	name     string // under which the store has its entries
	distant  bool   // the store is far enough for callers not to wait for its fills
	leaseTTL time.Duration
	members  []*Flight
	wake     chan struct{} // see wakeup
	renewal  renewal
	// slot is taken ahead by a background batch, so that no reader who joins one of its flights
	// waits at the back of the origin's queue.
	slot atomic.Pointer[gate.Slot]

	// Most batches have one flight, which is kept here with the lists that its steps need.
	first Flight
	room  struct {
		members, won [1]*Flight
		claims       lists.Room[store.Claim]
		targets      lists.Room[Target]
		settlements  lists.Room[store.Settlement]
	}
}

func (g *Group) newBatch(ctx context.Context, reason Reason, many bool) *loadBatch {
	b := &loadBatch{Group: g, ctx: ctx, reason: reason, many: many, distant: g.Store.RoundTrip() >= distantStore}
	b.members = b.room.members[:0]
	return b
}

func (b *loadBatch) background() bool { return b.reason != Miss }

func (b *loadBatch) start() {
	if len(b.members) == 0 || !b.Scope.Start(b) {
		b.fail(b.members, store.ErrClosed)
		b.returnSlot()
	}
}

func (b *loadBatch) returnSlot() {
	if slot := b.slot.Swap(nil); slot != nil {
		slot.Leave()
	}
}

// Run takes the batch from its leases to its fills. It implements async.Job.
func (b *loadBatch) Run() {
	defer b.returnSlot()
	b.leaseTTL = b.chooseLeaseTTL()
	for _, f := range b.members {
		b.foresee(f)
	}
	b.startRenewing()
	defer b.stopRenewing()
	won, waiting := b.lease(b.members, b.room.won[:0])
	if len(waiting) == 0 {
		b.load(won)
	} else {
		b.await(won, waiting)
	}
}

// lease asks for the flights' leases. It finishes those whose entry has been filled meanwhile, and sorts
// the rest into those that are to load, which it appends to won, and those whose lease is held elsewhere.
func (b *loadBatch) lease(flights, won []*Flight) (_, waiting []*Flight) {
	for step := range slices.Chunk(flights, stepKeys) {
		for _, f := range step {
			if f.direct {
				won = append(won, f)
			}
		}
		for asking := lists.Filter(step, func(f *Flight) bool { return !f.direct }); len(asking) > 0; {
			sent := b.clock.storeEvent()
			var again []*Flight
			for i, grant := range b.claim(asking) {
				switch f := asking[i]; b.applyGrant(f, grant, sent) {
				case store.Granted:
					won = append(won, f)
				case store.Held:
					waiting = append(waiting, f)
				case store.Present:
					again = append(again, f)
				}
			}
			asking = again
		}
	}
	return won, waiting
}

func (b *loadBatch) claim(flights []*Flight) (grants []store.Grant) {
	claims := b.room.claims.Make(len(flights))
	for i, f := range flights {
		claims[i] = store.Claim{Key: f.Text, Token: f.token, Seen: f.Seen, TTL: b.leaseTTL, Strict: b.Strict != nil, Waiting: f.holder != entry.Lease{}}
	}
	b.witnessEarly(flights, func() { grants = b.Store.Acquire(b.ctx, b.name, claims) })
	return grants
}

// applyGrant returns Granted if the flight is to load, Held if it is to wait, Present if it is to ask
// again, or zero if it is finished.
func (b *loadBatch) applyGrant(f *Flight, grant store.Grant, sent stamp) store.GrantStatus {
	e, _ := entry.Parse(grant.Data)
	f.unanswered = grant.Err != nil
	if f.unanswered {
		b.Counts.FailedLeases.Add(1)
	} else {
		b.watchHolder(f, &e, grant.Now)
		f.claimed, f.marker = sent, entry.Marker{}
		if e.Marker.Live(grant.Now) {
			f.marker = e.Marker
		}
	}
	switch grant.Status {
	case store.Granted:
		b.mu.Lock()
		defer b.mu.Unlock()
		f.lease, f.granted = e.Lease.ID, b.clock.storeEvent()
		return store.Granted
	case store.Present:
		if form, _ := b.FormOf(&e, grant.Now, f.Known, nil); (form != trust.Plain || f.Side) && grant.Now < e.FreshUntil() {
			// Whether this entry may answer takes a further look, which is the callers' to make.
			f.Outcome = Outcome{skipped: true}
			b.finish(f)
			return 0
		}
		if row, fresh := b.FreshRow(&e, grant.Now); fresh {
			f.Outcome = Outcome{Row: row, Stored: true, stamp: sent}
			b.finish(f)
			return 0
		}
		f.Seen = e.FillID()
		f.turns++
	case store.Held:
		if e.Lease.ID != f.holder.ID {
			f.turns++
		}
		f.holder = e.Lease
	}
	giveUp := grant.Err != nil || f.turns >= maxTurns
	switch {
	case b.background() && (giveUp || grant.Status == store.Held):
		f.Outcome = Outcome{skipped: true, Err: grant.Err}
		b.settle([]*Flight{f})
		return 0
	case giveUp:
		f.direct = true
		return store.Granted
	}
	return grant.Status
}

// FreshRow returns the row in an entry, if the entry is fresh and intact. The caller has seen to its dependencies.
func (g *Group) FreshRow(e *entry.Entry, now entry.Time) (row Row, fresh bool) {
	row.Life, fresh = g.UseEntry(e, now, 0, func(payload []byte) (err error) {
		row.Found, row.Payload = true, payload
		row.Value, err = g.cfg.Loader.Decode(payload)
		return err
	})
	return row, fresh
}

// An originCall is the flights that one call of a loader serves.
type originCall struct {
	flights []*Flight
	primary bool
	again   bool // its key was doubted in a batch
}

// load takes flights through the budget, the origin and the fill, and finishes them.
func (b *loadBatch) load(flights []*Flight) {
	if len(flights) == 0 {
		return
	}
	if len(flights) == 1 && !b.cfg.HasPrimary {
		b.callOrigin(originCall{flights: flights})
	} else if calls := b.plan(flights); len(calls) == 1 {
		b.callOrigin(calls[0])
	} else {
		b.callEach(calls)
	}
}

// plan sends to the primary every key of which a replica might have an old version.
func (b *loadBatch) plan(flights []*Flight) []originCall {
	if !b.cfg.HasPrimary {
		return b.calls(flights, false)
	}
	replicaWillDo := func(f *Flight) bool { return !f.direct && f.marker.Until == 0 && !f.recent }
	forReplica := lists.Filter(flights, replicaWillDo)
	if len(forReplica) == 0 || b.MaxStaleness > 0 || b.justCleared(b.cachesOf(forReplica)...) {
		return b.calls(flights, true)
	}
	forPrimary := lists.Filter(flights, func(f *Flight) bool { return !replicaWillDo(f) })
	return append(b.calls(forReplica, false), b.calls(forPrimary, true)...)
}

// cachesOf returns the name of the flights' own cache, and those of their foreseen dependencies.
func (b *loadBatch) cachesOf(flights []*Flight) []string {
	names := []string{b.Name}
	for _, f := range flights {
		for _, d := range f.early {
			if !slices.Contains(names, d.Cache) {
				names = append(names, d.Cache)
			}
		}
	}
	return names
}

// justCleared is asked once the leases or witnesses are held: a clear that begins later destroys them.
func (b *loadBatch) justCleared(caches ...string) bool {
	cleared, err := b.Store.Cleared(b.ctx, caches...)
	return cleared || err != nil
}

func (b *loadBatch) calls(flights []*Flight, primary bool) (calls []originCall) {
	if len(flights) > 0 && (primary && b.cfg.PrimaryBatches || !primary && b.cfg.Batches) {
		return []originCall{{flights: flights, primary: primary}}
	}
	for i := range flights {
		calls = append(calls, originCall{flights: flights[i : i+1], primary: primary})
	}
	return calls
}

func (b *loadBatch) callOrigin(call originCall) {
	slot, err := b.takeSlot(call.flights)
	flights := b.stillWanted(call.flights)
	if err != nil {
		b.fail(flights, err)
		return
	}
	if slices.ContainsFunc(flights, func(f *Flight) bool { return f.mayReclaim(slot) }) {
		b.reclaim(flights, slot)
	} else {
		call.flights = flights
		b.query(call, slot)
	}
}

// query uses up a slot on a call's flights, and finishes them.
func (b *loadBatch) query(call originCall, slot *gate.Slot) {
	flights := call.flights
	if len(flights) == 0 {
		slot.Leave()
		return
	}
	b.renewWitnesses(flights)
	targets := b.room.targets.Make(len(flights))
	for i, f := range flights {
		targets[i] = f.Target
	}
	began, start := b.clock.originEvent(), b.Start()
	rows, err := b.cfg.Loader.Load(b.ctx, slot, Query{
		Targets: targets, Reason: b.reason, Primary: call.primary, Batch: b.many && !call.again,
		Timeout: b.loadTimeout(flights), Deadline: b.deadline, Nested: b.anyNested(flights), Exact: flights[0].exact, Start: start,
		Leased: slices.ContainsFunc(flights, func(f *Flight) bool { return !f.direct }),
	})
	if err != nil {
		b.fail(flights, err)
		return
	}
	var again []originCall
	for i, f := range flights {
		if rows[i].Doubted {
			again = append(again, originCall{flights: []*Flight{f}, primary: call.primary, again: true})
			continue
		}
		b.review(f, rows[i], b.readsReplicas() && !call.primary, began)
	}
	answered := flights
	if len(again) > 0 {
		answered = nil
		for i, f := range flights {
			if !rows[i].Doubted {
				answered = append(answered, f)
			}
		}
	}
	answered, behind := b.checkDependencies(answered, start)
	b.settle(answered)
	if again = append(again, b.calls(behind, true)...); len(again) > 0 {
		b.callEach(again)
	}
}
