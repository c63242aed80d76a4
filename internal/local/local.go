// Package local keeps decoded copies of entries in the process.
//
// Copies are found by typed key, but invalidations name a key's text, and can overtake a copy that
// is still on its way from the store. So nothing is deleted. A reader notes the version of its key's
// stripe before it asks the store, an invalidation raises that version, and a copy counts only
// while the version is the one noted. Keys that share a stripe cost each other a local miss.
package local

import (
	"hash/maphash"
	"math/bits"
	"sync/atomic"
	"unsafe"

	"github.com/maypok86/otter/v2"

	"github.com/seawall-go/seawall/internal/base/mono"
)

const (
	minStripes     = 1 << 16
	maxStripes     = 1 << 24
	stripesPerCopy = 4
)

// A Tier holds a bounded number of copies.
type Tier[K comparable, V any] struct {
	Versions
	copies *otter.Cache[K, held]
}

// Versions is the part of a Tier that knows keys only by their text.
type Versions struct {
	seed    maphash.Seed
	stripes []atomic.Uint32
	epoch   atomic.Uint32
}

// A Ticket records what a reader knew before it asked the store.
type Ticket struct {
	stamp
	At mono.Instant
}

type stamp struct {
	stripe         *atomic.Uint32
	version, epoch uint32
}

// held keeps the stamp outside the copy, so that a hit's two cache misses on them overlap.
type held struct {
	stamp
	// kept is the tier's *Copy[V]. With V in this type, otter would be compiled anew for each type of value that a
	// program caches, at some 2 s each.
	kept unsafe.Pointer
}

// A Copy is a value, or its absence. It is never modified.
type Copy[V any] struct {
	Life
	Found bool
	Value V
}

// A Life is a copy's times: the fill and the expiry of its entry, and the end of its own use.
type Life struct {
	FilledAt, FreshUntil, ServeUntil mono.Instant
	Guard                            Guard // nil without dependencies
}

// A Guard ends a copy's life when one of its dependencies is invalidated.
type Guard interface{ Holds(now mono.Instant) bool }

// New returns a tier for size copies.
func New[K comparable, V any](size int) *Tier[K, V] {
	stripes := max(min(size, maxStripes/stripesPerCopy)*stripesPerCopy, minStripes)
	return &Tier[K, V]{
		copies:   otter.Must(&otter.Options[K, held]{MaximumSize: size}),
		Versions: Versions{seed: maphash.MakeSeed(), stripes: make([]atomic.Uint32, 1<<bits.Len(uint(stripes-1)))},
	}
}

func (t *Versions) stripe(text string) *atomic.Uint32 {
	return &t.stripes[maphash.String(t.seed, text)&uint64(len(t.stripes)-1)]
}

// Ticket is taken before the store is asked for a key.
func (t *Versions) Ticket(text string) Ticket {
	stripe := t.stripe(text)
	return Ticket{stamp{stripe, stripe.Load(), t.epoch.Load()}, mono.Now()}
}

func (t *Versions) valid(s stamp) bool {
	return s.stripe.Load() == s.version && t.epoch.Load() == s.epoch
}

// Put keeps a copy, unless its key was dropped after its ticket was taken.
func (t *Tier[K, V]) Put(key K, ticket Ticket, c *Copy[V]) {
	if t.valid(ticket.stamp) {
		t.copies.Set(key, held{ticket.stamp, unsafe.Pointer(c)})
	}
}

// Get returns the key's copy, of any age, unless it has been dropped.
func (t *Tier[K, V]) Get(key K) *Copy[V] {
	if h, ok := t.copies.GetIfPresent(key); ok && t.valid(h.stamp) {
		return (*Copy[V])(h.kept)
	}
	return nil
}

// Drop voids the copy of a key, and any that is on its way. t may be nil.
func (t *Versions) Drop(text string) {
	if t != nil {
		t.stripe(text).Add(1)
	}
}

// DropAll voids every copy. t may be nil.
func (t *Versions) DropAll() {
	if t != nil {
		t.epoch.Add(1)
	}
}

// Close voids every copy and frees it.
func (t *Tier[K, V]) Close() {
	t.DropAll()
	t.copies.InvalidateAll()
}
