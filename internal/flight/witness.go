package flight

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/seawall-go/seawall/internal/base/lists"
	"github.com/seawall-go/seawall/internal/base/mono"
	"github.com/seawall-go/seawall/internal/depend"
	"github.com/seawall-go/seawall/internal/entry"
	"github.com/seawall-go/seawall/internal/store"
)

// A dependency is only as good as its witness, which must have stood since before the query:
//
//  1. A loader reads v1 of a row.
//  2. A writer commits v2 and invalidates the row. There is no witness to destroy.
//  3. The loader names the row, which gets a witness. Stored with that, v1 would pass for fresh.
//
// So the dependencies that can be foreseen get their witnesses early, together with the lease. For the others,
// witnessLate must show that step 2 did not happen. That goes for a row that the loader has read from its cache too,
// since the loader's own query may have read it before.

// witnessSlack keeps a witness, which is made to last a little before its dependent is stored, from ending first.
const witnessSlack = 100 * time.Millisecond

// WitnessTTL is how long a witness lasts whose value is yet to be stored. It is short, since that may never happen.
func (c *Config) WitnessTTL() time.Duration { return c.MaxWait + c.LoadTimeout }

// A Start is the moment before a query.
type Start struct {
	at     mono.Instant
	notice uint64 // the last that had been heard
}

// Start returns the present moment.
func (g *Group) Start() Start { return Start{mono.Now(), g.Store.LastNotice()} }

// witnesses is one exchange about the witnesses of a batch, which asks for each Ref once.
type witnesses struct {
	requests []store.WitnessRequest
	index    map[entry.Ref]int
	answers  []store.Witnessed
	// recent says of each that it may have been invalidated so lately that a replica has not seen the write.
	recent []bool
}

func (w *witnesses) add(ref entry.Ref, ttl time.Duration, late bool) {
	i, ok := w.index[ref]
	if !ok {
		if w.index == nil {
			w.index = map[entry.Ref]int{}
		}
		i, w.index[ref] = len(w.requests), len(w.requests)
		w.requests = append(w.requests, store.WitnessRequest{Ref: ref})
	}
	r := &w.requests[i]
	r.TTL, r.Late = max(r.TTL, ttl), r.Late || late
}

// ask runs the exchange, if there is one, beside another.
func (b *loadBatch) ask(w *witnesses, other func()) {
	if w == nil {
		other()
		return
	}
	// First, because a retry that lands after the store's answer would be in neither.
	w.recent = lists.Map(w.requests, func(r store.WitnessRequest) bool { return b.Store.Pending(r.Cache, r.Key) })
	wait := b.Store.StartWitness(b.ctx, w.requests)
	other()
	w.answers = wait()
	for i, a := range w.answers {
		described, _ := b.Store.Describe(w.requests[i].Cache)
		w.recent[i] = w.recent[i] || a.Err != nil || a.Marked || a.JustFilled && !described.KeepsMarkers
	}
}

// foresee notes the dependencies that a flight's value is likely to have.
func (b *loadBatch) foresee(f *Flight) {
	if f.Known == nil && b.cfg.DependsOn != nil {
		f.Known = b.cfg.DependsOn(f.Key)
	}
	f.early = slices.Concat(f.Known, f.Former)
	if f.Side {
		f.early = append(f.early, b.Self(f.Text))
	}
	for i := range f.early {
		f.early[i].Witness = entry.Witness{}
	}
	f.early = entry.Sorted(f.early)
}

// witnessEarly gets the witnesses of the flights' foreseen dependencies, while it runs other.
func (b *loadBatch) witnessEarly(flights []*Flight, other func()) {
	if !slices.ContainsFunc(flights, func(f *Flight) bool { return len(f.early) > 0 }) {
		other()
		return
	}
	w, asked := &witnesses{}, mono.Now()
	for _, f := range flights {
		for _, d := range f.early {
			w.add(d.Ref, b.cfg.WitnessTTL(), false)
		}
	}
	b.ask(w, other)
	for _, f := range flights {
		f.witnessed, f.recent = asked, false
		for i, d := range f.early {
			at := w.index[d.Ref]
			replaced := !unwitnessed(d) && d.Witness != w.answers[at].Witness // perhaps by a clear, which leaves no marker
			f.early[i].Witness, f.recent = w.answers[at].Witness, f.recent || w.recent[at] || replaced
		}
	}
}

// renewWitnesses is for flights that have queued so long that their witnesses might not last through the load.
func (b *loadBatch) renewWitnesses(flights []*Flight) {
	b.witnessEarly(lists.Filter(flights, func(f *Flight) bool {
		return len(f.early) > 0 && !f.direct && mono.Now().Sub(f.witnessed) > b.cfg.MaxWait
	}), func() {})
}

// withEarlyWitnesses returns the dependencies that a flight's value is to be stored with.
func (b *loadBatch) withEarlyWitnesses(f *Flight, found []entry.Dependency, fromReplica bool) []entry.Dependency {
	if len(found) == 0 && !f.Side && !f.offered {
		return nil
	}
	all := b.withoutSelf(f, found)
	if f.Side || f.offered {
		all = append(all, b.Self(f.Text))
	}
	for i, d := range all {
		if early, ok := entry.Find(f.early, d.Ref); ok && unwitnessed(d) && (!fromReplica || !f.recent) {
			all[i].Witness = early.Witness
		}
	}
	return entry.Sorted(all)
}

