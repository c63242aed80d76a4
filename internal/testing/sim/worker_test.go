package sim

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/seawall-go/seawall/internal/base/mono"
	"github.com/seawall-go/seawall/internal/testing/checker"
)

// resultEnv makes a process a worker, and names the file for its result. Its job is on its standard input.
const resultEnv = "SEAWALL_SIM_RESULT"

// A run is a seed, under one series of the runtime's choices.
type run struct{ Seed, Schedule uint64 }

func (r run) String() string { return fmt.Sprintf("seed %d, schedule %d", r.Seed, r.Schedule) }

// replay says how to see a failure again.
func (r run) replay() string {
	lead, schedules := "replay it with", fmt.Sprintf(" SEAWALL_SIM_SCHEDULES=%d", r.Schedule+1)
	if !pinned {
		lead, schedules = "a plain go test does not fix the schedule, so search for one that fails, and replays exactly, with", " SEAWALL_SIM_SCHEDULES=1000"
	} else if r.Schedule == 0 {
		schedules = ""
	}
	return fmt.Sprintf("%v failed; %s\n\tSEAWALL_SIM_SEED=%d%s scripts/simulate -run PromisesHold", r, lead, r.Seed, schedules)
}

type job struct {
	Runs         []run
	KeepJournals bool
}

type result struct {
	Report   *checker.Report
	Events   map[event]int
	Journals map[string]string // by run
}

func newResult() result { return result{checker.NewReport(), map[event]int{}, map[string]string{}} }

func (r result) add(other result) {
	r.Report.Add(other.Report)
	for e, n := range other.Events {
		r.Events[e] += n
	}
	maps.Copy(r.Journals, other.Journals)
}

// share deals a job out among workers, and ends the test at the first failure. They are processes, since a pinned
// runtime uses one core.
func share(t *testing.T, whole job, workers int) result {
	total, dir := newResult(), t.TempDir()
	var mu sync.Mutex
	group, ctx := errgroup.WithContext(t.Context())
	group.SetLimit(runtime.GOMAXPROCS(0))
	for worker := range min(workers, len(whole.Runs)) {
		part := job{KeepJournals: whole.KeepJournals}
		for i := worker; i < len(whole.Runs); i += workers {
			part.Runs = append(part.Runs, whole.Runs[i])
		}
		group.Go(func() error {
			input, err := json.Marshal(part)
			if err != nil {
				return err
			}
			path := filepath.Join(dir, fmt.Sprint(worker))
			cmd := exec.CommandContext(ctx, os.Args[0], "-test.run=^TestWorker$", "-test.timeout="+flag.Lookup("test.timeout").Value.String())
			cmd.Stdin, cmd.Env = bytes.NewReader(input), append(os.Environ(), resultEnv+"="+path, "TMPDIR="+dir)
			if output, err := cmd.CombinedOutput(); err != nil {
				begun, _ := os.ReadFile(path) // a crash leaves no other word of its run
				return fmt.Errorf("%w\n%s\n%s", err, output, begun)
			}
			output, err := os.ReadFile(path)
			if err != nil {
				return err
			}
			own := newResult()
			mu.Lock()
			defer mu.Unlock()
			defer total.add(own)
			return json.Unmarshal(output, &own)
		})
	}
	if err := group.Wait(); err != nil {
		t.Fatal(err)
	}
	return total
}

// TestWorker is the main function of share's processes.
func TestWorker(t *testing.T) {
	path := os.Getenv(resultEnv)
	if path == "" {
		return
	}
	var j job
	if err := json.NewDecoder(os.Stdin).Decode(&j); err != nil {
		t.Fatal(err)
	}
	if pinned {
		runtime.GOMAXPROCS(1)
		debug.SetGCPercent(-1) // a collection would preempt at a moment of its own
		rand.Text()            // whose first call starts a timer
	}
	file, total := openSQLite(t), newResult()
	for _, r := range j.Runs {
		if err := os.WriteFile(path, []byte(r.replay()), 0o600); err != nil {
			t.Fatal(err)
		}
		total.add(simulate(t, file, r, j.KeepJournals))
		if pinned { // the second empties every sync.Pool, which would carry state into the next run
			runtime.GC()
			runtime.GC()
		}
	}
	output, err := json.Marshal(total)
	if err == nil {
		err = os.WriteFile(path, output, 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
}

func simulate(t *testing.T, file *sqliteFile, r run, keepJournal bool) result {
	defer func() {
		if stuck := recover(); stuck != nil {
			stacks := make([]byte, 1<<20)
			t.Fatalf("%v\n%s", stuck, stacks[:runtime.Stack(stacks, true)])
		}
	}()
	own := newResult()
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(mono.Instant(epoch).Sub(mono.Now()))
		pin(r.Seed ^ r.Schedule<<40)

		w := newWorld(r.Seed, file)
		report, err := w.run()
		key := checker.AllKeys
		if len(report.Examples) > 0 {
			key, err = report.Examples[0].Key, errors.Join(err, errors.New(report.String()))
		}
		if err != nil {
			t.Fatalf("history:\n%s\nplan: %+v\n\n%v", w.log.story(key), w.plan, err)
		}
		if own.Report, own.Events = report, w.log.events; keepJournal {
			own.Journals[r.String()] = w.log.story(checker.AllKeys)
		}
	})
	return own
}
