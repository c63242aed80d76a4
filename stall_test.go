package seawall_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/seawall-go/seawall"
)

// busyOrigin starts a process that has rows 1 and 2 cached, and whose only slot is taken until the test ends.
func (w *world) busyOrigin(cfg seawall.OriginConfig, changes ...func(*config)) *process {
	cfg.MaxConcurrent = 1
	p := w.start(append(changes, with(newOrigin(w.t, cfg)), func(c *config) { c.LoadTimeout = time.Hour })...)
	p.want(1, 1)
	p.want(2, 1)
	load := w.db.afterRead.set()
	p.async(w.t.Context(), 1000)
	<-load.reached
	w.t.Cleanup(func() { close(load.resume) })
	return p
}

func TestReadTakesTheStoreIfThatAnswersFirst(t *testing.T) {
	inFakeTime(t, func(t *testing.T, w *world) {
		p := w.busyOrigin(seawall.OriginConfig{MaxQueue: 1})
		end, _ := p.link.stall()
		queued := p.async(t.Context(), 1)
		synctest.Wait()
		refused := p.async(t.Context(), 2)
		time.Sleep(time.Second)
		equal(t, "queued and shed", [2]int{p.Stats().Budget.Queued, int(p.Stats().Budget.Shed)}, [2]int{1, 1})
		end()
		ended := time.Now()
		for _, read := range []*pending{queued, refused} {
			read.want(1)
			equal(t, "source", read.got.Source, seawall.FromStore)
		}
		equal(t, "the wait after the stall", time.Since(ended), 0)
		synctest.Wait()
		equal(t, "still queued", p.Stats().Budget.Queued, 0)
	})
}

func TestReadTakesTheOriginIfThatAnswersFirst(t *testing.T) {
	inFakeTime(t, func(t *testing.T, w *world) {
		p, began := w.start(), time.Now()
		p.link.stall()
		equal(t, "bypass", p.want(1, 1).Bypass, seawall.BypassStoreDown)
		equal(t, "wait", time.Since(began), 0)
	})
}

func TestReadThatTheOriginFailsWaitsForAStalledStoreButNotForADeadOne(t *testing.T) {
	inFakeTime(t, func(t *testing.T, w *world) {
		p := w.start()
		p.want(1, 1)
		w.db.down.Store(true)
		end, _ := p.link.stall()
		read := p.async(t.Context(), 1)
		time.Sleep(time.Second)
		end()
		read.want(1)

		_, giveUp := p.link.stall()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		p.async(ctx, 1).wantErr(errDatabase)
		read = p.async(t.Context(), 1)
		synctest.Wait()
		giveUp()
		began := time.Now()
		read.wantErr(errDatabase)
		p.wantErr(1, errDatabase)
		equal(t, "wait", time.Since(began), 0)
	})
}

func TestCloseEndsTheWaitForAStalledStore(t *testing.T) {
	inFakeTime(t, func(t *testing.T, w *world) {
		p := w.start()
		w.db.down.Store(true)
		p.link.stall()
		read := p.async(t.Context(), 1)
		synctest.Wait()
		check(t, p.Close())
		read.wantErr(errDatabase)
	})
}

func TestStoreThatKeepsComingBackDoesNotKeepAReadFromTheOrigin(t *testing.T) {
	inFakeTime(t, func(t *testing.T, w *world) {
		p := w.start()
		end, _ := p.link.stall()
		end()
		p.link.cut.Store(true) // each read now finds an outage that is already over
		equal(t, "source", p.want(1, 1).Source, seawall.FromOrigin)
	})
}

func TestShedReadOutlastsManyStallsInARow(t *testing.T) {
	inFakeTime(t, func(t *testing.T, w *world) {
		p := w.busyOrigin(seawall.OriginConfig{MaxWait: time.Millisecond})
		end, _ := p.link.stall()
		read := p.async(t.Context(), 1)
		for range 10 {
			time.Sleep(300 * time.Millisecond)
			last := end
			end, _ = p.link.stall()
			last()
		}
		time.Sleep(300 * time.Millisecond)
		end()
		read.want(1)
	})
}

