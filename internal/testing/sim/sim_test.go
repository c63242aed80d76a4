package sim

import (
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
	runs := chosenRuns(t)
	total := share(t, job{Runs: runs}, runtime.GOMAXPROCS(0))
	var counts strings.Builder
	for _, e := range slices.Sorted(maps.Keys(total.Events)) {
		counts.WriteString("\n" + string(e) + ": " + strconv.Itoa(total.Events[e]))
	}
	t.Logf("%d runs\n%v%s", len(runs), total.Report, counts.String())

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

// A replay is the first run of its process, and the run that failed was not. So each seed runs once after others,
// and once in a process of its own.
func TestSeedReplaysExactly(t *testing.T) {
	if !pinned {
		t.Skip("only the runtime of scripts/simulate replays exactly")
	}
	runs := chosenRuns(t)
	runs = runs[:min(len(runs), fullSeeds)]
	for batch := range slices.Chunk(runs, quickSeeds) {
		together := share(t, job{Runs: batch, KeepJournals: true}, 1)
		alone := share(t, job{Runs: batch, KeepJournals: true}, len(batch))
		for _, r := range batch {
			first, again := strings.Split(together.Journals[r.String()], "\n"), strings.Split(alone.Journals[r.String()], "\n")
			same := 0
			for same < min(len(first), len(again)) && first[same] == again[same] {
				same++
			}
			if same == 0 || len(first) == 1 || !slices.Equal(first, again) {
				t.Fatalf("the journals of %v part at line %d:\n%s\n\nand in a process of its own:\n%s", r, same+1, excerpt(first, same), excerpt(again, same))
			}
		}
	}
	t.Logf("%d runs gave the same journal twice", len(runs))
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
