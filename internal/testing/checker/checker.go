package checker

import (
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
)

// A Promise names what a Violation breaks.
type Promise string

// The promises.
const (
	FreshAfterInvalidate Promise = "fresh after invalidate"
	ReadsOwnWrites       Promise = "a process reads its own writes"
	ExactGetFresh        Promise = "GetFresh is exact"
	StrictReads          Promise = "strict reads are never behind a commit"
	OnlyCommitted        Promise = "only committed rows are read"
	OneLoad              Promise = "one load"
	BudgetHolds          Promise = "the budget holds"
	NoFalseNotFound      Promise = `no false "not found"`
	NoLostInvalidation   Promise = "no lost invalidation"
	BoundedStaleness     Promise = "the staleness bound"
	OnceOnly             Promise = "once-only writes"
	ReturnsByDeadline    Promise = "calls return by their deadline"
	Recovers             Promise = "reads succeed once the faults end"
	NoNeedlessFailure    Promise = "no needless failure"
)

// A Limit is a stated limit of a promise, which excuses what would otherwise violate it.
type Limit string

// The limits.
const (
	LocalLag        Limit = "another process's local tier, within 1 s"
	UnconfirmedCopy Limit = "a local copy flagged stale, with the store down"
	RolledBack      Limit = "a rollback, until the relay's replay"
	MarkerLost      Limit = "a marker lost while the replica was behind"
	MarkerLostLate  Limit = "a dependency's marker lost before the load that named it had looked"
	NoFloor         Limit = "a replica's answer that no floor could judge"
	Stalled         Limit = "a deadline that passed in a stopped process"
	AheadOfDatabase Limit = "a strict read of a commit that a failover lost, until the relay's clear"
)

// maxExamples is how many violations a Report describes.
const maxExamples = 10

// A Violation is a broken promise. Key is AllKeys if it concerns no one key.
type Violation struct {
	Promise Promise
	Key     int
	Detail  string
}

// A Report is the verdict on a history.
type Report struct {
	Reads, Failed, Writes, Loads int
	Sources                      [sources]int // of the reads that were answered
	Excused                      map[Limit]int
	Causes                       map[Cause]int // of the reads that failed
	Violations                   map[Promise]int
	Examples                     []Violation
}

// NewReport returns an empty report.
func NewReport() *Report {
	return &Report{Excused: map[Limit]int{}, Causes: map[Cause]int{}, Violations: map[Promise]int{}}
}

// Add adds the counts of another report.
func (r *Report) Add(o *Report) {
	r.Reads, r.Failed, r.Writes, r.Loads = r.Reads+o.Reads, r.Failed+o.Failed, r.Writes+o.Writes, r.Loads+o.Loads
	for source, n := range o.Sources {
		r.Sources[source] += n
	}
	for limit, n := range o.Excused {
		r.Excused[limit] += n
	}
	for cause, n := range o.Causes {
		r.Causes[cause] += n
	}
	for promise, n := range o.Violations {
		r.Violations[promise] += n
	}
}

func (r *Report) String() string {
	var b strings.Builder
	fmt.Fprintf(&b, "%d reads, %d writes, %d loads\nreads by source:", r.Reads, r.Writes, r.Loads)
	for source := Local; source < sources; source++ {
		fmt.Fprintf(&b, " %v %d,", source, r.Sources[source])
	}
	fmt.Fprintf(&b, " absent from a batch %d, failed %d\n", r.Sources[Untold], r.Failed)
	for _, cause := range slices.Sorted(maps.Keys(r.Causes)) {
		fmt.Fprintf(&b, "failed: %d, %s\n", r.Causes[cause], cause)
	}
	for _, limit := range slices.Sorted(maps.Keys(r.Excused)) {
		fmt.Fprintf(&b, "excused: %d, %s\n", r.Excused[limit], limit)
	}
	total := 0
	for _, n := range r.Violations {
		total += n
	}
	fmt.Fprintf(&b, "violations: %d", total)
	for _, promise := range slices.Sorted(maps.Keys(r.Violations)) {
		fmt.Fprintf(&b, "\n  %d of: %s", r.Violations[promise], promise)
	}
	for _, v := range r.Examples {
		fmt.Fprintf(&b, "\n%s: %s", v.Promise, v.Detail)
	}
	return b.String()
}

type checker struct {
	*History
	report *Report
	rows   map[int]timeline

	// These two are kept only under Hindrances.
	failed []Read
	fills  map[fill]Span
}

// Check judges a history and its reads.
func Check(h *History, reads iter.Seq[Read]) *Report {
	c := &checker{History: h, report: NewReport(), rows: timelines(h), fills: map[fill]Span{}}
	c.report.Writes, c.report.Loads = len(h.Writes), len(h.Loads)
	for r := range reads {
		c.checkRead(&r)
	}
	if h.Hindrances != nil {
		c.checkFailures()
	}
	c.checkCalls()
	c.checkBudget()
	for _, s := range h.Stampedes {
		c.checkStampede(s)
	}
	return c.report
}

func (c *checker) violate(promise Promise, key int, format string, args ...any) {
	if c.report.Violations[promise]++; len(c.report.Examples) < maxExamples {
		c.report.Examples = append(c.report.Examples, Violation{promise, key, fmt.Sprintf(format, args...)})
	}
}

func (c *checker) checkCalls() {
	applied := map[string]bool{}
	for _, w := range c.Writes {
		if w.Operation != "" && applied[w.Operation] {
			c.violate(OnceOnly, w.Key, "operation %q is applied again: %v", w.Operation, w)
		}
		applied[w.Operation] = true
	}
	for _, failover := range c.Failovers {
		for _, w := range failover.Lost { // the new primary may apply it again
			applied[w.Operation] = true
		}
	}
	for _, call := range c.Calls {
		if call.Applied != "" && !applied[call.Applied] {
			c.violate(OnceOnly, AllKeys, "operation %q is reported as applied, and never committed", call.Applied)
		}
		if c.late(call.Process, call.Span, call.Deadline) {
			c.violate(ReturnsByDeadline, AllKeys, "%+v", call)
		}
	}
}

// late reports whether a call overran its deadline. The part of the overrun in which its process was stopped does not count.
func (c *checker) late(process int, call Span, deadline Time) bool {
	over := call.Ended - deadline - c.Slack
	if over <= 0 {
		return false
	}
	for _, stall := range c.Stalls {
		if stall.Process == process && stall.overlaps(Span{deadline, call.Ended}) {
			over -= min(stall.Ended, call.Ended) - max(stall.Began, deadline)
		}
	}
	if over <= 0 {
		c.report.Excused[Stalled]++
	}
	return over > 0
}
