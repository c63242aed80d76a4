package seawall_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/internal/store"
	"github.com/seawall-go/seawall/internal/testing/storetest"
)

// anyRow gives the cache a row for every id.
func (w *world) anyRow(c *config) {
	c.Load = func(ctx context.Context, id int) (item, error) {
		_, err := w.db.load(ctx, 1)
		return item{id, 1}, err
	}
}

// traffic is reads of new keys that arrive on their own schedule, whatever becomes of the earlier ones.
type traffic struct {
	p        *process
	deadline time.Duration // of each read; zero for none
	lastID   atomic.Int64
	reads    sync.WaitGroup

	mu             sync.Mutex
	served, failed []time.Duration
}

// run starts so many reads a second, in steps of 10 ms.
func (tr *traffic) run(rate int, length time.Duration, eachStep func()) {
	for range length / (10 * time.Millisecond) {
		for range rate / 100 {
			tr.reads.Go(func() { tr.read(int(tr.lastID.Add(1))) })
		}
		time.Sleep(10 * time.Millisecond)
		if eachStep != nil {
			eachStep()
		}
	}
}

func (tr *traffic) read(id int) {
	ctx, began := tr.p.t.Context(), time.Now()
	if tr.deadline > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, tr.deadline)
		defer cancel()
	}
	_, err := tr.p.Get(ctx, id)
	tr.mu.Lock()
	defer tr.mu.Unlock()
	switch {
	case err == nil:
		tr.served = append(tr.served, time.Since(began))
	case errors.Is(err, seawall.ErrOverloaded), errors.Is(err, context.DeadlineExceeded):
		tr.failed = append(tr.failed, time.Since(began))
	default:
		tr.p.t.Error(err)
	}
}

// take returns how long the reads took that have ended since it was last called, in order.
func (tr *traffic) take() (served, failed []time.Duration) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	served, failed, tr.served, tr.failed = tr.served, tr.failed, nil, nil
	slices.Sort(served)
	slices.Sort(failed)
	return served, failed
}

func TestColdStartIsServed(t *testing.T) {
	for _, c := range []struct {
		keys int
		load time.Duration
	}{{2000, 5 * time.Millisecond}, {2000, 20 * time.Millisecond}, {2000, 50 * time.Millisecond}, {64, 3 * time.Second}} {
		t.Run(fmt.Sprint(c.keys, " keys of ", c.load), func(t *testing.T) {
			inFakeTime(t, func(t *testing.T, w *world) {
				w.db.delay.Store(int64(c.load))
				served, _ := flood(t, w.start(w.anyRow), 1, c.keys, seawall.ErrOverloaded)
				loads, peak := w.db.read()
				equal(t, "served, loads, peak and entries", [4]int{served, loads, peak, w.entries()}, [4]int{c.keys, c.keys, 32, c.keys})
			})
		})
	}
}

func TestBurstThatArrivesOverSecondsIsServed(t *testing.T) {
	inFakeTime(t, func(t *testing.T, w *world) {
		w.db.delay.Store(int64(100 * time.Millisecond)) // 320 loads a second
		tr := &traffic{p: w.start(w.anyRow), deadline: 10 * time.Second}
		tr.run(700, 3*time.Second, nil)
		tr.reads.Wait()
		served, _ := tr.take()
		equal(t, "served", len(served), 2100)
	})
}

func TestBurstUnderARateLimitIsServedWithinItsDeadline(t *testing.T) {
	inFakeTime(t, func(t *testing.T, w *world) {
		tr := &traffic{p: w.start(with(newOrigin(t, seawall.OriginConfig{MaxRate: 10}))), deadline: 10 * time.Second}
		began := time.Now()
		together(61, func(i int) { tr.read(1 + i) })
		served, _ := tr.take()
		equal(t, "served", len(served), 61)
		between(t, "time", time.Since(began), 5990*time.Millisecond, 6010*time.Millisecond)
	})
}

