package flight

import (
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/seawall-go/seawall/internal/base/async"
	"github.com/seawall-go/seawall/internal/base/mono"
	"github.com/seawall-go/seawall/internal/entry"
	"github.com/seawall-go/seawall/internal/store"
)

// Polling stands behind the notifications, which can be lost, and finds a dead holder's lease.
const (
	firstPoll = 20 * time.Millisecond
	lastPoll  = 160 * time.Millisecond
)

// renewRetry is how soon a renewal that was not answered is sent again.
const renewRetry = 100 * time.Millisecond

// Renewing a lease takes the store some time, so a process that holds more than manyLeases asks for
// perLease more life for each. That keeps renewals to about a third of what one Redis can do.
const (
	manyLeases = 1000
	perLease   = 200 * time.Microsecond
)

func (b *loadBatch) chooseLeaseTTL() time.Duration {
	b.mu.Lock()
	defer b.mu.Unlock()
	return min(b.cfg.LeaseTTL+time.Duration(max(0, len(b.flights)-manyLeases))*perLease, entry.MaxLeaseTTL/2)
}

// await loads the flights that have won their lease. For the others it asks again whenever a lease ends,
// until MaxWait.
func (b *loadBatch) await(won, waiting []*Flight) {
	// A load can't wait for the other keys: their holder may be waiting for its own.
	var loads sync.WaitGroup
	defer loads.Wait()
	loadAside := func(flights []*Flight) {
		if len(flights) > 0 {
			loads.Go(func() { b.load(flights) })
		}
	}
	loadAside(won)

	b.mu.Lock()
	wake := b.wakeup()
	b.mu.Unlock()
	began := mono.Now()
	b.Counts.LeaseWaits.Add(1)
	if b.cfg.OnWait != nil {
		defer b.cfg.OnWait(b.ctx, b.Name)()
	}
	for poll := firstPoll; len(waiting) > 0; poll = min(2*poll, lastPoll) {
		left := b.cfg.MaxWait - mono.Now().Sub(began)
		if left <= 0 {
			break
		}
		if mono.Wait(b.Ctx, wake, min(poll/2+rand.N(poll), left)) != nil {
			b.fail(waiting, store.ErrClosed)
			return
		}
		won, waiting = b.lease(b.stillWanted(waiting), nil)
		tired, patient := b.outOfPatience(waiting, mono.Now().Sub(began))
		loadAside(append(won, tired...))
		waiting = patient
	}
	if b.cfg.FailAfterWait {
		b.fail(waiting, ErrWaitTimeout)
		return
	}
	for _, f := range waiting {
		f.direct = true
	}
	loadAside(waiting)
}

// watchHolder notes, from the answer to a claim, whether the load that the flight waits for has overrun. Such a
// load gives its lease back. One that dies lets it run out, and a write leaves a new marker.
func (b *loadBatch) watchHolder(f *Flight, e *entry.Entry, now entry.Time) {
	if f.holder.Until == 0 {
		f.waitBegan = mono.Now()
		return
	}
	gaveBack := e.Lease.ID != f.holder.ID && now < f.holder.Until && e.Marker.Until <= f.marker.Until
	f.sawTimeout = f.sawTimeout || gaveBack && now.Sub(f.holder.ID.Granted()) >= b.cfg.LoadTimeout
}

// loadTimeout keeps callers from waiting for two timeouts in a row. Flights that have waited out most of
// another's get what is left of it, but at least a fifth, which is plenty if only that one load was stuck.
func (b *loadBatch) loadTimeout(flights []*Flight) (timeout time.Duration) {
	full := b.cfg.LoadTimeout
	for _, f := range flights {
		if !f.sawTimeout || mono.Now().Sub(f.waitBegan) < full/2 {
			return full
		}
		timeout = max(timeout, full-mono.Now().Sub(f.waitBegan), full/5)
	}
	return timeout
}

// A renewal keeps a batch's leases alive. Most loads end before the first, and cost only an alarm.
type renewal struct {
	alarm    async.Alarm
	due      mono.Instant
	stopping chan struct{} // set as the alarm rings; unbuffered, so that stopRenewing waits for a renewal under way
}

func (b *loadBatch) startRenewing() {
	b.renewal.due = mono.Now().Add(b.leaseTTL / 3)
	b.Alarms.Set(&b.renewal.alarm, b.renewal.due, b)
}

func (b *loadBatch) stopRenewing() {
	if !b.Alarms.Stop(&b.renewal.alarm) {
		b.renewal.stopping <- struct{}{}
	}
}

// Ring starts the renewals. Close rings it early, and a fill that is on its way then still needs them.
func (b *loadBatch) Ring() {
	b.renewal.stopping = make(chan struct{})
	go func() {
		for due := b.renewal.due; ; {
			// A timer that is due at once can crash Go's race detector under testing/synctest.
			select {
			case <-time.After(max(due.Sub(mono.Now()), 1)):
			case <-b.renewal.stopping:
				return
			}
			began, ttl := mono.Now(), b.chooseLeaseTTL()
			wait := ttl / 3
			if !b.renew(ttl) {
				wait = min(wait, renewRetry)
			}
			due = began.Add(wait)
		}
	}()
}

// renew reports whether every renewal was answered. One that was not says nothing of its lease: the next
// renewal finds out, or the fill.
func (b *loadBatch) renew(ttl time.Duration) (answered bool) {
	answered = true
	for step := range slices.Chunk(b.members, stepKeys) {
		var held []*Flight
		var renewals []store.Settlement
		b.mu.Lock()
		for _, f := range step {
			if f.leased() && !f.leaseLost.Load() && !f.settled.Load() {
				held = append(held, f)
				renewals = append(renewals, store.Settlement{Key: f.Text, Lease: f.lease, Action: store.Renew, TTL: ttl})
			}
		}
		b.mu.Unlock()
		if len(held) == 0 {
			continue
		}
		var awaited []*Flight
		for i, result := range b.Store.Settle(b.ctx, b.name, renewals) {
			switch {
			case result.Err != nil:
				answered = false
			case !result.OK:
				b.noteLost(held[i], renewals[i].Lease)
			case result.Awaited:
				awaited = append(awaited, held[i])
			}
		}
		b.yield(awaited, (*Flight).queued)
	}
	return answered
}

// noteLost ignores a lease that the flight has yielded since the renewal was sent.
func (b *loadBatch) noteLost(f *Flight, lease entry.LeaseID) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if f.leased() && f.lease == lease {
		f.leaseLost.Store(true)
	}
}

// releaseUnanswered frees, by its token alone, any lease whose grant was lost on the way back.
func (b *loadBatch) releaseUnanswered(flights []*Flight) {
	var releases []store.Settlement
	for _, f := range flights {
		if f.unanswered {
			release := store.Settlement{Key: f.Text, Action: store.Release}
			copy(release.Lease[:], f.token[:])
			releases = append(releases, release)
		}
	}
	if len(releases) > 0 {
		b.Store.Settle(b.ctx, b.name, releases)
	}
}
