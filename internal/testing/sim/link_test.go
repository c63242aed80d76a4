package sim

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/seawall-go/seawall/internal/base/mono"
	"github.com/seawall-go/seawall/internal/entry"
	"github.com/seawall-go/seawall/internal/store"
	"github.com/seawall-go/seawall/internal/testing/checker"
)

// A link is one process's unreliable connection to the store.
type link struct {
	store.Backend
	world   *world
	process int
	dice    *dice
	dead    atomic.Bool // its process has crashed
	cut     condition
	feed    *feed
}

// A condition holds for a time.
type condition struct{ since, until mono.Atomic }

// holdFor never shortens it.
func (c *condition) holdFor(d time.Duration) {
	now := mono.Now()
	if !c.holds() {
		c.since.Store(now)
	}
	c.until.Store(max(c.until.Load(), now.Add(d)))
}

func (c *condition) holds() bool { return c.left() > 0 }

func (c *condition) left() time.Duration { return max(c.until.Load().Sub(mono.Now()), 0) }

// heldFor is zero unless it holds.
func (c *condition) heldFor() time.Duration {
	if !c.holds() {
		return 0
	}
	return mono.Now().Sub(c.since.Load())
}

// downFor returns how much longer the store is out of reach.
func (l *link) downFor() time.Duration { return max(l.cut.left(), l.world.outage.left()) }

// exchange carries one request to the store and its reply back. The request may run late, twice,
// or not at all, so it must not share memory with the caller.
func exchange[T any](ctx context.Context, l *link, what string, keys []string, request func() T) (reply T, err error) {
	w, d := l.world, l.dice
	run := func(how string) T {
		if keys != nil {
			w.log.note(l.process, keys, "store runs "+how+what)
		}
		return request()
	}
	later := func(how string) { time.AfterFunc(d.between(ms, longestDelay), func() { run(how) }) }
	fail := func() (none T, _ error) {
		if keys != nil {
			w.log.note(l.process, keys, what+" fails")
		}
		_ = mono.Sleep(ctx, oneOf(d, ms, storeTimeout))
		return none, store.ErrUnavailable
	}

	gaveUp := mono.Sleep(ctx, w.delay(d)) != nil
	switch {
	case l.dead.Load():
		return reply, store.ErrUnavailable
	case l.downFor() > 0:
		reply, _ = fail()
		return reply, l.outage()
	case gaveUp, w.befalls(d, w.plan.Losses):
		if d.chance(0.5) {
			later("a late ")
		}
		return fail()
	}
	reply = run("")
	if w.befalls(d, w.plan.Repeats) {
		later("a stray copy of ")
	}
	if w.befalls(d, w.plan.Repeats) && mono.Sleep(ctx, w.delay(d)) == nil {
		reply = run("a retry of ")
	}
	if w.befalls(d, w.plan.Losses) || mono.Sleep(ctx, w.delay(d)) != nil {
		return fail()
	}
	return reply, nil
}

// outage is the error of a link that is cut.
func (l *link) outage() error {
	if !l.world.plan.Stalls {
		return store.ErrUnavailable
	}
	over := make(chan struct{})
	time.AfterFunc(l.downFor(), func() { close(over) })
	return &store.Outage{Cause: store.ErrUnavailable, Over: over}
}

// exchangeEach is exchange for a request that is answered key by key.
func exchangeEach[T any](ctx context.Context, l *link, what string, keys []string, failure T, request func() []T) []T {
	if len(keys) == 0 {
		return nil
	}
	replies, err := exchange(ctx, l, what, keys, request)
	if err != nil {
		return slices.Repeat([]T{failure}, len(keys))
	}
	return replies
}

// ask is exchange for a request that names no key.
func ask[T any](ctx context.Context, l *link, request func() (T, error)) (T, error) {
	type reply struct {
		value T
		err   error
	}
	r, err := exchange(ctx, l, "", nil, func() (r reply) {
		r.value, r.err = request()
		return r
	})
	if err != nil {
		return r.value, err
	}
	return r.value, r.err
}

func tell(ctx context.Context, l *link, request func() error) error {
	_, err := ask(ctx, l, func() (struct{}, error) { return struct{}{}, request() })
	return err
}

func keysOf[T any](items []T, key func(T) string) []string {
	keys := make([]string, len(items))
	for i, item := range items {
		keys[i] = key(item)
	}
	return keys
}