func TestLastingOverloadIsShedEarlyAndEndsWithItsCause(t *testing.T) {
	for _, deadline := range []time.Duration{0, time.Second} {
		t.Run(fmt.Sprint("a deadline of ", deadline), func(t *testing.T) {
			inFakeTime(t, func(t *testing.T, w *world) {
				const load, capacity = 100 * time.Millisecond, 100 // loads a second
				w.db.delay.Store(int64(load))
				origin := newOrigin(t, seawall.OriginConfig{MaxConcurrent: 10})
				tr := &traffic{p: w.start(w.anyRow, with(origin)), deadline: deadline}
				longest := 0
				measure := func() { longest = max(longest, origin.Stats().Queued) }
				tr.run(10*capacity, 15*time.Second, measure)
				between(t, "the longest queue, at the start", longest, 1, 10*capacity)
				longest = 0
				tr.run(10*capacity, 15*time.Second, measure)
				between(t, "the longest queue, from then on", longest, 1, 11)
				served, failed := tr.take()
				between(t, "served", len(served), 28*capacity, 30*capacity)
				equal(t, "the wait of nine in ten of the others", failed[len(failed)*9/10], 0)

				time.Sleep(2 * time.Second)
				tr.take()
				together(3*capacity/4, func(i int) { tr.read(-i) })
				served, _ = tr.take()
				equal(t, "served of a burst, afterwards", len(served), 3*capacity/4)
			})
		})
	}
}

func TestLoadThatNobodyWaitsForLeavesTheQueue(t *testing.T) {
	inFakeTime(t, func(t *testing.T, w *world) {
		origin := newOrigin(t, seawall.OriginConfig{MaxConcurrent: 1})
		p, load := w.start(with(origin)), w.db.afterRead.set()
		first := p.async(t.Context(), 1)
		<-load.reached
		ctx, cancel := context.WithCancel(t.Context())
		leaving, staying, alone := p.async(ctx, 2), p.async(t.Context(), 2), p.async(ctx, 3)
		synctest.Wait()
		equal(t, "queued", origin.Stats().Queued, 2)
		cancel()
		leaving.wantErr(context.Canceled)
		alone.wantErr(context.Canceled)
		synctest.Wait()
		equal(t, "queued, and leases", [2]int{origin.Stats().Queued, w.entries()}, [2]int{1, 2})
		close(load.resume)
		first.want(1)
		staying.want(1)
		equal(t, "loads", w.db.loads(), 2)
	})
}

func TestQueueDoesNotSitThroughTwoTimeouts(t *testing.T) {
	inFakeTime(t, func(t *testing.T, w *world) {
		var hung atomic.Bool
		hung.Store(true)
		p := w.start(func(c *config) {
			c.Load = func(ctx context.Context, id int) (item, error) {
				if hung.Load() {
					<-ctx.Done()
				}
				return w.db.load(ctx, id)
			}
		})
		began, tr := time.Now(), &traffic{p: p}
		together(100, func(i int) { tr.read(1 + i) })
		equal(t, "the wait for a database that hangs", time.Since(began), 5*time.Second)
		equal(t, "loads", p.Stats().Loads, 32)

		hung.Store(false)
		w.db.delay.Store(int64(time.Second))
		p.want(1, 1)
		served, _ := flood(t, p, 2, 100, seawall.ErrOverloaded)
		equal(t, "served of a burst, once it answers", served, 100)
	})
}

func TestOneStuckLoadTurnsNobodyAway(t *testing.T) {
	inFakeTime(t, func(t *testing.T, w *world) {
		p, stuck := w.start(), w.db.afterRead.set()
		first := p.async(t.Context(), 1)
		<-stuck.reached
		w.db.delay.Store(int64(time.Second))
		served, _ := flood(t, p, 2, 300, seawall.ErrOverloaded)
		equal(t, "served", served, 300)
		first.wantErr(seawall.ErrLoadTimeout)
		close(stuck.resume)
		time.Sleep(time.Second)
	})
}

func TestLargeBatchIsCachedHoweverLongItsClaimsTake(t *testing.T) {
	inFakeTime(t, func(t *testing.T, w *world) {
		keys := span(1, 20_000)
		p := w.start(func(c *config) {
			c.LoadMany = func(_ context.Context, ids []int) (map[int]item, error) {
				defer w.db.enter()()
				time.Sleep(4 * time.Second)
				rows := map[int]item{}
				for _, id := range ids {
					rows[id] = item{id, 1}
				}
				return rows, nil
			}
		})
		p.link.timePerKey.Store(int64(150 * time.Microsecond)) // three lives of a lease, for all the keys
		for range 2 {
			rows, err := p.GetMany(t.Context(), keys)
			check(t, err)
			equal(t, "rows and loads", [2]int{len(rows), w.db.loads()}, [2]int{len(keys), 1})
		}
	})
}

