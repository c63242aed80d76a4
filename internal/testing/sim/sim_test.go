package sim

import (
	"fmt"
	"maps"
	"os"
	"reflect"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/seawall-go/seawall/internal/testing/checker"
)

const (
	quickSeeds = 100
	// fullSeeds are enough for the rarest events to occur.
	fullSeeds = 1000
	// largestBatch is the most runs that one process is given.
	largestBatch = 250
)

func setting(t *testing.T, name string, fallback uint64) uint64 {
	text := os.Getenv(name)
	if text == "" {
		return fallback
	}
	n, err := strconv.ParseUint(text, 10, 64)
	if err != nil || n == 0 {
		t.Fatalf("%s is %q, and must be a positive integer", name, text)
	}
	return n
}

// chosenRuns returns the runs that the environment asks for.
func chosenRuns(t *testing.T) (runs []run) {
	first, seeds := setting(t, "SEAWALL_SIM_SEED", 0), uint64(1)
	if first == 0 {
		first, seeds = 1, quickSeeds
	}
	for i := range setting(t, "SEAWALL_SIM_SEEDS", seeds) {
		for schedule := range setting(t, "SEAWALL_SIM_SCHEDULES", 1) {
			runs = append(runs, run{Seed: first + i, Schedule: schedule})
		}
	}
	return runs
}

func TestPromisesHoldUnderFaults(t *testing.T) {
	runs, cores := chosenRuns(t), runtime.GOMAXPROCS(0)
	total := share(t, job{Runs: runs}, min((len(runs)+cores-1)/cores, largestBatch))
	reportFailures(t, total)
	var counts strings.Builder
	for _, e := range slices.Sorted(maps.Keys(total.Events)) {
		fmt.Fprintf(&counts, "%s: %d\n", e, total.Events[e])
	}
	t.Logf("seeds %d to %d: %d runs, of which %d failed\n%s%v",
		runs[0].Seed, runs[len(runs)-1].Seed, total.Runs, len(total.Failures), counts.String(), total.Report)
	if t.Failed() {
		return
	}

	seeds := runs[len(runs)-1].Seed - runs[0].Seed + 1
	for source, reads := range total.Report.Sources {
		if reads == 0 && seeds >= quickSeeds {
			t.Errorf("no read had the source %q, so the simulation no longer covers it", checker.Source(source))
		}
	}
	for e, within := range expectedEvents {
		if total.Events[e] == 0 && seeds >= within {
			t.Errorf("there were no %s, so the simulation no longer covers them", e)
		}
	}
}

// reportFailures gives the first in full, and for each the command that replays it.
func reportFailures(t *testing.T, total *result) {
	t.Helper()
	for i, f := range total.Failures {
		if i == 0 {
			t.Log(f.Account)
		}
		t.Error(f.Run.replay())
	}
}

func skipUnlessPinned(t *testing.T) {
	if !pinned {
		t.Skip(`only the runtime of scripts/simulate replays exactly; "make test-rigs" runs this test on it`)
	}
}

// A replay is the first run of its process, and the run that failed was not. So each seed runs once after others,
// and once in a process of its own.
func TestSeedReplaysExactly(t *testing.T) {
	skipUnlessPinned(t)
	runs := chosenRuns(t)
	runs = runs[:min(len(runs), fullSeeds)]
	for batch := range slices.Chunk(runs, largestBatch) {
		together := share(t, job{Runs: batch, KeepJournals: true}, len(batch))
		alone := share(t, job{Runs: batch, KeepJournals: true}, 1)
		if reportFailures(t, together); t.Failed() {
			return
		}
		for _, r := range batch {
			requireSame(t, r, together.Journals[r.String()], alone.Journals[r.String()])
		}
	}
	t.Logf("%d runs gave the same journal twice", len(runs))
}

func TestLostInvalidationIsFoundAndItsFailureReplaysExactly(t *testing.T) {
	skipUnlessPinned(t)
	var runs []run
	for seed := range uint64(30) {
		runs = append(runs, run{Seed: seed + 1})
	}
	found := share(t, job{Runs: runs, Sabotage: true}, len(runs))
	if found.Report.Violations[checker.FreshAfterInvalidate] == 0 {
		t.Fatalf("the store loses invalidations, and no read is found stale:\n%v", found.Report)
	}
	for _, f := range found.Failures {
		again := share(t, job{Runs: []run{f.Run}, Sabotage: true}, 1).Failures
		if len(again) == 0 {
			t.Fatalf("%v fails, and its replay passes", f.Run)
		}
		requireSame(t, f.Run, f.Account, again[0].Account)
	}
	t.Logf("%d of %d runs failed, each in the same way twice", len(found.Failures), len(runs))
}

func requireSame(t *testing.T, r run, journal, replayed string) {
	t.Helper()
	first, again := strings.Split(journal, "\n"), strings.Split(replayed, "\n")
	same := 0
	for same < min(len(first), len(again)) && first[same] == again[same] {
		same++
	}
	if journal == "" || journal != replayed {
		t.Fatalf("the journals of %v part at line %d:\n%s\n\nand in a process of its own:\n%s", r, same+1, excerpt(first, same), excerpt(again, same))
	}
}

func excerpt(lines []string, at int) string {
	return strings.Join(lines[max(at-10, 0):min(at+5, len(lines))], "\n")
}

func TestSeedDecidesThePlan(t *testing.T) {
	planOf := func(seed uint64) plan { return newPlan(newDice(seed, 0)) }
	if first, again := planOf(1), planOf(1); !reflect.DeepEqual(first, again) || reflect.DeepEqual(first, planOf(2)) {
		t.Errorf("seed 1 gives %+v, then %+v, and seed 2 gives %+v", first, again, planOf(2))
	}
}
