package seawalltest_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/seawalltest"
)

// recorder is a test that keeps its failures.
type recorder struct {
	testing.TB
	failures []string
}

func (r *recorder) Errorf(format string, args ...any) {
	r.failures = append(r.failures, fmt.Sprintf(format, args...))
}

func (r *recorder) want(texts ...string) {
	r.Helper()
	if !slices.EqualFunc(r.failures, texts, strings.Contains) {
		r.TB.Errorf("got the failures %q, want %q", r.failures, texts)
	}
	r.failures = nil
}

func newCache(t *testing.T, store seawall.Store) *seawall.Cache[int, int] {
	c, err := seawall.New(seawall.Config[int, int]{
		Name: "n", TTL: time.Hour, Store: store, Local: &seawall.LocalConfig{}, Logger: slog.New(slog.DiscardHandler),
		Load: func(_ context.Context, key int) (int, error) { return key, nil },
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { c.Close() })
	return c
}

func TestStoreRecordsInvalidations(t *testing.T) {
	r := &recorder{TB: t}
	store := seawalltest.NewStore(r)
	c := newCache(t, store)
	for range 2 {
		if err := c.Invalidate(t.Context(), 1, 2, 1); err != nil {
			t.Fatal(err)
		}
		store.WantInvalidated(c.Ref(2), c.Ref(3))
		r.want(`"3" of cache "n" was not invalidated`, `"1" of cache "n" was invalidated`)
	}
	store.WantInvalidated()
	r.want()
}

func TestOutageSendsReadsToTheOriginAndDelaysInvalidations(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := seawalltest.NewStore(t)
		c := newCache(t, store)
		want := func(source seawall.Source) {
			t.Helper()
			if r, err := c.Lookup(t.Context(), 1); err != nil || r.Source != source {
				t.Fatalf("got %+v, %v; want it from the %s", r, err, source)
			}
		}
		want(seawall.FromOrigin)
		want(seawall.FromLocal)

		end := store.Outage()
		want(seawall.FromOrigin)
		if err := c.Invalidate(t.Context(), 2); !errors.Is(err, seawall.ErrStoreUnavailable) || c.Stats().StoreAvailable {
			t.Fatalf("Invalidate returned %v", err)
		}
		store.WantInvalidated()

		end()
		time.Sleep(time.Minute)
		store.WantInvalidated(c.Ref(2))
		want(seawall.FromStore)
		want(seawall.FromLocal)
	})
}

func TestCheckCodecNamesWhatAHitWouldLack(t *testing.T) {
	type user struct {
		Extra any
		Admin bool `json:"-"`
	}
	r := &recorder{TB: t}
	seawalltest.CheckCodec(r, seawall.Config[int, user]{}, user{Extra: 1}, user{Admin: true}, user{Extra: user{}})
	r.want("value 1: field Admin", "value 2: the codec would change field Extra")
	seawalltest.CheckCodec(r, seawall.Config[int, user]{OmittedFields: []string{"Admin"}}, user{Admin: true})
	r.want()
}
