package memstore

import (
	"context"
	"math/rand/v2"

	"github.com/seawall-go/seawall/internal/base/lists"
	"github.com/seawall-go/seawall/internal/base/mono"
	"github.com/seawall-go/seawall/internal/entry"
	"github.com/seawall-go/seawall/internal/store"
)

// Look implements store.Backend.
func (s *Store) Look(_ context.Context, refs []entry.Ref, _ int) []store.Reading {
	at := now()
	return lists.Map(refs, func(ref entry.Ref) store.Reading {
		return store.Reading{Data: s.get(rowKey{ref.Cache, ref.Key}, at).data, Now: at, Err: s.err()}
	})
}

// Witness implements store.Backend.
func (s *Store) Witness(_ context.Context, requests []store.WitnessRequest) []store.Witnessed {
	s.mu.Lock()
	defer s.mu.Unlock()
	return lists.Map(requests, func(r store.WitnessRequest) (answer store.Witnessed) {
		if answer.Err = s.err(); answer.Err != nil {
			return answer
		}
		row, at := rowKey{r.Cache, r.Key}, now()
		e, expires := s.current(row, at)
		made := e.Witness == entry.Witness{}
		if made {
			e.Witness = entry.NewWitness(s.nextStamp(micros()), uint16(rand.Uint32()))
		}
		if made || expires < at.Add(r.TTL) {
			s.put(row, e, max(expires, at.Add(r.TTL)))
		}
		answer.Data, answer.Now, answer.Followed = e.Encode(), at, true
		age := e.Witness.Age(micros() - 1) // first, so that a pause between the two clocks can only make it seem younger
		answer.Since = mono.Now().Add(-age)
		answer.Describe(s.markerTTL)
		return answer
	})
}

// CatchUp implements store.Backend. The listeners never lag.
func (s *Store) CatchUp(context.Context) bool { return s.err() == nil }
