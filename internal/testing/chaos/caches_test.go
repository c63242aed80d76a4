package chaos

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"math/rand/v2"
	"time"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/internal/base/lists"
	"github.com/seawall-go/seawall/internal/testing/checker"
)

const (
	budget = 6
	// These are the defaults, which the checker must know.
	storeTimeout, leaseTTL, markerTTL = 250 * time.Millisecond, time.Second, 10 * time.Second
)

// A join is how a cache's loader comes to depend on the partner of its row.
type join int

const (
	noJoin   join = iota
	byKey         // Config.DependsOn
	byLoader      // seawall.DependsOn, after the query
	byRead        // a read of the partner's cache
)

// A profile is a cache that every worker keeps. One with a join depends on its table's first cache.
type profile struct {
	table table
	join  join
	checker.Cache
}

// Each table has few caches, since a write costs a load in every one.
var profiles = []profile{
	{named, noJoin, checker.Cache{StaleIfError: true}},
	{named, noJoin, checker.Cache{Local: true, StaleIfError: true, Replicas: true}},
	{named, byRead, checker.Cache{Local: true, Expires: true}}, // with the row that it has read
	{strict, noJoin, checker.Cache{Strict: true}},
	{strict, noJoin, checker.Cache{Local: true, MaxStaleness: time.Second}},
	{triggered, noJoin, checker.Cache{MaxStaleness: time.Second, LoadTimeout: time.Second}},
	{triggered, byLoader, checker.Cache{Replicas: true}},
	{captured, noJoin, checker.Cache{Replicas: true}},
	{captured, byKey, checker.Cache{Local: true, MaxStaleness: time.Second}},
}

func cacheName(cache int) string { return fmt.Sprint("item", cache) }

func (t table) caches() (caches []int) {
	for cache, p := range profiles {
		if p.table == t {
			caches = append(caches, cache)
		}
	}
	return caches
}

// partner is the other row of a pair.
func partner(key int) int { return key ^ 1 }

// rules returns the cache's settings as the checker takes them.
func (p profile) rules() checker.Cache {
	if p.LoadTimeout == 0 {
		p.LoadTimeout = 5 * time.Second
	}
	return p.Cache
}

func (w *worker) newCache(cache int, origin *seawall.Origin) *seawall.Cache[int, checker.Row] {
	p := profiles[cache]
	primary := loader{w, cache, p, w.db}
	// Without TTLFor, entries outlast the run, so that expiry can't heal a lost invalidation.
	cfg := seawall.Config[int, checker.Row]{
		Name: cacheName(cache), TTL: time.Hour, NotFoundTTL: time.Hour, Load: primary.load, LoadMany: primary.loadMany,
		Store: w.store, Origin: origin, MaxStaleness: p.MaxStaleness, LoadTimeout: p.LoadTimeout, Source: p.table.source(),
		Hooks: seawall.Hooks{OnLoad: w.onLoad, OnWait: func(ctx context.Context, _ string) func() { return w.onWait(ctx, cache) }},
	}
	if p.Replicas {
		replica := loader{w, cache, p, w.replica}
		cfg.LoadPrimary, cfg.LoadManyPrimary, cfg.Load, cfg.LoadMany = cfg.Load, cfg.LoadMany, replica.load, replica.loadMany
	}
	if p.Strict {
		cfg.Strict = w.box
	} else if p.join == noJoin {
		cfg.Filter = &seawall.FilterConfig[int]{Capacity: 2 * rowCount, Keys: primary.listKeys, MaxAge: 10 * time.Second}
	}
	if p.join == byKey {
		cfg.DependsOn = func(key int) []seawall.Ref { return []seawall.Ref{primary.partners().Ref(partner(key))} }
	}
	if p.Local {
		cfg.Local = &seawall.LocalConfig{Size: rowCount}
	}
	if p.StaleIfError {
		cfg.StaleIfError, cfg.StaleWhileRevalidate = time.Hour, time.Hour
		cfg.TTLFor = func(key int, _ checker.Row) time.Duration { return 4 * time.Second << (key % 8) }
	}
	made, err := seawall.New(cfg)
	must(err)
	return made
}

// A loader reads one cache's rows from one server.
type loader struct {
	w     *worker
	cache int
	profile
	db querier
}

func (l loader) partners() *seawall.Cache[int, checker.Row] { return l.w.caches[l.table.caches()[0]] }

func (l loader) load(ctx context.Context, key int) (checker.Row, error) {
	rows, err := l.loadMany(ctx, []int{key})
	if row, ok := rows[key]; ok || err != nil {
		return row, err
	}
	return checker.Row{}, seawall.ErrNotFound
}

func (l loader) loadMany(ctx context.Context, keys []int) (map[int]checker.Row, error) {
	began := loadBegan(ctx)
	wanted := keys
	if l.join == byKey || l.join == byLoader {
		wanted = append(lists.Map(keys, partner), keys...)
	}
	versions, err := l.query(ctx, keys, wanted)
	if err != nil {
		return nil, err
	}
	rows := map[int]checker.Row{}
	for _, key := range keys {
		if versions[key] == 0 {
			continue
		}
		row := checker.Row{Key: key, Version: versions[key], Loaded: began}
		if l.join != noJoin {
			row.Joined = &checker.Row{Key: partner(key), Version: versions[partner(key)]}
		}
		if l.join == byLoader {
			seawall.KeyDependsOn(ctx, key, l.partners().Ref(partner(key)))
		}
		rows[key] = row
	}
	if l.join == byRead {
		done := l.w.begin(nestings, checker.Load{Cache: l.cache, Keys: keys, Span: checker.Span{Began: l.w.Epoch.now()}})
		err = l.readPartners(ctx, rows)
		done(err != nil || ctx.Err() != nil)
	}
	return rows, err
}

func (l loader) query(ctx context.Context, keys, wanted []int) (map[int]int64, error) {
	done := l.w.begin(loads, checker.Load{Cache: l.cache, Keys: keys, Span: checker.Span{Began: loadBegan(ctx)}})
	versions, err := l.table.versionsOf(ctx, l.db, wanted)
	if keys[0] == coldKey || rand.N(100) == 0 {
		time.Sleep(30 * time.Millisecond) // leaves time for a write to overtake the load
	}
	done(err != nil || ctx.Err() != nil)
	if err != nil {
		return nil, errors.Join(checker.ErrQuery, err)
	}
	return versions, nil
}

func (l loader) readPartners(ctx context.Context, rows map[int]checker.Row) error {
	for _, row := range rows {
		other, err := l.partners().Get(forKeys(ctx, row.Joined.Key), row.Joined.Key)
		if err != nil && !errors.Is(err, seawall.ErrNotFound) {
			return err
		}
		row.Joined.Version = other.Version
	}
	return nil
}

func (l loader) listKeys(ctx context.Context) iter.Seq2[int, error] {
	return func(yield func(int, error) bool) {
		defer l.w.begin(loads, checker.Load{Span: checker.Span{Began: l.w.Epoch.now()}})(false)
		versions, err := l.table.versions(ctx, l.db, "")
		if err != nil {
			yield(0, err)
			return
		}
		for key := range versions {
			if !yield(key, nil) {
				return
			}
		}
	}
}
