package sim

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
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

const (
	maxFailures   = 20
	progressEvery = 10_000
	workerTimeout = 5 * time.Minute
)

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
	// Sabotage has the store acknowledge some invalidations that it never runs, so that runs fail.
	Sabotage bool
}

type result struct {
	Runs     int
	Report   *checker.Report
	Events   map[event]int
	Journals map[string]string // by run
	Failures []failure
}

type failure struct {
	Run     run
	Account string
}

func newResult() *result {
	return &result{Report: checker.NewReport(), Events: map[event]int{}, Journals: map[string]string{}}
}

func (r *result) add(other *result) {
	r.Runs += other.Runs
	r.Report.Add(other.Report)
	for e, n := range other.Events {
		r.Events[e] += n
	}
	maps.Copy(r.Journals, other.Journals)
	r.Failures = append(r.Failures, other.Failures...)
}

// share deals a job out in batches, each to a process of its own, since a pinned runtime uses one core.
// It starts no more once maxFailures runs have failed.
func share(t *testing.T, whole job, batchSize int) *result {
	total, dir := newResult(), t.TempDir()
	var mu sync.Mutex
	group, ctx := errgroup.WithContext(t.Context())
	group.SetLimit(runtime.GOMAXPROCS(0))
	for batch := range slices.Chunk(whole.Runs, batchSize) {
		part := whole
		part.Runs = slices.Clone(batch)
		group.Go(func() error {
			for len(part.Runs) > 0 {
				mu.Lock()
				enough := len(total.Failures) >= maxFailures
				mu.Unlock()
				if enough {
					return nil
				}
				own, err := work(ctx, dir, &part)
				if err != nil {
					return err
				}
				for _, f := range own.Failures {
					t.Log(f.Run.replay()) // at once, since a long run may have far to go
				}
				mu.Lock()
				if total.add(own); total.Runs/progressEvery > (total.Runs-own.Runs)/progressEvery {
					t.Logf("%d of %d runs are done, and %d have failed", total.Runs, len(whole.Runs), len(total.Failures))
				}
				mu.Unlock()
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		t.Fatal(err)
	}
	slices.SortFunc(total.Failures, func(a, b failure) int {
		return cmp.Or(cmp.Compare(a.Run.Seed, b.Run.Seed), cmp.Compare(a.Run.Schedule, b.Run.Schedule))
	})
	return total
}

// work runs one process, and takes from the job the runs that its result covers. If the process dies, of a panic,
// a deadlock, a data race or its timeout, that is only the run which it had begun.
func work(ctx context.Context, dir string, j *job) (*result, error) {
	input, err := json.Marshal(j)
	if err != nil {
		return nil, err
	}
	if dir, err = os.MkdirTemp(dir, ""); err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "result")
	cmd := exec.CommandContext(ctx, os.Args[0], "-test.run=^TestWorker$", "-test.timeout="+workerTimeout.String())
	cmd.Stdin, cmd.Env = bytes.NewReader(input), append(os.Environ(), resultEnv+"="+path, "TMPDIR="+dir)
	printed, exit := cmd.CombinedOutput()
	written, _ := os.ReadFile(path)
	own := newResult()
	if exit == nil {
		j.Runs = nil
		return own, json.Unmarshal(written, own)
	}
	begun := slices.IndexFunc(j.Runs, func(r run) bool { return r.String() == string(written) })
	if begun < 0 {
		return nil, fmt.Errorf("%w\n%s", exit, printed)
	}
	own.Runs, own.Failures = 1, []failure{{j.Runs[begun], fmt.Sprintf("%v\n%s", exit, printed)}}
	j.Runs = slices.Delete(j.Runs, begun, begun+1)
	return own, nil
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
		if err := os.WriteFile(path, []byte(r.String()), 0o600); err != nil {
			t.Fatal(err)
		}
		total.add(simulate(t, file, r, j))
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

func simulate(t *testing.T, file *sqliteFile, r run, j job) *result {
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
		w.sabotaged = j.Sabotage
		report, err := w.run()
		key := checker.AllKeys
		if len(report.Examples) > 0 {
			key, err = report.Examples[0].Key, errors.Join(err, errors.New(report.String()))
		}
		if err != nil {
			own.Failures = []failure{{r, fmt.Sprintf("history:\n%s\nplan: %+v\n\n%v", w.log.story(key), w.plan, err)}}
		}
		own.Runs, own.Report, own.Events = 1, report, w.log.events
		if j.KeepJournals {
			own.Journals[r.String()] = w.log.story(checker.AllKeys)
		}
	})
	return own
}
