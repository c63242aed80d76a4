package checker

import (
	"fmt"
	"slices"
	"time"

	"github.com/seawall-go/seawall/internal/base/lists"
)

// A Cause is why a read had to fail.
type Cause string

// The causes. A read that ran out of time is counted under the one that took most of it.
const (
	DatabaseDown Cause = "its load failed in an outage of the database"
	LoadOverran  Cause = "its load outlasted LoadTimeout"
	Overload     Cause = "it was shed from a full budget"

	BothDown    Cause = "out of time, waiting for a silent store after the origin had failed it"
	SlowLoad    Cause = "out of time, while its load ran"
	BudgetFull  Cause = "out of time, while the budget was full"
	OthersLease Cause = "out of time, behind the lease of a slow load, or of a process that was stopped, cut off or dead"
	SilentStore Cause = "out of time, within the store's Timeout of its falling silent"
	RoundTrips  Cause = "out of time, in the round trips of a miss on a slow link"
	Stopped     Cause = "out of time, while its process was not running"
)

const (
	// ownWork is the most of a read's time that may go unexplained, and never over half of it. It covers round trips and
	// pauses that were too short to be recorded.
	ownWork = 200 * time.Millisecond
	// missTrips is the most round trips to the store that a miss waits for.
	missTrips = 7
	// settleTrips are those of them that follow the load.
	settleTrips = 3
	// reconnectTrips are those of a new connection's handshake, and of the request that the old one lost.
	reconnectTrips = 3
	// degrading is how long before its deadline a read under StaleIfError gives its load up.
	degrading = 100 * time.Millisecond
	// lasting is how far back the overload that sheds a read must show.
	lasting = time.Second
)

// checkFailures holds each failed read to promise 9: neither the store nor the origin could answer it in time.
func (c *checker) checkFailures() {
	e := c.gatherEvidence()
	for i := range c.failed {
		r := &c.failed[i]
		if cause, lack := c.cause(r, e); cause != "" {
			c.report.Causes[cause]++
		} else {
			c.violate(NoNeedlessFailure, r.Key, "%v, with the deadline %v: %s", *r, r.Deadline, lack)
		}
	}
}

// cause returns why a read had to fail, or else what speaks against its failure.
func (c *checker) cause(r *Read, e *evidence) (_ Cause, lack string) {
	stored := c.storeCouldAnswer(r, e)
	if r.Failure == TimedOut {
		return c.delay(r, e, stored)
	}
	if stored {
		return "", "the store had its entry"
	}
	// A flight ends only once it has given its lease back, and takes callers until then.
	recent := Span{r.Began - c.Slack, r.Ended}
	own := flight{r.Process, entry{r.Cache, r.Key}}
	switch r.Failure {
	case QueryFailed:
		if e.broken[own].meets(recent) {
			return DatabaseDown, ""
		}
		return "", "no load of its key failed in an outage"
	case LoadTimedOut:
		if e.overrun[own].meets(recent) {
			return LoadOverran, ""
		}
		return "", "no load of its key took that long"
	case Shed:
		if e.overloaded(r.Process, r.Ended) {
			return Overload, ""
		}
		if c.shedAndWaited(r, e) {
			return BothDown, ""
		}
		return "", "the budget had had room"
	}
	return "", "no limit allows that error"
}

func (e *evidence) overloaded(process int, at Time) bool {
	before := Span{at - lasting, at}
	return union(e.full[process].within(before), e.stalled[process].within(before)).length() >= lasting/2
}

// storeCouldAnswer reports whether the store was in reach, had the read's entry throughout, and was not to be bypassed.
func (c *checker) storeCouldAnswer(r *Read, e *evidence) bool {
	// A batch does not say whether a key that failed was bypassed.
	if r.Source == Fresh || r.Bypassed || r.Batch != nil || e.storeDown[r.Process].meets(r.Span) {
		return false
	}
	until := r.Ended
	if c.Caches[r.Cache].Expires {
		// A process takes the store's clock to be ahead by as much as a heartbeat's round trip, so for one an entry can
		// expire that much sooner than for another.
		until += c.Hindrances.StoreTimeout
	}
	return slices.ContainsFunc(e.stored[entry{r.Cache, r.Key}], func(held Span) bool { return held.Began <= r.Began && until <= held.Ended })
}

// flights returns those of all the keys of the read's call.
func (r *Read) flights() []flight {
	keys := []int{r.Key}
	if r.Batch != nil {
		keys = r.Batch.Keys
	}
	return lists.Map(keys, func(key int) flight { return flight{r.Process, entry{r.Cache, key}} })
}

