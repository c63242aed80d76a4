// Package memstore is the in-process store. It keeps the same encoded entries as Redis does, so a
// cache runs the same code on both.
package memstore

import (
	"context"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/maypok86/otter/v2"

	"github.com/seawall-go/seawall/internal/base/mono"
	"github.com/seawall-go/seawall/internal/entry"
	"github.com/seawall-go/seawall/internal/store"
)

const (
	// recordOverhead is roughly what a record costs beyond its bytes.
	recordOverhead = 200
	// One part in pinnedShare of the memory keeps leases and markers from eviction. A full cache
	// favours what has been read often, and would turn them away as soon as they were written.
	pinnedShare = 8
)

type rowKey struct{ cache, key string }

type record struct {
	data    []byte
	expires entry.Time
	pinned  bool
}

func (r record) size(row rowKey) int64 { return recordOverhead + int64(len(row.key)+cap(r.data)) }

// Store is a store.Backend in memory.
type Store struct {
	markerTTL time.Duration
	history   store.History
	records   *otter.Cache[rowKey, record]
	closed    atomic.Bool
	pinRoom   *atomic.Int64

	// mu makes each change atomic, as Redis's single thread does. Reads of records go without it.
	mu        sync.Mutex
	stamp     uint64
	listeners []store.Listener
	cleared   map[string]entry.Time
	filters   map[string]*filters
	sources   map[string]*source
	fleets    map[string]map[string]entry.Time
}

var _ store.Backend = (*Store)(nil)

// New returns a store whose entries take at most about maxBytes.
func New(maxBytes int64, markerTTL time.Duration) *Store {
	pinRoom := new(atomic.Int64)
	pinRoom.Store(maxBytes / pinnedShare)
	return &Store{
		pinRoom:   pinRoom,
		markerTTL: markerTTL,
		history:   store.MinHistory + store.History(rand.Int64N(1<<62)),
		records: otter.Must(&otter.Options[rowKey, record]{
			MaximumWeight: uint64(maxBytes - pinRoom.Load()),
			Weigher: func(k rowKey, r record) uint32 {
				if r.pinned {
					return 0 // which otter never evicts
				}
				return uint32(min(r.size(k), math.MaxUint32))
			},
			OnAtomicDeletion: func(e otter.DeletionEvent[rowKey, record]) {
				if e.Value.pinned {
					pinRoom.Add(e.Value.size(e.Key))
				}
			},
			ExpiryCalculator: otter.ExpiryWritingFunc(func(e otter.Entry[rowKey, record]) time.Duration {
				return max(e.Value.expires.Sub(now()), 0) + time.Millisecond
			}),
			// Evicting on the writer's goroutine keeps the bound strict, and leaves nothing to stop.
			Executor: func(task func()) { task() },
		}),
		cleared: map[string]entry.Time{},
		filters: map[string]*filters{},
		sources: map[string]*source{},
		fleets:  map[string]map[string]entry.Time{},
	}
}

func now() entry.Time { return entry.Time(time.Duration(mono.Now()).Milliseconds()) }

func micros() int64 { return time.Duration(mono.Now()).Microseconds() }

// nextStamp is a time in microseconds, made to rise at each call. It is called with the mutex held.
func (s *Store) nextStamp(atMicros int64) uint64 {
	s.stamp = max(s.stamp+1, uint64(atMicros))
	return s.stamp
}

func (s *Store) err() error {
	if s.closed.Load() {
		return store.ErrClosed
	}
	return nil
}

// Available implements store.Backend.
func (s *Store) Available() bool { return !s.closed.Load() }

// Answered implements store.Backend.
func (s *Store) Answered() mono.Instant { return mono.Now() }

// RoundTrip implements store.Backend.
func (s *Store) RoundTrip() time.Duration { return 0 }

// Traits implements store.Backend.
func (s *Store) Traits() store.Traits { return store.Traits{} }

// Close implements store.Backend.
func (s *Store) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed.Store(true)
	for _, l := range s.listeners {
		l.Heard(0)
	}
	s.records.InvalidateAll()
	s.records.StopAllGoroutines()
}

// Listen implements store.Backend. Listeners are called in step with each change, so they never lag.
func (s *Store) Listen(l store.Listener) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.listeners = append(s.listeners, l)
	l.Heard(mono.Forever)
}

// Follow implements store.Backend.
func (s *Store) Follow() {}

// JoinFleet implements store.Backend.
func (s *Store) JoinFleet(_ context.Context, fleet, instance string, ttl time.Duration) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.fleets[fleet] == nil {
		s.fleets[fleet] = map[string]entry.Time{}
	}
	instances, at := s.fleets[fleet], now()
	instances[instance] = at.Add(ttl)
	maps.DeleteFunc(instances, func(_ string, until entry.Time) bool { return until <= at })
	return len(instances), s.err()
}

// Clear implements store.Backend.
func (s *Store) Clear(_ context.Context, cache string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cleared[cache] = now().Add(s.markerTTL)
	delete(s.filters, cache)
	for _, key := range s.keys(cache) {
		s.records.Invalidate(rowKey{cache, key})
	}
	for _, l := range s.listeners {
		l.DropAll(cache)
	}
	return s.err()
}

// Replicate implements store.Backend. There are no replicas.
func (s *Store) Replicate(context.Context, []store.Invalidation) error { return nil }

// ClearRecent implements store.Backend.
func (s *Store) ClearRecent(_ context.Context, age time.Duration) (removed int, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	at := now()
	since := at.Add(-age)
	maps.DeleteFunc(s.filters, func(_ string, f *filters) bool { return f.live == nil || f.next != nil || f.live.ended >= since })
	for _, row := range slices.Collect(s.records.Keys()) {
		if e, _ := s.current(row, at); e.KnowsOfWritesSince(since) {
			s.records.Invalidate(row)
			s.cleared[row.cache] = at.Add(s.markerTTL)
			removed++
		}
	}
	for _, l := range s.listeners {
		l.DropAll("")
	}
	return removed, s.err()
}

// Cleared implements store.Backend.
func (s *Store) Cleared(_ context.Context, caches ...string) (bool, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.ContainsFunc(caches, func(cache string) bool { return now() < s.cleared[cache] }), s.err()
}

// Scan implements store.Backend.
func (s *Store) Scan(_ context.Context, cache string, visit func([]string) error) error {
	for keys := range slices.Chunk(s.keys(cache), 1000) {
		if err := visit(keys); err != nil {
			return err
		}
	}
	return s.err()
}

func (s *Store) keys(cache string) (keys []string) {
	for row := range s.records.Keys() {
		if row.cache == cache {
			keys = append(keys, row.key)
		}
	}
	return keys
}

// Put stores any bytes as an entry, or removes the entry if data is nil. Tests play damage and
// eviction with it, and the drill plain cache-aside.
func (s *Store) Put(cache, key string, data []byte, ttl time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if data == nil {
		s.records.Invalidate(rowKey{cache, key})
		return
	}
	s.records.Set(rowKey{cache, key}, record{data: data, expires: now().Add(ttl)})
}
