package sim

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/seawall-go/seawall/internal/testing/checker"
)

// A journal is a run's history, with notes on what the checker does not need and a reader does.
type journal struct {
	start time.Time

	mu      sync.Mutex
	last    checker.Time
	history checker.History
	reads   []checker.Read
	notes   []note
	events  map[event]int
}

// An event is counted, to show that the runs still reach it.
type event string

const (
	calls              event = "calls"
	commits            event = "writes that committed"
	boundedHits        event = "hits in the storm under MaxStaleness"
	dependentHits      event = "hits in the storm on values with dependencies"
	strictHits         event = "hits in the storm on strict caches"
	relayedRows        event = "rows that a relay delivered"
	prunedRows         event = "rows that a relay pruned"
	repeatedOperations event = "operations that were found applied"
	suspendedWrites    event = "strict writes during a suspension"
)

// expectedEvents has the number of seeds in which each is sure to occur.
var expectedEvents = map[event]uint64{
	boundedHits: quickSeeds, dependentHits: quickSeeds, strictHits: quickSeeds, relayedRows: quickSeeds,
	prunedRows: quickSeeds, repeatedOperations: quickSeeds, suspendedWrites: fullSeeds,
}

type note struct {
	at      checker.Time
	process int
	keys    []string // nil if it concerns them all
	text    string
}

// now never gives the same reading twice, so it orders the events of one instant of fake time.
func (j *journal) now() checker.Time {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.tick()
}

func (j *journal) tick() checker.Time {
	j.last = max(j.last+1, time.Since(j.start))
	return j.last
}

func (j *journal) record(change func(h *checker.History, now checker.Time)) {
	j.mu.Lock()
	defer j.mu.Unlock()
	change(&j.history, j.tick())
}

func (j *journal) read(r checker.Read) {
	j.record(func(_ *checker.History, now checker.Time) {
		r.Ended = now
		j.reads = append(j.reads, r)
	})
}

func (j *journal) call(c checker.Call) {
	j.record(func(h *checker.History, now checker.Time) {
		c.Ended = now
		h.Calls = append(h.Calls, c)
	})
}

func (j *journal) count(e event, n int) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.events[e] += n
}

func (j *journal) note(process int, keys []string, text string) {
	j.record(func(_ *checker.History, now checker.Time) { j.notes = append(j.notes, note{now, process, keys, text}) })
}

func (j *journal) loseMarker(key int) {
	j.record(func(h *checker.History, now checker.Time) {
		h.LostMarkers = append(h.LostMarkers, checker.LostMarker{Key: key, At: now})
	})
}

// story tells what happened to a key, or to all of them, in order.
func (j *journal) story(key int) string {
	type line struct {
		at   checker.Time
		text string
	}
	var lines []line
	add := func(concerned bool, at checker.Time, format string, args ...any) {
		if concerned || key == checker.AllKeys {
			lines = append(lines, line{at, fmt.Sprintf(format, args...)})
		}
	}
	for _, n := range j.notes {
		add(n.keys == nil || slices.Contains(n.keys, strconv.Itoa(key)), n.at, "process %d: %s %v", n.process, n.text, n.keys)
	}
	for _, w := range j.history.Writes {
		add(w.Key == key, w.Committed, "%v", w)
	}
	for _, l := range j.history.Loads {
		add(l.Keys == nil || slices.Contains(l.Keys, key), l.Began, "process %d loads %v until %v", l.Process, l.Keys, l.Ended)
	}
	for _, c := range j.history.Calls {
		add(false, c.Ended, "process %d returns from %s, called at %v", c.Process, c.Name, c.Began)
	}
	for _, lost := range j.history.LostMarkers {
		add(lost.Key == key || lost.Key == checker.AllKeys, lost.At, "the store loses key %d", lost.Key)
	}
	for _, r := range j.reads {
		add(r.Key == key, r.Ended, "%v", r)
	}
	slices.SortStableFunc(lines, func(a, b line) int { return cmp.Compare(a.at, b.at) })
	var b strings.Builder
	for _, l := range lines {
		fmt.Fprintf(&b, "%12.9f %s\n", l.at.Seconds(), l.text)
	}
	return b.String()
}
