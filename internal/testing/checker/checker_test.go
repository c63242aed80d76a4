package checker

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/seawall-go/seawall"
)

const (
	ms  = time.Millisecond
	sec = time.Second
)

// A scene starts with process 1 writing version 2 of key 7 at 10 s, and process 2 reading
// version 1 from the store at 20 s. Nothing yet owes it version 2.
type scene struct {
	History
	cache  *Cache
	write  *Write
	read   Read
	others []Read
}

func newScene() *scene {
	s := &scene{History: History{
		Caches: []Cache{{LoadTimeout: sec}}, Budget: Budget{Concurrent: 2},
		Writes: []Write{{Key: 7, Version: 1}, {Process: 1, Key: 7, Version: 2, Began: 9 * sec, Committed: 10 * sec}},
	}}
	s.cache, s.write = &s.Caches[0], &s.Writes[1]
	s.read = Read{Process: 2, Key: 7, Span: Span{20 * sec, 21 * sec}, Deadline: 21 * sec, Answer: Found, Version: 1, Source: Store}
	return s
}

type step func(*scene)

func acked(s *scene)     { s.write.Acked = 11 * sec }
func justAcked(s *scene) { s.write.Acked = 19500 * ms }
func absent(s *scene)    { s.read.Answer = Absent }
func created(s *scene)   { s.Writes[0].Deleted = true }
func outbox(s *scene)    { s.write.Outbox = true }
func local(s *scene)     { s.cache.Local, s.read.Source = true, Local }
func loaded(s *scene)    { s.read.Source = Origin }
func fresh(s *scene)     { s.read.Source = Fresh }
func own(s *scene)       { s.read.Process, s.write.Returned = 1, 19500*ms }
func bounded(s *scene)   { s.write.Outbox, s.cache.MaxStaleness = true, 9900*ms }
func lateLook(s *scene)  { s.cache.LateLook, s.write.Replicated = 2*sec, 11*sec }
func flagged(s *scene)   { s.cache.StaleIfError, s.read.Stale, s.read.Bypassed = true, true, true }
func replicas(s *scene)  { s.cache.Replicas, s.write.Replicated = true, 25*sec }
func floorOnly(s *scene) { s.cache.FloorOnly = true }
func evicted(s *scene)   { s.LostMarkers = []LostMarker{{7, 12 * sec}} }
func cleared(s *scene)   { s.LostMarkers = []LostMarker{{AllKeys, 12 * sec}} }
func overdue(s *scene)   { s.read.Ended = 23 * sec }
func rollback(s *scene) {
	s.Rollbacks = []Rollback{{Kept: 8 * sec, Began: 15 * sec, Switched: 16 * sec, Repaired: 22 * sec}}
}

func killed(s *scene) { s.Rollbacks[0].Serving = 17 * sec }

func strict(s *scene) { s.cache.Strict = true }

func recovered(s *scene) { s.Recoveries = []Recovery{{17 * sec, 18 * sec}} }

func evicting(span Span) step { return func(s *scene) { s.Evictions = []Span{span} } }

// lost has a failover take the write back, at the latest by the given time.
func lost(promoted Time) step {
	return func(s *scene) {
		s.Failovers = []Failover{{Span{promoted - sec, promoted}, []Write{*s.write}}}
		s.Writes, s.write = s.Writes[:1], &s.Failovers[0].Lost[0]
	}
}

func readsLost(s *scene) { s.read.Version = 2 }

// rewritten has the new primary take a write, which is acknowledged before the read.
func rewritten(s *scene) {
	s.Writes = append(s.Writes, Write{Key: 7, Version: 3, Began: 17 * sec, Committed: 18 * sec, Acked: 18 * sec})
}

// lostAgain has a second failover take back a write that followed the first.
func lostAgain(s *scene) {
	again := Write{Key: 7, Version: 3, Began: 14 * sec, Committed: 14 * sec, Acked: 14 * sec}
	s.Failovers = append(s.Failovers, Failover{Span{15 * sec, 16 * sec}, []Write{again}})
}

