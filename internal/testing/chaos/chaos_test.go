package chaos

import (
	"log/slog"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"

	"github.com/seawall-go/seawall/internal/base/lists"
	"github.com/seawall-go/seawall/internal/testing/checker"
	"github.com/seawall-go/seawall/internal/testing/testserver"
)

const (
	// callsPerWrite is the most calls that a run may make for each write that commits.
	callsPerWrite = 100
	// thorough is the number of calls from which a run must meet every fault in every deployment.
	thorough = 1_000_000

	// calm is long enough for the local tiers to be held to a recovery before the next fault.
	calm = 1500 * time.Millisecond
	// maxHeapGrowth leaves room for the drivers' pools, and is under a byte for each call that a process makes in a full run.
	maxHeapGrowth = 2 << 20
	// A count of goroutines may grow by what happens to be running, and by what starts on the first use of a Redis server.
	passingGoroutines, goroutinesPerServer = 10, 10
)

// The short run has less traffic, to leave room for the race detector and for other tests.
var (
	heavy = workload{Tick: 20 * time.Millisecond, SweptRows: rowCount}
	light = workload{Tick: 200 * time.Millisecond, SweptRows: 50}
)

var shortRounds = [][]string{
	{"restart Redis from a snapshot", "stop a worker", "hold the standby back"},
	{"stop Redis", "stop every relay", "slow a worker's links"},
	{"promote a standby that is behind", "kill a worker", "hang a worker's links to Redis"},
}

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	logging.Disable()
	testserver.RunChild(map[string]func([]string) error{"worker": runWorker})
	testserver.Main(m)
}

// A size counts calls, and the writes among them that committed.
type size struct{ calls, writes int64 }

func (s size) plus(o size) size { return size{s.calls + o.calls, s.writes + o.writes} }

func (s size) reaches(o size) bool { return s.calls >= o.calls && s.writes >= o.writes }

// setting returns an environment variable's number, or zero if it is not set.
func setting(t *testing.T, name string) int64 {
	text := os.Getenv(name)
	n, err := strconv.ParseInt(text, 10, 64)
	if text != "" && (err != nil || n < 1) {
		t.Fatalf("%s is %q, and must be a positive integer", name, text)
	}
	return n
}

func TestPromisesHoldInAFewRoundsOfChaos(t *testing.T) {
	if setting(t, "SEAWALL_CHAOS_OPERATIONS") > 0 {
		t.Skip("the long run takes its place")
	}
	f, tally := startFleet(t, standalone(t), light), newTally()
	made := f.run(dealByName(shortRounds), tally, func(rounds int, _ size) bool { return rounds == len(shortRounds) })
	report := f.verdict(made)
	if t.Log(tally); tally.overlapped() == 0 || made.writes == 0 || report.Sources[checker.Store] == 0 {
		t.Error("the run proves too little: no faults overlapped, nothing was written, or the store never answered")
	}
}

func TestPromisesHoldUnderChaos(t *testing.T) {
	calls, seed := setting(t, "SEAWALL_CHAOS_OPERATIONS"), setting(t, "SEAWALL_CHAOS_SEED")
	if calls == 0 {
		t.Skip(`takes minutes: run "make chaos"`)
	}
	if seed == 0 {
		seed = 1 + rand.Int64N(1_000_000)
	}
	t.Logf("SEAWALL_CHAOS_SEED=%d", seed)
	deployments := []struct {
		name  string
		start func(*testing.T) deployment
	}{{"standalone", standalone}, {"sentinel", sentinel}, {"cluster", cluster}}
	n := int64(len(deployments))
	wanted, share := size{calls, calls / callsPerWrite}, size{calls/n + 1, calls/callsPerWrite/n + 1}
	total, tally, made, started := checker.NewReport(), newTally(), size{}, 0
	for stream, d := range deployments {
		t.Run(d.name, func(t *testing.T) {
			started++
			f := startFleet(t, d.start(t), heavy)
			faults := slices.Concat(commonFaults, f.faults)
			own := f.run(newSchedule(uint64(seed), stream, faults).deal, tally, f.until(share, faults, tally, calls >= thorough))
			total.Add(f.verdict(own))
			made = made.plus(own)
		})
	}
	t.Logf("in all, with SEAWALL_CHAOS_SEED=%d: %d calls, of which %d were writes that committed\n%v\n%v", seed, made.calls, made.writes, tally, total)
	if started < len(deployments) { // -run chose among them
		return
	}
	if !made.reaches(wanted) {
		t.Errorf("the run is too small: it needs %d calls and %d writes", wanted.calls, wanted.writes)
	}
	if calls >= thorough && (slices.Contains(total.Sources[:], 0) || total.Excused[checker.RolledBack] == 0 || tally.rounds[3] == 0 || tally.apart() > tally.overlapped()) {
		t.Error("the run proves too little: some source never answered, no rollback revived a value, or faults seldom overlapped")
	}
}

