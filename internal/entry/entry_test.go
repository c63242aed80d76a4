package entry_test

import (
	"bytes"
	"encoding/hex"
	"errors"
	"math"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/seawall-go/seawall/internal/entry"
)

const at = entry.Time(1_800_000_000_000)

var (
	schema = entry.NamedSchema("golden")
	lease  = entry.Lease{ID: entry.LeaseID([]byte("token-token-stamp---")), Until: at + 1000}
	floor  = entry.Marker{Until: at + 10_000, Floor: version(-2)}
	value  = entry.NewContent(entry.Value, schema, time.Minute, entry.Version{}, []byte(`{"id":42}`))

	golden = map[string]entry.Entry{
		"value":     {FilledAt: at, Content: value},
		"not-found": {FilledAt: at, Content: entry.NewContent(entry.NotFound, schema, time.Second, entry.Version{}, nil)},
		"lease":     {Lease: lease},
		"marker":    {Marker: entry.Marker{Until: floor.Until}},
		"floor":     {Marker: floor},
		"witness":   {Witness: entry.Witness([]byte("witness1"))},
		"dependent": {FilledAt: at, Content: entry.NewContent(entry.Value, schema, time.Minute, entry.Version{}, []byte("7"),
			entry.Dependency{Ref: entry.Ref{Cache: "film", Key: "1"}, Source: "default", Witness: entry.Witness([]byte("witness1"))},
			entry.Dependency{Ref: entry.Ref{Cache: "film", Key: "2"}, Source: "default", Witness: entry.Witness([]byte("witness2"))})},
		"everything": {
			Lease: entry.Lease{ID: lease.ID, Until: lease.Until, Awaited: true}, Marker: floor, FilledAt: at,
			Content: entry.NewContent(entry.Value, schema, entry.MaxTTL, version(math.MaxInt64), []byte{0, 0xff}),
		},
	}
)

func version(n int64) entry.Version { return entry.Version{N: n, Valid: true} }

// goldenFile holds entries that releases have stored. Lines may be added to it, and never changed.
func goldenFile(t testing.TB) map[string][]byte {
	text, err := os.ReadFile("testdata/format1.txt")
	if err != nil {
		t.Fatal(err)
	}
	stored := map[string][]byte{}
	for line := range strings.Lines(string(text)) {
		name, digits, _ := strings.Cut(strings.TrimSpace(line), " ")
		if stored[name], err = hex.DecodeString(strings.ReplaceAll(digits, " ", "")); err != nil {
			t.Fatal(err)
		}
	}
	return stored
}

func TestStoredEntriesStillOpen(t *testing.T) {
	stored := goldenFile(t)
	for name, want := range golden {
		got, err := entry.Parse(stored[name])
		if err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, %v, want %+v", name, got, err, want)
		}
		if !bytes.Equal(want.Encode(), stored[name]) {
			t.Errorf("%s is now written as %x", name, want.Encode())
		}
	}
}

func TestAnEntryKeepsEveryField(t *testing.T) {
	times := rapid.Map(rapid.Int64Range(1, 1<<48-1), func(ms int64) entry.Time { return entry.Time(ms) })
	versions := rapid.OneOf(rapid.Just(entry.Version{}), rapid.Map(rapid.Int64(), version))
	dependency := rapid.Custom(func(t *rapid.T) entry.Dependency {
		name := rapid.StringMatching("[ab]{1,2}")
		ref := entry.Ref{Cache: name.Draw(t, "cache"), Key: rapid.String().Draw(t, "key")}
		return entry.Dependency{Ref: ref, Source: name.Draw(t, "source"), Witness: rapid.Make[entry.Witness]().Draw(t, "witness")}
	})
	rapid.Check(t, func(t *rapid.T) {
		var e entry.Entry
		parts := rapid.IntRange(1, 7).Draw(t, "parts")
		if parts&1 != 0 {
			id := entry.NewLeaseID(rapid.Make[entry.Token]().Draw(t, "token"), rapid.Uint64Max(1<<56-1).Draw(t, "stamp"))
			e.Lease = entry.Lease{ID: id, Until: times.Draw(t, "until"), Awaited: rapid.Bool().Draw(t, "awaited")}
		}
		if parts&2 != 0 {
			e.Marker = entry.Marker{Until: times.Draw(t, "until"), Floor: versions.Draw(t, "floor")}
		}
		kind, schema := rapid.SampledFrom([]entry.Kind{entry.Value, entry.NotFound}).Draw(t, "kind"), entry.NamedSchema(rapid.String().Draw(t, "schema"))
		ttl := time.Duration(rapid.Int64Range(0, entry.MaxTTL.Milliseconds()).Draw(t, "ttl")) * time.Millisecond
		row, payload := versions.Draw(t, "version"), rapid.SliceOf(rapid.Byte()).Draw(t, "payload")
		dependencies := entry.Sorted(rapid.SliceOf(dependency).Draw(t, "dependencies"))
		if e.Witness = rapid.Make[entry.Witness]().Draw(t, "witness"); parts&4 != 0 {
			e.FilledAt, e.Content = times.Draw(t, "filled"), entry.NewContent(kind, schema, ttl, row, payload, dependencies...)
		}
		got, err := entry.Parse(e.Encode())
		if err != nil || !reflect.DeepEqual(got, e) {
			t.Fatalf("got %+v, %v, want %+v", got, err, e)
		}
		if c := got.Content; parts&4 != 0 && (got.Kind() != kind || c.Check(schema) != nil || c.Version() != row ||
			!slices.Equal(c.Dependencies(), dependencies) || !bytes.Equal(c.Payload(), payload) || got.FreshUntil() != e.FilledAt.Add(ttl)) {
			t.Fatalf("the content came back as %+v", c)
		}
	})
}