func TestSlowLoadsAreNoOverloadBeforeTheFirstHasEnded(t *testing.T) {
	inFakeTime(t, func(t *testing.T, w *world) {
		w.db.delay.Store(int64(3 * time.Second)) // over 10 loads a second
		tr := &traffic{p: w.start(), deadline: 10 * time.Second}
		for id := 1; id <= 64+20; id++ {
			tr.reads.Go(func() { tr.read(id) })
			if id >= 64 {
				time.Sleep(250 * time.Millisecond)
			}
		}
		tr.reads.Wait()
		served, _ := tr.take()
		equal(t, "served", len(served), 64+20)
	})
}

func TestLastingOverloadOfSlowLoadsIsShedEarly(t *testing.T) {
	inFakeTime(t, func(t *testing.T, w *world) {
		w.db.delay.Store(int64(3 * time.Second))
		tr, longest := &traffic{p: w.start(w.anyRow)}, 0
		tr.run(100, 30*time.Second, func() { longest = max(longest, tr.p.Stats().Budget.Queued) })
		tr.reads.Wait()
		_, failed := tr.take()
		between(t, "the longest queue", longest, 32, 160)
		equal(t, "the longest wait of a read that was shed", failed[len(failed)-1], 0)
	})
}

func TestTimeoutOfLongAgoTurnsNobodyAway(t *testing.T) {
	inFakeTime(t, func(t *testing.T, w *world) {
		p, stuck := w.start(w.anyRow), w.db.afterRead.set()
		p.wantErr(1, seawall.ErrLoadTimeout)
		close(stuck.resume)
		time.Sleep(time.Minute)
		w.db.delay.Store(int64(50 * time.Millisecond))
		served, _ := flood(t, p, 1, 2000, seawall.ErrOverloaded)
		equal(t, "served", served, 2000)
	})
}

func TestQueueStaysShortWhileHungLoadsHoldEverySlot(t *testing.T) {
	inFakeTime(t, func(t *testing.T, w *world) {
		p, stuck := w.start(with(newOrigin(t, seawall.OriginConfig{MaxConcurrent: 1}))), w.db.afterRead.set()
		defer close(stuck.resume)
		p.wantErr(1, seawall.ErrLoadTimeout)
		time.Sleep(time.Minute)
		began := time.Now()
		p.wantErr(2, seawall.ErrOverloaded)
		equal(t, "wait", time.Since(began), time.Second)
	})
}

func TestShortTimeoutOfOneCacheTurnsNoSlowerCacheAway(t *testing.T) {
	inFakeTime(t, func(t *testing.T, w *world) {
		w.db.delay.Store(int64(time.Second))
		origin := newOrigin(t, seawall.OriginConfig{})
		hasty := w.start(with(origin), func(c *config) { c.Name, c.LoadTimeout = "hasty", 200*time.Millisecond })
		read := hasty.async(t.Context(), 1)
		synctest.Wait()
		served, _ := flood(t, w.start(with(origin)), 1, 64, seawall.ErrOverloaded)
		equal(t, "served", served, 64)
		read.wantErr(seawall.ErrLoadTimeout)
	})
}

func TestBurstThatOutlastsASecondIsServedIfItsDeadlinesAllow(t *testing.T) {
	inFakeTime(t, func(t *testing.T, w *world) {
		w.db.delay.Store(int64(50 * time.Millisecond))
		tr := &traffic{p: w.start(w.anyRow), deadline: 15 * time.Second}
		tr.run(3000, 2*time.Second, nil) // 9.4 s of work
		tr.reads.Wait()
		served, failed := tr.take()
		equal(t, "served and failed", [2]int{len(served), len(failed)}, [2]int{6000, 0})
	})
}

