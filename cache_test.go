package seawall_test

import (
	"bytes"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/redisstore"
)

func TestReadsAreCachedUntilInvalidated(t *testing.T) {
	onBothStores(t, func(t *testing.T, w *world) {
		a, b := w.start(), w.start()
		equal(t, "first source", a.want(1, 1).Source, seawall.FromOrigin)
		equal(t, "second source", b.want(1, 1).Source, seawall.FromStore)
		a.want(1, w.write(b, 1))
		equal(t, "loads", w.db.loads(), 2)
		stats := a.Stats()
		equal(t, "answers from the origin", stats.Origin, seawall.Answers{Found: 2})
		equal(t, "answers from the store", b.Stats().Store, seawall.Answers{Found: 1})
	})
}

func TestTTLIsAnUpperBound(t *testing.T) {
	inFakeTime(t, func(t *testing.T, w *world) {
		p := w.start(func(c *config) { c.NoEarlyRefresh = true })
		readAll := func() int {
			before := w.db.loads()
			_, err := p.GetMany(t.Context(), span(1, 1000))
			check(t, err)
			return w.db.loads() - before
		}
		readAll()
		time.Sleep(54*time.Second - time.Millisecond)
		equal(t, "expired before 90% of the TTL", readAll(), 0)
		time.Sleep(3 * time.Second)
		early := readAll()
		between(t, "expired half way through the jitter", early, 400, 600)
		time.Sleep(3*time.Second + time.Millisecond)
		equal(t, "expired by the TTL", early+readAll(), 1000)
	})
}

func TestTTLForChoosesEachValuesTTL(t *testing.T) {
	inFakeTime(t, func(t *testing.T, w *world) {
		ttls := map[int]time.Duration{1: time.Second, 2: 0, 3: time.Hour, 4: -1}
		p := w.start(func(c *config) {
			c.Jitter, c.TTLFor = seawall.NoJitter, func(id int, _ item) time.Duration { return ttls[id] }
		})
		sources := func() (all string) {
			for id := 1; id <= 4; id++ {
				all += string(p.want(id, 1).Source) + " "
			}
			return all
		}
		sources()
		equal(t, "at once", sources(), "store store store origin ")
		time.Sleep(time.Second)
		equal(t, "after a second", sources(), "origin store store origin ")
		time.Sleep(59 * time.Second)
		equal(t, "after Config.TTL", sources(), "origin origin origin origin ")
	})
}

func TestAbsenceIsCachedForItsOwnTTL(t *testing.T) {
	inFakeTime(t, func(t *testing.T, w *world) {
		p := w.start(func(c *config) { c.NotFoundTTL = time.Second })
		p.wantErr(2000, seawall.ErrNotFound)
		equal(t, "source", p.wantErr(2000, seawall.ErrNotFound).Source, seawall.FromStore)
		time.Sleep(time.Second)
		equal(t, "source", p.wantErr(2000, seawall.ErrNotFound).Source, seawall.FromOrigin)
	})
}

func TestCreatedRowIsFoundAfterItsAbsenceWasCached(t *testing.T) {
	onBothStores(t, func(t *testing.T, w *world) {
		a, b := w.start(), w.start()
		a.wantErr(2000, seawall.ErrNotFound)
		a.want(2000, w.write(b, 2000))
	})
}

type rawCodec struct{}

func (rawCodec) Marshal(s string) ([]byte, error)   { return []byte(s), nil }
func (rawCodec) Unmarshal(b []byte) (string, error) { return string(b), nil }

func cachesAsFound[V comparable](t *testing.T, s seawall.Store, name string, value V, codec seawall.Codec[V]) {
	t.Helper()
	c := open(t, seawall.Config[int, V]{
		Name: name, TTL: time.Hour, Store: s, Codec: codec, Load: func(context.Context, int) (V, error) { return value, nil },
	})
	for _, source := range []seawall.Source{seawall.FromOrigin, seawall.FromStore} {
		r, err := c.Lookup(t.Context(), 1)
		if err != nil || r.Value != value || r.Source != source {
			t.Errorf("%s: got %+v, %v from the %s", name, r, err, source)
		}
	}
}