// delay accounts for the time of a read that ran out of it. The origin explains none of it if the store could answer.
func (c *checker) delay(r *Read, e *evidence, stored bool) (_ Cause, lack string) {
	earliest := r.Deadline
	if c.Caches[r.Cache].StaleIfError {
		earliest -= degrading
	}
	if r.Ended < earliest-handover {
		return "", "it gave up early"
	}
	life := Span{r.Began, min(r.Ended, r.Deadline)}
	shares := map[Cause]spans{Stopped: e.stalled[r.Process].within(life)}
	if r.Source != Fresh {
		shares[SilentStore] = e.unanswered[r.Process].within(life)
	}
	if !stored {
		shares[BudgetFull] = e.full[r.Process].within(life)
		shares[SlowLoad], shares[OthersLease] = e.flightTime(r, life)
		if refused, ok := c.refusal(r, e); ok && refused < life.Ended {
			shares[BothDown] = e.storeDown[r.Process].within(Span{max(refused, life.Began), life.Ended})
		}
	}
	var most Cause
	var explained spans
	for _, cause := range []Cause{Stopped, SlowLoad, BudgetFull, OthersLease, SilentStore, BothDown} {
		explained = union(explained, shares[cause])
		if shares[cause].length() > shares[most].length() {
			most = cause
		}
	}
	rest := life.length() - explained.length()
	if rest <= ownShare(life) {
		return most, ""
	}
	if !stored && r.Source != Fresh && rest <= c.timeOnSlowLink(r, life) {
		return RoundTrips, ""
	}
	return "", fmt.Sprintf("%v of it are unexplained, outside %v; the store had its entry: %t", rest, explained, stored)
}

func ownShare(life Span) Time { return min(ownWork, life.length()/2) }

// timeOnSlowLink returns how long a miss can take over its round trips, or zero if its link was not slowed.
func (c *checker) timeOnSlowLink(r *Read, life Span) (longest Time) {
	for _, l := range c.Hindrances.SlowLinks {
		if l.Process != r.Process || !l.overlaps(life) {
			continue
		}
		trip := c.roundTrip(l, life)
		allowed := missTrips * trip
		if c.metAnotherLoad(r, Span{life.Began - settleTrips*trip, life.Ended}) {
			allowed *= 2
		}
		if reconnecting := reconnectTrips * trip; r.Began < l.Began+reconnecting {
			allowed += reconnecting
		}
		longest = max(longest, min(allowed, spans{l.Span}.within(life).length()+ownShare(life)))
	}
	return longest
}

// roundTrip returns what a slow link's took on average during a span. Its bandwidth and a busy machine add to its delay.
func (c *checker) roundTrip(l SlowLink, during Span) Time {
	var sum, count Time
	for _, x := range c.Hindrances.Exchanges {
		if x.Process == l.Process && x.Began >= max(during.Began, l.Began) && x.Ended <= min(during.Ended, l.Ended) {
			sum, count = sum+x.length(), count+1
		}
	}
	return max(l.RoundTrip, sum/max(count, 1))
}

// metAnotherLoad reports whether a load of the read's entry that can't have been its own ended in a span. The read may
// then have had to start again, as a late caller or to look at the new entry's dependencies.
func (c *checker) metAnotherLoad(r *Read, s Span) bool {
	return slices.ContainsFunc(c.Loads, func(l Load) bool {
		return s.Began <= l.Ended && l.Ended <= s.Ended && l.Cache == r.Cache && slices.Contains(l.Keys, r.Key) &&
			(l.Process != r.Process || l.Began < r.Began)
	})
}

// shedAndWaited reports whether a read was shed in an outage of the store, and waited for that until its deadline.
func (c *checker) shedAndWaited(r *Read, e *evidence) bool {
	down := e.storeDown[r.Process].within(r.Span).length()
	return r.Source != Fresh && c.shedEarly(r, e) && down > 0 && down >= r.length()-c.Hindrances.StoreTimeout && r.Ended >= r.Deadline-handover
}

// shedEarly reports whether the origin was overloaded when a read can have asked it: at once, or after the store's timeout.
func (c *checker) shedEarly(r *Read, e *evidence) bool {
	asked := r.Began + c.Hindrances.StoreTimeout
	return e.overloaded(r.Process, r.Began) || asked < r.Ended && e.overloaded(r.Process, asked)
}

// refusal returns when the origin can first have failed a read, which then has only the store to wait for.
func (c *checker) refusal(r *Read, e *evidence) (at Time, ok bool) {
	if c.shedEarly(r, e) {
		return r.Began, true
	}
	var failed spans
	recent := Span{r.Began - c.Slack, r.Ended}
	for _, f := range r.flights() {
		failed = union(failed, e.broken[f].within(recent), e.overrun[f].within(recent))
	}
	if len(failed) == 0 {
		return 0, false
	}
	return failed[0].Ended, true
}

// flightTime returns when the read's keys were being loaded in its process, and when they waited for a lease that had a reason to be held.
func (e *evidence) flightTime(r *Read, life Span) (loading, waiting spans) {
	flights := r.flights()
	leased := e.anyLeased.within(life)
	for _, f := range flights {
		leased = union(leased, e.leased[f.entry].within(life))
	}
	for _, f := range flights {
		loading = union(loading, e.loading[f].within(life))
		waiting = union(waiting, e.waiting[f].within(leased...))
	}
	return loading, waiting
}
