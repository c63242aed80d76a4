package storetest

import (
	"crypto/rand"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/seawall-go/seawall/internal/base/lists"
	"github.com/seawall-go/seawall/internal/entry"
	"github.com/seawall-go/seawall/internal/store"
	"github.com/seawall-go/seawall/internal/testing/testserver"
)

// What a Driver uses unless it is told otherwise.
const (
	Cache    = "c"
	Source   = "s"
	Database = "db"
	Schema   = entry.Schema(0x0123456789abcdef)

	// Long outlasts any test, and Short is waited out.
	Long  = time.Hour
	Short = 30 * time.Millisecond
)

// A Driver works one cache of a backend, and fails its test at any error.
type Driver struct {
	*testing.T
	store.Backend
	Cache string
}

// Drive returns a driver for the cache named Cache.
func Drive(t *testing.T, b store.Backend) Driver { return Driver{t, b, Cache} }

// In returns a driver for another cache.
func (d Driver) In(cache string) Driver { return Driver{d.T, d.Backend, cache} }

// Must fails the test if there is an error.
func (d Driver) Must(err error) {
	d.Helper()
	if err != nil {
		d.Fatal(err)
	}
}

// Is fails the test unless err wraps want.
func (d Driver) Is(err, want error) {
	d.Helper()
	if !errors.Is(err, want) {
		d.Fatalf("got error %v, want %v", err, want)
	}
}

// Equal fails the test unless the two are deeply equal.
func (d Driver) Equal(what string, got, want any) {
	d.Helper()
	if !reflect.DeepEqual(got, want) {
		d.Fatalf("%s: got %.500s, want %.500s", what, fmt.Sprintf("%+v", got), fmt.Sprintf("%+v", want))
	}
}

// Eventually polls cond until it holds, or fails the test.
func (d Driver) Eventually(what string, cond func() bool) {
	d.Helper()
	testserver.Eventually(d.T, what, cond)
}

// Keys returns n keys that begin with stem.
func Keys(stem string, n int) []string {
	keys := make([]string, n)
	for i := range keys {
		keys[i] = fmt.Sprint(stem, i)
	}
	return keys
}

// NewClaim returns the claim of a new load, for the longest lease.
func NewClaim(key string) store.Claim {
	claim := store.Claim{Key: key, TTL: entry.MaxLeaseTTL}
	_, _ = rand.Read(claim.Token[:])
	return claim
}

// NewFill returns the settlement that stores a value.
func NewFill(key string, lease entry.LeaseID, payload string) store.Settlement {
	content := entry.NewContent(entry.Value, Schema, Long, entry.Version{}, []byte(payload))
	return store.Settlement{Key: key, Lease: lease, Action: store.Fill, TTL: Long, Content: content}
}

func (d Driver) parse(r store.Reading) entry.Entry {
	d.Helper()
	d.Must(r.Err)
	if r.Data == nil {
		return entry.Entry{}
	}
	e, err := entry.Parse(r.Data)
	d.Must(err)
	return e
}

// Entry reads a key.
func (d Driver) Entry(key string) entry.Entry {
	d.Helper()
	return d.parse(d.Read(d.Context(), d.Cache, []string{key})[0])
}

// Values reads the keys' payloads, which are empty for entries without content.
func (d Driver) Values(keys ...string) []string {
	d.Helper()
	values := make([]string, len(keys))
	for i, reading := range d.Read(d.Context(), d.Cache, keys) {
		if content := d.parse(reading).Content; content.Kind() != entry.Missing {
			d.Must(content.Check(Schema))
			values[i] = string(content.Payload())
		}
	}
	return values
}

// Holds checks one key's payload.
func (d Driver) Holds(key, want string) {
	d.Helper()
	d.Equal(fmt.Sprintf("the value of %.40q", key), d.Values(key)[0], want)
}

// HoldsNone checks that none of the keys has content.
func (d Driver) HoldsNone(keys ...string) {
	d.Helper()
	d.Equal("values", d.Values(keys...), make([]string, len(keys)))
}

// Ask sends a claim, and checks the status of the answer.
func (d Driver) Ask(claim store.Claim, want store.GrantStatus) entry.Entry {
	d.Helper()
	grant := d.Acquire(d.Context(), d.Cache, []store.Claim{claim})[0]
	e := d.parse(grant.Reading)
	d.Equal("the grant's status", grant.Status, want)
	return e
}

