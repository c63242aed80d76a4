package seawall_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/seawall-go/seawall"
)

func TestWaiterIsWokenByTheFill(t *testing.T) {
	inFakeTime(t, func(t *testing.T, w *world) {
		a, b := w.start(), w.start()
		w.db.delay.Store(int64(3 * time.Second)) // three lives of the lease
		began, holder := time.Now(), a.async(t.Context(), 1)
		synctest.Wait()
		b.want(1, 1)
		holder.want(1)
		equal(t, "wait", time.Since(began), 3*time.Second)
		equal(t, "loads", w.db.loads(), 1)
	})
}

func TestWaiterPollsWhenNotificationsAreLost(t *testing.T) {
	inFakeTime(t, func(t *testing.T, w *world) {
		a, b := w.start(), w.start()
		b.link.silence()
		w.db.delay.Store(int64(time.Second))
		began, holder := time.Now(), a.async(t.Context(), 1)
		synctest.Wait()
		b.want(1, 1)
		holder.want(1)
		between(t, "wait", time.Since(began), time.Second, 1250*time.Millisecond)
		equal(t, "loads", w.db.loads(), 1)
	})
}

func TestFailedLoadReleasesAtOnce(t *testing.T) {
	onBothStores(t, func(t *testing.T, w *world) {
		a, b := w.start(), w.start()
		w.db.down.Store(true)
		a.wantErr(1, errDatabase)
		w.db.down.Store(false)
		b.want(1, 1)
		equal(t, "waits", b.Stats().LeaseWaits, 0)
	})
}

func TestCancelWhileTheLeaseIsOnTheWireReleasesIt(t *testing.T) {
	onBothStores(t, func(t *testing.T, w *world) {
		a, b := w.start(), w.start()
		ctx, cancel := context.WithCancel(t.Context())
		grant := a.link.afterAcquire.set()
		reader := a.async(ctx, 1)
		<-grant.reached
		cancel()
		reader.wantErr(context.Canceled)
		close(grant.resume)
		w.until("the lease to go", func() bool { return w.entries() == 0 })
		b.want(1, 1)
		equal(t, "loads", w.db.loads(), 1)
	})
}

func TestLoadOutlivesItsFirstCaller(t *testing.T) {
	onBothStores(t, func(t *testing.T, w *world) {
		type traceKey struct{}
		p := w.start(func(c *config) {
			c.Load = func(ctx context.Context, id int) (item, error) {
				row, err := w.db.load(ctx, id)
				if ctx.Err() != nil || ctx.Value(traceKey{}) != "trace" {
					t.Errorf("the load's context has %v and %v", ctx.Err(), ctx.Value(traceKey{}))
				}
				return row, err
			}
		})
		ctx, cancel := context.WithCancel(context.WithValue(t.Context(), traceKey{}, "trace"))
		load := w.db.afterRead.set()
		first := p.async(ctx, 1)
		<-load.reached
		cancel()
		first.wantErr(context.Canceled)
		second := p.async(t.Context(), 1)
		close(load.resume)
		second.want(1)
		equal(t, "loads", w.db.loads(), 1)
	})
}

func TestHungLoadIsAbandonedButKeepsItsSlot(t *testing.T) {
	inFakeTime(t, func(t *testing.T, w *world) {
		p, hung := w.start(func(c *config) { c.Origin = newOrigin(t, seawall.OriginConfig{MaxConcurrent: 2}) }), w.db.afterRead.set()
		began := time.Now()
		p.wantErr(1, seawall.ErrLoadTimeout)
		equal(t, "time to give up", time.Since(began), 5*time.Second)
		p.want(1, w.db.write(1))

		alsoHung := w.db.afterRead.set()
		p.wantErr(2, context.DeadlineExceeded)
		p.wantErr(3, seawall.ErrOverloaded)
		close(hung.resume)
		close(alsoHung.resume)
		p.want(3, 1)
		p.want(1, 2)
	})
}

func TestUnansweredRenewalIsNoLostLease(t *testing.T) {
	for name, c := range map[string]struct {
		silence time.Duration
		fills   int
	}{"within the lease": {800 * time.Millisecond, 1}, "past its end": {1100 * time.Millisecond, 0}} {
		t.Run(name, func(t *testing.T) {
			inFakeTime(t, func(t *testing.T, w *world) {
				p, load := w.start(), w.db.afterRead.set()
				reader := p.async(t.Context(), 1)
				<-load.reached
				p.link.cut.Store(true)
				time.Sleep(c.silence)
				p.link.cut.Store(false)
				time.Sleep(2 * time.Second)
				close(load.resume)
				reader.want(1)
				equal(t, "entries", w.entries(), c.fills)
			})
		})
	}
}

