package hub

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/seawall-go/seawall/internal/base/async"
	"github.com/seawall-go/seawall/internal/base/mono"
	"github.com/seawall-go/seawall/internal/entry"
	"github.com/seawall-go/seawall/internal/store"
)

const (
	// MaxQueued bounds the failed invalidations that a hub remembers, and its second deletes.
	MaxQueued = 100_000

	retryInterval = 50 * time.Millisecond
	retryBatch    = 1000
	lastAttempt   = time.Second
)

type rowKey struct{ cache, key string }

// A failure is a failed invalidation. Its serial changes if the key fails again, so that a retry
// that was already on its way is not taken for that of the later write.
type failure struct {
	floor  entry.Version
	serial uint64
}

type delayed struct {
	item store.Invalidation
	due  mono.Instant
}

// A retrier repeats failed invalidations, and sends second deletes when they are due.
type retrier struct {
	hub     *Hub
	backlog atomic.Int64 // len(failed) + len(overflowed), for readers to skip the lock
	kick    chan struct{}
	halt    func()

	mu     sync.RWMutex
	serial uint64
	failed map[rowKey]failure
	// overflowed holds the caches that lost track of a key, and so must be cleared.
	overflowed map[string]uint64
	// later has a queue for each delay, so that every queue is in order of due time.
	later      map[time.Duration][]delayed
	laterCount int
	stopped    bool
}

func startRetrier(h *Hub) *retrier {
	r := &retrier{
		hub: h, kick: make(chan struct{}, 1),
		failed: map[rowKey]failure{}, overflowed: map[string]uint64{}, later: map[time.Duration][]delayed{},
	}
	r.halt = async.Start(context.Background(), r.run)
	return r
}

// Pending reports whether this process has an invalidation of the key still to deliver. Until it
// is delivered, what the store says of the key can't be believed.
func (h *Hub) Pending(cache, key string) bool {
	r := h.retry
	if r.backlog.Load() == 0 {
		return false
	}
	r.mu.RLock()
	defer r.mu.RUnlock()
	_, pending := r.failed[rowKey{cache, key}]
	return pending || r.overflowed[cache] != 0
}

// PendingFloor returns the floor of the invalidation that is pending for the key, if any.
func (h *Hub) PendingFloor(cache, key string) entry.Version {
	h.retry.mu.RLock()
	defer h.retry.mu.RUnlock()
	return h.retry.failed[rowKey{cache, key}].floor
}

// Backlog returns how many failed invalidations are queued.
func (h *Hub) Backlog() int { return int(h.retry.backlog.Load()) }

// InvalidateLater sends an invalidation after a delay. It reports false if the queue is full, or
// the hub is closed.
func (h *Hub) InvalidateLater(item store.Invalidation, delay time.Duration) bool {
	r := h.retry
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.laterCount >= MaxQueued || r.stopped {
		return false
	}
	r.laterCount++
	r.later[delay] = append(r.later[delay], delayed{item, mono.Now().Add(delay)})
	async.Nudge(r.kick)
	return true
}

func (r *retrier) add(item store.Invalidation) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.serial++
	row := rowKey{item.Cache, item.Key}
	if earlier, ok := r.failed[row]; ok || len(r.failed) < MaxQueued {
		r.failed[row] = failure{floor: earlier.floor.Max(item.Floor), serial: r.serial}
	} else {
		if r.overflowed[item.Cache] == 0 {
			r.hub.log.Warn("seawall: too many failed invalidations to remember; the cache is bypassed until it can be cleared",
				"cache", item.Cache, "limit", MaxQueued)
		}
		r.overflowed[item.Cache] = r.serial
	}
	r.recount()
	async.Nudge(r.kick)
}

func (r *retrier) recount() { r.backlog.Store(int64(len(r.failed) + len(r.overflowed))) }

func (r *retrier) run(ctx context.Context) {
	for {
		select {
		case <-r.kick:
		case <-ctx.Done():
			return
		}
		for busy := true; busy && mono.Sleep(ctx, retryInterval) == nil; {
			busy = r.flush(ctx, mono.Now())
		}
	}
}

// stop sends what is left, second deletes included: early is better than never.
func (r *retrier) stop() {
	r.mu.Lock()
	r.stopped = true
	r.mu.Unlock()
	r.halt()
	ctx, cancel := context.WithTimeout(context.Background(), lastAttempt)
	defer cancel()
	if r.flush(ctx, mono.Forever) {
		r.hub.log.Error("seawall: the store closed with invalidations undelivered; old values may last until their TTL. Invalidations made through package outbox would survive this",
			"count", r.backlog.Load())
	}
}

// flush sends what is due, and reports whether anything remains.
func (r *retrier) flush(ctx context.Context, now mono.Instant) (busy bool) {
	if due := r.takeDue(now); len(due) > 0 {
		r.hub.Invalidate(ctx, due, false)
	}
	for r.retryFailed(ctx) {
	}
	r.clearOverflowed(ctx)
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.backlog.Load() > 0 || r.laterCount > 0
}

func (r *retrier) takeDue(now mono.Instant) (due []store.Invalidation) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for delay, queue := range r.later {
		for len(queue) > 0 && queue[0].due <= now {
			due, queue = append(due, queue[0].item), queue[1:]
		}
		r.later[delay] = queue
		if len(queue) == 0 {
			delete(r.later, delay)
		}
	}
	r.laterCount -= len(due)
	return due
}

// retryFailed retries one batch, and reports whether another is worth sending at once.
func (r *retrier) retryFailed(ctx context.Context) bool {
	var items []store.Invalidation
	var serials []uint64
	r.mu.RLock()
	for row, f := range r.failed {
		items = append(items, store.Invalidation{Cache: row.cache, Key: row.key, Floor: f.floor})
		serials = append(serials, f.serial)
		if len(items) == retryBatch {
			break
		}
	}
	r.mu.RUnlock()
	if len(items) == 0 {
		return false
	}
	receipt := r.hub.Deliver(ctx, items, false)
	r.mu.Lock()
	defer r.mu.Unlock()
	for i, item := range items {
		if row := (rowKey{item.Cache, item.Key}); !receipt.Failed(i) && r.failed[row].serial == serials[i] {
			delete(r.failed, row)
		}
	}
	r.recount()
	return len(items) == retryBatch && (receipt.Errs == nil || slices.Contains(receipt.Errs, nil))
}

func (r *retrier) clearOverflowed(ctx context.Context) {
	r.mu.RLock()
	overflowed := maps.Clone(r.overflowed)
	r.mu.RUnlock()
	for cache, serial := range overflowed {
		if r.hub.Clear(ctx, cache) != nil {
			continue
		}
		r.mu.Lock()
		if r.overflowed[cache] == serial {
			delete(r.overflowed, cache)
			r.recount()
		}
		r.mu.Unlock()
	}
}
