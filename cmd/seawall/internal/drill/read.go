package drill

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/internal/base/mono"
)

// An answer is the verdict on one read.
type answer struct {
	stale bool  // it is not a version that the writes so far allow
	err   error // absence is no error

	replaced bool          // it is stale for being old, and not for being wrong
	staleFor time.Duration // from the end of the write that replaced it to the start of the read
}

func (a answer) right() bool { return a.err == nil && !a.stale }

func (t *trial) read(ctx context.Context, instance int, id int64) answer {
	ctx, cancel := context.WithTimeout(ctx, waitLimit)
	defer cancel()
	oldest, began := t.ledger.oldest(id), time.Now()
	p, err := t.instance(instance).Get(ctx, id)
	took := time.Since(began)
	if errors.Is(err, seawall.ErrNotFound) {
		p, err = product{ID: id}, nil
	}
	a := answer{err: err, stale: err == nil && (p.ID != id || p.Version < oldest || p.Version > t.ledger.newest(id))}
	if a.stale && p.ID == id {
		if at, ok := t.ledger.replacedAt(id, p.Version); ok {
			a.replaced, a.staleFor = true, began.Sub(at)
		}
	}
	if t.meter.on.Load() {
		t.meter.countRead(a, took)
	}
	return a
}

// together releases count goroutines at the same moment, and waits for them.
func together(count int, run func(number int)) {
	var running sync.WaitGroup
	start := make(chan struct{})
	for number := range count {
		running.Go(func() {
			<-start
			run(number)
		})
	}
	close(start)
	running.Wait()
}

// readEach reads each row once, with some readers at a time, and counts the answers that were not right.
func (t *trial) readEach(ctx context.Context, rows []int64, readers int) (wrong int) {
	var count atomic.Int64
	together(readers, func(reader int) {
		for i := reader; i < len(rows) && ctx.Err() == nil; i += readers {
			if !t.read(ctx, reader, rows[i]).right() {
				count.Add(1)
			}
		}
	})
	return int(count.Load())
}

// readEverywhere reads each row on every instance.
func (t *trial) readEverywhere(ctx context.Context, rows []int64) {
	together(len(rows), func(i int) {
		for instance := range t.fleet {
			t.read(ctx, i+instance, rows[i])
		}
	})
}

// readSteadily starts count reads at a rate, whether or not the earlier ones have returned, and waits for
// them. Each round of the rows begins on another instance. before runs ahead of each read.
func (t *trial) readSteadily(ctx context.Context, rows []int64, count, perSecond int, before func(number int) error) error {
	var readers sync.WaitGroup
	defer readers.Wait()
	began := time.Now()
	for number := range count {
		due := began.Add(time.Duration(number) * time.Second / time.Duration(perSecond))
		if wait := time.Until(due); wait > 0 {
			_ = mono.Sleep(ctx, wait)
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := before(number); err != nil {
			return err
		}
		round, row := number/len(rows), number%len(rows)
		readers.Go(func() { t.read(ctx, round+row, rows[row]) })
	}
	return nil
}