func TestWaiterDoesNotSitThroughTwoTimeouts(t *testing.T) {
	inFakeTime(t, func(t *testing.T, w *world) {
		w.db.delay.Store(int64(time.Minute))
		holder := w.start().async(t.Context(), 1)
		time.Sleep(time.Second)
		began := time.Now()
		waiters := []*pending{w.start().async(t.Context(), 1), w.start().async(t.Context(), 1)}
		holder.wantErr(seawall.ErrLoadTimeout)
		for _, waiter := range waiters {
			waiter.wantErr(seawall.ErrLoadTimeout)
		}
		between(t, "the longer wait", time.Since(began), 5*time.Second, 6100*time.Millisecond)
		time.Sleep(time.Minute)
	})
}

func TestWaiterStillLoadsAfterAnotherLoadWasStuck(t *testing.T) {
	inFakeTime(t, func(t *testing.T, w *world) {
		stuck := w.db.afterRead.set()
		holder := w.start().async(t.Context(), 1)
		<-stuck.reached
		w.db.delay.Store(int64(500 * time.Millisecond))
		w.start().want(1, 1)
		holder.wantErr(seawall.ErrLoadTimeout)
		close(stuck.resume)
		time.Sleep(time.Second)
	})
}

func TestWaiterHasAWholeTimeoutAfterASlowHolderDies(t *testing.T) {
	inFakeTime(t, func(t *testing.T, w *world) {
		w.db.delay.Store(int64(4900 * time.Millisecond))
		dying := w.start()
		holder := dying.async(t.Context(), 1)
		synctest.Wait()
		waiter := w.start().async(t.Context(), 1)
		time.Sleep(4800 * time.Millisecond)
		dying.link.cut.Store(true)
		holder.want(1)
		waiter.want(1)
	})
}

func TestWaitIsBounded(t *testing.T) {
	inFakeTime(t, func(t *testing.T, w *world) {
		impatient := func(c *config) { c.MaxWait = time.Second }
		holder, loads, fails := w.start(), w.start(impatient), w.start(impatient, func(c *config) { c.FailAfterWait = true })
		load := w.db.afterRead.set()
		held := holder.async(t.Context(), 1)
		<-load.reached
		began := time.Now()
		equal(t, "source", loads.want(1, 1).Source, seawall.FromOrigin)
		fails.wantErr(1, seawall.ErrWaitTimeout) // so the other did not fill
		equal(t, "two waits", time.Since(began), 2*time.Second)

		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		defer cancel()
		loads.async(ctx, 1).wantErr(context.DeadlineExceeded)
		equal(t, "and a deadline", time.Since(began), 2100*time.Millisecond)
		close(load.resume)
		held.want(1)
	})
}

func TestOverlappingBatchesDoNotBlockEachOther(t *testing.T) {
	onBothStores(t, func(t *testing.T, w *world) {
		a, b := w.start(w.batched), w.start(w.batched)
		load := w.db.afterRead.set()
		holder := a.async(t.Context(), 1)
		<-load.reached
		done := make(chan error)
		go func() {
			_, err := b.GetMany(t.Context(), []int{1, 2})
			done <- err
		}()
		w.until("the batch to load the key that it won", func() bool { return w.db.loads() == 2 })
		a.want(2, 1)
		close(load.resume)
		holder.want(1)
		check(t, <-done)
		equal(t, "loads", w.db.loads(), 2)
	})
}

func TestKeyWrittenFasterThanItLoadsStillAnswers(t *testing.T) {
	inFakeTime(t, func(t *testing.T, w *world) {
		w.db.delay.Store(int64(50 * time.Millisecond))
		processes := []*process{w.start(), w.start(), w.start(), w.start()}
		end := time.Now().Add(5 * time.Second)
		together(41, func(i int) {
			for p := processes[i%4]; time.Now().Before(end); time.Sleep(time.Duration(5+i) * time.Millisecond) {
				if i == 0 {
					w.write(p, 1)
					continue
				}
				began := time.Now()
				if _, err := p.Get(t.Context(), 1); err != nil || time.Since(began) > 300*time.Millisecond {
					t.Errorf("got %v after %v", err, time.Since(began))
					return
				}
			}
		})
	})
}

func TestLeaseWhoseGrantWasLostIsReleased(t *testing.T) {
	onBothStores(t, func(t *testing.T, w *world) {
		p := w.start(func(c *config) { c.LeaseTTL = 30 * time.Second })
		p.link.grantsLost.Store(true)
		release := p.link.beforeSettle.set()
		p.want(1, 1)
		<-release.reached
		equal(t, "failed leases", p.Stats().FailedLeases, 1)
		equal(t, "entries before the release", w.entries(), 1)
		close(release.resume)
		check(t, p.Close())
		equal(t, "entries after it", w.entries(), 0)
	})
}
