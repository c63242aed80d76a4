package bench

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"runtime/pprof"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/seawall-go/seawall/internal/base/lists"
)

const (
	// callerDeadline is far enough off that no healthy read meets it.
	callerDeadline = time.Minute
	// attempts is how often a sample may fail its check, as it can when the machine stalls.
	attempts = 3
)

var errWrongValue = errors.New("wrong value")

// An operation is one call of a contender, with a check of its answer.
type operation func(ctx context.Context, random *rand.PCG) error

// A sample is one timed stretch of operations.
type sample struct {
	ops, allocs, redisHits, loads int64
	elapsed, clientCPU, redisCPU  time.Duration
}

// A lane is a contender made ready for a timed row.
type lane struct {
	name string
	take func() (sample, error)
}

// A timing has a lane's figures from each round.
type timing struct {
	name                string
	rates               []float64 // operations a second
	allocs, redisHits   []float64 // for each operation
	clientCPU, redisCPU []float64 // likewise, in microseconds
}

// callers runs work on n goroutines, each with a context as a request would have.
func (r *run) callers(n int, work func(ctx context.Context, caller int) error) error {
	var group errgroup.Group
	for caller := range n {
		group.Go(func() error {
			ctx, cancel := context.WithTimeout(r.t.Context(), callerDeadline+r.duration)
			defer cancel()
			return work(ctx, caller)
		})
	}
	return group.Wait()
}

// each calls visit once for each of n ids, from first on.
func (r *run) each(first int64, n int, visit func(ctx context.Context, id int64) error) error {
	return r.callers(r.goroutines, func(ctx context.Context, caller int) error {
		for i := caller; i < n; i += r.goroutines {
			if err := visit(ctx, first+int64(i)); err != nil {
				return err
			}
		}
		return nil
	})
}

// warm reads every key, and checks the values, until a whole pass needs no load.
func (r *run) warm(in *instance, s setup) error {
	for range 2 + attempts {
		before := s.origin.loads.Load()
		err := r.each(firstID, s.keys, in.check)
		in.fills.Wait()
		if err != nil || s.origin.loads.Load() == before {
			return err
		}
	}
	return errors.New("it keeps loading keys that it has read before")
}

// timed repeats op for the length of a sample. The time includes the fills left in the background.
func (r *run) timed(in *instance, s setup, op operation) (sample, error) {
	var (
		before, after runtime.MemStats
		stop          atomic.Bool
		ops           atomic.Int64
	)
	runtime.GC() // so that nobody pays for the garbage of the lane before
	hits, loads := r.redisHits(), s.origin.loads.Load()
	runtime.ReadMemStats(&before)
	redisCPU, clientCPU := r.redisCPU(), r.clientCPU()
	began := time.Now()
	defer time.AfterFunc(r.duration, func() { stop.Store(true) }).Stop()
	err := r.callers(s.goroutines, func(ctx context.Context, _ int) error {
		// Padded, or two goroutines' generators could share a cache line.
		random := new(struct {
			rand.PCG
			_ [112]byte
		})
		random.Seed(rand.Uint64(), rand.Uint64())
		for done := int64(1); ; done++ {
			if err := op(ctx, &random.PCG); err != nil {
				return err
			}
			// The timer's goroutine can queue for long behind callers that never block.
			if stop.Load() || done%4096 == 0 && time.Since(began) > r.duration {
				stop.Store(true)
				ops.Add(done)
				return nil
			}
		}
	})
	in.fills.Wait()
	elapsed := time.Since(began)
	clientCPU, redisCPU = r.clientCPU()-clientCPU, r.redisCPU()-redisCPU
	runtime.ReadMemStats(&after)
	return sample{
		ops: ops.Load(), elapsed: elapsed, clientCPU: clientCPU, redisCPU: redisCPU, allocs: int64(after.Mallocs - before.Mallocs),
		redisHits: r.redisHits() - hits, loads: s.origin.loads.Load() - loads,
	}, err
}

func (r *run) clientCPU() time.Duration {
	var used syscall.Rusage
	r.must("getrusage", syscall.Getrusage(syscall.RUSAGE_SELF, &used))
	return time.Duration(used.Utime.Nano() + used.Stime.Nano())
}

func (r *run) redisCPU() (total time.Duration) {
	for _, field := range []string{"used_cpu_user", "used_cpu_sys"} {
		used, err := time.ParseDuration(r.info("CPU", field) + "s")
		r.must("INFO", err)
		total += used
	}
	return total
}

// below returns a random number from 0 to n-1, without a division.
func below(random *rand.PCG, n int) int64 { return int64(random.Uint64() >> 32 * uint64(n) >> 32) }

// race samples every lane once in each round, starting each round with another lane.
func (r *run) race(lanes []lane) []timing {
	if r.profileDir != "" {
		file, err := os.Create(filepath.Join(r.profileDir, r.row+".prof"))
		r.must("profile", err)
		defer file.Close()
		r.must("profile", pprof.StartCPUProfile(file))
		defer pprof.StopCPUProfile()
	}
	timings := lists.Map(lanes, func(l lane) timing { return timing{name: l.name} })
	for round := range r.rounds {
		for turn := range lanes {
			i := (round + turn) % len(lanes)
			s, t := r.validSample(lanes[i]), &timings[i]
			t.rates = append(t.rates, float64(s.ops)/s.elapsed.Seconds())
			t.allocs = append(t.allocs, float64(s.allocs)/float64(s.ops))
			t.redisHits = append(t.redisHits, float64(s.redisHits)/float64(s.ops))
			t.clientCPU = append(t.clientCPU, s.clientCPU.Seconds()*1e6/float64(s.ops))
			t.redisCPU = append(t.redisCPU, s.redisCPU.Seconds()*1e6/float64(s.ops))
		}
	}
	return timings
}

func (r *run) validSample(l lane) sample {
	for attempt := 1; ; attempt++ {
		s, err := l.take()
		if err == nil || attempt == attempts || errors.Is(err, errWrongValue) {
			r.must(l.name, err)
			return s
		}
		r.discarded = append(r.discarded, fmt.Sprintf("%s: %v", l.name, err))
	}
}