func stall(process int, ended Time) step {
	return func(s *scene) { s.Stalls = []Stall{{process, Span{20 * sec, ended}}} }
}

func load(process int, began, ended Time) step {
	return func(s *scene) {
		s.Loads = append(s.Loads, Load{Process: process, Keys: []int{7}, Span: Span{began, ended}})
	}
}

func stampede(storeDown bool) step {
	return func(s *scene) { s.Stampedes = []Stampede{{7, Span{0, sec}, storeDown}} }
}

func rated(s *scene) { s.Budget.Rate, s.Budget.Burst = 10, 1 }

func play(steps []step) *Report {
	s := newScene()
	for _, step := range steps {
		step(s)
	}
	return Check(&s.History, slices.Values(append(s.others, s.read)))
}

func TestEachViolationIsCaught(t *testing.T) {
	for promise, scenes := range map[Promise]map[string][]step{
		FreshAfterInvalidate: {
			"an old value":                    {acked},
			"a deleted row":                   {acked, func(s *scene) { s.write.Deleted = true }},
			"a local copy after a second":     {acked, local},
			"a store hit beside a local tier": {justAcked, local, func(s *scene) { s.read.Source = Store }},
			"a stale value from the store":    {acked, flagged},
			"an unflagged copy":               {acked, local, flagged, func(s *scene) { s.read.Stale = false }},
			"a stale copy with the store up":  {acked, local, flagged, func(s *scene) { s.read.Bypassed = false }},
			"a replica with its marker":       {acked, replicas, loaded},
			"a replica below the floor":       {acked, replicas, floorOnly, loaded},
			"an eviction without replicas":    {acked, evicted},
			"an eviction after replication":   {acked, replicas, evicted, func(s *scene) { s.write.Replicated = 11 * sec }},
			"evictions before the write":      {acked, replicas, evicting(Span{5 * sec, 8 * sec})},
			"an eviction after a late look":   {acked, replicas, lateLook, evicting(Span{14 * sec, 15 * sec})},
			"evictions after replication":     {acked, replicas, evicting(Span{12 * sec, 13 * sec}), func(s *scene) { s.write.Replicated = 11 * sec }},
			"a write that is yet to be lost":  {acked, lost(23 * sec)},
			"a restored row, written since":   {lost(16 * sec), rewritten},
			"a lost row, written since":       {lost(16 * sec), rewritten, readsLost},
			"a write that began after a later one": {acked, func(s *scene) {
				s.Writes = append(s.Writes, Write{Key: 7, Version: 3, Began: 9 * sec, Acked: 12 * sec})
				s.Writes[1].Began, s.Writes[1].Acked = 22*sec, 0
			}},
			"a clear with LoadPrimary":          {acked, replicas, cleared},
			"a rollback that kept the write":    {acked, rollback, func(s *scene) { s.Rollbacks[0].Kept = 12 * sec }},
			"a rollback that has been repaired": {acked, rollback, func(s *scene) { s.Rollbacks[0].Repaired = 19 * sec }},
			"a rollback yet to come":            {acked, rollback, func(s *scene) { s.Rollbacks[0].Began = 21500 * ms }},
			"a write to the new primary":        {acked, rollback, func(s *scene) { s.Rollbacks[0].Switched = 8500 * ms }},
		},
		ReadsOwnWrites: {
			"after a failed invalidation": {own},
			"from the local tier":         {own, justAcked, local},
		},
		StrictReads:   {"a commit that is not yet invalidated": {strict}},
		ExactGetFresh: {"an old value": {fresh}, "in a rollback": {fresh, rollback}, "a lost commit": {fresh, lost(16 * sec), readsLost}},
		OnlyCommitted: {
			"a version never written":  {func(s *scene) { s.read.Version = 3 }},
			"a version not yet begun":  {func(s *scene) { s.read.Version, s.write.Began = 2, 22*sec }},
			"a deletion read as a row": {created},
		},
		NoFalseNotFound: {
			"a row that always existed":     {absent},
			"a row created and invalidated": {absent, created, acked},
			"a row deleted afterwards":      {absent, func(s *scene) { s.write.Deleted, s.write.Began = true, 22*sec }},
			"a deletion that was lost":      {absent, lost(16 * sec), recovered, func(s *scene) { s.write.Deleted = true }},
			"a filter from a snapshot":      {absent, created, acked, rollback, killed, func(s *scene) { s.read.Source = Filter }},
			"a replica's absence, cached":   {absent, created, acked, replicas, floorOnly},
		},
		NoLostInvalidation: {
			"after a recovery":                {outbox, recovered},
			"a lost commit":                   {lost(16 * sec), readsLost, recovered},
			"a lost commit, strictly":         {strict, lost(16 * sec), readsLost, recovered},
			"the first of two that were lost": {lost(13 * sec), lostAgain, readsLost, recovered},
		},
		BoundedStaleness: {
			"a lost commit":         {lost(16 * sec), readsLost, func(s *scene) { s.cache.MaxStaleness = 3 * sec }},
			"from the store":        {bounded},
			"from a flagged copy":   {bounded, local, flagged},
			"long after a rollback": {bounded, rollback, killed},
		},
		OneLoad: {
			"two processes":                 {stampede(false), load(1, ms, 2*ms), load(2, 5*ms, 6*ms)},
			"two at once without the store": {stampede(true), load(1, ms, 3*ms), load(1, 2*ms, 4*ms)},
		},
		BudgetHolds: {
			"too many at once": {load(1, ms, 9*ms), load(1, 2*ms, 9*ms), load(1, 3*ms, 4*ms)},
			"too fast":         {rated, load(1, ms, 2*ms), load(1, 90*ms, 91*ms)},
		},
		OnceOnly: {
			"applied twice":         {func(s *scene) { s.Writes[0].Operation, s.write.Operation = "a", "a" }},
			"reported, not applied": {func(s *scene) { s.Calls = []Call{{Applied: "a"}} }},
		},
		ReturnsByDeadline: {
			"a read":                      {overdue},
			"another call":                {func(s *scene) { s.Calls = []Call{{Span: Span{sec, 3 * sec}, Deadline: 2 * sec}} }},
			"another process's stall":     {overdue, stall(1, 23*sec)},
			"too short a stall":           {overdue, stall(2, 21*sec)},
			"a stall before the deadline": {func(s *scene) { s.read.Ended = 21900 * ms }, stall(2, 21*sec)},
		},
		Recovers: {"a failure in the calm": {func(s *scene) { s.read.Answer, s.read.MustAnswer = Failed, true }}},
	} {
		for name, steps := range scenes {
			if report := play(steps); !maps.Equal(report.Violations, map[Promise]int{promise: 1}) {
				t.Errorf("%s, %s: got\n%v", promise, name, report)
			}
		}
	}
}