// withoutSelf returns a copy without the flight's own key, which its lease covers.
func (b *loadBatch) withoutSelf(f *Flight, list []entry.Dependency) []entry.Dependency {
	return slices.DeleteFunc(slices.Clone(list), func(d entry.Dependency) bool { return d.Cache == b.Name && d.Key == f.Text })
}

// derived reports whether the flight's value may hang on more than its own key.
func (f *Flight) derived() bool { return len(f.Outcome.Dependencies) > 0 || f.Outcome.Incomplete }

func unwitnessed(d entry.Dependency) bool { return d.Witness == entry.Witness{} }

// late reports whether a dependency lacks a witness that is known to have stood, with no marker that matters, before the query.
func (f *Flight) late(d entry.Dependency) bool {
	early, _ := entry.Find(f.early, d.Ref)
	return unwitnessed(d) || d.Witness != early.Witness || f.fromReplica && f.recent
}

// needsLateWitnesses reports whether a fill, or the trust in a replica's answer, hangs on witnesses yet to be had.
func (f *Flight) needsLateWitnesses() bool {
	return (f.action == store.Fill || f.fromReplica && !f.direct) && slices.ContainsFunc(f.Outcome.Dependencies, f.late)
}

// addDependencies asks that the witnesses of a flight's value last as long as the value will.
func (b *loadBatch) addDependencies(w *witnesses, f *Flight) {
	ttl := b.cfg.WitnessTTL()
	if f.action == store.Fill {
		ttl = b.keyTTL(&f.Outcome.Row) + b.Store.RoundTrip()*4 + witnessSlack
	}
	for _, d := range f.Outcome.Dependencies {
		w.add(d.Ref, ttl, f.late(d))
	}
	f.extended = true
}

// witnessLate gets the witnesses that the flights' values still lack. A flight whose value may be older than one
// of them is left to release its lease, and its witnesses serve the next load. It returns the flights whose
// replica may have been behind a dependency.
func (b *loadBatch) witnessLate(flights []*Flight, start Start) (behind []*Flight) {
	if flights = lists.Filter(flights, (*Flight).needsLateWitnesses); len(flights) == 0 {
		return nil
	}
	w := &witnesses{}
	for _, f := range flights {
		b.addDependencies(w, f)
	}
	b.ask(w, func() {})
	caughtUp, cleared := b.listenBack(w, start, flights[0].fromReplica)
	for _, f := range flights {
		all := slices.Clone(f.Outcome.Dependencies) // callers may have the outcome already
		var young []entry.Dependency
		sound, recent := true, cleared
		for i, d := range all {
			at := w.index[d.Ref]
			answer := &w.answers[at]
			if f.late(d) {
				all[i].Witness, recent = cmp.Or(d.Witness, answer.Witness), recent || w.recent[at]
				if answer.Since >= start.at {
					young, sound = append(young, d), sound && answer.Followed
				}
			}
			sound = sound && !unwitnessed(all[i]) && all[i].Witness == answer.Witness
		}
		if sound && len(young) > 0 {
			lookout := b.Store.Lookout(start.notice, young)
			sound = caughtUp && !cleared && lookout.Quiet()
		}
		switch {
		case f.fromReplica && recent:
			f.early, f.witnessed = all, mono.Now()
			for i, d := range all {
				f.early[i].Witness = w.answers[w.index[d.Ref]].Witness
			}
			behind, f.action = append(behind, f), store.Release
		case sound:
			f.Outcome.Dependencies = entry.Sorted(all)
			continue
		case f.action == store.Fill:
			f.action = store.Release
			b.Counts.RejectedFills.Add(1)
		}
		if f.fromReplica {
			f.Outcome.FreshUntil = depend.Expired // a loader that reads it could not tell how old it is
		}
	}
	return behind
}

// listenBack finds out, once the late witnesses stand, whether every invalidation before them has been heard of,
// and whether one of their caches is being cleared: Clear's scan may have passed before they were made.
func (b *loadBatch) listenBack(w *witnesses, start Start, fromReplica bool) (caughtUp, cleared bool) {
	var names []string
	followed := false
	for i, r := range w.requests {
		young := r.Late && w.answers[i].Since >= start.at
		followed = followed || young && w.answers[i].Followed
		if (young && w.answers[i].Followed || r.Late && fromReplica) && !slices.Contains(names, r.Cache) {
			names = append(names, r.Cache)
		}
	}
	var asking sync.WaitGroup
	if followed {
		asking.Go(func() { caughtUp = b.Store.CatchUp(b.ctx) })
	}
	cleared = len(names) > 0 && b.justCleared(names...)
	asking.Wait()
	return caughtUp, cleared
}

// limitLife keeps a value from being fresh for longer than those that its loader read.
func (b *loadBatch) limitLife(f *Flight) {
	o := &f.Outcome
	if o.FreshUntil == 0 || f.action != store.Fill {
		return
	}
	o.Life.TTL = min(o.Life.TTL, (o.FreshUntil.Sub(mono.Now()) - b.Store.RoundTrip()).Truncate(time.Millisecond))
	if o.Life.TTL <= 0 {
		o.Life.TTL, f.action = 0, store.Release
	}
}
