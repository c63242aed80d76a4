package bench

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/seawall-go/seawall"
)

const (
	// slowLoad is long enough for every reader to arrive while the first is loading.
	slowLoad = 250 * time.Millisecond

	outageLoad     = 50 * time.Millisecond
	outageTimeout  = 100 * time.Millisecond
	outageDeadline = 2 * time.Second
)

// countEach fills a table with what observe counts for each contender, local tiers on. The first
// count is the row's figure.
func (r *run) countEach(t table, traits trait, observe func(contender, setup) []int64) {
	for _, c := range r.entrants(traits) {
		counts := observe(c, r.newSetup(c.traits&inLocal != 0))
		cells := []string{c.name}
		for _, n := range counts {
			cells = append(cells, fmt.Sprint(n))
		}
		t.add(cells...)
		r.figures[figure{r.row, c.name, measureCount}] = float64(counts[0])
	}
	r.add(t)
}

func (r *run) stampede() {
	const instances, readersEach = 8, 16
	r.countEach(table{
		title:  fmt.Sprintf("%d instances stampede", instances),
		header: []string{"contender", "loads"},
		note:   fmt.Sprintf("%d readers in each want one missing key, which takes %v to load.", readersEach, slowLoad),
	}, distinct, func(c contender, s setup) []int64 {
		s.origin.stall = func() { time.Sleep(slowLoad) }
		var fleet [instances]*instance
		for i := range fleet {
			fleet[i] = r.open(c, s)
			defer fleet[i].close()
		}
		r.must(c.name, r.callers(instances*readersEach, func(ctx context.Context, caller int) error {
			return fleet[caller%instances].check(ctx, firstID)
		}))
		return []int64{s.origin.loads.Load()}
	})
}

func (r *run) pausedLoader() {
	r.countEach(table{
		title:  "A paused loader",
		header: []string{"contender", "orderings, of 2, that leave the old value"},
		note: "A loader reads a row and pauses, another instance updates and invalidates it, and the loader resumes. " +
			"In the second ordering, another read of the key starts beside the loader before it resumes.",
	}, distinct, func(c contender, s setup) []int64 {
		var stale int64
		for i, secondRead := range []bool{false, true} {
			if r.leavesOldValue(c, s, firstID+int64(i), secondRead) {
				stale++
			}
		}
		return []int64{stale}
	})
}

func (r *run) leavesOldValue(c contender, s setup, id int64, secondRead bool) bool {
	ctx, cancel := context.WithTimeout(r.t.Context(), callerDeadline)
	defer cancel()
	db := new(origin)
	paused := make(chan chan struct{}) // each load hands over the channel that resumes it
	pausing, stopPausing := context.WithCancel(ctx)
	defer stopPausing()
	db.stall = func() {
		resume := make(chan struct{})
		select {
		case paused <- resume:
			select {
			case <-resume:
			case <-pausing.Done():
			}
		case <-pausing.Done():
		}
	}
	s.origin = db
	reader, writer := r.open(c, s), r.open(c, s)
	defer writer.close()
	read := func() error {
		_, err := reader.get(ctx, id)
		return err
	}

	var reads errgroup.Group
	firstDone := make(chan struct{})
	reads.Go(func() error { defer close(firstDone); return read() })
	var resumeFirst chan struct{}
	select {
	case resumeFirst = <-paused:
	case <-firstDone:
		r.must(c.name, errors.Join(errors.New("the read made no load"), reads.Wait()))
	}
	db.version.Store(1)
	r.must(c.name, writer.invalidate(ctx, id))
	if secondRead {
		reads.Go(read)
		select {
		case <-paused:
		case <-time.After(slowLoad): // it has joined the first load, of which a library gives no sign
		}
	}
	close(resumeFirst)
	select {
	case <-firstDone:
	case <-time.After(slowLoad): // it is waiting for a newer load
	}
	stopPausing()
	r.must(c.name, reads.Wait())
	reader.close()

	got, err := writer.get(ctx, id)
	r.must(c.name, err)
	if got != productAt(id, 0) && got != productAt(id, 1) {
		r.must(c.name, wrongValue(id, got))
	}
	return got.Version == 0
}

func (r *run) outage() {
	r.countEach(table{
		title:  fmt.Sprintf("Redis killed, %d readers", r.outageReaders),
		header: []string{"contender", "most loads at once", "failed reads"},
		note: fmt.Sprintf("Each reader wants a key of its own within %v. A load takes %v, and Redis timeouts are %v.",
			outageDeadline, outageLoad, outageTimeout),
	}, distinct, func(c contender, s setup) []int64 {
		var failed atomic.Int64
		s.timeout = max(s.timeout, outageTimeout)
		in := r.open(c, s)
		_, err := in.get(r.t.Context(), firstID)
		r.must(c.name, err)

		peak := s.origin.takes(outageLoad)
		r.server.Kill()
		defer r.server.Start()
		r.must(c.name, r.callers(r.outageReaders, func(ctx context.Context, caller int) error {
			ctx, cancel := context.WithTimeout(ctx, outageDeadline)
			defer cancel()
			id := firstID + 1 + int64(caller)
			got, err := in.get(ctx, id)
			if err != nil {
				failed.Add(1)
				return nil
			}
			return checkProduct(id, got, nil)
		}))
		in.close()
		return []int64{peak(), failed.Load()}
	})
}

func (r *run) absent() {
	r.countEach(table{
		title:  fmt.Sprintf("%d absent ids", r.absentIDs),
		header: []string{"contender", "loads"},
		note:   "Each id is read once, so caching its absence saves nothing.",
	}, distinct|filtered, func(c contender, s setup) []int64 {
		in := r.open(c, s)
		defer in.close()
		r.must(c.name, r.each(firstAbsent, r.absentIDs, func(ctx context.Context, id int64) error {
			got, err := in.get(ctx, id)
			if err == nil {
				return wrongValue(id, got)
			}
			if errors.Is(err, seawall.ErrNotFound) {
				return nil
			}
			return err
		}))
		loads := s.origin.loads.Load()
		r.must(c.name, in.check(r.t.Context(), firstID)) // a contender that refused every id would make no loads either
		return []int64{loads}
	})
}
