package seawall_test

import (
	"context"
	"encoding/json"
	"reflect"
	"sync"
	"testing"
	"time"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/codec"
)

// A valueCache holds one value, and keeps what it reports.
type valueCache[V any] struct {
	*seawall.Cache[int, V]
	t   *testing.T
	log logBook

	mu     sync.Mutex
	errors []error
}

func cacheOf[V any](t *testing.T, value V, cfg seawall.Config[int, V]) *valueCache[V] {
	c := &valueCache[V]{t: t}
	cfg.Name, cfg.TTL, cfg.Logger = "item", time.Hour, c.log.logger()
	cfg.Load = func(context.Context, int) (V, error) { return value, nil }
	cfg.Hooks.OnError = func(_ string, err error) {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.errors = append(c.errors, err)
	}
	c.Cache = open(t, cfg)
	return c
}

// want reads three keys twice, and checks the second answers.
func (c *valueCache[V]) want(value V, source seawall.Source) {
	c.t.Helper()
	for key := range 3 {
		_, err := c.Get(c.t.Context(), key)
		check(c.t, err)
		got, err := c.Lookup(c.t.Context(), key)
		if err != nil || got.Source != source || !reflect.DeepEqual(got.Value, value) {
			c.t.Fatalf("got %+v, %v; want %+v from the %s", got, err, value, source)
		}
	}
}

// reported checks that each text was reported once, to the hook and the log, and nothing else was.
func (c *valueCache[V]) reported(texts ...string) {
	c.t.Helper()
	equal(c.t, "reports", len(c.errors), len(texts))
	for _, text := range texts {
		equal(c.t, "log lines with "+text, c.log.count(text), 1)
	}
}

func (c *valueCache[V]) audit() (fields []string) {
	c.t.Helper()
	report, err := c.Audit(c.t.Context(), seawall.AuditConfig{Sample: 1, Grace: time.Millisecond})
	check(c.t, err)
	for _, m := range report.Mismatches {
		fields = append(fields, string(m.Kind)+" "+m.Field)
	}
	return fields
}

type money struct{ cents int64 }

func TestHitHasWhatJSONWouldChange(t *testing.T) {
	type film struct {
		Price money
		Extra any
		Title string
		Raw   json.RawMessage
	}
	value := film{money{499}, int64(9007199254740993), "caf\xe9", nil}
	for _, cfg := range []seawall.Config[int, film]{{}, {Codec: codec.Binary[film]()}, {Codec: codec.Compressed(codec.JSON[film](), 1<<20)}} {
		c := cacheOf(t, value, cfg)
		c.want(value, seawall.FromStore)
		equal(t, "mismatches", len(c.audit()), 0)
		c.reported()
	}
}

func TestValueThatTheCodecWouldChangeIsReturnedUncached(t *testing.T) {
	type page struct{ Items []struct{ Extra any } }
	value := page{[]struct{ Extra any }{{item{1, 2}}}}
	c := cacheOf(t, value, seawall.Config[int, page]{})
	c.want(value, seawall.FromOrigin)
	c.reported("field Items.Extra of")
	equal(t, "uncached", c.Stats().UncachedValues, 6)
}

type account struct {
	Name  string
	Admin bool `json:"-"`
	token string
}

func TestHiddenFieldStaysOutOfTheStoreAndIsReportedOnce(t *testing.T) {
	loaded, cached := account{"ann", true, "secret"}, account{Name: "ann"}
	c := cacheOf(t, loaded, seawall.Config[int, account]{OmittedFields: []string{"token"}})
	c.want(cached, seawall.FromStore)
	equal(t, "the audit", reflect.DeepEqual(c.audit(), []string{"lossy Admin"}), true)
	c.reported("field Admin of")
	equal(t, "repairs", c.Stats().Repairs, 0)

	c = cacheOf(t, loaded, seawall.Config[int, account]{OmittedFields: []string{"token", "Admin"}})
	c.want(cached, seawall.FromStore)
	equal(t, "mismatches", len(c.audit()), 0)
	c.reported()
}

// wholeSeconds is a codec that cuts times short, as some binary ones do by default.
type wholeSeconds struct{ seawall.Codec[event] }

type event struct{ At time.Time }

func (c wholeSeconds) Marshal(e event) ([]byte, error) {
	return c.Codec.Marshal(event{e.At.Truncate(time.Second)})
}

func TestUsersOwnCodecIsCheckedToo(t *testing.T) {
	value := event{time.Unix(1, 5).UTC()}
	c := cacheOf(t, value, seawall.Config[int, event]{Codec: wholeSeconds{codec.JSON[event]()}})
	c.want(value, seawall.FromOrigin)
	c.reported("field At of")
}

func TestAuditRepairsAnEntryThatAnEarlierReleaseChanged(t *testing.T) {
	shared, err := seawall.NewMemoryStore(seawall.MemoryStoreConfig{})
	check(t, err)
	defer shared.Close()
	// This is what that release's JSON made of the value.
	cacheOf[any](t, map[string]any{"ID": 1.0, "Version": 2.0}, seawall.Config[int, any]{Store: shared}).
		want(map[string]any{"ID": 1.0, "Version": 2.0}, seawall.FromStore)
	c := cacheOf[any](t, item{1, 2}, seawall.Config[int, any]{Store: shared})
	equal(t, "the audit", reflect.DeepEqual(c.audit(), []string{"changed ", "lossy "}), true)
	equal(t, "repairs", c.Stats().Repairs, 1)
}