func TestStallUnderMaxStalenessLastsUntilTheWatermarkIsGood(t *testing.T) {
	inFakeTime(t, func(t *testing.T, w *world) {
		stop := w.relay()
		p := w.busyOrigin(seawall.OriginConfig{}, withinASecond)
		end, _ := p.link.stall()
		stop()
		time.Sleep(200 * time.Millisecond)
		read := p.async(t.Context(), 1)
		time.Sleep(2 * time.Second)
		end()
		time.Sleep(time.Second)
		equal(t, "waiting, with the relay behind", p.Callers("1"), 1)
		w.relay()
		read.want(1)
		equal(t, "source", read.got.Source, seawall.FromStore)
	})
}

func TestInvalidateWaitsOutAStall(t *testing.T) {
	inFakeTime(t, func(t *testing.T, w *world) {
		p, other := w.start(), w.start()
		other.want(1, 1)
		end, _ := p.link.stall()
		time.AfterFunc(time.Second, end)
		other.want(1, w.write(p, 1))

		_, giveUp := p.link.stall()
		giveUp()
		wantErr(t, p.Invalidate(t.Context(), 1), seawall.ErrStoreUnavailable)
	})
}

func TestCallerDoesNotWaitForADistantFill(t *testing.T) {
	onBothStores(t, func(t *testing.T, w *world) {
		p := w.start()
		p.link.roundTrip.Store(int64(30 * time.Millisecond))
		fill := p.link.beforeSettle.set()
		equal(t, "source", p.want(1, 1).Source, seawall.FromOrigin)
		<-fill.reached
		again := p.async(t.Context(), 1)
		w.until("the next read to join the flight", func() bool { return p.Callers("1") == 2 })
		close(fill.resume)
		again.want(1)
		equal(t, "its source", again.got.Source, seawall.FromStore)
		equal(t, "loads", w.db.loads(), 1)
	})
}

func TestCloseKeepsTheLeaseOfAFillThatIsOnItsWay(t *testing.T) {
	inFakeTime(t, func(t *testing.T, w *world) {
		p := w.start()
		p.link.roundTrip.Store(int64(30 * time.Millisecond))
		fill := p.link.beforeSettle.set()
		p.want(1, 1)
		<-fill.reached
		time.AfterFunc(10*time.Second, func() { close(fill.resume) })
		equal(t, "Close", p.Close(), nil)
		equal(t, "source", w.start().want(1, 1).Source, seawall.FromStore)
	})
}

func TestLateCallerDoesNotTakeALoadWhoseDistantFillIsUnanswered(t *testing.T) {
	onBothStores(t, func(t *testing.T, w *world) {
		p, load := w.start(), w.db.afterRead.set()
		p.link.roundTrip.Store(int64(30 * time.Millisecond))
		early := p.async(t.Context(), 1)
		<-load.reached
		// It sees the lease before the write, and so joins the flight and does not start another.
		look := p.link.afterRead.set()
		late := p.async(t.Context(), 1)
		<-look.reached
		w.write(w.start(), 1)
		close(look.resume)
		w.until("the late caller to join", func() bool { return p.Callers("1") == 2 })
		close(load.resume)
		early.want(1)
		late.want(2)
	})
}

func TestMissesAreServedAfterAStallThatOverloadedTheOrigin(t *testing.T) {
	inFakeTime(t, func(t *testing.T, w *world) {
		const reads = 4000
		p := w.start(w.anyRow)
		for id := 1; id <= reads; id++ {
			if id%10 != 0 {
				p.want(id, 1)
			}
		}
		w.db.delay.Store(int64(100 * time.Millisecond)) // 320 loads a second, for 200 misses
		tr := &traffic{p: p, deadline: 10 * time.Second}
		end, _ := p.link.stall()
		tr.run(reads/2, 2*time.Second, nil)
		end()
		tr.reads.Wait()
		served, _ := tr.take()
		equal(t, "served", len(served), reads)
	})
}
