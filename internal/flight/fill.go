package flight

import (
	"errors"
	"slices"
	"time"

	"github.com/seawall-go/seawall/internal/base/lists"
	"github.com/seawall-go/seawall/internal/depend"
	"github.com/seawall-go/seawall/internal/entry"
	"github.com/seawall-go/seawall/internal/gate"
	"github.com/seawall-go/seawall/internal/store"
)

// review sets a flight's outcome from its loaded row, and what is to become of its lease.
func (b *loadBatch) review(f *Flight, row Row, fromReplica bool, began stamp) {
	row.Dependencies = b.withEarlyWitnesses(f, row.Dependencies, fromReplica)
	f.Outcome, f.fromReplica, f.extended = Outcome{Row: row, Loaded: true, stamp: began}, fromReplica, false
	var floor entry.Version
	if fromReplica {
		f.Outcome.replicaVersion, floor = row.Version, f.marker.Floor
		if f.direct || !row.Found && floor.Valid {
			f.Outcome.FreshUntil = depend.Expired // nothing shows that the replica has the last write
		}
		if f.claimed != (stamp{}) {
			// A replica may lag, so the time of its query proves nothing. Its answer is only as new as
			// the claim, which is when the store last showed the key's marker.
			f.Outcome.stamp = f.claimed
		}
	}
	f.action = store.Release
	switch {
	case row.Version.Below(floor):
		f.Outcome = Outcome{Err: ErrReplicaBehind}
	case f.direct: // it has no lease
	case f.leaseLost.Load(), row.Locked:
		b.Counts.RejectedFills.Add(1)
	case row.Life.TTL == 0, row.Unstorable, !row.Found && floor.Valid:
		f.action = store.Discard
	case row.Incomplete:
		b.Counts.UncachedValues.Add(1)
	case !row.Found && !b.notFounds.Allow():
		b.Counts.UncachedNotFound.Add(1)
		f.action = store.Discard
	default:
		f.action = store.Fill
	}
	b.limitLife(f)
}

// checkDependencies returns the flights that are ready to be settled, and those that must load again from the primary.
func (b *loadBatch) checkDependencies(flights []*Flight, start Start) (ready, again []*Flight) {
	if !slices.ContainsFunc(flights, (*Flight).derived) {
		return flights, nil
	}
	if !flights[0].fromReplica {
		b.answerEarly(flights)
	}
	behind := b.witnessLate(flights, start)
	if !b.cfg.HasPrimary {
		return flights, nil
	}
	for _, f := range behind {
		f.Outcome.Incomplete = true // as far as the replica goes
	}
	for _, f := range flights {
		if f.fromReplica && f.Outcome.Incomplete {
			again = append(again, f)
		} else {
			ready = append(ready, f)
		}
	}
	return ready, again
}

// answerEarly spares the callers of a distant store the wait for what follows the load.
func (b *loadBatch) answerEarly(flights []*Flight) {
	for _, f := range flights {
		if f.loaded != nil && f.Outcome.Loaded && f.unconfirmed == nil {
			f.unconfirmed = new(f.Outcome)
			close(f.loaded)
		}
	}
}

func (b *loadBatch) readsReplicas() bool { return b.cfg.HasPrimary || b.cfg.HasVersion }

func (b *loadBatch) fail(flights []*Flight, err error) {
	// Readers who joined background work are not bound by its place in the budget.
	skipped := b.background() && errors.Is(err, gate.ErrOverloaded)
	for _, f := range flights {
		f.Outcome, f.action = Outcome{Err: err, skipped: skipped}, store.Release
	}
	b.settle(flights)
}

// settle fills or releases the flights' leases and only then finishes the flights, so that a caller's
// next read finds the fill or the flight, or is free to load.
func (b *loadBatch) settle(flights []*Flight) {
	for rest := flights; len(rest) > 0; {
		keys, bytes := 0, 0
		for ; keys < min(len(rest), stepKeys) && bytes < stepBytes; keys++ {
			bytes += len(rest[keys].Outcome.Payload)
		}
		b.settleStep(rest[:keys])
		rest = rest[keys:]
	}
	b.releaseUnanswered(flights)
}

func (b *loadBatch) settleStep(flights []*Flight) {
	if leased := lists.Filter(flights, (*Flight).leased); len(leased) > 0 {
		sent := b.clock.storeEvent()
		b.answerEarly(leased)
		var lasting *witnesses
		settlements := b.room.settlements.Make(len(leased))
		for i, f := range leased {
			b.limitLife(f)
			if f.action == store.Fill && !f.extended && len(f.Outcome.Dependencies) > 0 {
				if lasting == nil {
					lasting = &witnesses{}
				}
				b.addDependencies(lasting, f)
			}
			settlements[i] = b.settlement(f)
		}
		var results []store.Settled
		b.ask(lasting, func() { results = b.Store.Settle(b.ctx, b.name, settlements) })
		for i, result := range results {
			if f := leased[i]; result.OK {
				f.Outcome.Stored = f.action == store.Fill
				if !f.derived() {
					// The lease was intact from before the load until now, so nothing was invalidated between.
					f.Outcome.stamp = f.Outcome.stamp.confirmed(sent)
				}
			} else if f.action == store.Fill {
				b.Counts.RejectedFills.Add(1)
			}
		}
	}
	for _, f := range flights {
		f.settled.Store(true) // not before: a large fill can take longer than a lease
		b.finish(f)
	}
}

func (b *loadBatch) settlement(f *Flight) store.Settlement {
	s := store.Settlement{Key: f.Text, Lease: f.lease, Action: f.action}
	if row := &f.Outcome.Row; f.action == store.Fill {
		kind := entry.NotFound
		s.TTL, s.KeepMarker = b.keyTTL(row), b.readsReplicas()
		if row.Found {
			kind = entry.Value
		}
		s.Content = entry.NewContent(kind, b.Schema, row.Life.TTL, row.Version, row.Payload, row.Dependencies...)
	}
	return s
}

// keyTTL is how long the store keeps a row.
func (b *loadBatch) keyTTL(row *Row) time.Duration {
	if row.Found {
		return row.Life.TTL + b.cfg.StaleWindow
	}
	return row.Life.TTL
}