func TestEmptyValuesAreNotAbsence(t *testing.T) {
	onBothStores(t, func(t *testing.T, w *world) {
		_, s := w.link()
		cachesAsFound(t, s, "string", "", nil)
		cachesAsFound(t, s, "no-bytes", "", seawall.Codec[string](rawCodec{}))
		cachesAsFound(t, s, "object", struct{}{}, nil)
		cachesAsFound(t, s, "null", (*item)(nil), nil)
		cachesAsFound(t, s, "zero", 0, nil)
	})
}

func TestOnlyTheDatabaseSaysNotFound(t *testing.T) {
	for name, test := range map[string]struct {
		load   func(context.Context) error
		absent bool
	}{
		"ErrNotFound":       {func(context.Context) error { return fmt.Errorf("row: %w", seawall.ErrNotFound) }, true},
		"sql.ErrNoRows":     {func(context.Context) error { return fmt.Errorf("row: %w", sql.ErrNoRows) }, true},
		"an error":          {func(context.Context) error { return errDatabase }, false},
		"a timeout as well": {func(context.Context) error { return errors.Join(sql.ErrNoRows, context.DeadlineExceeded) }, false},
		"absence, too late": {func(ctx context.Context) error { <-ctx.Done(); return sql.ErrNoRows }, false},
	} {
		t.Run(name, func(t *testing.T) {
			inFakeTime(t, func(t *testing.T, w *world) {
				p := w.start(func(c *config) {
					c.Load = func(ctx context.Context, _ int) (item, error) { return item{}, test.load(ctx) }
				})
				_, err := p.Get(t.Context(), 1)
				equal(t, "reported as absent", errors.Is(err, seawall.ErrNotFound), test.absent)
				_, err = w.start().Get(t.Context(), 1)
				equal(t, "cached as absent", err != nil, test.absent)
			})
		})
	}
}

func TestLoadManyThatStopsAtAnAbsentRowCachesNothing(t *testing.T) {
	inFakeTime(t, func(t *testing.T, w *world) {
		p := w.start(func(c *config) {
			c.LoadMany = func(context.Context, []int) (map[int]item, error) { return nil, sql.ErrNoRows }
		})
		_, err := p.GetMany(t.Context(), []int{2000, 1})
		if err == nil || errors.Is(err, sql.ErrNoRows) || !strings.Contains(err.Error(), "leave absent rows out") {
			t.Fatalf("got %v", err)
		}
		p.want(1, 1)
	})
}

func TestNotFoundEntriesAreWrittenAtALimitedRate(t *testing.T) {
	inFakeTime(t, func(t *testing.T, w *world) {
		p := w.start(w.batched, func(c *config) { c.NotFoundRate = 10 })
		for second := range 3 {
			_, err := p.GetMany(t.Context(), span(2000+1000*second, 1000))
			check(t, err)
			time.Sleep(time.Second)
		}
		equal(t, "entries", w.entries(), 50+10+10)
		equal(t, "source of a real row", p.want(1, 1).Source, seawall.FromOrigin)
		equal(t, "source of a real row", p.want(1, 1).Source, seawall.FromStore)
	})
}

func (w *world) entries() (count int) {
	check(w.t, w.connect().Scan(w.t.Context(), "item", func(keys []string) error {
		count += len(keys)
		return nil
	}))
	return count
}

func TestGetManyMakesOneLoadForItsMisses(t *testing.T) {
	onBothStores(t, func(t *testing.T, w *world) {
		var asked []int
		p := w.start(func(c *config) {
			c.LoadMany = func(ctx context.Context, ids []int) (map[int]item, error) {
				asked = append(asked, ids...)
				return w.db.loadMany(ctx, ids)
			}
		})
		p.want(1, 1)
		for range 2 {
			rows, err := p.GetMany(t.Context(), []int{1, 2, 3, 3, 2000})
			check(t, err)
			equal(t, "rows", fmt.Sprint(rows), "map[1:{1 1} 2:{2 1} 3:{3 1}]")
		}
		equal(t, "keys loaded", fmt.Sprint(asked), "[2 3 2000]")
		equal(t, "loads", w.db.loads(), 2)
	})
}

