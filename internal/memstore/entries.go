package memstore

import (
	"context"
	"slices"

	"github.com/seawall-go/seawall/internal/base/lists"
	"github.com/seawall-go/seawall/internal/entry"
	"github.com/seawall-go/seawall/internal/store"
)

func (s *Store) get(row rowKey, at entry.Time) record {
	if r, ok := s.records.GetIfPresent(row); ok && at < r.expires {
		return r
	}
	return record{}
}

// current returns what is in force of a row's entry, and when the record expires.
func (s *Store) current(row rowKey, at entry.Time) (entry.Entry, entry.Time) {
	r := s.get(row, at)
	e, err := entry.Parse(r.data)
	if err != nil {
		return entry.Entry{}, 0
	}
	if !e.Lease.Live(at) {
		e.Lease = entry.Lease{}
	}
	if !e.Marker.Live(at) {
		e.Marker = entry.Marker{}
	}
	return e, r.expires
}

// put stores an entry for as long as any part of it lasts. Its content and its witness last until expires.
func (s *Store) put(row rowKey, e entry.Entry, expires entry.Time) {
	if e.Kind() == entry.Missing {
		s.records.Invalidate(row)
		return
	}
	r := record{data: e.Encode(), expires: max(e.Lease.Until, e.Marker.Until)}
	lasting := e.Content.Kind() != entry.Missing || e.Witness != entry.Witness{}
	if lasting {
		r.expires = max(r.expires, expires)
	}
	if !lasting || e.Kind() == entry.Leased && e.Lease.Until != 0 {
		if r.pinned = r.size(row) <= s.pinRoom.Load(); r.pinned {
			s.pinRoom.Add(-r.size(row))
		}
	}
	s.records.Set(row, r)
}

func (s *Store) wake(row rowKey, ended entry.Lease) {
	if ended.Awaited {
		for _, l := range s.listeners {
			l.Wake(row.cache, row.key)
		}
	}
}

// Read implements store.Backend.
func (s *Store) Read(_ context.Context, cache string, keys []string) []store.Reading {
	at := now()
	return lists.Map(keys, func(key string) store.Reading {
		return store.Reading{Data: s.get(rowKey{cache, key}, at).data, Now: at, Err: s.err()}
	})
}

// Acquire implements store.Backend.
func (s *Store) Acquire(_ context.Context, cache string, claims []store.Claim) []store.Grant {
	s.mu.Lock()
	defer s.mu.Unlock()
	grants := make([]store.Grant, len(claims))
	for i, claim := range claims {
		if grants[i].Err = s.err(); grants[i].Err == nil {
			grants[i] = s.acquire(rowKey{cache, claim.Key}, claim, micros())
		}
	}
	return grants
}

func (s *Store) acquire(row rowKey, claim store.Claim, atMicros int64) store.Grant {
	at := entry.Time(atMicros / 1000) // one reading of the clock dates both ends of a lease
	e, expires := s.current(row, at)
	status := store.Granted
	switch {
	case e.Content.Kind() != entry.Missing && e.FillID() != claim.Seen:
		return store.Grant{Status: store.Present, Reading: store.Reading{Data: e.Encode(), Now: at}}
	case e.Lease.Until == 0:
		e.Lease = entry.Lease{ID: entry.NewLeaseID(claim.Token, s.nextStamp(atMicros)), Until: at.Add(claim.TTL)}
		if claim.Strict {
			e.Lease.ID = e.Lease.ID.AsStrict()
		}
		s.put(row, e, expires)
	case e.Lease.ID.Token() != claim.Token:
		status = store.Held
		if !e.Lease.Awaited {
			e.Lease.Awaited = true
			s.put(row, e, expires)
		}
	}
	e.Content = entry.Content{}
	return store.Grant{Status: status, Reading: store.Reading{Data: e.Encode(), Now: at}}
}

// Settle implements store.Backend.
func (s *Store) Settle(_ context.Context, cache string, settlements []store.Settlement) []store.Settled {
	s.mu.Lock()
	defer s.mu.Unlock()
	return lists.Map(settlements, func(settlement store.Settlement) store.Settled {
		return s.settle(rowKey{cache, settlement.Key}, settlement, now())
	})
}

func (s *Store) settle(row rowKey, settlement store.Settlement, at entry.Time) store.Settled {
	e, expires := s.current(row, at)
	lease := e.Lease
	if lease.Until == 0 || lease.ID.Token() != settlement.Lease.Token() {
		return store.Settled{Err: s.err()}
	}
	owned := lease.ID == settlement.Lease
	e.Lease = entry.Lease{}
	switch {
	case !owned: // a late copy of the claim made this lease, and no load will ever use it
	case settlement.Action == store.Renew:
		e.Lease, lease.Awaited = lease, false
		e.Lease.Until = at.Add(settlement.TTL)
	case settlement.Action == store.Fill:
		if e.Witness == (entry.Witness{}) {
			expires = 0
		}
		e.Content, e.FilledAt, expires = settlement.Content, at, max(expires, at.Add(settlement.TTL))
		if !settlement.KeepMarker {
			e.Marker = entry.Marker{}
		}
	case settlement.Action == store.Discard:
		e.Content = entry.Content{}
	}
	s.put(row, e, expires)
	s.wake(row, lease)
	return store.Settled{OK: owned, Awaited: e.Lease.Awaited, Err: s.err()}
}

// Invalidate implements store.Backend.
func (s *Store) Invalidate(_ context.Context, items []store.Invalidation, _ bool) store.Receipt {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.err(); err != nil {
		return store.Receipt{Errs: slices.Repeat([]error{err}, len(items))}
	}
	for _, item := range items {
		row, at := rowKey{item.Cache, item.Key}, now()
		e, _ := s.current(row, at)
		left := entry.Entry{Marker: entry.Marker{
			Until: max(e.Marker.Until, at.Add(s.markerTTL)),
			Floor: e.Marker.Floor.Max(item.Floor),
		}}
		if item.KeepStrictLease && e.Lease.ID.Strict() {
			left.Lease, e.Lease = e.Lease, entry.Lease{}
		}
		s.put(row, left, 0)
		s.addToFilters(item.Cache, item.Key)
		s.wake(row, e.Lease)
		for _, l := range s.listeners {
			l.Drop(item.Cache, item.Key)
		}
	}
	return store.Receipt{History: s.history}
}