var unreadable = store.Reading{Err: store.ErrUnavailable}

func (l *link) Read(ctx context.Context, cache string, keys []string) []store.Reading {
	keys = slices.Clone(keys)
	readings, err := exchange(ctx, l, "read", keys, func() []store.Reading { return l.Backend.Read(ctx, cache, keys) })
	if err != nil {
		return slices.Repeat([]store.Reading{{Err: err}}, len(keys))
	}
	return readings
}

func (l *link) Look(ctx context.Context, refs []entry.Ref, whole int) []store.Reading {
	refs = slices.Clone(refs)
	keys := keysOf(refs, func(ref entry.Ref) string { return ref.Key })
	return exchangeEach(ctx, l, "look", keys, unreadable, func() []store.Reading { return l.Backend.Look(ctx, refs, whole) })
}

func (l *link) Witness(ctx context.Context, requests []store.WitnessRequest) []store.Witnessed {
	requests = slices.Clone(requests)
	keys := keysOf(requests, func(r store.WitnessRequest) string { return r.Key })
	return exchangeEach(ctx, l, "witness", keys, store.Witnessed{Reading: unreadable}, func() []store.Witnessed {
		return l.Backend.Witness(ctx, requests)
	})
}

// CatchUp sends a ping behind the notices that are on their way.
func (l *link) CatchUp(ctx context.Context) bool {
	pong := make(chan struct{})
	l.feed.send(func() { close(pong) })
	_ = mono.Wait(ctx, pong, storeTimeout)
	select {
	case <-pong:
		return true
	default:
		return false
	}
}

func (l *link) Acquire(ctx context.Context, cache string, claims []store.Claim) []store.Grant {
	claims = slices.Clone(claims)
	keys := keysOf(claims, func(c store.Claim) string { return c.Key })
	return exchangeEach(ctx, l, "acquire", keys, store.Grant{Reading: unreadable}, func() []store.Grant {
		return l.Backend.Acquire(ctx, cache, claims)
	})
}

var actionNames = map[store.Action]string{store.Renew: "renew", store.Fill: "fill", store.Release: "release", store.Discard: "discard"}

func (l *link) Settle(ctx context.Context, cache string, settlements []store.Settlement) []store.Settled {
	settlements = slices.Clone(settlements)
	keys := keysOf(settlements, func(s store.Settlement) string { return s.Key })
	return exchangeEach(ctx, l, "settle", keys, store.Settled{Err: store.ErrUnavailable}, func() []store.Settled {
		results := l.Backend.Settle(ctx, cache, settlements)
		for i, s := range settlements {
			if results[i].OK {
				l.world.log.note(l.process, keys[i:i+1], "store accepts the "+actionNames[s.Action])
			}
		}
		return results
	})
}

var errRefused = fmt.Errorf("%w: %w", store.ErrUnavailable, store.ErrRefused)

func (l *link) Invalidate(ctx context.Context, items []store.Invalidation, wantHistory bool) store.Receipt {
	w, items := l.world, slices.Clone(items)
	keys := keysOf(items, func(item store.Invalidation) string { return item.Key })
	if l.process >= firstRelayID && w.jam.holds() {
		_ = mono.Sleep(ctx, storeTimeout)
		return store.Receipt{Errs: slices.Repeat([]error{store.ErrUnavailable}, len(items))}
	}
	sent := w.log.now()
	receipt, err := exchange(ctx, l, "invalidate", keys, func() store.Receipt { return l.invalidateOrRefuse(ctx, items, wantHistory) })
	if err != nil {
		return store.Receipt{Errs: slices.Repeat([]error{err}, len(items))}
	}
	for i, item := range items {
		if !receipt.Failed(i) {
			w.db.acknowledge(item, sent)
		}
	}
	return receipt
}

func (l *link) invalidateOrRefuse(ctx context.Context, items []store.Invalidation, wantHistory bool) store.Receipt {
	var accepted []store.Invalidation
	errs := make([]error, len(items))
	for i, item := range items {
		if key, _ := strconv.Atoi(item.Key); l.world.refusals[key].holds() {
			errs[i] = errRefused
			l.world.log.note(l.process, []string{item.Key}, "store refuses the invalidation")
		} else {
			accepted = append(accepted, item)
		}
	}
	if l.world.sabotaged && l.dice.chance(0.2) {
		accepted = nil
	}
	receipt := l.Backend.Invalidate(ctx, accepted, wantHistory)
	if len(accepted) < len(items) {
		receipt.Errs = errs
	}
	return receipt
}