func TestGetManyListsTheKeysThatFailed(t *testing.T) {
	inFakeTime(t, func(t *testing.T, w *world) {
		p := w.start(func(c *config) {
			c.ValidateKey = func(id int) error {
				if id < 0 {
					return errors.New("negative")
				}
				return nil
			}
		})
		p.want(1, 1)
		p.wantErr(2000, seawall.ErrNotFound)
		w.db.down.Store(true)
		rows, err := p.GetMany(t.Context(), []int{1, 2, -1, 2000})
		batch, ok := errors.AsType[*seawall.BatchError[int]](err)
		if !ok || len(rows) != 1 || len(batch.Failed) != 2 || errors.Is(err, seawall.ErrNotFound) {
			t.Fatalf("got %v, %v", rows, err)
		}
		wantErr(t, batch.Failed[2], errDatabase)
		wantErr(t, batch.Failed[-1], seawall.ErrInvalidKey)
		wantErr(t, err, errDatabase)
	})
}

func TestLargeBatchWithoutLoadManyStaysInTheBudget(t *testing.T) {
	inFakeTime(t, func(t *testing.T, w *world) {
		w.db.delay.Store(int64(100 * time.Millisecond))
		p := w.start(func(c *config) { c.Origin = newOrigin(t, seawall.OriginConfig{MaxConcurrent: 4, MaxQueue: 1}) })
		rows, err := p.GetMany(t.Context(), span(1, 1000))
		check(t, err)
		_, peak := w.db.read()
		equal(t, "rows", len(rows), 1000)
		equal(t, "peak", peak, 4)
	})
}

func TestBatchOverTheLimitIsRefused(t *testing.T) {
	inFakeTime(t, func(t *testing.T, w *world) {
		p, ids := w.start(), span(1, seawall.MaxBatch+1)
		_, err := p.GetMany(t.Context(), ids)
		for _, err := range []error{err, p.Invalidate(t.Context(), ids...)} {
			if err == nil || !strings.Contains(err.Error(), "limit of 100000") {
				t.Errorf("got %v", err)
			}
		}
	})
}

func TestGetFreshJoinsNoLoadAndFillsNothing(t *testing.T) {
	onBothStores(t, func(t *testing.T, w *world) {
		p, load := w.start(), w.db.afterRead.set()
		first := p.async(t.Context(), 1)
		<-load.reached
		w.db.write(1)
		row, err := p.GetFresh(t.Context(), 1)
		check(t, err)
		equal(t, "version", row.Version, 2)
		_, err = p.GetFresh(t.Context(), 2000)
		wantErr(t, err, seawall.ErrNotFound)
		close(load.resume)
		first.want(1)
		equal(t, "entries", w.entries(), 1)
	})
}

func TestAnyBytesAreAKeyUpTo1KiB(t *testing.T) {
	onBothStores(t, func(t *testing.T, w *world) {
		l, s := w.link()
		c := open(t, seawall.Config[string, string]{
			Name: "text", TTL: time.Hour, Store: s, Codec: rawCodec{},
			Load: func(_ context.Context, key string) (string, error) { return "of " + key, nil },
		})
		for _, key := range []string{"", " ", "a:b", "*", "{x}", "\x00\xff\r\n", "é", "A", "a", strings.Repeat("k", 1024)} {
			for _, source := range []seawall.Source{seawall.FromOrigin, seawall.FromStore} {
				if r, err := c.Lookup(t.Context(), key); err != nil || r.Value != "of "+key || r.Source != source {
					t.Errorf("%q: got %+v, %v from the %s", key, r, err, source)
				}
			}
		}
		long, reads := strings.Repeat("k", 1025), l.reads.Load()
		_, err := c.Get(t.Context(), long)
		for _, err := range []error{err, c.Invalidate(t.Context(), long, "a"), c.Ref(long).Validate()} {
			if !errors.Is(err, seawall.ErrInvalidKey) || !strings.Contains(err.Error(), "1025 bytes") {
				t.Errorf("got %v", err)
			}
		}
		equal(t, "reads for the long key", l.reads.Load(), reads)
		r, err := c.Lookup(t.Context(), "a")
		check(t, err)
		equal(t, "source of the key invalidated beside it", r.Source, seawall.FromOrigin)
	})
}