func TestQueuedLoadYieldsItsLeaseToAProcessWithRoom(t *testing.T) {
	onBothStores(t, func(t *testing.T, w *world) {
		// The store keeps the lease on its own clock, so this must be long enough for a busy machine.
		busy := w.busyOrigin(seawall.OriginConfig{}, w.batched, func(c *config) { c.LeaseTTL = 3 * time.Second })
		var reads sync.WaitGroup
		ctx, cancel := context.WithCancel(t.Context())
		reads.Go(func() { _, _ = busy.Get(ctx, 3) })
		reads.Go(func() { _, _ = busy.GetMany(ctx, []int{4, 5}) })
		w.until("both loads to queue", func() bool { return busy.Stats().Budget.Queued == 2 })

		idle := w.start(func(c *config) { c.FailAfterWait = true })
		idle.want(3, 1)
		idle.want(4, 1)
		equal(t, "loads by the idle process", idle.Stats().Loads, 2)
		cancel()
		reads.Wait()
	})
}

func TestLoadThatYieldedSeesAWriteThatCameMeanwhile(t *testing.T) {
	inFakeTime(t, func(t *testing.T, w *world) {
		replica := newTable() // it stays at version 1
		replicated := func(c *config) { c.Load, c.LoadPrimary, c.LoadTimeout = replica.load, w.db.load, time.Hour }
		busy, idle := w.start(replicated, with(newOrigin(t, seawall.OriginConfig{MaxConcurrent: 1}))), w.start(replicated)
		stuck := replica.afterRead.set()
		busy.async(t.Context(), 1000)
		<-stuck.reached
		queued := busy.async(t.Context(), 1)
		synctest.Wait()
		idle.want(1, 1)
		version := w.write(idle, 1)
		close(stuck.resume)
		queued.want(version)
		equal(t, "the next read", idle.want(1, version).Source, seawall.FromStore)
	})
}

// slowRelease is a store that can hold the release of a lease on its way.
type slowRelease struct {
	store.Backend
	beforeRelease trap
}

func (s *slowRelease) Settle(ctx context.Context, cache string, settlements []store.Settlement) []store.Settled {
	if settlements[0].Action == store.Release {
		s.beforeRelease.pass()
	}
	return s.Backend.Settle(ctx, cache, settlements)
}

// 1. A queued load hears that its lease is awaited, and sends a release.
// 2. It gets a slot, and asks for the lease again.
// 3. The release arrives.
func TestLateReleaseOfAYieldedLeaseDoesNotCostTheFill(t *testing.T) {
	inFakeTime(t, func(t *testing.T, w *world) {
		backend := &slowRelease{Backend: w.connect()}
		w.connect = func() store.Backend { return backend }
		p := w.start(with(newOrigin(t, seawall.OriginConfig{MaxConcurrent: 1})), func(c *config) { c.LoadTimeout = time.Hour })
		stuck := w.db.afterRead.set()
		p.async(t.Context(), 1000)
		<-stuck.reached
		queued := p.async(t.Context(), 1)
		synctest.Wait()
		release := backend.beforeRelease.set()
		equal(t, "another process's claim", backend.Acquire(t.Context(), "item", []store.Claim{storetest.NewClaim("1")})[0].Status, store.Held)
		<-release.reached

		query := w.db.afterRead.set()
		for _, step := range []*pause{stuck, release, query} {
			close(step.resume)
			synctest.Wait()
		}
		queued.want(1)
		equal(t, "the next read", p.want(1, 1).Source, seawall.FromStore)
	})
}

func TestBusyProcessesShareTheirKeysOut(t *testing.T) {
	inFakeTime(t, func(t *testing.T, w *world) {
		w.db.delay.Store(int64(200 * time.Millisecond))
		var fleet [8]*process
		for i := range fleet {
			fleet[i] = w.start(with(newOrigin(t, seawall.OriginConfig{MaxConcurrent: 4})))
		}
		began := time.Now()
		together(len(fleet)*400, func(i int) { fleet[i%len(fleet)].want(1+i/len(fleet), 1) })
		if took := time.Since(began); took > 5*time.Second { // 2.5 s of work for each, and 20 s for one alone
			t.Errorf("took %v", took)
		}
		equal(t, "loads", w.db.loads(), 400)
	})
}
