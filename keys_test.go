package seawall_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/seawall-go/seawall"
)

func TestKeyWhoseTextLeavesAFieldOutIsRefused(t *testing.T) {
	type key struct {
		uuid.UUID
		CustomerID int
	}
	cfg := seawall.Config[key, int]{Name: "c", TTL: time.Hour}
	_, err := seawall.New(cfg)
	wantText(t, err, "leaves out its field CustomerID")
	cfg.KeyText = func(k key) string { return fmt.Sprint(k.UUID, ":", k.CustomerID) }
	open(t, cfg)
}

func TestCompositeKeysHaveEntriesOfTheirOwn(t *testing.T) {
	type key struct{ Tenant, Name string }
	c := open(t, seawall.Config[key, key]{Name: "c", TTL: time.Hour, Load: func(_ context.Context, k key) (key, error) { return k, nil }})
	keys := []key{{"a:b", "c"}, {"a", "b:c"}, {`a\`, "b"}, {"a", "b"}}
	for range 2 {
		for _, k := range keys {
			got, err := c.Get(t.Context(), k)
			check(t, err)
			equal(t, "value", got, k)
		}
	}
	equal(t, "text", c.Ref(keys[0]).Key, `a\:b:c`)
	report, err := c.Audit(t.Context(), seawall.AuditConfig{})
	check(t, err)
	equal(t, "audited", report.Checked, len(keys))
}

// codes is a cache on a table whose key is a char(4) with a collation that ignores case and accents.
func codes(t *testing.T, log *logBook, extra ...string) *seawall.Cache[string, string] {
	table := map[string]string{"ab": "ab  ", "abcd": "abcd", "cafe": "Café"}
	return open(t, seawall.Config[string, string]{
		Name: "c", TTL: time.Hour, Logger: log.logger(),
		LoadMany: func(_ context.Context, keys []string) (map[string]string, error) {
			rows := map[string]string{}
			for _, key := range keys {
				if spelt, ok := table[key]; ok {
					rows[spelt] = key
				}
			}
			for _, key := range extra {
				rows[key] = key
			}
			return rows, nil
		},
	})
}

func TestKeyThatNobodyAskedForCastsDoubtOnABatchsAbsences(t *testing.T) {
	var log logBook
	c := codes(t, &log)
	for range 2 {
		got, err := c.GetMany(t.Context(), []string{"ab", "abcd", "cafe", "none"})
		check(t, err)
		equal(t, "rows", maps.Equal(got, map[string]string{"ab": "ab", "abcd": "abcd", "cafe": "cafe"}), true)
		equal(t, "loads: the batch, and each doubted key", c.Stats().Loads, 4)
	}
	fresh, err := c.GetFresh(t.Context(), "ab")
	check(t, err)
	equal(t, "fresh", fresh, "ab")
	report, err := c.Audit(t.Context(), seawall.AuditConfig{Grace: time.Millisecond})
	check(t, err)
	equal(t, "checked and mismatched", [2]int{report.Checked, len(report.Mismatches)}, [2]int{4, 0})
	equal(t, "reports", log.count("not asked for"), 1)
}

func TestUnrelatedRowIsNeverTakenForTheOneAskedFor(t *testing.T) {
	_, err := codes(t, new(logBook), "other").Get(t.Context(), "none")
	wantText(t, err, "not asked for")

	// A loader that returns a whole small table.
	c := codes(t, new(logBook), "other", "another")
	for range 2 {
		r, err := c.Lookup(t.Context(), "none")
		wantErr(t, err, seawall.ErrNotFound)
		equal(t, "source", r.Source, seawall.FromOrigin)
	}
}

func TestConfigNamesItsOwnNotFound(t *testing.T) {
	errRecordNotFound := errors.New("record not found")
	inFakeTime(t, func(t *testing.T, w *world) {
		p := w.start(with(newOrigin(t, seawall.OriginConfig{Breaker: &seawall.BreakerConfig{}})), func(c *config) {
			c.Load = func(context.Context, int) (item, error) { return item{}, fmt.Errorf("item: %w", errRecordNotFound) }
			c.IsNotFound = func(err error) bool { return errors.Is(err, errRecordNotFound) }
		})
		for id := range 20 {
			p.wantErr(id, seawall.ErrNotFound)
		}
		equal(t, "source", p.wantErr(1, seawall.ErrNotFound).Source, seawall.FromStore)
	})
}

func TestErrNotFoundMatchesTheDriversErrors(t *testing.T) {
	for target, want := range map[error]bool{
		sql.ErrNoRows: true, pgx.ErrNoRows: true, sql.ErrTxDone: false, fmt.Errorf("no such user: %w", sql.ErrNoRows): false,
	} {
		equal(t, "matches "+target.Error(), errors.Is(fmt.Errorf("%w", seawall.ErrNotFound), target), want)
	}
}

func wantText(t testing.TB, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %v, want an error with %q", err, text)
	}
}

type ownerKey struct {
	Kind string // "user" or "team"
	ID   int
}

func (k ownerKey) MarshalText() ([]byte, error) {
	if k.Kind == "team" {
		return fmt.Appendf(nil, "t%d", k.ID), nil
	}
	return fmt.Appendf(nil, "u%d", k.ID), nil
}

func TestMarshalTextThatMayBeSoundIsOnlyWarnedOf(t *testing.T) {
	var log logBook
	open(t, seawall.Config[ownerKey, int]{Name: "k", TTL: time.Hour, Logger: log.logger()})
	equal(t, "warnings", log.count("seems to leave out its field Kind"), 1)
}

func TestUnsharedAbsenceIsNotCached(t *testing.T) {
	c := open(t, seawall.Config[int, int]{Name: "k", TTL: time.Hour, Load: func(ctx context.Context, _ int) (int, error) {
		if ctx.Value(tenantKey{}) == nil {
			return 0, seawall.Unshared(fmt.Errorf("no session: %w", sql.ErrNoRows))
		}
		return 1, nil
	}})
	_, _ = c.Get(t.Context(), 1)
	if _, err := c.Get(asTenantOf(t.Context(), 1), 1); err != nil {
		t.Errorf("another caller got %v", err)
	}
}

func TestLoaderThatReturnsItsWholeTableGivesNoLookalike(t *testing.T) {
	c := open(t, seawall.Config[string, string]{Name: "k", TTL: time.Hour, LoadMany: func(context.Context, []string) (map[string]string, error) {
		return map[string]string{"aB3x": "ann's link", "zzzz": "bob's link"}, nil
	}})
	if got, err := c.Get(t.Context(), "Ab3X"); !errors.Is(err, seawall.ErrNotFound) {
		t.Errorf("an absent key gave %q, %v", got, err)
	}
}

func TestBatchWithTwoSpellingsOfOneRowCachesNoAbsence(t *testing.T) {
	c := open(t, seawall.Config[string, int]{Name: "k", TTL: time.Hour, LoadMany: func(context.Context, []string) (map[string]int, error) {
		return map[string]int{"Ann": 1}, nil // as a case-insensitive column answers either spelling
	}})
	_, err := c.GetMany(t.Context(), []string{"Ann", "ann"})
	check(t, err)
	if _, err := c.Get(t.Context(), "ann"); err != nil {
		t.Errorf("got %v; without the batch before it, this read finds the row", err)
	}
}