func textOf[K comparable](t *testing.T, key K, keyText func(K) string) string {
	return open(t, seawall.Config[K, int]{
		Name: "n", TTL: time.Hour, KeyText: keyText, Load: func(context.Context, K) (int, error) { return 0, nil },
	}).Ref(key).Key
}

func TestKeysHaveTheTextThatADatabaseWouldGive(t *testing.T) {
	type sku string
	equal(t, "named string", textOf(t, sku("Ab-1"), nil), "Ab-1")
	equal(t, "negative", textOf(t, int8(-7), nil), "-7")
	equal(t, "unsigned", textOf(t, uint64(math.MaxUint64), nil), "18446744073709551615")
	equal(t, "TextMarshaler", textOf(t, netip.MustParseAddr("127.0.0.1"), nil), "127.0.0.1")
	equal(t, "function", textOf(t, "Ab", strings.ToLower), "ab")
}

func TestBadConfigNamesItsField(t *testing.T) {
	for field, change := range map[string]func(*config){
		"Name":                     func(c *config) { c.Name = "a:b" },
		"TTL":                      func(c *config) { c.TTL = 0 },
		"Store":                    func(c *config) { c.Store = (*redisstore.Store)(nil) },
		"Origin":                   func(c *config) { c.Origin = &seawall.Origin{} },
		"LoadTimeout":              func(c *config) { c.LoadTimeout = -1 },
		"LeaseTTL":                 func(c *config) { c.LeaseTTL = time.Hour },
		"MaxWait":                  func(c *config) { c.MaxWait = -1 },
		"Jitter":                   func(c *config) { c.Jitter = math.NaN() },
		"NotFoundTTL":              func(c *config) { c.NotFoundTTL = -1 },
		"NotFoundRate":             func(c *config) { c.NotFoundRate = -1 },
		"StaleWhileRevalidate":     func(c *config) { c.StaleWhileRevalidate = -1 },
		"StaleIfError":             func(c *config) { c.StaleIfError = -1 },
		"MaxStaleness":             func(c *config) { c.MaxStaleness = 1 },
		"Source":                   func(c *config) { c.Source = "a b" },
		"SecondDelete":             func(c *config) { c.SecondDelete = -1 },
		"MaxValueSize":             func(c *config) { c.MaxValueSize = -1 },
		"Mode":                     func(c *config) { c.Mode = "off" },
		"Local.Size":               func(c *config) { c.Local = &seawall.LocalConfig{Size: -1} },
		"Filter.Capacity":          func(c *config) { c.Filter = &seawall.FilterConfig[int]{Manual: true} },
		"Filter.Keys":              func(c *config) { c.Filter = &seawall.FilterConfig[int]{Capacity: 1} },
		"Filter.FalsePositiveRate": func(c *config) { c.Filter = &seawall.FilterConfig[int]{Capacity: 1, FalsePositiveRate: 1} },
	} {
		cfg := config{Name: "item", TTL: time.Minute, Load: newTable().load}
		change(&cfg)
		if _, err := seawall.New(cfg); err == nil || !strings.Contains(err.Error(), "Config."+field+" ") {
			t.Errorf("%s: got %v", field, err)
		}
	}
	_, err := seawall.New(seawall.Config[*item, int]{Name: "n", TTL: time.Hour})
	if err == nil || !strings.Contains(err.Error(), "Config.KeyText ") {
		t.Errorf("a key with no text: got %v", err)
	}
}