// Lease takes a key's lease, over any content that it has.
func (d Driver) Lease(key string) entry.LeaseID {
	d.Helper()
	claim := NewClaim(key)
	claim.Seen = d.Entry(key).FillID()
	return d.Ask(claim, store.Granted).Lease.ID
}

// Apply sends a settlement, and checks whether the lease was in force.
func (d Driver) Apply(s store.Settlement, want bool) {
	d.Helper()
	got := d.Settle(d.Context(), d.Cache, []store.Settlement{s})[0]
	d.Must(got.Err)
	d.Equal("the lease was in force", got.OK, want)
}

// Fill leases and fills the keys in one batch, each with "v" and its own text.
func (d Driver) Fill(keys ...string) {
	d.Helper()
	claims, fills := lists.Map(keys, NewClaim), make([]store.Settlement, len(keys))
	for i, grant := range d.Acquire(d.Context(), d.Cache, claims) {
		fills[i] = NewFill(keys[i], d.parse(grant.Reading).Lease.ID, "v"+keys[i])
	}
	d.Equal("the fills", d.Settle(d.Context(), d.Cache, fills), slices.Repeat([]store.Settled{{OK: true}}, len(keys)))
}

// Filled checks that the keys hold what Fill gave them.
func (d Driver) Filled(keys ...string) {
	d.Helper()
	for i, value := range d.Values(keys...) {
		d.Equal("the value", value, "v"+keys[i])
	}
}

// Send invalidates keys, and leaves the outcome to the caller.
func (d Driver) Send(keys ...string) store.Receipt {
	items := lists.Map(keys, func(key string) store.Invalidation { return store.Invalidation{Cache: d.Cache, Key: key} })
	return d.Invalidate(d.Context(), items, true)
}

// Drop invalidates keys.
func (d Driver) Drop(keys ...string) {
	d.Helper()
	d.Must(d.Send(keys...).Err())
}

// Floor invalidates a key with a version.
func (d Driver) Floor(key string, n int64) {
	d.Helper()
	item := store.Invalidation{Cache: d.Cache, Key: key, Floor: entry.Version{N: n, Valid: true}}
	d.Must(d.Invalidate(d.Context(), []store.Invalidation{item}, false).Err())
}

// Begin registers a filter whose false positives are too rare for a test to meet, and adds keys to it.
func (d Driver) Begin(keys ...string) store.FilterBuild {
	d.Helper()
	build, err := d.BeginFilter(d.Context(), d.Cache, 1000, 1e-9)
	d.Must(err)
	d.Must(build.Add(d.Context(), keys))
	return build
}

// Build puts a filter of the keys in force, and checks that it refuses another.
func (d Driver) Build(keys ...string) {
	d.Helper()
	d.Must(d.Begin(keys...).Commit(d.Context()))
	d.Equal("keys refused by the new filter", d.Refused("never added"), 1)
}

// Refused returns how many of the keys the filter says are absent.
func (d Driver) Refused(keys ...string) (n int) {
	for _, absent := range d.Absent(d.Context(), d.Cache, keys, Long) {
		if absent {
			n++
		}
	}
	return n
}

// Admits checks that the filter refuses none of the keys.
func (d Driver) Admits(keys ...string) {
	d.Helper()
	d.Equal("keys wrongly refused", d.Refused(keys...), 0)
}

// Info describes the filter.
func (d Driver) Info() store.FilterInfo {
	d.Helper()
	info, err := d.FilterInfo(d.Context(), d.Cache)
	d.Must(err)
	return info
}

// Look surveys Source, and tries again for as long as the store returns an error.
func (d Driver) Look() (survey store.Survey) {
	d.Helper()
	d.Eventually("a survey", func() bool {
		var err error
		survey, err = d.Survey(d.Context(), Source)
		return err == nil
	})
	return survey
}

// PublishNow publishes the present as Source's watermark.
func (d Driver) PublishNow(position int64, held ...string) store.Publication {
	d.Helper()
	survey := d.Look()
	p := store.Publication{Database: Database, History: survey.History, At: survey.Now, Held: held, Position: position}
	d.Must(d.Publish(d.Context(), Source, p))
	return p
}

// Mark returns Source's watermark for the cache.
func (d Driver) Mark() store.Watermark {
	d.Helper()
	marks, err := d.Watermarks(d.Context(), Source, []string{d.Cache})
	d.Must(err)
	return marks[0]
}
