package seawall_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"log"
	"time"

	"github.com/seawall-go/seawall"
)

// prices stands for a table.
type prices map[int64]int

func (table prices) load(_ context.Context, id int64) (int, error) {
	fmt.Println("query", id)
	if price, ok := table[id]; ok {
		return price, nil
	}
	return 0, seawall.ErrNotFound // or sql.ErrNoRows
}

func (table prices) ids(context.Context) iter.Seq2[int64, error] {
	return func(yield func(int64, error) bool) {
		for id := range table {
			if !yield(id, nil) {
				return
			}
		}
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func Example() {
	ctx, table := context.Background(), prices{42: 100}
	cache := must(seawall.New(seawall.Config[int64, int]{Name: "price", TTL: 10 * time.Minute, Load: table.load}))
	defer cache.Close()

	fmt.Println(cache.Get(ctx, 42))
	fmt.Println(cache.Get(ctx, 42))

	table[42] = 90
	fmt.Println(cache.Invalidate(ctx, 42))
	fmt.Println(cache.Get(ctx, 42))

	_, err := cache.Get(ctx, 7)
	fmt.Println(errors.Is(err, seawall.ErrNotFound))
	// Output:
	// query 42
	// 100 <nil>
	// 100 <nil>
	// <nil>
	// query 42
	// 90 <nil>
	// query 7
	// true
}

func ExampleCache_GetMany() {
	cache := must(seawall.New(seawall.Config[int64, string]{
		Name: "title", TTL: time.Hour,
		LoadMany: func(_ context.Context, ids []int64) (map[int64]string, error) {
			fmt.Println("query", ids)
			return map[int64]string{1: "lamp", 2: "desk"}, nil // row 3 is absent
		},
	}))
	defer cache.Close()

	fmt.Println(cache.GetMany(context.Background(), []int64{1, 2, 3}))
	fmt.Println(cache.GetMany(context.Background(), []int64{2, 3}))
	// Output:
	// query [1 2 3]
	// map[1:lamp 2:desk] <nil>
	// map[2:desk] <nil>
}

func ExampleCache_Warm() {
	ctx, table := context.Background(), prices{42: 100}
	cache := must(seawall.New(seawall.Config[int64, int]{Name: "price", TTL: time.Hour, Load: table.load}))
	defer cache.Close()

	fmt.Printf("%+v\n", must(cache.Warm(ctx, table.ids(ctx), seawall.WarmConfig{Rate: 500})))
	fmt.Println(must(cache.Lookup(ctx, 42)).Source)
	// Output:
	// query 42
	// {Loaded:1 Skipped:0 Failed:0}
	// store
}

func ExampleCache_GetFresh() {
	ctx, table := context.Background(), prices{42: 100}
	cache := must(seawall.New(seawall.Config[int64, int]{Name: "price", TTL: time.Hour, Load: table.load}))
	defer cache.Close()
	must(cache.Get(ctx, 42))

	table[42] = 90 // committed, but not yet invalidated
	fmt.Println(cache.Get(ctx, 42))
	fmt.Println(cache.GetFresh(ctx, 42))
	// Output:
	// query 42
	// 100 <nil>
	// query 42
	// 90 <nil>
}

func ExampleCache_SetMode() {
	ctx, table := context.Background(), prices{42: 100}
	cache := must(seawall.New(seawall.Config[int64, int]{Name: "price", TTL: time.Hour, Load: table.load}))
	defer cache.Close()
	must(cache.Get(ctx, 42))

	fmt.Println(cache.SetMode(seawall.ModeBypass))
	fmt.Println(must(cache.Lookup(ctx, 42)).Bypass)
	// Output:
	// query 42
	// <nil>
	// query 42
	// bypass mode
}

func ExampleConfig_loadPrimary() {
	ctx, primary, replica := context.Background(), prices{42: 100}, prices{42: 100}
	cache := must(seawall.New(seawall.Config[int64, int]{
		Name: "price", TTL: time.Hour, Load: replica.load, LoadPrimary: primary.load,
	}))
	defer cache.Close()

	primary[42] = 90 // the replica is behind
	fmt.Println(cache.Invalidate(ctx, 42))
	fmt.Println(cache.Get(ctx, 42))
	// Output:
	// <nil>
	// query 42
	// 90 <nil>
}

func ExampleConfig_maxStaleness() {
	ctx, table := context.Background(), prices{42: 100}
	cache := must(seawall.New(seawall.Config[int64, int]{
		Name: "price", TTL: time.Hour, Load: table.load, MaxStaleness: 5 * time.Second,
	}))
	defer cache.Close()

	// No relay, from package outbox or cdc, keeps a watermark, so every read asks the database.
	must(cache.Get(ctx, 42))
	fmt.Println(must(cache.Lookup(ctx, 42)).Bypass)
	// Output:
	// query 42
	// query 42
	// watermark too old
}

func ExampleCache_InvalidateVersion() {
	type stock struct{ Count, Version int64 }
	ctx, replica := context.Background(), stock{Count: 5, Version: 1}
	cache := must(seawall.New(seawall.Config[int64, stock]{
		Name: "stock", TTL: time.Hour,
		Load:    func(context.Context, int64) (stock, error) { return replica, nil },
		Version: func(s stock) int64 { return s.Version },
	}))
	defer cache.Close()

	// The primary has committed version 2, and the replica has not seen it.
	fmt.Println(cache.InvalidateVersion(ctx, 42, 2))
	_, err := cache.Get(ctx, 42)
	fmt.Println(errors.Is(err, seawall.ErrReplicaBehind))

	replica = stock{Count: 4, Version: 2}
	fmt.Println(cache.Get(ctx, 42))
	// Output:
	// <nil>
	// true
	// {4 2} <nil>
}

func ExampleNewOrigin() {
	db := must(seawall.NewOrigin(seawall.OriginConfig{
		Fleet:   &seawall.FleetConfig{MaxInstances: 20, MaxConcurrent: 100},
		Breaker: &seawall.BreakerConfig{},
	}))
	cache := must(seawall.New(seawall.Config[int64, int]{Name: "price", TTL: time.Hour, Load: prices{}.load, Origin: db}))
	defer cache.Close()

	fmt.Println("this process's share:", db.Stats().MaxConcurrent)
	// Output: this process's share: 5
}

func ExampleFilterConfig() {
	ctx, table := context.Background(), prices{42: 100}
	cache := must(seawall.New(seawall.Config[int64, int]{
		Name: "price", TTL: time.Hour, Load: table.load,
		Filter: &seawall.FilterConfig[int64]{Capacity: 10_000, Keys: table.ids, Manual: true},
	}))
	defer cache.Close()
	fmt.Println(cache.RebuildFilter(ctx))

	r, err := cache.Lookup(ctx, 7)
	fmt.Println(r.Source, err)

	table[7] = 30
	fmt.Println(cache.Invalidate(ctx, 7)) // which also adds it to the filter
	fmt.Println(cache.Get(ctx, 7))
	// Output:
	// <nil>
	// filter seawall: not found
	// <nil>
	// query 7
	// 30 <nil>
}

func ExampleLocalConfig() {
	cache := must(seawall.New(seawall.Config[int64, int]{
		Name: "price", TTL: time.Hour, Load: prices{42: 100}.load, Local: &seawall.LocalConfig{Size: 1000},
	}))
	defer cache.Close()

	for range 2 {
		fmt.Println(must(cache.Lookup(context.Background(), 42)).Source)
	}
	// Output:
	// query 42
	// origin
	// local
}

func ExampleConfig_staleIfError() {
	ctx, down := context.Background(), false
	cache := must(seawall.New(seawall.Config[int64, int]{
		Name: "price", TTL: time.Millisecond, StaleIfError: time.Hour, NoEarlyRefresh: true,
		Load: func(context.Context, int64) (int, error) {
			if down {
				return 0, errors.New("connection refused")
			}
			return 100, nil
		},
	}))
	defer cache.Close()
	must(cache.Get(ctx, 42))

	down = true
	time.Sleep(2 * time.Millisecond)
	r := must(cache.Lookup(ctx, 42))
	fmt.Println(r.Value, r.Stale)
	_, err := cache.Lookup(ctx, 42, seawall.NoStale())
	fmt.Println(err)
	// Output:
	// 100 true
	// connection refused
}

func ExampleCache_Audit() {
	ctx, table := context.Background(), prices{42: 100}
	cache := must(seawall.New(seawall.Config[int64, int]{Name: "price", TTL: time.Hour, Load: table.load}))
	defer cache.Close()
	must(cache.Get(ctx, 42))

	table[42] = 90 // and nobody invalidates it
	fmt.Printf("%+v\n", must(cache.Audit(ctx, seawall.AuditConfig{Grace: time.Millisecond})))
	// Output:
	// query 42
	// query 42
	// query 42
	// query 42
	// {Checked:1 Mismatches:[{Cache:price Key:42 Kind:changed Repaired:true Field:}]}
}