func TestLargeValueIsReturnedAndReportedButNotCached(t *testing.T) {
	onBothStores(t, func(t *testing.T, w *world) {
		_, s := w.link()
		reports := make(chan error, 10)
		c := open(t, seawall.Config[int, string]{
			Name: "item", TTL: time.Hour, Store: s, Codec: rawCodec{}, LeaseTTL: patient,
			Load:  func(_ context.Context, size int) (string, error) { return strings.Repeat("x", size), nil },
			Hooks: seawall.Hooks{OnError: func(_ string, err error) { reports <- err }},
		})
		for _, size := range []int{8 << 20, 8<<20 + 1} {
			value, err := c.Get(t.Context(), size)
			check(t, err)
			equal(t, "size", len(value), size)
		}
		equal(t, "entries", w.entries(), 1)
		equal(t, "reports", len(reports), 1)
		wantErr(t, <-reports, seawall.ErrValueTooLarge)
	})
}

func TestDamagedEntryHealsWithOneLoad(t *testing.T) {
	onBothStores(t, func(t *testing.T, w *world) {
		a, b := w.start(), w.start()
		a.want(1, 1)
		sound := w.connect().Read(t.Context(), "item", []string{"1"})[0].Data
		for name, damaged := range map[string][]byte{
			"empty": {}, "plain JSON": []byte(`{"ID":1,"Version":9}`), "half a header": sound[:9], "cut short": sound[:len(sound)-1],
			"a later format": append([]byte{2}, sound[1:]...),
			"a wrong digit":  []byte(strings.Replace(string(sound), `"Version":1`, `"Version":7`, 1)),
		} {
			w.put("1", damaged)
			before := w.db.loads()
			a.want(1, 1)
			b.want(1, 1)
			equal(t, "loads after "+name, w.db.loads()-before, 1)
		}
	})
}

func TestReleasesWithDifferentTypesShareACache(t *testing.T) {
	onBothStores(t, func(t *testing.T, w *world) {
		type newItem struct {
			ID    int
			Label string
		}
		old := w.start()
		_, s := w.link()
		next := open(t, seawall.Config[int, newItem]{
			Name: "item", TTL: time.Hour, Store: s,
			Load: func(ctx context.Context, id int) (newItem, error) {
				row, err := w.db.load(ctx, id)
				return newItem{id, fmt.Sprint("v", row.Version)}, err
			},
		})
		label := func() string {
			row, err := next.Get(t.Context(), 1)
			check(t, err)
			return row.Label
		}
		old.want(1, 1)
		equal(t, "label", label(), "v1")
		w.write(old, 1)
		equal(t, "label", label(), "v2")
		old.want(1, 2)
		w.db.write(1)
		check(t, next.Invalidate(t.Context(), 1))
		old.want(1, 3)

		named := w.start(func(c *config) { c.Schema = "2" })
		equal(t, "source under another Schema", named.want(1, 3).Source, seawall.FromOrigin)
	})
}

func explode() { panic("boom") }

func TestPanicReachesCallersAndWedgesNothing(t *testing.T) {
	onBothStores(t, func(t *testing.T, w *world) {
		faults := make(chan func(), 2)
		faults <- explode
		faults <- runtime.Goexit
		close(faults)
		p := w.start(func(c *config) {
			c.Origin = newOrigin(t, seawall.OriginConfig{MaxConcurrent: 1})
			c.Load = func(ctx context.Context, id int) (item, error) {
				row, err := w.db.load(ctx, id)
				if fault, ok := <-faults; ok {
					fault()
				}
				return row, err
			}
		})
		load := w.db.afterRead.set()
		readers := []*pending{p.async(t.Context(), 1), p.async(t.Context(), 1)}
		w.until("both readers to join", func() bool { return p.Callers("1") == 2 })
		close(load.resume)
		for _, r := range readers {
			<-r.done
			if panicked, ok := errors.AsType[*seawall.PanicError](r.err); !ok || panicked.Value != "boom" || !strings.Contains(r.err.Error(), "explode") {
				t.Fatalf("got %v", r.err)
			}
		}
		if _, err := p.Get(t.Context(), 1); err == nil {
			t.Fatal("a loader that exited gave no error")
		}
		p.want(1, 1)
		equal(t, "waits for a leftover lease", p.Stats().LeaseWaits, 0)
	})
}