// until ends a run once it has its share and, if it must, every fault has done harm. It fails one that gets no nearer.
func (f *fleet) until(share size, faults []fault, tally *tally, everyFault bool) func(rounds int, made size) bool {
	before := lists.Map(faults, func(fault fault) int { return tally.harmed[fault.name] })
	var last size
	return func(rounds int, made size) bool {
		var harmless []string
		for i, fault := range faults {
			if everyFault && tally.harmed[fault.name] == before[i] {
				harmless = append(harmless, fault.name)
			}
		}
		if rounds > 3*len(faults) && harmless != nil || made.writes == last.writes {
			f.t.Errorf("the run gets no nearer to its end: it has made %+v, and these faults have done no harm: %q", made, harmless)
			return true
		}
		last = made
		return made.reaches(share) && harmless == nil
	}
}

// run inflicts rounds of faults until there have been enough, and returns what the workers made.
func (f *fleet) run(deal func() []blow, tally *tally, enough func(rounds int, made size) bool) size {
	f.recover()
	f.tell("work")
	time.Sleep(calm)
	before := f.restingVitals()
	f.tell("work")
	for rounds, last := 1, (size{}); ; rounds++ {
		f.inflict(deal(), tally)
		time.Sleep(calm)
		made := f.progress()
		if enough(rounds, made) {
			break
		}
		// Reads and writes compete for the machine, and the run is shortest if both reach their counts together.
		if made.calls < callsPerWrite*made.writes {
			f.tell("faster")
		} else if made.calls-last.calls > callsPerWrite*(made.writes-last.writes) {
			f.tell("slower")
		}
		last = made
	}
	after := f.restingVitals()
	began := f.now()
	f.tell("stampede")
	f.history.Stampedes = append(f.history.Stampedes, checker.Stampede{Key: coldKey, Span: f.since(began)})
	f.awaitStandby()
	f.checkLeaks(before, after, f.tell("close"))
	return f.progress()
}

// inflict runs a round's faults side by side, and waits for the recovery from them.
func (f *fleet) inflict(round []blow, tally *tally) {
	f.awaitStandby() // or a failover could bring back what was drained from the ledger
	f.t.Logf("%6.1fs  %s", f.now().Seconds(), strings.Join(lists.Map(round, func(b blow) string { return b.name }), " + "))
	harms := make([]checker.Span, len(round))
	f.together(len(round), func(i int) {
		time.Sleep(round[i].delay)
		harms[i] = round[i].inflict(f)
	})
	recovery, made := f.recover(), f.progress()
	f.t.Logf("%6.1fs    %d lasted at once; the relays caught up in %v; %d calls and %d writes so far", recovery.Began.Seconds(),
		tally.add(round, harms), (recovery.Ended - recovery.Began).Round(time.Millisecond), made.calls, made.writes)
}

// verdict judges the run, and fails the test if a promise was broken.
func (f *fleet) verdict(made size) *checker.Report {
	report, lost := f.judge(), 0
	for _, failover := range f.history.Failovers {
		lost += len(failover.Lost)
	}
	f.t.Logf("%d calls; %d failovers of the database lost %d commits\n%v", made.calls, len(f.history.Failovers), lost, report)
	if len(report.Violations) > 0 {
		f.t.Errorf("promises were broken; the rollbacks were %+v", f.history.Rollbacks)
	}
	return report
}

// restingVitals stops the traffic, and has the rows read through every cache before it measures.
func (f *fleet) restingVitals() []vitals {
	f.tell("rest")
	f.recover()
	time.Sleep(calm)
	f.tell("sweep")
	return f.tell("collect")
}

func (f *fleet) checkLeaks(before, after, closed []vitals) {
	for part, end := range closed {
		f.t.Logf("process %d left %d goroutines, %d sockets and %d borrowed connections", f.workers[part].process, end.Goroutines, end.Sockets, end.Borrowed)
		if end.Goroutines > 0 || end.Sockets > 0 || end.Borrowed != 0 {
			f.t.Errorf("process %d leaks", f.workers[part].process)
		}
		if part == killed {
			continue
		}
		f.t.Logf("process %d at rest: live heap %d KiB, then %d KiB after %d calls; %d goroutines, then %d", f.workers[part].process,
			before[part].Heap>>10, after[part].Heap>>10, after[part].Calls-before[part].Calls, before[part].busy(), after[part].busy())
		if growth := after[part].Heap - before[part].Heap; growth > maxHeapGrowth {
			f.t.Errorf("process %d has grown by %d KiB", f.workers[part].process, growth>>10)
		}
		if growth := after[part].busy() - before[part].busy(); growth > passingGoroutines+goroutinesPerServer*len(f.nodes) {
			f.t.Errorf("process %d has %d more goroutines", f.workers[part].process, growth)
		}
	}
}
