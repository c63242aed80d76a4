// Package checker holds a recorded history against Seawall's promises and their stated limits.
// The simulation and the chaos run record the histories. It knows nothing of the cache's workings.
//
// A key's row passes through rising versions, and a deletion is a version like any other. A read is
// right if the version that it got existed, and no later version was already owed to it.
package checker

import (
	"fmt"
	"time"
)

// Time is an instant on a clock that all the processes share, counted from the start of the run.
// Zero stands for "never, as far as is known".
type Time = time.Duration

// A Span runs from just before something began until just after it ended.
type Span struct{ Began, Ended Time }

func (s Span) overlaps(o Span) bool { return s.Began <= o.Ended && o.Began <= s.Ended }

// A History is all that happened apart from the reads, which are too many to hold.
type History struct {
	Caches []Cache
	Budget Budget
	// Slack is how long after its deadline a call may return.
	Slack time.Duration

	Writes []Write // those that committed, the initial rows included
	Loads  []Load
	Calls  []Call

	Recoveries  []Recovery
	Stampedes   []Stampede
	Rollbacks   []Rollback
	LostMarkers []LostMarker
	Stalls      []Stall
	Failovers   []Failover
	// Evictions are spans in which the store could lose or refuse any marker.
	Evictions []Span

	// Hindrances, if there are any, hold every failed read to having a cause.
	Hindrances *Hindrances
}

// A Cache is what a cache's configuration means for the promises.
type Cache struct {
	Expires             bool // its entries can stop answering through age alone, within the history
	Local, StaleIfError bool
	Strict              bool
	MaxStaleness        time.Duration
	// Replicas says that Load reads a replica, and FloorOnly that there is no LoadPrimary beside it.
	Replicas, FloorOnly bool
	LoadTimeout         time.Duration
	// LateLook is how long after its query begins a load may first look at a dependency's marker. It is zero unless
	// the loader names or reads its dependencies.
	LateLook time.Duration
}

// A Budget is the origin's limits in each process. A zero Rate is no limit.
type Budget struct {
	Concurrent, Burst int
	Rate              float64
}

// A Write is a committed version of a row. Process is one life of a process: a restart gets a new number.
type Write struct {
	Process, Key int
	Version      int64
	Deleted      bool
	Outbox       bool   // its invalidation was committed with it
	Operation    string // the id given to WriteOnce

	Began      Time // it was not visible before this
	Committed  Time // it was visible on the primary by this
	Replicated Time // and on the replica by this
	Returned   Time // the writer's attempt to invalidate had returned, with or without an error
	Acked      Time // the store had acknowledged its invalidation
}

func (w Write) String() string {
	verb := "writes"
	if w.Deleted {
		verb = "deletes"
	}
	return fmt.Sprintf("process %d %s key %d as version %d: began %v, committed %v, replicated %v, returned %v, acknowledged %v",
		w.Process, verb, w.Key, w.Version, w.Began, w.Committed, w.Replicated, w.Returned, w.Acked)
}

// An Answer is the kind of a read's result.
type Answer byte

// The answers. That of a Fallback counts as Failed.
const (
	Failed Answer = iota
	Found
	Absent
)

// A Failure is the kind of a failed read's error.
type Failure byte

// The failures.
const (
	OtherError   Failure = iota
	TimedOut             // the caller's deadline
	QueryFailed          // ErrQuery
	LoadTimedOut         // ErrLoadTimeout
	Shed                 // ErrOverloaded
)

func (f Failure) String() string {
	return [...]string{"an error", "timed out", "the query failed", "the load timed out", "shed"}[f]
}

// A Source is where an answer came from.
type Source byte

// The sources. A batch does not tell where it learnt of an absence, which leaves it Untold.
const (
	Untold Source = iota
	Local
	Store
	Filter
	Origin
	Fresh // GetFresh
	sources
)

func (s Source) String() string {
	return [...]string{"untold", "local", "store", "filter", "origin", "fresh"}[s]
}

// A Read is one caller's question about one key.
type Read struct {
	Process, Cache, Key int
	Span
	Deadline Time

	Answer   Answer
	Version  int64
	Source   Source
	Stale    bool
	Bypassed bool // the read reported that it did not use the store
	// MustAnswer says that nothing was wrong at the time, so that a failure is a violation.
	MustAnswer bool

	Failure Failure
	Loaded  Time   // the Row's
	Batch   *Batch // of a LookupMany; only a failed read needs it

	joined *Row
}

// A Batch is the keys of one call, each of which can hold up the others.
type Batch struct{ Keys []int }

func (r Read) String() string {
	answer := [...]string{r.Failure.String(), fmt.Sprint("version ", r.Version), "not found"}[r.Answer]
	return fmt.Sprintf("process %d reads key %d through cache %d from %v to %v: %s (%v, stale %t, bypassed %t)",
		r.Process, r.Key, r.Cache, r.Began, r.Ended, answer, r.Source, r.Stale, r.Bypassed)
}

// A Load is one call to the database, timed inside the loader. A filter's scan has no keys.
type Load struct {
	Process int
	Keys    []int
	Span
	Cache  int
	Failed bool
}

// A Call is any call with a deadline, other than a read.
type Call struct {
	Process int
	Name    string
	Span
	Deadline Time
	// Applied is the operation id that a WriteOnce reported as applied, by itself or by another call.
	Applied string
}

// A Recovery is a span without faults that is long enough for a relay to catch up. What was
// committed with the outbox before it is owed to every read after it.
type Recovery Span

// A Stampede is a span in which many callers read a cold key, and nothing else touches that key.
type Stampede struct {
	Key int
	Span
	StoreDown bool // no process could reach the store
}

// A Rollback is a restart or a failover, in which the store may have lost acknowledged writes.
type Rollback struct {
	Kept     Time // what was acknowledged before this survived
	Began    Time
	Switched Time // the former primary acknowledged nothing after this
	Serving  Time // its successor answered by this; zero unless the former primary was killed
	Repaired Time // the relay had replayed
}

// A Failover is the promotion of a standby of the database. It runs from before the former primary was fenced
// until the standby was a primary.
type Failover struct {
	Span
	// Lost are the commits that the standby lacked. They are not among History.Writes, and their versions are not used again.
	Lost []Write
}

// AllKeys is the LostMarker.Key of a clear.
const AllKeys = -1

// A LostMarker is the removal of an entry, with any marker that it held.
type LostMarker struct {
	Key int
	At  Time
}

// A Stall is a span in which a process was stopped.
type Stall struct {
	Process int
	Span
}
