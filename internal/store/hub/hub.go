// Package hub holds what one process shares for one store: the caches that listen to it, and the
// invalidations that it has yet to accept.
package hub

import (
	"context"
	"log/slog"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/seawall-go/seawall/internal/base/mono"
	"github.com/seawall-go/seawall/internal/entry"
	"github.com/seawall-go/seawall/internal/store"
)

// Sealed is what makes a type a seawall.Store. Only a type that embeds a Handle has it.
type Sealed interface{ hub() *Hub }

// A Handle carries a Hub through the public API.
type Handle struct{ h *Hub }

func (h Handle) hub() *Hub { return h.h }

// None stands for no store, in the config of an outbox that is opened only to work on its tables.
type None struct{ Handle }

// Of returns the hub behind a store. It is nil if the store is, or was not made by its constructor.
func Of(s Sealed) *Hub {
	if v := reflect.ValueOf(s); !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil() {
		return nil
	}
	return s.hub()
}

// A Watcher is a cache that wants to hear of changes to its keys. Its methods must not block.
type Watcher interface {
	Wake(key string)
	Drop(key string)
	DropAll()
}

type backend = store.Backend

// A Hub is one process's access to a Backend, and has its methods. It adds to those that invalidate, so that
// the caches of this process have followed them by the time they return. There is no way round that.
type Hub struct {
	backend

	log   *slog.Logger
	heard mono.Atomic
	retry *retrier

	notices notices

	mu           sync.RWMutex
	watchers     map[string][]Watcher
	descriptions map[string]Description

	pollersMu sync.Mutex
	pollers   map[string]*poller // by source

	closing sync.Once
}

// New returns a hub that owns the backend.
func New(b store.Backend, log *slog.Logger) *Hub {
	h := &Hub{backend: b, log: log, watchers: map[string][]Watcher{}, descriptions: map[string]Description{}, pollers: map[string]*poller{}}
	h.retry = startRetrier(h)
	b.Listen((*listener)(h))
	return h
}

// Handle returns the hub in the form that the public API passes around.
func (h *Hub) Handle() Handle { return Handle{h} }

// Close makes a last attempt at the queued invalidations, and closes the backend.
func (h *Hub) Close() {
	h.closing.Do(func() {
		h.retry.stop()
		h.backend.Close()
	})
}

// Watch passes the changes of a cache to w until the returned function is called.
func (h *Hub) Watch(cache string, w Watcher) (stop func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.watchers[cache] = append(h.watchers[cache], w)
	return func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.watchers[cache] = slices.DeleteFunc(h.watchers[cache], func(other Watcher) bool { return other == w })
		if len(h.watchers[cache]) == 0 {
			delete(h.watchers, cache)
		}
	}
}

// Heard returns the instant up to which watchers have been told of every invalidation.
func (h *Hub) Heard() mono.Instant { return h.heard.Load() }

// Deliver sends invalidations once, and leaves the failures to the caller.
func (h *Hub) Deliver(ctx context.Context, items []store.Invalidation, wantHistory bool) store.Receipt {
	receipt := h.backend.Invalidate(ctx, items, wantHistory)
	h.drop(items)
	return receipt
}

// Invalidate sends invalidations. Those that fail are retried in the background, and Pending
// reports them meanwhile.
func (h *Hub) Invalidate(ctx context.Context, items []store.Invalidation, wantHistory bool) store.Receipt {
	receipt := h.backend.Invalidate(ctx, items, wantHistory)
	for i, item := range items {
		if receipt.Failed(i) {
			h.retry.add(item)
		}
	}
	h.drop(items)
	return receipt
}

// Clear empties a cache.
func (h *Hub) Clear(ctx context.Context, cache string) error {
	defer (*listener)(h).DropAll(cache)
	return h.backend.Clear(ctx, cache)
}

// ClearRecent removes what is younger than age.
func (h *Hub) ClearRecent(ctx context.Context, age time.Duration) (removed int, err error) {
	defer (*listener)(h).DropAll("")
	return h.backend.ClearRecent(ctx, age)
}

// drop must come after the store has answered: a copy taken before that could be of the old value.
func (h *Hub) drop(items []store.Invalidation) {
	for _, item := range items {
		(*listener)(h).Drop(item.Cache, item.Key)
	}
}

// listener is the Hub as its backend sees it.
type listener Hub

func (l *listener) each(cache string, do func(Watcher)) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	for _, w := range l.watchers[cache] {
		do(w)
	}
}

func (l *listener) Wake(cache, key string) { l.each(cache, func(w Watcher) { w.Wake(key) }) }

func (l *listener) Drop(cache, key string) {
	l.notices.record(func() uint64 { return rowStripe(entry.Ref{Cache: cache, Key: key}) })
	l.each(cache, func(w Watcher) { w.Drop(key) })
}

func (l *listener) DropAll(cache string) {
	if cache != "" {
		l.notices.record(func() uint64 { return cacheStripe(cache) })
		l.each(cache, Watcher.DropAll)
		return
	}
	l.notices.record(nil)
	l.mu.RLock()
	defer l.mu.RUnlock()
	for _, watchers := range l.watchers {
		for _, w := range watchers {
			w.DropAll()
		}
	}
}

func (l *listener) Heard(at mono.Instant) { l.heard.Store(at) }

// StartWitness begins a call of Witness, which can then share a round trip with the caller's next request.
func (h *Hub) StartWitness(ctx context.Context, requests []store.WitnessRequest) (wait func() []store.Witnessed) {
	if s, ok := h.backend.(store.WitnessStarter); ok {
		return s.StartWitness(ctx, requests)
	}
	answers := make(chan []store.Witnessed, 1)
	go func() { answers <- h.Witness(ctx, requests) }()
	return func() []store.Witnessed { return <-answers }
}
