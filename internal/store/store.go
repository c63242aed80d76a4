// Package store is the contract between Seawall and the place that keeps its entries.
// Package storetest holds every implementation to it.
//
// A request may be repeated, or arrive after its sender gave up, so every operation is safe to
// run twice and at any later time.
package store

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/seawall-go/seawall/internal/base/mono"
	"github.com/seawall-go/seawall/internal/entry"
)

// Errors that any operation may wrap.
var (
	ErrUnavailable = errors.New("seawall: store unavailable")
	ErrClosed      = errors.New("seawall: closed")
)

// ErrRefused is wrapped beside ErrUnavailable when a working server turned this request down, so
// that requests for other keys may succeed.
var ErrRefused = errors.New("seawall: request refused")

// DefaultMarkerTTL is how long an invalidation is remembered unless the store is told otherwise.
const DefaultMarkerTTL = 10 * time.Second

// A Backend keeps the entries, filters and watermarks of any number of caches. Each call returns
// by its context's deadline, and within a short timeout of its own for each round trip.
type Backend interface {
	Entries
	Witnesses
	Filters
	Sources

	// Listen adds a listener for the life of the backend.
	Listen(Listener)
	// Follow starts the calls to Listener.Drop, DropAll and Heard, which cost traffic.
	Follow()
	// JoinFleet records that an instance of a fleet is alive for ttl, and returns how many are.
	JoinFleet(ctx context.Context, fleet, instance string, ttl time.Duration) (int, error)
	// Available reports whether every server answered when it was last asked.
	Available() bool
	// Answered returns an instant since which every server has answered something, or zero.
	Answered() mono.Instant
	// RoundTrip returns how long the link to the nearest server takes at best, or zero if that is not known.
	RoundTrip() time.Duration
	// Traits returns what has been found out about the servers.
	Traits() Traits
	Close()
}

// Traits are the ways in which a service differs from a Redis that one runs oneself. docs/hosted.md has them.
type Traits struct {
	Hosted       bool  // its scripts can't see its failovers, which are inferred from heartbeats
	Sharded      bool  // it may have several shards behind one address
	ReplicaReads bool  // it may send a plain read to a replica, so entries are read by script
	Deaf         error // why a follower can't hear of invalidations
}

// ClosedConnectionHint explains a server that ends a connection without a word.
const ClosedConnectionHint = "the server closed the connection without an answer: it may want TLS, or be a proxy that lacks " +
	"HELLO and publish/subscribe, such as twemproxy, which Seawall can't use"

// Entries is the part of a Backend that keeps rows. A method that takes a slice answers each
// element at the same index, and each succeeds or fails on its own.
type Entries interface {
	// Read fetches entries with a request that is sent after the call begins.
	Read(ctx context.Context, cache string, keys []string) []Reading
	// Acquire looks again, and takes the lease of each entry that has nothing new to offer.
	Acquire(ctx context.Context, cache string, claims []Claim) []Grant
	// Settle renews, fills or releases leases.
	Settle(ctx context.Context, cache string, settlements []Settlement) []Settled
	// Invalidate replaces entries with markers, adds their keys to the filters and notifies the
	// listeners. With wantHistory, the receipt names the history that acknowledged them. A key that is
	// refused takes no other with it.
	Invalidate(ctx context.Context, items []Invalidation, wantHistory bool) Receipt
	// Replicate follows a strict write's Invalidate, and waits until as many replicas have that as the store is set to ask for.
	Replicate(ctx context.Context, items []Invalidation) error
	// Clear removes a cache's entries and filter. It notifies the listeners at its end and, unless it is one step, at its start.
	Clear(ctx context.Context, cache string) error
	// ClearRecent removes, in every cache, what may stem from a query in the last age: the entries that were filled
	// then, leases, floors, and the filters whose rebuild had not ended before. It has the listeners drop everything.
	ClearRecent(ctx context.Context, age time.Duration) (removed int, err error)
	// Cleared reports whether a Clear of any of the caches is under way, or ended less than a marker's time ago.
	Cleared(ctx context.Context, caches ...string) (bool, error)
	// Scan passes the keys of a cache to visit, in batches. A key may come twice.
	Scan(ctx context.Context, cache string, visit func(keys []string) error) error
}

// A Reading is an entry as it was stored.
type Reading struct {
	Data []byte     // nil if there is none; must not be modified
	Now  entry.Time // the store's clock, or slightly later
	Err  error
}

// A Claim asks for a lease.
type Claim struct {
	Key   string
	Token entry.Token
	// Seen is content that the claimant has looked at and wants to replace.
	Seen entry.FillID
	TTL  time.Duration
	// Strict says that the claimant fills only if it then passes the key's lock.
	Strict bool
	// Waiting says that another load had the lease, so the answer may well be its entry, of any size.
	Waiting bool
}

// GrantStatus is the answer to a Claim.
type GrantStatus byte

// The answers to a Claim. The values are those of redisstore/lua/acquire.lua.
const (
	Granted GrantStatus = iota + 1 // the lease is the claimant's
	Held                           // another load has the lease, and will wake the listeners
	Present                        // the entry has content other than Claim.Seen
)

// A Grant answers a Claim. Only when the status is Present does Data include the content.
type Grant struct {
	Reading
	Status GrantStatus
}

// An Action is what to do with a lease.
type Action byte

// The actions. The values are those of redisstore/lua/settle.lua.
const (
	Renew   Action = iota + 1
	Fill           // store the content and end the lease
	Release        // end the lease, keeping any earlier content
	Discard        // end the lease, and remove any earlier content
)

// A Settlement acts on a lease, if the entry still has it.
type Settlement struct {
	Key    string
	Lease  entry.LeaseID
	Action Action
	// TTL is the lease's new life for Renew, and the entry's for Fill.
	TTL     time.Duration
	Content entry.Content
	// KeepMarker makes a live marker outlast a Fill, for a cache that reads replicas.
	KeepMarker bool
}

// Settled answers a Settlement.
type Settled struct {
	OK      bool // the lease was still in force
	Awaited bool // it was renewed, and another load waits for it
	Err     error
}

// An Invalidation names a changed row.
type Invalidation struct {
	Cache, Key string
	Floor      entry.Version
	// KeepStrictLease spares a lease whose Claim was Strict.
	KeepStrictLease bool
}

// A Receipt answers a list of invalidations.
type Receipt struct {
	// History acknowledged every item that did not fail. It is Unknown if the primaries are changing.
	History History
	// Errs is nil if all succeeded, and otherwise has an element for each item.
	Errs []error
}

// Err returns the first failure.
func (r Receipt) Err() error { return cmp.Or(r.Errs...) }

// Failed reports whether item i failed.
func (r Receipt) Failed(i int) bool { return r.Errs != nil && r.Errs[i] != nil }

// A Listener hears of changes made by any process. Its methods must not block.
type Listener interface {
	// Wake says that an awaited lease has ended. It may be lost.
	Wake(cache, key string)
	// Drop says that a key was invalidated.
	Drop(cache, key string)
	// DropAll says that a cache was cleared or, if cache is empty, that drops may have been missed.
	DropAll(cache string)
	// Heard says that every invalidation before the instant has been passed on. Zero means that
	// the link is down.
	Heard(mono.Instant)
}
