package checker

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/seawall-go/seawall"
)

// fails makes the scene's read, which runs from 20 s to its deadline at 21 s, a failure that needs a cause.
func fails(failure Failure) step {
	return func(s *scene) {
		s.read.Answer, s.read.Source, s.read.Failure = Failed, Untold, failure
		s.Hindrances = &Hindrances{StoreTimeout: 250 * ms, LeaseTTL: sec}
	}
}

var (
	timedOut, queryFailed, shed = fails(TimedOut), fails(QueryFailed), fails(Shed)

	whole, around = Span{20 * sec, 21 * sec}, Span{19 * sec, 22 * sec}
)

func loadOf(process, cache, key int, span Span, failed bool) step {
	return func(s *scene) {
		s.Caches = append(s.Caches, Cache{})
		s.Loads = append(s.Loads, Load{Process: process, Cache: cache, Keys: []int{key}, Span: span, Failed: failed})
	}
}

func outage(process int, span Span) step {
	return func(s *scene) { s.Hindrances.Outages = append(s.Hindrances.Outages, Stall{process, span}) }
}

func silence(process int, span Span) step {
	return func(s *scene) { s.Hindrances.Silences = append(s.Hindrances.Silences, Stall{process, span}) }
}

func slowLink(process int, span Span, roundTrip Time) step {
	return func(s *scene) { s.Hindrances.SlowLinks = []SlowLink{{Stall{process, span}, roundTrip}} }
}

func exchange(process int, began, took Time) step {
	return func(s *scene) {
		s.Hindrances.Exchanges = append(s.Hindrances.Exchanges, Stall{process, Span{began, began + took}})
	}
}

// stutters stalls the reader's process briefly, every 100 ms.
func stutters(s *scene) {
	for at := whole.Began; at < whole.Ended; at += 100 * ms {
		s.Stalls = append(s.Stalls, Stall{2, Span{at, at + 5*ms}})
	}
}

func death(at Time) step {
	return func(s *scene) { s.Hindrances.Deaths = []Stall{{1, Span{at, at}}} }
}

func waited(s *scene) { s.Hindrances.Waits = []Load{{Process: 2, Keys: []int{7}, Span: whole}} }

func brief(s *scene) { s.read.Ended, s.read.Deadline = 20200*ms, 20200*ms }

func broken(s *scene) {
	loadOf(2, 0, 7, Span{20010 * ms, 20020 * ms}, true)(s)
	outage(2, whole)(s)
}

func full(span Span) step {
	return func(s *scene) {
		loadOf(2, 0, 8, span, false)(s)
		loadOf(2, 0, 9, span, false)(s)
	}
}

// hits has another process hit the entry before and after the read, and find what was loaded at these times.
func hits(before, after Time) step {
	return func(s *scene) {
		for at, loaded := range map[Time]Time{19 * sec: before, 23 * sec: after} {
			s.others = append(s.others, Read{Process: 3, Key: 7, Span: Span{at, at}, Deadline: at, Answer: Found, Version: 2, Source: Store, Loaded: loaded})
		}
	}
}

var cached = hits(12*sec, 12*sec)

func expires(s *scene) { s.Caches[0].Expires = true }

// lastHit moves the later of those hits.
func lastHit(at Time) step {
	return func(s *scene) {
		for i := range s.others {
			if hit := &s.others[i]; hit.Began > whole.Ended {
				hit.Span, hit.Deadline = Span{at, at}, at
			}
		}
	}
}

