package seawall_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/internal/base/mono"
	"github.com/seawall-go/seawall/internal/store"
)

// relay publishes a watermark every 100 ms, as a relay with nothing to deliver does.
func (w *world) relay(held ...string) (stop func()) {
	backend := w.connect()
	publish := func() {
		survey, err := backend.Survey(context.Background(), store.DefaultSource)
		if err == nil {
			err = backend.Publish(context.Background(), store.DefaultSource,
				store.Publication{Database: "db", History: survey.History, At: survey.Now, Held: held})
		}
		if err != nil {
			w.t.Error(err)
		}
	}
	publish()
	ctx, cancel := context.WithCancel(w.t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		for mono.Sleep(ctx, 100*time.Millisecond) == nil {
			publish()
		}
	})
	w.t.Cleanup(running.Wait)
	return func() {
		cancel()
		running.Wait()
	}
}

func withinASecond(c *config) { c.MaxStaleness = time.Second }

func TestMaxStalenessHoldsWithTheRelayDead(t *testing.T) {
	inFakeTime(t, func(t *testing.T, w *world) {
		var log logBook
		stop, replica := w.relay(), newTable()
		p := w.start(withinASecond, w.replicated(replica), (&scanner{db: w.db}).manual, func(c *config) {
			c.Local, c.Logger, c.StaleIfError = &seawall.LocalConfig{}, log.logger(), time.Hour
		})
		check(t, p.RebuildFilter(t.Context()))
		p.want(1, 1)
		p.want(2, 1)
		p.wantErr(2001, seawall.ErrNotFound)
		time.Sleep(5 * time.Second)
		equal(t, "source", p.want(1, 1).Source, seawall.FromLocal)

		stop()
		w.db.write(1)
		w.db.write(2001)
		time.Sleep(time.Second)
		equal(t, "bypass", p.want(1, 2).Bypass, seawall.BypassWatermark)
		p.want(2001, 1)
		w.db.down.Store(true)
		p.wantErr(1, errDatabase)
		p.link.cut.Store(true)
		p.wantErr(1, errDatabase)
		p.link.cut.Store(false)
		w.db.down.Store(false)
		time.Sleep(time.Second)

		check(t, p.Invalidate(t.Context(), 1, 2001))
		w.relay()
		time.Sleep(200 * time.Millisecond)
		equal(t, "bypass", p.want(2, 1).Bypass, seawall.NotBypassed)
		equal(t, "loads of the replica", replica.loads(), 0)
		equal(t, "warnings", log.count("older than MaxStaleness"), 1)
		equal(t, "recoveries", log.count("in use again"), 1)
	})
}

func TestMissingRelayIsLoggedWithTheFix(t *testing.T) {
	inFakeTime(t, func(t *testing.T, w *world) {
		var log logBook
		p := w.start(withinASecond, func(c *config) { c.Logger = log.logger() })
		equal(t, "bypass", p.want(1, 1).Bypass, seawall.BypassWatermark)
		time.Sleep(time.Minute)
		equal(t, "warnings", log.count("run Outbox.Run"), 1)
	})
}

func TestHeldWatermarkBypassesOnlyItsOwnCache(t *testing.T) {
	inFakeTime(t, func(t *testing.T, w *world) {
		w.relay("item")
		held, free := w.start(withinASecond), w.start(withinASecond, func(c *config) { c.Name = "other" })
		elsewhere := w.start(withinASecond, func(c *config) { c.Name, c.Source = "other", "billing" })
		equal(t, "held", held.want(1, 1).Bypass, seawall.BypassWatermark)
		equal(t, "free", free.want(1, 1).Bypass, seawall.NotBypassed)
		equal(t, "of another source", elsewhere.want(1, 1).Bypass, seawall.BypassWatermark)
	})
}

// With the relay dead, nothing destroys the lease, and the old load's fill succeeds.
func TestSlowLoadDoesNotCarryAnOldValuePastMaxStaleness(t *testing.T) {
	inFakeTime(t, func(t *testing.T, w *world) {
		stop := w.relay()
		p, load := w.start(withinASecond), w.db.afterRead.set()
		early := p.async(t.Context(), 1)
		<-load.reached
		stop()
		w.db.write(1)
		time.Sleep(2 * time.Second)
		late := p.async(t.Context(), 1)
		synctest.Wait()
		close(load.resume)
		early.want(1)
		late.want(2)
	})
}

// The relay is well, but this process does not hear of its invalidations.
func TestSilentLinkDoesNotCarryALocalCopyPastMaxStaleness(t *testing.T) {
	inFakeTime(t, func(t *testing.T, w *world) {
		w.relay()
		p := w.start(func(c *config) { c.MaxStaleness, c.Local = 300*time.Millisecond, &seawall.LocalConfig{} })
		p.want(1, 1)
		time.Sleep(time.Second)
		equal(t, "source", p.want(1, 1).Source, seawall.FromLocal)
		p.link.silence()
		w.write(w.start(), 1)
		time.Sleep(300 * time.Millisecond)
		p.want(1, 2)
	})
}

func TestCachesOnOneStoreShareOnePoll(t *testing.T) {
	inFakeTime(t, func(t *testing.T, w *world) {
		w.relay("item-7")
		first := w.start(withinASecond)
		pollsInAMinute := func() int64 {
			before := first.link.polls.Load()
			time.Sleep(time.Minute)
			return first.link.polls.Load() - before
		}
		alone := pollsInAMinute()
		var others []*process
		for i := range 199 {
			others = append(others, w.start(withinASecond, func(c *config) { c.Name, c.Store = fmt.Sprint("item-", i), first.store }))
		}
		between(t, "polls for 200 caches", pollsInAMinute(), alone-1, alone+1)
		equal(t, "a cache that is held back", others[7].want(1, 1).Bypass, seawall.BypassWatermark)
		equal(t, "another", others[8].want(1, 1).Bypass, seawall.NotBypassed)

		check(t, first.Close())
		tight := w.start(func(c *config) { c.MaxStaleness, c.Name, c.Store = 200*time.Millisecond, "tight", first.store })
		for range 100 {
			time.Sleep(13 * time.Millisecond)
			equal(t, "a cache that joins with a tighter bound", tight.want(1, 1).Bypass, seawall.NotBypassed)
		}
	})
}

func TestEvictedWatermarkHoldsForAsLongAsItWouldHave(t *testing.T) {
	inFakeTime(t, func(t *testing.T, w *world) {
		stop, p := w.relay(), w.start(withinASecond)
		p.want(1, 1)
		stop()
		check(t, w.connect().Forget(t.Context(), store.DefaultSource))
		time.Sleep(900 * time.Millisecond)
		equal(t, "source", p.want(1, 1).Source, seawall.FromStore)
		time.Sleep(100 * time.Millisecond)
		equal(t, "bypass", p.want(1, 1).Bypass, seawall.BypassWatermark)
	})
}