// Replicate is one more round trip if the store has replicas to wait for.
func (l *link) Replicate(ctx context.Context, items []store.Invalidation) error {
	if !l.world.plan.StrictReplicas {
		return nil
	}
	return tell(ctx, l, func() error { return l.Backend.Replicate(ctx, items) })
}

func (l *link) ClearRecent(ctx context.Context, age time.Duration) (int, error) {
	return ask(ctx, l, func() (int, error) {
		defer l.noteClear()
		return l.Backend.ClearRecent(ctx, age)
	})
}

func (l *link) Clear(ctx context.Context, cache string) error {
	return tell(ctx, l, func() error {
		defer l.noteClear()
		return l.Backend.Clear(ctx, cache)
	})
}

func (l *link) noteClear() {
	l.world.cleared.Store(true)
	l.world.log.loseMarker(checker.AllKeys)
}

func (l *link) Cleared(ctx context.Context, caches ...string) (bool, error) {
	caches = slices.Clone(caches)
	return ask(ctx, l, func() (bool, error) { return l.Backend.Cleared(ctx, caches...) })
}

func (l *link) Absent(ctx context.Context, cache string, keys []string, maxAge time.Duration) []bool {
	keys = slices.Clone(keys)
	return exchangeEach(ctx, l, "filter check", keys, false, func() []bool { return l.Backend.Absent(ctx, cache, keys, maxAge) })
}

func (l *link) FilterInfo(ctx context.Context, cache string) (store.FilterInfo, error) {
	return ask(ctx, l, func() (store.FilterInfo, error) { return l.Backend.FilterInfo(ctx, cache) })
}

func (l *link) BeginFilter(ctx context.Context, cache string, capacity int64, rate float64) (store.FilterBuild, error) {
	build, err := ask(ctx, l, func() (store.FilterBuild, error) { return l.Backend.BeginFilter(ctx, cache, capacity, rate) })
	if err != nil {
		return nil, err
	}
	return linkedBuild{l, build}, nil
}

func (l *link) Watermarks(ctx context.Context, source string, caches []string) ([]store.Watermark, error) {
	return ask(ctx, l, func() ([]store.Watermark, error) { return l.Backend.Watermarks(ctx, source, caches) })
}

func (l *link) Survey(ctx context.Context, source string) (store.Survey, error) {
	return ask(ctx, l, func() (store.Survey, error) { return l.Backend.Survey(ctx, source) })
}

func (l *link) Publish(ctx context.Context, source string, p store.Publication) error {
	return tell(ctx, l, func() error {
		if l.world.plan.MaxStaleness > 0 || l.world.plan.Filter {
			l.world.log.note(l.process, nil, "publishes the watermark "+(p.At.Sub(0)-epoch).String())
		}
		return l.Backend.Publish(ctx, source, p)
	})
}

func (l *link) RoundTrip() time.Duration { return l.world.plan.RoundTrip }

func (l *link) Available() bool { return !l.dead.Load() && l.downFor() == 0 }

// Answered gives the last heartbeat that got through.
func (l *link) Answered() mono.Instant {
	reached := mono.Now().Add(-max(l.cut.heldFor(), l.world.outage.heldFor()))
	return reached - reached%mono.Instant(heartbeat)
}

func (l *link) Listen(listener store.Listener) {
	l.feed = startFeed(l, listener)
	l.Backend.Listen(l.feed)
}

func (l *link) Follow() { l.feed.follow() }

func (l *link) Close() { l.feed.stop() }

type linkedBuild struct {
	link  *link
	build store.FilterBuild
}

func (b linkedBuild) Add(ctx context.Context, keys []string) error {
	keys = slices.Clone(keys)
	return tell(ctx, b.link, func() error { return b.build.Add(ctx, keys) })
}

func (b linkedBuild) Renew(ctx context.Context) error {
	return tell(ctx, b.link, func() error { return b.build.Renew(ctx) })
}

func (b linkedBuild) Commit(ctx context.Context) error {
	return tell(ctx, b.link, func() error { return b.build.Commit(ctx) })
}

func (b linkedBuild) Abort(ctx context.Context) error {
	return tell(ctx, b.link, func() error { return b.build.Abort(ctx) })
}
