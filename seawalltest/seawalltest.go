// Package seawalltest helps an application to test its use of Seawall, without a Redis.
package seawalltest

import (
	"errors"
	"log/slog"
	"slices"
	"testing"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/internal/memstore"
	"github.com/seawall-go/seawall/internal/store"
	"github.com/seawall-go/seawall/internal/store/hub"
	"github.com/seawall-go/seawall/internal/value"
)

type handle = hub.Handle

// A Store is a seawall.Store in memory that records its invalidations, and can play an outage.
type Store struct {
	handle
	t       testing.TB
	backend *backend
}

// NewStore returns an empty store, which is closed when the test ends.
func NewStore(t testing.TB) *Store {
	b := &backend{Backend: memstore.New(64<<20, store.DefaultMarkerTTL)}
	h := hub.New(b, slog.New(slog.DiscardHandler))
	t.Cleanup(h.Close)
	return &Store{h.Handle(), t, b}
}

// Invalidated returns what has been invalidated since the last call, by any cache, outbox or relay on the store.
// Each row is there once, in the order of its first invalidation, with only its Cache and Key set.
func (s *Store) Invalidated() []seawall.Ref {
	s.backend.mu.Lock()
	defer s.backend.mu.Unlock()
	refs := s.backend.invalidated
	s.backend.invalidated, s.backend.seen = nil, nil
	return refs
}

// WantInvalidated fails the test unless Invalidated returns these rows, in any order, and no others.
func (s *Store) WantInvalidated(refs ...seawall.Ref) {
	s.t.Helper()
	got := s.Invalidated()
	report := func(format string, these, others []seawall.Ref) {
		s.t.Helper()
		for _, ref := range these {
			if !slices.ContainsFunc(others, func(other seawall.Ref) bool { return other.Cache == ref.Cache && other.Key == ref.Key }) {
				s.t.Errorf(format, ref.Key, ref.Cache)
			}
		}
	}
	report("key %q of cache %q was not invalidated", refs, got)
	report("key %q of cache %q was invalidated, and was not expected to be", got, refs)
}

// Outage makes the store act as a Redis that refuses connections, until end is called. It keeps its entries. Reads
// go to the origin, Invalidate fails and is retried in the background, and local tiers stop answering.
func (s *Store) Outage() (end func()) {
	s.backend.setDown(true)
	return func() { s.backend.setDown(false) }
}

// CheckCodec fails the test if a hit on any of the values would differ from it, or would lack a field that holds
// data and is not among cfg.OmittedFields. Of cfg it reads only that and Codec.
func CheckCodec[K comparable, V any](t testing.TB, cfg seawall.Config[K, V], values ...V) {
	t.Helper()
	if len(values) == 0 {
		t.Error("CheckCodec was given no value to check")
	}
	if cfg.Codec == nil {
		cfg.Codec = value.NewJSON[V]()
	}
	for i, v := range values {
		_, loss, err := value.Encode[V](cfg.Codec, v, cfg.OmittedFields)
		if loss.Changed {
			err = errors.Join(err, value.ChangedError[V](loss.Path))
		}
		for _, path := range loss.Hidden {
			err = errors.Join(err, value.HiddenError[V](path))
		}
		if err != nil {
			t.Errorf("value %d: %v", i, err)
		}
	}
}
