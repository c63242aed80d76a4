package chaos

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/seawall-go/seawall/internal/base/lists"
	"github.com/seawall-go/seawall/internal/testing/checker"
)

// stagger is how long after the start of a round a fault may begin.
const stagger = faultLength / 4

// A blow is a fault in a round.
type blow struct {
	fault
	delay time.Duration
}

// A schedule deals faults from shuffled decks, so that each comes up about as often as any other.
type schedule struct {
	random *rand.Rand
	faults []fault
	deck   []fault
}

func newSchedule(seed uint64, stream int, faults []fault) *schedule {
	return &schedule{random: rand.New(rand.NewPCG(seed, uint64(stream))), faults: faults}
}

// deal returns two or three faults that can be inflicted together.
func (s *schedule) deal() (round []blow) {
	var taken targets
	for size := 2 + s.random.IntN(2); len(round) < size; {
		i := slices.IndexFunc(s.deck, func(f fault) bool { return f.needs&taken == 0 })
		if i < 0 {
			for _, j := range s.random.Perm(len(s.faults)) {
				s.deck = append(s.deck, s.faults[j])
			}
			continue
		}
		taken |= s.deck[i].needs
		round = append(round, blow{s.deck[i], time.Duration(s.random.Int64N(int64(stagger)))})
		s.deck = slices.Delete(s.deck, i, i+1)
	}
	return round
}

// dealByName deals these rounds of common faults, in order.
func dealByName(rounds [][]string) func() []blow {
	return func() (round []blow) {
		for _, name := range rounds[0] {
			round = append(round, blow{fault: commonFaults[slices.IndexFunc(commonFaults, func(f fault) bool { return f.name == name })]})
		}
		rounds = rounds[1:]
		return round
	}
}

// A tally counts what the faults did, which can be less than was dealt.
type tally struct {
	harmed map[string]int     // by the fault's name
	pairs  map[[2]string]bool // that overlapped
	// By the number of faults at once: the rounds that peaked at it, and the time spent at it.
	rounds [4]int
	time   [4]time.Duration
}

func newTally() *tally { return &tally{harmed: map[string]int{}, pairs: map[[2]string]bool{}} }

// add takes the span of each of a round's harms, and returns the most that lasted at once.
func (t *tally) add(round []blow, harms []checker.Span) (peak int) {
	type edge struct {
		at   checker.Time
		step int
	}
	var edges []edge
	for i, harm := range harms {
		if harm.Ended == 0 {
			continue
		}
		t.harmed[round[i].name]++
		edges = append(edges, edge{harm.Began, 1}, edge{harm.Ended, -1})
		for j, other := range harms[:i] {
			if a, b := round[i].name, round[j].name; harm.Began < other.Ended && other.Began < harm.Ended {
				t.pairs[[2]string{min(a, b), max(a, b)}] = true
			}
		}
	}
	slices.SortFunc(edges, func(a, b edge) int { return cmp.Or(cmp.Compare(a.at, b.at), a.step-b.step) })
	lasting := 0
	for i, e := range edges {
		if lasting > 0 {
			t.time[lasting] += e.at - edges[i-1].at
		}
		lasting += e.step
		peak = max(peak, lasting)
	}
	t.rounds[peak]++
	return peak
}

func (t *tally) overlapped() int { return t.rounds[2] + t.rounds[3] }

func (t *tally) apart() int { return t.rounds[0] + t.rounds[1] }

func (t *tally) String() string {
	faults, byKind := 0, ""
	for _, name := range slices.Sorted(maps.Keys(t.harmed)) {
		faults += t.harmed[name]
		byKind += fmt.Sprintf("\nfault: %d, %s", t.harmed[name], name)
	}
	return fmt.Sprintf("%d faults of %d kinds in %d rounds: three overlapped in %d (for %.0fs), two in %d (for %.0fs), and none in %d; %d different pairs%s",
		faults, len(t.harmed), t.overlapped()+t.apart(), t.rounds[3], t.time[3].Seconds(), t.rounds[2], t.time[2].Seconds(), t.apart(), len(t.pairs), byKind)
}

func TestSeedDealsTheSameRoundsOfFaultsThatFitTogether(t *testing.T) {
	deal := func(seed uint64) (rounds [][]string) {
		for s := newSchedule(seed, 0, commonFaults); len(rounds) < 100; {
			round := s.deal()
			var taken targets
			for _, b := range round {
				if taken&b.needs != 0 {
					t.Errorf("%q does not fit in its round", b.name)
				}
				taken |= b.needs
			}
			if len(round) < 2 || len(round) > 3 {
				t.Errorf("a round has %d faults", len(round))
			}
			rounds = append(rounds, lists.Map(round, func(b blow) string { return fmt.Sprint(b.name, b.delay) }))
		}
		return rounds
	}
	if !reflect.DeepEqual(deal(1), deal(1)) || reflect.DeepEqual(deal(1), deal(2)) {
		t.Error("the seed does not decide the rounds")
	}
}

func TestTallyCountsOnlyHarmsThatMet(t *testing.T) {
	round := []blow{{fault: fault{name: "a"}}, {fault: fault{name: "b"}}, {fault: fault{name: "c"}}}
	span := func(began, ended checker.Time) checker.Span { return checker.Span{Began: began, Ended: ended} }
	for _, c := range []struct {
		harms       []checker.Span
		peak, pairs int
		atPeak      time.Duration
	}{
		{[]checker.Span{span(1, 9), span(2, 8), span(5, 20)}, 3, 3, 3},
		{[]checker.Span{span(1, 9), span(2, 4), span(5, 20)}, 2, 2, 6},
		{[]checker.Span{span(1, 2), span(2, 4), {}}, 1, 0, 3},
	} {
		tally := newTally()
		if peak := tally.add(round, c.harms); peak != c.peak || len(tally.pairs) != c.pairs || tally.time[peak] != c.atPeak {
			t.Errorf("%v: got %+v", c.harms, *tally)
		}
	}
}
