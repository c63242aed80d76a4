package chaos

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/seawall-go/seawall/internal/base/mono"
	"github.com/seawall-go/seawall/internal/testing/checker"
)

const (
	// The pace multiplies the calls of the steady readers.
	firstPace, maxPace = 6, 48
	// A steady reader that was bypassed rests, or its loads would keep a relay that is behind from catching up.
	longestRest = time.Second

	readTimeout  = time.Second
	writeTimeout = 2 * time.Second
	calmTimeout  = 10 * time.Second
	// A call with shortTimeout that ignored its deadline would outlast it by more than the slack in a hang.
	shortTimeout = 200 * time.Millisecond
)

// A habit is how some of a cache's readers read. They wake together at each tick, so that their requests share round trips.
type habit struct {
	readers, calls int // the most that each makes in a tick
	pick           func(table) int
	paced          bool
}

// Hot rows have the races, and warm ones show what those left behind. Steady rows are seldom written, and make up the volume.
var (
	storeHabits = []habit{{4, 2, table.hotRow, false}, {2, 4, table.warmRow, false}, {8, 1, table.steadyRow, true}, {1, 1, table.anyKey, false}}
	localHabits = []habit{{1, 4, table.hotRow, false}, {1, 12, table.warmRow, false}, {2, 8, table.steadyRow, true}, {1, 1, table.anyKey, false}}
)

// traffic gives each cache readers of its own, so that one that is bypassed does not slow the others'.
func (w *worker) traffic(ctx context.Context) {
	var callers sync.WaitGroup
	for cache, p := range profiles {
		habits := storeHabits
		if p.Local {
			habits = localHabits
		}
		for _, h := range habits {
			for range h.readers {
				callers.Go(func() { w.keepReading(ctx, cache, h) })
			}
		}
	}
	for t := range tables {
		callers.Go(func() {
			for w.nextTick(ctx) {
				w.write(t)
			}
		})
	}
	callers.Go(func() {
		for w.nextTick(ctx) {
			w.flush()
		}
	})
	callers.Wait()
}

// nextTick waits for one. The processes share their ticks, so that one's reads meet another's writes.
func (w *worker) nextTick(ctx context.Context) bool {
	return mono.Sleep(ctx, w.Workload.Tick-w.Epoch.now()%w.Workload.Tick) == nil
}

func (w *worker) keepReading(ctx context.Context, cache int, h habit) {
	var reads []checker.Read
	for w.nextTick(ctx) {
		calls, most, bypassed := 0, h.calls, false
		if h.paced {
			most *= int(w.pace.Load())
		}
		for calls < most {
			reads = w.read(reads, cache, h.pick(profiles[cache].table))
			calls++
			// A reader who goes on without the cache would leave the database no time for the writers.
			last := &reads[len(reads)-1]
			bypassed = last.Bypassed
			if bypassed || last.Answer == checker.Failed || last.Source == checker.Origin {
				break
			}
		}
		w.record(reads, calls)
		reads = reads[:0]
		if bypassed && h.paced {
			_ = mono.Sleep(ctx, rand.N(longestRest))
		}
	}
}

func (w *worker) record(reads []checker.Read, calls int) {
	w.reads.append(slices.DeleteFunc(reads, func(r checker.Read) bool {
		if r.Answer == checker.Failed {
			w.note(func(p *page) { p.Failed = append(p.Failed, r) })
		}
		return r.Answer == checker.Failed
	}))
	w.calls.Add(int64(calls))
}

func sometimesShort(timeout time.Duration) time.Duration {
	if rand.N(4) == 0 {
		return shortTimeout
	}
	return timeout
}

func (w *worker) newRead(cache, key int, timeout time.Duration) (context.Context, context.CancelFunc, checker.Read) {
	r := checker.Read{Process: w.Process, Cache: cache, Key: key, Span: checker.Span{Began: w.Epoch.now()}}
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	deadline, _ := ctx.Deadline()
	r.Deadline = checker.Time(deadline.UnixNano() - int64(w.Epoch))
	return ctx, cancel, r
}

// read makes one call, and appends a record for each row of its answer.
func (w *worker) read(reads []checker.Read, cache, key int) []checker.Read {
	ctx, cancel, r := w.newRead(cache, key, sometimesShort(readTimeout))
	defer cancel()
	first := len(reads)
	switch choice, t := rand.N(5000), profiles[cache].table; {
	case choice < 1:
		reads = append(reads, r.AnsweredFresh(w.caches[cache].GetFresh(ctx, key)).Parts()...)
	case choice < 25:
		reads = w.readMany(ctx, reads, r, key, t.hotRow(), t.anyKey(), t.anyKey())
	default:
		reads = append(reads, r.Answered(w.caches[cache].Lookup(forKeys(ctx, key), key)).Parts()...)
	}
	for i, now := first, w.Epoch.now(); i < len(reads); i++ {
		reads[i].Ended = now
	}
	return reads
}

func (w *worker) readMany(ctx context.Context, reads []checker.Read, r checker.Read, keys ...int) []checker.Read {
	results, err := w.caches[r.Cache].LookupMany(forKeys(ctx, keys...), keys)
	r.Ended = w.Epoch.now()
	if err != nil {
		r.Batch = &checker.Batch{Keys: keys}
	}
	for _, r.Key = range keys {
		reads = append(reads, r.AnsweredInBatch(results, err).Parts()...)
	}
	return reads
}

// mustRead is for when nothing is wrong.
func (w *worker) mustRead(cache int, keys ...int) {
	ctx, cancel, r := w.newRead(cache, 0, calmTimeout)
	defer cancel()
	r.MustAnswer = true
	w.record(w.readMany(ctx, nil, r, keys...), 1)
}

func (w *worker) sweep() {
	for cache, p := range profiles {
		keys := make([]int, w.Workload.SweptRows)
		for i := range keys {
			keys[i] = p.table.firstKey() + i
		}
		size := 100
		if p.join == byRead { // each key of a load depends on all its reads
			size = 5
		}
		for batch := range slices.Chunk(keys, size) {
			w.mustRead(cache, batch...)
		}
	}
}

func (w *worker) stampede() {
	var herd sync.WaitGroup
	for range 100 {
		herd.Go(func() { w.mustRead(0, coldKey) })
	}
	herd.Wait()
}