func TestStatedLimitsAreExcusedAndCounted(t *testing.T) {
	for limit, scenes := range map[Limit][][]step{
		LocalLag:        {{justAcked, local}},
		UnconfirmedCopy: {{acked, local, flagged}},
		RolledBack:      {{acked, rollback, killed}, {bounded, rollback}},
		MarkerLost:      {{acked, replicas, evicted}, {acked, replicas, floorOnly, cleared}, {acked, replicas, evicting(Span{8 * sec, 12 * sec})}},
		MarkerLostLate:  {{acked, replicas, lateLook, evicted}},
		AheadOfDatabase: {{strict, lost(16 * sec), readsLost}},
		NoFloor:         {{acked, replicas, floorOnly, loaded, created, absent}, {acked, replicas, floorOnly, loaded, flagged}},
		Stalled:         {{overdue, stall(2, 23*sec)}},
	} {
		for i, steps := range scenes {
			if report := play(steps); len(report.Violations) > 0 || !maps.Equal(report.Excused, map[Limit]int{limit: 1}) {
				t.Errorf("%s, scene %d: got\n%v", limit, i, report)
			}
		}
	}
}

func TestLawfulHistoriesPass(t *testing.T) {
	for name, steps := range map[string][]step{
		"a write not yet invalidated":      {outbox},
		"an invalidation during the read":  {func(s *scene) { s.write.Acked = 20500 * ms }},
		"the new value":                    {acked, func(s *scene) { s.read.Version = 2 }},
		"a creation not yet invalidated":   {absent, created},
		"a deleted row":                    {absent, acked, func(s *scene) { s.write.Deleted = true }},
		"a key never written":              {absent, func(s *scene) { s.read.Key = 8 }},
		"within the staleness bound":       {bounded, func(s *scene) { s.cache.MaxStaleness = 10 * sec }},
		"a recovery without the outbox":    {func(s *scene) { s.Recoveries = []Recovery{{11 * sec, 13 * sec}} }},
		"a failure under faults":           {acked, func(s *scene) { s.read.Answer = Failed }},
		"a row that a failover restored":   {acked, strict, lost(16 * sec), recovered},
		"a row that two restored":          {acked, lost(13 * sec), lostAgain, recovered},
		"an absence that one restored":     {absent, created, acked, lost(16 * sec), recovered},
		"a lost commit, before a recovery": {lost(16 * sec), readsLost},
		"a lost commit, within the bound":  {lost(16 * sec), readsLost, func(s *scene) { s.cache.MaxStaleness = 5 * sec }},
		"a lost operation, applied again": {lost(16 * sec), func(s *scene) {
			s.Writes[0].Operation, s.write.Operation, s.Calls = "a", "a", []Call{{Applied: "a"}}
		}},
		"one load":                         {stampede(false), load(1, ms, 2*ms)},
		"one at a time without the store":  {stampede(true), load(1, ms, 2*ms), load(1, 2*ms, 3*ms), load(2, ms, 3*ms)},
		"the whole budget in each process": {load(1, ms, 9*ms), load(1, 2*ms, 9*ms), load(2, 3*ms, 4*ms)},
		"the whole rate":                   {rated, load(1, ms, 2*ms), load(1, 101*ms, 102*ms)},
	} {
		if report := play(steps); len(report.Violations)+len(report.Excused) > 0 {
			t.Errorf("%s: got\n%v", name, report)
		}
	}
}

