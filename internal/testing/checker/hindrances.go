package checker

import (
	"maps"
	"slices"
	"time"
)

// Hindrances are what kept reads from their answers, apart from History's loads, stalls and rollbacks. With them, a
// Load must give its cache, and whether it failed.
type Hindrances struct {
	StoreTimeout, LeaseTTL time.Duration

	Outages  []Stall // a fault kept the process from the database
	Silences []Stall // one of the store's servers owed the process a reply, and sent it nothing
	Deaths   []Stall // from the process's last record until it had been killed
	Waits    []Load  // for another load's lease
	Nestings []Load  // the part of a load in which it read another cache, and lent its slot out

	SlowLinks []SlowLink
	Exchanges []Stall // from a request to its reply, timed at the socket; quick ones may be left out
}

// A SlowLink is a time in which a process had a long round trip to the store. It begins with the loss of all connections.
type SlowLink struct {
	Stall
	RoundTrip time.Duration // the least
}

const (
	// handover is how long a slot may take to pass from one loader to the next.
	handover = time.Millisecond
	// longestPoll is how long a waiter may take to find a lease gone, if its notification is lost.
	longestPoll = 240 * time.Millisecond
	// reconnection is how long a client may take to use a server again: go-redis dials one that refused it once a second.
	reconnection = time.Second
)

// An entry is a key of one cache.
type entry struct{ cache, key int }

// A flight is one process's work on an entry.
type flight struct {
	process int
	entry
}

// A fill is one value's time in the store.
type fill struct {
	entry
	loaded Time
}

// evidence is a history, arranged to be asked about one read at a time. An index of ints is by process.
type evidence struct {
	stalled, full index[int]
	// unanswered is the part of each silence that a read may sit out, and storeDown the whole of each long one.
	unanswered, storeDown index[int]

	loading, waiting index[flight]
	// broken are the loads that an outage failed, and overrun those that had no time left.
	broken, overrun index[flight]

	// leased is when a load can have had the entry's lease, and anyLeased when a process that could not get on can have had any.
	leased    index[entry]
	anyLeased spans

	stored map[entry][]Span // when the store is known to have held a value
}

// noteHit relies on a fill being made once: if two reads hit it, the store held it in between.
func (c *checker) noteHit(r *Read) {
	if r.Source != Store || r.Loaded == 0 {
		return
	}
	f := fill{entry{r.Cache, r.Key}, r.Loaded}
	held, ok := c.fills[f]
	if !ok {
		held = Span{r.Ended, r.Began}
	}
	c.fills[f] = Span{min(held.Began, r.Ended), max(held.Ended, r.Began)}
}

func (c *checker) gatherEvidence() *evidence {
	e := &evidence{
		stalled: index[int]{}, full: index[int]{}, unanswered: index[int]{}, storeDown: index[int]{},
		loading: index[flight]{}, waiting: index[flight]{}, broken: index[flight]{}, overrun: index[flight]{},
		leased: index[entry]{}, stored: map[entry][]Span{},
	}
	c.gatherPauses(e)
	c.gatherLoads(e)
	for _, set := range slices.Concat(slices.Collect(maps.Values(e.stalled)), slices.Collect(maps.Values(e.full)), slices.Collect(maps.Values(e.unanswered))) {
		for _, s := range set {
			e.anyLeased = append(e.anyLeased, s.plus(min(s.length(), longestPoll)))
		}
	}
	e.anyLeased = union(e.anyLeased)
	for f, held := range c.fills {
		// A rollback can take a fill away, and bring it back.
		undone := slices.ContainsFunc(c.Rollbacks, func(r Rollback) bool { return held.overlaps(Span{r.Began, r.Repaired}) })
		if held.length() > 0 && !undone {
			e.stored[f.entry] = append(e.stored[f.entry], held)
		}
	}
	return e
}

func (c *checker) gatherPauses(e *evidence) {
	h := c.Hindrances
	for _, s := range c.Stalls {
		e.stalled.add(s.Process, s.Span)
	}
	e.stalled.seal()
	abandoned := h.LeaseTTL + longestPoll
	for _, s := range h.Silences {
		// The wait for a server starts again after a pause of a fifth of the timeout. Half of that will do here, since
		// a busy process can have one pause recorded as several.
		from := s.Began
		for _, stall := range e.stalled[s.Process].within(s.Span) {
			if stall.length() >= h.StoreTimeout/10 && stall.Began <= from+h.StoreTimeout {
				from = stall.Ended
			}
		}
		e.unanswered.add(s.Process, Span{s.Began, min(s.Ended, from+h.StoreTimeout)})
		if s.length() >= h.StoreTimeout/2 {
			e.storeDown.add(s.Process, s.plus(reconnection))
			e.anyLeased = append(e.anyLeased, s.plus(abandoned))
		}
	}
	for _, death := range h.Deaths {
		e.anyLeased = append(e.anyLeased, death.plus(abandoned))
	}
	for _, r := range c.Rollbacks { // which bring leases back too
		e.anyLeased = append(e.anyLeased, Span{r.Began, max(r.Switched, r.Serving) + abandoned})
	}
	e.unanswered.seal()
	e.storeDown.seal()
}

func (c *checker) gatherLoads(e *evidence) {
	h, outages := c.Hindrances, index[int]{}
	for _, s := range h.Outages {
		outages.add(s.Process, s.Span)
	}
	outages.seal()
	for _, l := range slices.Concat(c.Loads, h.Nestings) {
		e.full.add(l.Process, l.plus(handover))
		for _, key := range l.Keys {
			f := flight{l.Process, entry{l.Cache, key}}
			e.loading.add(f, l.Span)
			e.leased.add(f.entry, l.plus(min(l.length(), longestPoll)))
			if l.Failed && outages[l.Process].meets(l.Span) {
				e.broken.add(f, l.Span)
			}
			// A load that follows another's timeout may get only a fifth of its own.
			if l.Failed && l.length() >= c.Caches[l.Cache].LoadTimeout/5-handover {
				e.overrun.add(f, l.Span)
			}
		}
	}
	for process, slots := range e.full {
		e.full[process] = atLeast(c.Budget.Concurrent, slots)
	}
	for _, l := range h.Waits {
		for _, key := range l.Keys {
			e.waiting.add(flight{l.Process, entry{l.Cache, key}}, l.Span)
		}
	}
	for _, x := range []index[flight]{e.loading, e.waiting, e.broken, e.overrun} {
		x.seal()
	}
	e.leased.seal()
}
