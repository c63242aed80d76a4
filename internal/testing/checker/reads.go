package checker

import (
	"slices"
	"time"
)

const (
	// localGrace is how long a local tier may take to follow another process.
	localGrace = time.Second
	// rollbackNotice is how long a cache with MaxStaleness may take to notice a rollback.
	rollbackNotice = 500 * time.Millisecond
)

func (c *checker) checkRead(r *Read) {
	c.report.Reads++
	if c.late(r.Process, r.Span, r.Deadline) {
		c.violate(ReturnsByDeadline, r.Key, "%v, with the deadline %v", *r, r.Deadline)
	}
	if r.Answer == Failed {
		if c.report.Failed++; r.MustAnswer {
			c.violate(Recovers, r.Key, "%v", *r)
		} else if c.Hindrances != nil {
			c.failed = append(c.failed, *r)
		}
		return
	}
	c.report.Sources[r.Source]++
	if c.Hindrances != nil {
		c.noteHit(r)
	}
	later, ok := c.rows[r.Key].after(r)
	if !ok {
		c.violate(blame(r, OnlyCommitted), r.Key, "%v, which the row had never been", *r)
		return
	}
	var excuse Limit
	for i := range later {
		if later[i].earliest >= r.Began {
			break
		}
		for _, d := range c.debts(r, &later[i].Write) {
			if d.since == 0 || d.since >= r.Began {
				continue
			}
			limit := c.excuse(r, &later[i], d)
			if limit == "" {
				c.violate(blame(r, d.promise), r.Key, "%v\n  after %v", *r, later[i])
				return
			}
			excuse = limit
		}
	}
	if excuse != "" {
		c.report.Excused[excuse]++
	}
}

// blame returns the promise that a wrong read breaks. A wrong absence has a promise of its own.
func blame(r *Read, promise Promise) Promise {
	if r.Answer == Absent {
		return NoFalseNotFound
	}
	return promise
}

// A debt says that a promise owes a write to the reads that begin after an instant, if that is not zero.
type debt struct {
	promise Promise
	since   Time
}

func (c *checker) debts(r *Read, w *Write) [6]debt {
	var exact, strict, own, recovered, bounded Time
	if r.Source == Fresh {
		exact = w.Committed
	}
	if c.Caches[r.Cache].Strict {
		strict = w.Committed
	}
	if r.Process == w.Process {
		own = w.Returned
	}
	if w.Outbox && w.Committed != 0 {
		recovered = c.recovered(w)
		if bound := c.Caches[r.Cache].MaxStaleness; bound > 0 {
			bounded = w.Committed + bound
		}
	}
	return [...]debt{
		{ExactGetFresh, exact}, {StrictReads, strict}, {FreshAfterInvalidate, w.Acked}, {ReadsOwnWrites, own},
		{BoundedStaleness, bounded}, {NoLostInvalidation, recovered},
	}
}

// recovered returns the end of the first recovery after a write.
func (c *checker) recovered(w *Write) Time {
	for _, recovery := range c.Recoveries {
		if w.Committed <= recovery.Began {
			return recovery.Ended
		}
	}
	return 0
}

// excuse returns the limit under which a read may miss a write that it is owed, if there is one.
func (c *checker) excuse(r *Read, v *version, d debt) Limit {
	cache, w := &c.Caches[r.Cache], &v.Write
	local := cache.Local && (r.Source == Local || r.Source == Untold)
	byNotice := d.promise == FreshAfterInvalidate || d.promise == NoLostInvalidation
	switch {
	case cache.FloorOnly && unjudged(r) && r.Began < w.Replicated+cache.LoadTimeout:
		return NoFloor
	case r.Source == Fresh:
		return ""
	case v.restored && d.promise == StrictReads: // the relay's clear is owed as any invalidation is
		return AheadOfDatabase
	case local && byNotice && r.Began <= d.since+localGrace:
		return LocalLag
	case local && byNotice && cache.StaleIfError && r.Stale && r.Bypassed:
		return UnconfirmedCopy
	case cache.Replicas && cache.MaxStaleness == 0 && c.markerLost(r, w, 0):
		return MarkerLost
	case cache.Replicas && cache.MaxStaleness == 0 && cache.LateLook > 0 && c.markerLost(r, w, cache.LateLook):
		return MarkerLostLate
	case c.rolledBack(r, w, d.promise, local):
		return RolledBack
	}
	return ""
}

// unjudged reports whether the answer came straight from a load, and had no version or no floor to meet.
func unjudged(r *Read) bool {
	return r.Source == Fresh || r.Source == Untold || r.Source == Origin && (r.Answer == Absent || r.Bypassed)
}

// markerLost reports whether the write's marker was removed before the replica had the write, or within a time after
// that. A clear counts only without LoadPrimary, because a cache that has one reads the primary after a clear.
func (c *checker) markerLost(r *Read, w *Write, within time.Duration) bool {
	if w.Replicated == 0 {
		return false
	}
	needed, byClear := Span{w.Began, min(w.Replicated+within, r.Ended)}, c.Caches[r.Cache].FloorOnly
	return slices.ContainsFunc(c.Evictions, needed.overlaps) || slices.ContainsFunc(c.LostMarkers, func(lost LostMarker) bool {
		return (lost.Key == r.Key || byClear && lost.Key == AllKeys) && needed.Began < lost.At && lost.At < needed.Ended
	})
}

// rolledBack reports whether the read fell in the window of a rollback that can have undone the write's invalidation.
func (c *checker) rolledBack(r *Read, w *Write, promise Promise, local bool) bool {
	return slices.ContainsFunc(c.Rollbacks, func(rollback Rollback) bool {
		window := Span{rollback.Began, rollback.Repaired}
		if local {
			window.Ended += localGrace
		}
		// Neither a filter nor MaxStaleness needs the replay to know that the history has changed.
		switch {
		case rollback.Serving == 0:
		case r.Source == Filter:
			return false
		case promise == BoundedStaleness:
			window.Ended = min(window.Ended, rollback.Serving+rollbackNotice+c.Slack)
		}
		kept := func(delivered Time) bool { return delivered != 0 && delivered < rollback.Kept }
		return window.overlaps(r.Span) && w.Began < rollback.Switched && !kept(w.Acked) && !kept(c.recovered(w))
	})
}