func TestVersionsSortAsBytes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		a, b := version(rapid.Int64().Draw(t, "a")), version(rapid.Int64().Draw(t, "b"))
		if (bytes.Compare(a.Append(nil), b.Append(nil)) < 0) != (a.N < b.N) {
			t.Fatal("the orders differ")
		}
		if none := (entry.Version{}); a.Max(b) != version(max(a.N, b.N)) || a.Max(none) != a || none.Max(a) != a {
			t.Fatal("Max is not the higher")
		}
	})
}

func TestDamagedContentIsNeverAccepted(t *testing.T) {
	sound := golden["value"].Encode()
	var damaged [][]byte
	for i := range sound {
		damaged = append(damaged, sound[:i])
	}
	for bit := range 8 * len(sound) {
		flipped := slices.Clone(sound)
		flipped[bit/8] ^= 1 << (bit % 8)
		damaged = append(damaged, flipped)
	}
	for _, data := range append(damaged, append(slices.Clone(sound), 0)) {
		e, err := entry.Parse(data)
		if err == nil && e.Content.Kind() != entry.Missing && e.Content.Check(schema) == nil && !reflect.DeepEqual(e.Content, value) {
			t.Errorf("%x passes", data)
		}
	}
}

func TestAnotherSchemaIsTurnedAwayEvenWithTheSameTag(t *testing.T) {
	if err := value.Check(schema ^ 1<<63); !errors.Is(err, entry.ErrOtherSchema) {
		t.Errorf("another tag: %v", err)
	}
	if err := value.Check(schema ^ 1); !errors.Is(err, entry.ErrDamaged) {
		t.Errorf("the same tag: %v", err)
	}
}

func TestAFillIDTellsFillsApart(t *testing.T) {
	ids := map[entry.FillID]bool{entry.Entry{Lease: lease}.FillID(): true, {}: true}
	for _, e := range []entry.Entry{
		{FilledAt: at, Content: value}, {FilledAt: at, Content: value, Lease: lease, Marker: floor}, {FilledAt: at + 1, Content: value},
		{FilledAt: at, Content: entry.NewContent(entry.Value, schema, time.Minute, entry.Version{}, []byte(`{"id":43}`))},
	} {
		ids[e.FillID()] = true
	}
	if len(ids) != 4 {
		t.Errorf("three fills and none have %d ids", len(ids))
	}
}

func TestADeadlineTooFarOffIsIgnored(t *testing.T) {
	for _, c := range []struct {
		in            time.Duration
		lease, marker bool
	}{
		{0, false, false}, {time.Millisecond, true, true}, {entry.MaxLeaseTTL, true, true},
		{entry.MaxLeaseTTL + time.Millisecond, false, true}, {entry.MaxMarkerTTL + time.Millisecond, false, false},
	} {
		if (entry.Lease{Until: at.Add(c.in)}).Live(at) != c.lease || (entry.Marker{Until: at.Add(c.in)}).Live(at) != c.marker {
			t.Errorf("a deadline in %v: want %+v", c.in, c)
		}
	}
	if far := entry.Time(1<<48 - 1); far.Sub(at) < entry.MaxTTL || at.Sub(far) > -entry.MaxTTL {
		t.Error("a damaged time overflows")
	}
}
