package chaos

import (
	"slices"
	"testing"

	"github.com/seawall-go/seawall/internal/base/lists"
	"github.com/seawall-go/seawall/internal/testing/checker"
)

// judge adds what the workers recorded to the history, and checks it.
func (f *fleet) judge() *checker.Report {
	var told []checker.Write
	var failed []checker.Read
	for _, j := range f.jobs {
		var last page
		for last = range playTape[page](f.t, j.path("pages")) {
			told, failed = append(told, last.Writes...), append(failed, last.Failed...)
			f.history.Calls = append(f.history.Calls, last.Calls...)
			f.addTimings(last.Ended)
		}
		f.addTimings(last.Open)
		f.addProcess(j.Process, last.Written)
	}
	for _, misreport := range f.addWrites(told) {
		f.t.Error(misreport)
	}
	f.addLostMarkers()
	f.markStampedes()
	return checker.Check(&f.history, func(yield func(checker.Read) bool) {
		play := func(reads []checker.Read) bool {
			return !slices.ContainsFunc(reads, func(r checker.Read) bool { return !yield(r) })
		}
		for _, j := range f.jobs {
			for reads := range playTape[[]checker.Read](f.t, j.path("reads")) {
				if !play(reads) {
					return
				}
			}
		}
		play(failed)
	})
}

func (f *fleet) addTimings(t timings) {
	h, hindrances := &f.history, f.history.Hindrances
	pause := func(l checker.Load) checker.Stall { return checker.Stall{Process: l.Process, Span: l.Span} }
	h.Loads = append(h.Loads, t[loads]...)
	h.Stalls = append(h.Stalls, lists.Map(t[stalls], pause)...)
	hindrances.Silences = append(hindrances.Silences, lists.Map(t[silences], pause)...)
	hindrances.Exchanges = append(hindrances.Exchanges, lists.Map(t[exchanges], pause)...)
	hindrances.Waits = append(hindrances.Waits, t[waits]...)
	hindrances.Nestings = append(hindrances.Nestings, t[nestings]...)
}

// addProcess gives a process its outages, and dates its death from its last page.
func (f *fleet) addProcess(process int, lastPage checker.Time) {
	h := f.history.Hindrances
	for _, outage := range f.outages {
		if outage.Process == everyone || outage.Process == process {
			h.Outages = append(h.Outages, checker.Stall{Process: process, Span: outage.Span})
		}
	}
	for i := range h.Deaths {
		if death := &h.Deaths[i]; death.Process == process {
			death.Began = min(death.Began, lastPage)
		}
	}
}

// addWrites adds the writers' times to the ledger's writes, and returns what they were told that it contradicts.
func (f *fleet) addWrites(reports []checker.Write) (misreports []string) {
	h, committed, lost := &f.history, map[commit]*checker.Write{}, map[commit]bool{}
	for i, w := range h.Writes {
		committed[commitOf(w)] = &h.Writes[i]
	}
	for _, failover := range h.Failovers {
		for i, w := range failover.Lost {
			committed[commitOf(w)], lost[commitOf(w)] = &failover.Lost[i], true
			failover.Lost[i].Committed = failover.Ended
		}
	}
	for _, told := range reports {
		switch w := committed[commitOf(told)]; {
		case told.Committed != 0 && w == nil:
			misreports = append(misreports, "a write that was reported as committed is not in the ledger: "+told.String())
		case told.Committed != 0:
			w.Committed, w.Returned, w.Acked = min(w.Committed, told.Committed), told.Returned, told.Acked
		case w != nil && (told.Operation == "" || !lost[commitOf(told)]): // WriteOnce asks the new primary
			misreports = append(misreports, "a write that was reported as not applied is in the ledger: "+told.String())
		}
	}
	for _, w := range committed {
		w.Replicated, _ = f.replicated(w.Committed)
	}
	return misreports
}

func TestWritersAreHeldToTheirOwnRowsOfTheLedger(t *testing.T) {
	inLedger := checker.Write{Process: 1, Key: 7, Version: 100, Began: 5}
	committed, rival := inLedger, inLedger
	committed.Committed, rival.Process = 9, 2
	rivalCommitted := rival
	rivalCommitted.Committed = 9
	for name, c := range map[string]struct {
		told       checker.Write
		misreports int
	}{
		"committed":                              {committed, 0},
		"not applied":                            {inLedger, 1},
		"another's same version was rolled back": {rival, 0},
		"another's same version was committed":   {rivalCommitted, 1},
	} {
		f := &fleet{history: checker.History{Writes: []checker.Write{inLedger}}}
		if got := f.addWrites([]checker.Write{c.told}); len(got) != c.misreports {
			t.Errorf("%s: got %q, want %d", name, got, c.misreports)
		}
	}
}

// addLostMarkers adds the markers that a rollback took, and those that ended before the standby had their writes.
func (f *fleet) addLostMarkers() {
	h := &f.history
	for _, rollback := range h.Rollbacks {
		h.Evictions = append(h.Evictions, checker.Span{Began: rollback.Began, Ended: rollback.Repaired})
	}
	for _, w := range h.Writes {
		if w.Began > 0 && w.Replicated > w.Began+markerTTL {
			h.LostMarkers = append(h.LostMarkers, checker.LostMarker{Key: w.Key, At: w.Began + markerTTL})
		}
	}
}

// markStampedes holds each process to one load, and not the fleet, if a busy machine kept one from the store for its timeout.
func (f *fleet) markStampedes() {
	for i := range f.history.Stampedes {
		s := &f.history.Stampedes[i]
		s.StoreDown = slices.ContainsFunc(slices.Concat(f.history.Stalls, f.history.Hindrances.Silences), func(pause checker.Stall) bool {
			return pause.Ended-pause.Began >= storeTimeout && pause.Began <= s.Ended && s.Began <= pause.Ended+storeTimeout
		})
	}
}