func TestFailedReadsAreCountedByCause(t *testing.T) {
	for cause, scenes := range map[Cause]map[string][]step{
		DatabaseDown: {
			"a miss":                         {queryFailed, broken},
			"between two fills":              {queryFailed, broken, hits(12*sec, 22*sec)},
			"cached, with the store down":    {queryFailed, broken, cached, silence(2, whole)},
			"cached, and bypassed":           {queryFailed, broken, cached, func(s *scene) { s.read.Bypassed = true }},
			"cached, in a batch":             {queryFailed, broken, cached, func(s *scene) { s.read.Batch = &Batch{[]int{7}} }},
			"cached, and about to expire":    {queryFailed, broken, cached, expires, lastHit(21100 * ms)},
			"cached, for GetFresh":           {queryFailed, broken, cached, fresh},
			"cached on each side of a crash": {queryFailed, broken, cached, rollback},
		},
		LoadOverran: {"a load that hung": {fails(LoadTimedOut), loadOf(2, 0, 7, whole, true)}},
		Overload:    {"after a second": {shed, full(whole)}},
		SlowLoad: {
			"its own":           {timedOut, loadOf(2, 0, 7, whole, false)},
			"its batch's":       {timedOut, loadOf(2, 0, 8, whole, false), func(s *scene) { s.read.Batch = &Batch{[]int{7, 8}} }},
			"a read inside it":  {timedOut, func(s *scene) { s.Hindrances.Nestings = []Load{{Process: 2, Keys: []int{7}, Span: whole}} }},
			"after the timeout": {timedOut, silence(2, whole), loadOf(2, 0, 7, Span{20250 * ms, 22 * sec}, false)},
			"to degrade":        {timedOut, loadOf(2, 0, 7, whole, false), func(s *scene) { s.Caches[0].StaleIfError, s.read.Ended = true, 20900*ms }},
		},
		BudgetFull: {"of other keys": {timedOut, full(whole)}},
		OthersLease: {
			"a slow load":      {timedOut, waited, loadOf(1, 0, 7, whole, false)},
			"a stopped holder": {timedOut, waited, stall(1, 21*sec)},
			"a dead holder":    {timedOut, waited, death(19900 * ms)},
			"a holder cut off": {timedOut, waited, silence(1, whole)},
		},
		SilentStore: {"a deadline under the timeout": {timedOut, brief, silence(2, whole)}},
		RoundTrips: {
			"seven of them":             {timedOut, brief, slowLink(2, around, 30*ms)},
			"ten, with a reconnection":  {timedOut, brief, slowLink(2, whole, 20*ms)},
			"seven, as they were timed": {timedOut, brief, slowLink(2, around, 20*ms), exchange(2, 20*sec, 24*ms), exchange(2, 20100*ms, 34*ms)},
			"again, as a late caller":   {timedOut, brief, slowLink(2, around, 20*ms), loadOf(2, 0, 7, Span{19950 * ms, 19970 * ms}, false)},
			"again, for another's fill": {timedOut, brief, slowLink(2, around, 20*ms), loadOf(1, 0, 7, Span{20050 * ms, 20055 * ms}, false)},
		},
		BothDown: {
			"after a failed load":             {timedOut, broken, silence(2, Span{19 * sec, 22 * sec})},
			"with the error of that overload": {shed, full(Span{19 * sec, 20 * sec}), silence(2, around)},
			"after an overload":               {timedOut, full(Span{19 * sec, 20 * sec}), silence(2, Span{19 * sec, 22 * sec})},
		},
		Stopped: {"even for a hit": {timedOut, cached, stall(2, 21*sec)}},
	} {
		for name, steps := range scenes {
			if report := play(steps); len(report.Violations) > 0 || !maps.Equal(report.Causes, map[Cause]int{cause: 1}) {
				t.Errorf("%s, %s: got\n%v", cause, name, report)
			}
		}
	}
}