func TestCallersOfOneLoadGetValuesOfTheirOwn(t *testing.T) {
	inFakeTime(t, func(t *testing.T, _ *world) {
		c := open(t, seawall.Config[int, []int]{Name: "list", TTL: time.Hour, Load: func(context.Context, int) ([]int, error) {
			time.Sleep(time.Second)
			return []int{0}, nil
		}})
		together(5, func(int) {
			list, err := c.Get(t.Context(), 1)
			if list[0]++; err != nil || list[0] != 1 {
				t.Errorf("got %v, %v", list, err)
			}
		})
	})
}

func TestCloseEndsLoadsAndReleasesLeases(t *testing.T) {
	onBothStores(t, func(t *testing.T, w *world) {
		a, b, load := w.start(), w.start(), w.db.afterRead.set()
		reader := a.async(t.Context(), 1)
		<-load.reached
		check(t, a.Close())
		reader.wantErr(seawall.ErrClosed)
		a.wantErr(1, seawall.ErrClosed)
		wantErr(t, a.Invalidate(t.Context(), 1), seawall.ErrClosed)
		b.want(1, 1)
		equal(t, "waits for a leftover lease", b.Stats().LeaseWaits, 0)
		close(load.resume)
	})
}

func TestClearEmptiesOneCacheInEveryProcess(t *testing.T) {
	onBothStores(t, func(t *testing.T, w *world) {
		a, b, other := w.start(), w.start(), w.start(func(c *config) { c.Name = "item2" })
		b.want(1, 1)
		other.want(1, 1)
		load := w.db.afterRead.set()
		reader := b.async(t.Context(), 2)
		<-load.reached
		w.db.write(1)
		w.db.write(2)
		check(t, a.Clear(t.Context()))
		close(load.resume)
		reader.want(1)
		b.want(1, 2)
		b.want(2, 2)
		other.want(1, 1)
	})
}

func TestLoadManyMaySpellAKeyAnotherWay(t *testing.T) {
	c := open(t, seawall.Config[string, int]{
		Name: "user", TTL: time.Hour, KeyText: strings.ToLower,
		LoadMany: func(context.Context, []string) (map[string]int, error) { return map[string]int{"alice": 1}, nil },
	})
	rows, err := c.GetMany(t.Context(), []string{"Alice", "ALICE", "Bob"})
	equal(t, "rows", fmt.Sprint(rows, err), "map[ALICE:1 Alice:1] <nil>")
}

func TestValidatorTurnsAKeyAwayBeforeAnyIO(t *testing.T) {
	inFakeTime(t, func(t *testing.T, w *world) {
		p := w.start(func(c *config) { c.ValidateKey = func(int) error { return seawall.ErrNotFound } })
		_, err := p.Get(t.Context(), 1)
		wantErr(t, err, seawall.ErrInvalidKey)
		equal(t, "passes for absence", errors.Is(err, seawall.ErrNotFound), false)
		equal(t, "reads and loads", int(p.link.reads.Load())+w.db.loads(), 0)
	})
}

// reusingCodec writes every value into one buffer.
type reusingCodec struct{ buffer *bytes.Buffer }

func (c reusingCodec) Marshal(row item) ([]byte, error) {
	c.buffer.Reset()
	err := json.NewEncoder(c.buffer).Encode(row)
	return c.buffer.Bytes(), err
}

func (reusingCodec) Unmarshal(data []byte) (row item, err error) {
	err = json.Unmarshal(data, &row)
	return row, err
}

func TestCodecMayReuseItsBufferWithinABatch(t *testing.T) {
	inFakeTime(t, func(t *testing.T, w *world) {
		p := w.start(w.batched, func(c *config) { c.Codec = reusingCodec{new(bytes.Buffer)} })
		_, err := p.GetMany(t.Context(), span(1, 3))
		check(t, err)
		for _, id := range span(1, 3) {
			equal(t, "source", p.want(id, 1).Source, seawall.FromStore)
		}
	})
}
