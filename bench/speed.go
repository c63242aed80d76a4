package bench

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
)

const batchSize = 100

func (r *run) redisHit() {
	r.timeHits("Redis hit", r.entrants(onRedis|variant), false, r.goroutines, 1)
}

func (r *run) loneHit() {
	r.timeHits("Redis hit, one goroutine", r.entrants(onRedis), false, 1, 1)
}

func (r *run) localHit() {
	r.timeHits("Local hit", r.entrants(inLocal), true, r.goroutines, 1)
}

func (r *run) getMany() {
	r.timeHits(fmt.Sprintf("GetMany of %d hits", batchSize), r.entrants(batches), false, r.goroutines, batchSize)
}

func (r *run) timeHits(title string, entrants []contender, local bool, goroutines, keysPerCall int) {
	var lanes []lane
	for _, c := range entrants {
		s := r.newSetup(local)
		in := r.open(c, s)
		defer in.close()
		r.must(c.name, r.warm(in, s))
		s.goroutines = goroutines
		lanes = append(lanes, r.hitLane(c.name, in, s, keysPerCall))
	}
	r.addTimings(title, r.race(lanes))
}

func (r *run) hitLane(name string, in *instance, s setup, keysPerCall int) lane {
	op := readOne(in, s.keys)
	if keysPerCall > 1 {
		op = readMany(in, s.keys, keysPerCall)
	}
	return lane{name, func() (sample, error) {
		taken, err := r.timed(in, s, op)
		if err == nil {
			err = checkHits(taken, s.local, keysPerCall)
		}
		if err != nil {
			r.must(name, r.warm(in, s)) // for the next attempt
		}
		return taken, err
	}}
}

// readOne checks only the id, since a whole comparison would be a good part of a local hit. The
// warm-up has compared the rest.
func readOne(in *instance, keys int) operation {
	return func(ctx context.Context, random *rand.PCG) error {
		id := firstID + below(random, keys)
		got, err := in.get(ctx, id)
		if err == nil && got.ID != id {
			return wrongValue(id, got)
		}
		return err
	}
}

func readMany(in *instance, keys, keysPerCall int) operation {
	shuffled := make([]int64, keys)
	for i, n := range rand.Perm(keys) {
		shuffled[i] = firstID + int64(n)
	}
	return func(ctx context.Context, random *rand.PCG) error {
		ids := shuffled[below(random, keys-keysPerCall+1):][:keysPerCall]
		got, err := in.getMany(ctx, ids)
		for i := 0; err == nil && i < len(ids); i++ {
			err = checkProduct(ids[i], got[ids[i]], nil)
		}
		return err
	}
}

// checkHits leaves room for heartbeats, and for concurrent readers of a key who share a reply.
func checkHits(s sample, local bool, keysPerCall int) error {
	const heartbeats = 20
	reads := s.ops * int64(keysPerCall)
	switch {
	case s.loads != 0:
		return fmt.Errorf("%d of %d hits were loads", s.loads, reads)
	case local && s.redisHits > heartbeats+reads/1000:
		return fmt.Errorf("%d local hits made %d reads of Redis", reads, s.redisHits)
	case !local && s.redisHits < reads/2:
		return fmt.Errorf("%d Redis hits made only %d reads of Redis", reads, s.redisHits)
	}
	return nil
}

func (r *run) miss() {
	var lanes []lane
	for _, c := range r.entrants(onRedis | variant) {
		s := r.newSetup(false)
		in := r.open(c, s)
		defer in.close()
		lanes = append(lanes, r.missLane(c.name, in, s))
	}
	r.addTimings("Miss and fill", r.race(lanes))
}

func (r *run) missLane(name string, in *instance, s setup) lane {
	var used atomic.Int64
	readNew := func(ctx context.Context, _ *rand.PCG) error {
		return in.check(ctx, firstID+used.Add(1)-1)
	}
	// Opens the connections and loads the scripts.
	r.must(name, r.callers(s.goroutines, func(ctx context.Context, _ int) error { return readNew(ctx, nil) }))
	return lane{name, func() (sample, error) {
		first := firstID + used.Load()
		taken, err := r.timed(in, s, readNew)
		if err != nil {
			return taken, err
		}
		if taken.loads != taken.ops {
			return taken, fmt.Errorf("%d misses made %d loads", taken.ops, taken.loads)
		}
		return taken, r.collectFills(s, first, first+taken.ops)
	}}
}

// collectFills checks that Redis holds the value of each id. It deletes them, so that every sample
// meets a server of the same size.
func (r *run) collectFills(s setup, from, to int64) error {
	const chunk = 1000
	for ; from < to; from += chunk {
		var keys []string
		for id := from; id < min(from+chunk, to); id++ {
			keys = append(keys, s.key(id))
		}
		if err := r.await(func() error { return r.checkFills(from, keys) }); err != nil {
			return err
		}
		r.must("DEL", r.admin.Del(r.t.Context(), keys...).Err())
	}
	return nil
}

func (r *run) checkFills(first int64, keys []string) error {
	replies, err := r.admin.MGet(r.t.Context(), keys...).Result()
	r.must("MGET", err)
	for i, reply := range replies {
		if stored, _ := reply.(string); !strings.Contains(stored, r.payload(first+int64(i))) {
			return fmt.Errorf("%s was not filled: it holds %q", keys[i], stored)
		}
	}
	return nil
}

func (r *run) payload(id int64) string {
	data, err := json.Marshal(productAt(id, 0))
	r.must("JSON", err)
	return string(data)
}

func (r *run) addTimings(title string, timings []timing) {
	t := table{title: title, header: []string{
		"contender", "calls/s", "range", "ns/call", "Seawall's speed over it", "allocations/call", "Redis reads/call", "client CPU µs/call", "Redis CPU µs/call",
	}}
	ours := slices.IndexFunc(timings, func(t timing) bool { return t.name == nameSeawall })
	for _, timing := range timings {
		rate, allocs, ratio := median(timing.rates), median(timing.allocs), "-"
		if ours >= 0 {
			ratio = times(median(timings[ours].rates) / rate)
		}
		t.add(timing.name, count(rate), count(slices.Min(timing.rates))+" to "+count(slices.Max(timing.rates)),
			fmt.Sprintf("%.0f", 1e9/rate), ratio, fmt.Sprintf("%.2f", allocs), fmt.Sprintf("%.2f", median(timing.redisHits)),
			fmt.Sprintf("%.2f", median(timing.clientCPU)), fmt.Sprintf("%.2f", median(timing.redisCPU)))
		if !strings.HasPrefix(timing.name, familyPool) {
			t.bars = append(t.bars, bar{timing.name, rate})
		}
		r.figures[figure{r.row, timing.name, measureRate}] = rate
		r.figures[figure{r.row, timing.name, measureAllocs}] = allocs
	}
	r.add(t)
}