func TestFailedReadWithoutACauseIsCaught(t *testing.T) {
	for name, steps := range map[string][]step{
		"nothing was wrong":                   {timedOut},
		"an unknown error, in an outage":      {fails(OtherError), broken},
		"only the store was down":             {timedOut, silence(2, whole)},
		"only the store, on a busy machine":   {timedOut, silence(2, whole), stutters},
		"the store had long been down":        {timedOut, brief, silence(2, Span{19 * sec, 22 * sec})},
		"the store was down for GetFresh":     {timedOut, brief, fresh, silence(2, whole)},
		"another process's store was down":    {timedOut, brief, silence(1, whole)},
		"more round trips than a miss has":    {timedOut, brief, slowLink(2, around, 25*ms)},
		"more, even with a reconnection":      {timedOut, brief, slowLink(2, whole, 19*ms)},
		"more, as they were timed":            {timedOut, brief, slowLink(2, around, 20*ms), exchange(2, 20*sec, 22*ms), exchange(2, 20100*ms, 34*ms)},
		"slow trips before the read":          {timedOut, brief, slowLink(2, around, 20*ms), exchange(2, 19900*ms, 40*ms)},
		"another process's slow trips":        {timedOut, brief, slowLink(2, around, 20*ms), exchange(1, 20*sec, 40*ms)},
		"again, after its own load":           {timedOut, brief, slowLink(2, around, 20*ms), loadOf(2, 0, 7, Span{20050 * ms, 20055 * ms}, false)},
		"again, long after another's":         {timedOut, brief, slowLink(2, around, 20*ms), loadOf(1, 0, 7, Span{19900 * ms, 19930 * ms}, false)},
		"again, for another key's load":       {timedOut, brief, slowLink(2, around, 20*ms), loadOf(1, 0, 8, Span{20050 * ms, 20055 * ms}, false)},
		"more than two misses have":           {timedOut, slowLink(2, around, 20*ms), loadOf(1, 0, 7, Span{20050 * ms, 20055 * ms}, false)},
		"shed earlier, with the store up":     {shed, full(Span{19 * sec, 20 * sec})},
		"the same, with a short deadline":     {shed, brief, full(Span{19 * sec, 19550 * ms})},
		"GetFresh shed earlier, with it down": {shed, fresh, full(Span{19 * sec, 20 * sec}), silence(2, around)},
		"a link that was slow only at last":   {timedOut, brief, slowLink(2, Span{20199 * ms, 22 * sec}, 20*ms)},
		"shed for nothing, with it down":      {shed, silence(2, around)},
		"a slow link, with the entry cached":  {timedOut, brief, slowLink(2, whole, 30*ms), cached},
		"another process's slow link":         {timedOut, brief, slowLink(1, whole, 30*ms)},
		"a link that was slow before":         {timedOut, brief, slowLink(2, Span{18 * sec, 19 * sec}, 30*ms)},
		"an outage that no load met":          {queryFailed, outage(2, whole)},
		"a failed load with no outage":        {queryFailed, loadOf(2, 0, 7, whole, true)},
		"another process's outage":            {queryFailed, loadOf(2, 0, 7, whole, true), outage(1, whole)},
		"another key's failed load":           {queryFailed, loadOf(2, 0, 8, whole, true), outage(2, whole)},
		"a load that failed long before":      {queryFailed, loadOf(2, 0, 7, Span{18 * sec, 19 * sec}, true), outage(2, Span{0, 21 * sec})},
		"an outage, with the entry cached":    {queryFailed, broken, cached},
		"a slow load, with the entry cached":  {timedOut, loadOf(2, 0, 7, whole, false), cached},
		"an outage, with it cached a while":   {queryFailed, broken, cached, expires, lastHit(21300 * ms)},
		"an outage, and it never expires":     {queryFailed, broken, cached, lastHit(21100 * ms)},
		"a slow link, for GetFresh":           {timedOut, brief, fresh, slowLink(2, whole, 30*ms)},
		"a full budget, with it cached":       {shed, full(whole), cached},
		"a failed load, with the store up":    {timedOut, broken},
		"a load cut short":                    {fails(LoadTimedOut), loadOf(2, 0, 7, Span{20 * sec, 20100 * ms}, true)},
		"shed with a slot free":               {shed, loadOf(2, 0, 8, whole, false)},
		"shed in a burst":                     {shed, full(Span{20900 * ms, 21 * sec})},
		"a slot was free":                     {timedOut, loadOf(2, 0, 8, whole, false)},
		"the budget was full for a while":     {timedOut, full(Span{20 * sec, 20700 * ms})},
		"another cache's load":                {timedOut, loadOf(2, 1, 7, whole, false)},
		"a load that it did not wait for":     {timedOut, loadOf(1, 0, 7, whole, false)},
		"a lease with no holder":              {timedOut, waited},
		"a lease that outlived its load":      {timedOut, waited, loadOf(1, 0, 7, Span{20 * sec, 20100 * ms}, false)},
		"a lease that outlived its TTL":       {timedOut, waited, death(18 * sec)},
		"another process's stall":             {timedOut, stall(1, 21*sec)},
		"a short stall":                       {timedOut, stall(2, 20300*ms)},
		"it gave up early":                    {timedOut, loadOf(2, 0, 7, whole, false), func(s *scene) { s.read.Ended = 20900 * ms }},
	} {
		if report := play(steps); len(report.Causes) > 0 || !maps.Equal(report.Violations, map[Promise]int{NoNeedlessFailure: 1}) {
			t.Errorf("%s: got\n%v", name, report)
		}
	}
}

func TestErrorsAreRecordedByKind(t *testing.T) {
	for err, want := range map[error]Failure{
		context.DeadlineExceeded: TimedOut, seawall.ErrLoadTimeout: LoadTimedOut, seawall.ErrRateLimited: Shed, context.Canceled: OtherError,
		errors.Join(ErrQuery, context.DeadlineExceeded): QueryFailed, fmt.Errorf("%w", seawall.ErrStoreUnavailable): OtherError,
	} {
		if got := (Read{}).Answered(seawall.Result[Row]{}, err); got.Answer != Failed || got.Failure != want {
			t.Errorf("%v: got %v, want %v", err, got, want)
		}
	}
}

func TestOverlapOfEnoughSpans(t *testing.T) {
	list := []Span{{1, 10}, {2, 4}, {3, 6}, {5, 7}, {9, 12}, {20, 21}}
	for n, want := range map[int]spans{1: {{1, 12}, {20, 21}}, 2: {{2, 7}, {9, 10}}, 3: {{3, 4}, {5, 6}}, 4: nil} {
		if got := atLeast(n, list); !slices.Equal(got, want) {
			t.Errorf("%d at once: got %v, want %v", n, got, want)
		}
	}
}