func TestBatchResultsAreRecordedByKey(t *testing.T) {
	results := map[int]seawall.Result[Row]{
		1: {Value: Row{Key: 1, Version: 5}, Source: seawall.FromStore},
		2: {Value: Row{Key: 9, Version: 5}, Source: seawall.FromStore},
		3: {Source: seawall.FromFallback},
	}
	err := &seawall.BatchError[int]{Failed: map[int]error{4: seawall.ErrOverloaded}}
	for _, want := range []Read{
		{Key: 1, Answer: Found, Version: 5, Source: Store}, {Key: 2, Answer: Found, Version: -1, Source: Store},
		{Key: 3, Answer: Failed}, {Key: 4, Answer: Failed, Failure: Shed}, {Key: 5, Answer: Absent},
	} {
		if got := (Read{Key: want.Key}).AnsweredInBatch(results, err); got != want {
			t.Errorf("got %v, want %v", got, want)
		}
	}
}

func TestJoinedRowIsOwedItsWritesToo(t *testing.T) {
	h := &History{Caches: []Cache{{}}, Writes: []Write{
		{Key: 1, Version: 1}, {Key: 2, Version: 2}, {Process: 9, Key: 2, Version: 3, Began: 1, Committed: 2, Acked: 3},
	}}
	for joined, want := range map[int64]Promise{3: "", 2: FreshAfterInvalidate, 0: NoFalseNotFound} {
		value := Row{Key: 1, Version: 1, Joined: &Row{Key: 2, Version: joined}}
		r := Read{Key: 1, Span: Span{4, 5}, Deadline: 9}.Answered(seawall.Result[Row]{Value: value, Source: seawall.FromStore}, nil)
		if report := Check(h, slices.Values(r.Parts())); len(report.Examples) != report.Violations[want] || (want == "") != (len(report.Examples) == 0) {
			t.Errorf("with version %d of the joined row: got\n%v", joined, report)
		}
	}
}
