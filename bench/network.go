package bench

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/seawall-go/seawall/internal/testing/faultproxy"
)

// latencies collects the times of calls, in milliseconds.
type latencies struct {
	mu     sync.Mutex
	millis []float64
}

func (l *latencies) add(took time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.millis = append(l.millis, took.Seconds()*1000)
}

// at returns a quantile, or zero if there were no calls.
func (l *latencies) at(q float64) float64 {
	if len(l.millis) == 0 {
		return 0
	}
	return quantile(l.millis, q)
}

// link returns a slow way to the row's server. The caller closes it.
func (r *run) link(roundTrip time.Duration, bitsPerSecond float64) *faultproxy.Proxy {
	proxy, err := faultproxy.Start(r.server.Addr)
	r.must("proxy", err)
	proxy.Slow(roundTrip, bitsPerSecond)
	return proxy
}

// repeat has each caller read again and again for a time, with a random pause before each read. Without the
// pauses, callers that shared one batch would share the next, which real requests don't.
func (r *run) repeat(callers int, length, longestPause time.Duration, into *latencies, read func(context.Context) error) error {
	end := time.Now().Add(length)
	return r.callers(callers, func(ctx context.Context, _ int) error {
		for {
			time.Sleep(rand.N(longestPause))
			began := time.Now()
			if err := read(ctx); err != nil {
				return err
			}
			into.add(time.Since(began))
			if time.Now().After(end) {
				return nil
			}
		}
	})
}

type linkCase struct {
	roundTrip time.Duration
	callers   int
}

func slowLinks() (cases []linkCase) {
	for _, roundTrip := range []time.Duration{5 * time.Millisecond, 30 * time.Millisecond} {
		for _, callers := range []int{1, 8, 64, 512} {
			cases = append(cases, linkCase{roundTrip, callers})
		}
	}
	return cases
}

func (c linkCase) String() string { return fmt.Sprintf("%v link, %d at once", c.roundTrip, c.callers) }

func (c linkCase) row(misses bool) string { return fmt.Sprint(c, misses) }

func (r *run) slowLink() {
	t := table{
		title:  "A slow link",
		header: []string{"case", "contender", "hit p50, ms", "hit p99, ms", "miss p50, ms", "miss p99, ms", "hits that loaded"},
		note: "Each caller pauses for up to a round trip between reads. Plain has a connection for each caller, and " +
			"Seawall a default client. The reads of all rounds are pooled.",
	}
	for _, c := range slowLinks() {
		r.timeLink(c, &t)
	}
	r.add(t)
}

func (r *run) timeLink(c linkCase, t *table) {
	const keys = 1000
	type side struct {
		name         string
		in           *instance
		origin       *origin
		used         atomic.Int64
		strayLoads   int64
		hits, misses latencies
	}
	callers, roundTrip := max(1, c.callers/r.shrink), r.shrunk(c.roundTrip)
	proxy := r.link(roundTrip, 0)
	defer proxy.Close()
	take := func(s *side, hits, misses *latencies) {
		loads := s.origin.loads.Load()
		r.must(s.name, r.repeat(callers, r.duration, roundTrip, hits, func(ctx context.Context) error {
			return s.in.check(ctx, firstID+rand.Int64N(int64(min(keys, r.keys))))
		}))
		s.strayLoads += s.origin.loads.Load() - loads
		r.must(s.name, r.repeat(callers, r.duration, roundTrip, misses, func(ctx context.Context) error {
			return s.in.check(ctx, firstID+keys+s.used.Add(1))
		}))
	}
	var sides []*side
	for _, entrant := range r.besidePlain() {
		setup := r.newSetup(false)
		setup.addr, setup.goroutines, setup.keys = proxy.Addr(), callers, min(keys, r.keys)
		r.fill(entrant, setup)
		s := &side{name: entrant.name, in: r.open(entrant, setup), origin: setup.origin}
		defer s.in.close()
		for range 2 { // opens the connections
			take(s, new(latencies), new(latencies))
		}
		sides = append(sides, s)
	}
	for round := range (r.rounds + 2) / 3 {
		for turn := range sides {
			s := sides[(round+turn)%len(sides)]
			take(s, &s.hits, &s.misses)
		}
	}
	for _, s := range sides {
		cells := []string{c.String(), s.name}
		for i, l := range []*latencies{&s.hits, &s.misses} {
			r.figures[figure{c.row(i == 1), s.name, measureP50}] = l.at(0.5)
			r.figures[figure{c.row(i == 1), s.name, measureP99}] = l.at(0.99)
			cells = append(cells, fmt.Sprintf("%.1f", l.at(0.5)), fmt.Sprintf("%.1f", l.at(0.99)))
		}
		t.add(append(cells, fmt.Sprint(s.strayLoads))...)
	}
}

// fill caches a setup's keys, and some large values, through an instance of its own on loopback.
func (r *run) fill(c contender, s setup, large ...int64) {
	s.addr, s.goroutines = r.server.Addr, r.goroutines
	in := r.open(c, s)
	defer in.close()
	r.must(c.name, r.warm(in, s))
	for _, id := range large {
		r.must(c.name, s.checkLarge(r.t.Context(), in, id))
	}
}

func (s setup) checkLarge(ctx context.Context, in *instance, id int64) error {
	got, err := in.get(ctx, id)
	if err == nil && (got.ID != id || len(got.Description) < len(s.origin.padding)) {
		return wrongValue(id, product{ID: got.ID})
	}
	return err
}

const largeBesideSmall = "four 5 MB reads a second beside small hits"

var largeCases = []struct {
	name         string
	values, size int
	read         func(r *run, s setup, in *instance, ids []int64, into *latencies) error
}{
	{"200 readers of one 200 KB value", 1, 200e3, func(r *run, s setup, in *instance, ids []int64, into *latencies) error {
		return r.repeat(200/r.shrink, r.largeTime(), time.Millisecond, into, func(ctx context.Context) error {
			return s.checkLarge(ctx, in, ids[0])
		})
	}},
	{"GetMany of 400 values of 100 KB", 400, 100e3, func(r *run, _ setup, in *instance, ids []int64, into *latencies) error {
		return r.repeat(1, r.largeTime(), time.Millisecond, into, func(ctx context.Context) error {
			got, err := in.getMany(ctx, ids)
			if err == nil && len(got) != len(ids) {
				return fmt.Errorf("%w: %d values for %d ids", errWrongValue, len(got), len(ids))
			}
			return err
		})
	}},
	{largeBesideSmall, 4, 5e6, (*run).smallBesideLarge},
}

func (r *run) largeTime() time.Duration { return r.shrunk(5 * time.Second) }

func (r *run) smallBesideLarge(s setup, in *instance, ids []int64, into *latencies) error {
	var both errgroup.Group
	both.Go(func() error {
		var failed errgroup.Group
		atRate(4, r.largeTime(), func(i int) {
			failed.Go(func() error { return s.checkLarge(r.t.Context(), in, ids[i%len(ids)]) })
		})
		return failed.Wait()
	})
	both.Go(func() error {
		return r.repeat(8, r.largeTime(), 2*time.Millisecond, into, func(ctx context.Context) error {
			return in.check(ctx, firstID+rand.Int64N(int64(s.keys)))
		})
	})
	return both.Wait()
}

func (r *run) largeValues() {
	t := table{
		title:  "Large values at 1 Gb/s",
		header: []string{"case", "contender", "calls", "p50, ms", "p90, ms", "loads"},
		note:   "The round trip is 1 ms, and everything is cached by another instance. The last case times 8 callers' small hits.",
	}
	proxy := r.link(time.Millisecond, 1e9)
	defer proxy.Close()
	for _, c := range largeCases {
		ids := make([]int64, c.values)
		for i := range ids {
			ids[i] = firstLarge + int64(i)
		}
		for _, entrant := range r.besidePlain() {
			s := r.newSetup(false)
			s.addr, s.keys, s.goroutines = proxy.Addr(), min(1000, r.keys), 200
			s.origin.padding = strings.Repeat("x", c.size/r.shrink)
			r.fill(entrant, s, ids...)
			in, filled := r.open(entrant, s), s.origin.loads.Load()
			var took latencies
			r.must(entrant.name, c.read(r, s, in, ids, &took))
			in.close()
			loads := s.origin.loads.Load() - filled
			r.figures[figure{c.name, entrant.name, measureLoads}] = float64(loads)
			r.figures[figure{c.name, entrant.name, measureP90}] = took.at(0.9)
			t.add(c.name, entrant.name, fmt.Sprint(len(took.millis)),
				fmt.Sprintf("%.1f", took.at(0.5)), fmt.Sprintf("%.1f", took.at(0.9)), fmt.Sprint(loads))
		}
	}
	r.add(t)
}
