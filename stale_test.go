package seawall_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/seawall-go/seawall"
)

func exact(c *config) { c.Jitter, c.NoEarlyRefresh = seawall.NoJitter, true }

func whileRevalidating(c *config) { c.StaleWhileRevalidate = time.Minute }

func ifError(c *config) { c.StaleIfError = time.Minute }

func TestTwentyProcessesRefreshAStaleValueOnce(t *testing.T) {
	inFakeTime(t, func(t *testing.T, w *world) {
		var fleet []*process
		for range 20 {
			fleet = append(fleet, w.start(exact, whileRevalidating))
		}
		fleet[0].want(1, 1)
		w.db.write(1)
		w.db.delay.Store(int64(2 * time.Second))
		time.Sleep(70 * time.Second)
		began := time.Now()
		together(20, func(i int) {
			if r, err := fleet[i].Lookup(t.Context(), 1); err != nil || !r.Stale || r.Age != 70*time.Second {
				t.Errorf("got %+v, %v", r, err)
			}
		})
		equal(t, "wait", time.Since(began), 0)
		synctest.Wait()
		equal(t, "stale for a caller who refuses it", fleet[7].want(1, 2, seawall.NoStale()).Stale, false)
		equal(t, "loads", w.db.loads(), 2)
	})
}

func TestHotKeyNeverWaitsAcrossAHundredExpiries(t *testing.T) {
	for name, change := range map[string]func(*config){
		"early refresh":          func(*config) {},
		"stale while revalidate": func(c *config) { c.NoEarlyRefresh, c.StaleWhileRevalidate = true, time.Minute },
		"from the local tier":    func(c *config) { c.Local = &seawall.LocalConfig{} },
	} {
		t.Run(name, func(t *testing.T) {
			inFakeTime(t, func(t *testing.T, w *world) {
				var fleet []*process
				for range 4 {
					fleet = append(fleet, w.start(change, func(c *config) {
						c.TTL, c.Jitter = time.Second, seawall.NoJitter
						c.Load = func(ctx context.Context, id int) (item, error) {
							defer w.db.write(id) // so that a version names a load
							return w.db.load(ctx, id)
						}
					}))
				}
				w.db.delay.Store(int64(20 * time.Millisecond))
				fleet[0].want(1, 1)
				start := time.Now()
				for i, version := 0, int64(1); version <= 100; i++ {
					began := time.Now()
					r, err := fleet[i%4].Lookup(t.Context(), 1)
					if err != nil || time.Since(began) > 0 || r.Stale && name != "stale while revalidate" {
						t.Fatalf("got %+v, %v after %v", r, err, time.Since(began))
					}
					version = r.Value.Version
					time.Sleep(4 * time.Millisecond)
				}
				loads, peak := w.db.read()
				equal(t, "loads", loads, 101)
				equal(t, "loads at once", peak, 1)
				between(t, "time that they covered", time.Since(start), 85*time.Second, 103*time.Second)
			})
		})
	}
}

func TestNoValueIsServedPastItsMaximumAge(t *testing.T) {
	for name, window := range map[string]func(*config){"while revalidating": whileRevalidating, "if error": ifError} {
		t.Run(name, func(t *testing.T) {
			inFakeTime(t, func(t *testing.T, w *world) {
				p := w.start(exact, window)
				p.want(1, 1)
				w.db.down.Store(true)
				for age := time.Duration(0); age < 3*time.Minute; age += 500 * time.Millisecond {
					if age < 2*time.Minute {
						equal(t, "stale", p.want(1, 1).Stale, age >= time.Minute)
					} else {
						p.wantErr(1, errDatabase)
					}
					time.Sleep(500 * time.Millisecond)
				}
			})
		})
	}
}

func TestValueThatAgesOutDuringItsFailingLoadIsNotServed(t *testing.T) {
	inFakeTime(t, func(t *testing.T, w *world) {
		p := w.start(exact, ifError)
		p.want(1, 1)
		w.db.down.Store(true)
		w.db.delay.Store(int64(2 * time.Second))
		time.Sleep(119 * time.Second)
		p.wantErr(1, errDatabase)
	})
}

func TestInvalidatedValueIsNeverServedStale(t *testing.T) {
	onBothStores(t, func(t *testing.T, w *world) {
		p := w.start(func(c *config) { c.TTL, c.StaleIfError, c.NoEarlyRefresh = 10*time.Millisecond, time.Hour, true })
		p.want(1, 1)
		p.want(2, 1)
		w.db.down.Store(true)
		w.until("the values to go stale", func() bool { return p.want(2, 1).Stale })
		p.wantErr(2, errDatabase, seawall.NoStale())

		w.db.remove(1)
		check(t, p.Invalidate(t.Context(), 1))
		p.wantErr(1, errDatabase)

		load := w.db.afterRead.set()
		reader := p.async(t.Context(), 2)
		<-load.reached
		check(t, p.Invalidate(t.Context(), 2))
		close(load.resume)
		reader.wantErr(errDatabase)
	})
}

func TestRowThatALoadFindsGoneIsNotServedStale(t *testing.T) {
	inFakeTime(t, func(t *testing.T, w *world) {
		p := w.start(exact, ifError, func(c *config) { c.NotFoundRate = 1e-6 })
		p.wantErr(2000, seawall.ErrNotFound) // the last absence that there is room for
		p.want(1, 1)
		w.db.remove(1)
		time.Sleep(time.Minute)
		p.wantErr(1, seawall.ErrNotFound)
		w.db.down.Store(true)
		p.wantErr(1, errDatabase)
	})
}

func TestFailedRefreshesBackOffAndAreReported(t *testing.T) {
	inFakeTime(t, func(t *testing.T, w *world) {
		type requestKey struct{}
		var reports, inherited atomic.Int64
		p := w.start(exact, whileRevalidating, func(c *config) {
			c.Hooks.OnError = func(_ string, err error) {
				if errors.Is(err, errDatabase) {
					reports.Add(1)
				}
			}
			c.Load = func(ctx context.Context, id int) (item, error) {
				if ctx.Value(requestKey{}) != nil {
					inherited.Add(1)
				}
				return w.db.load(ctx, id)
			}
		})
		p.want(1, 1)
		w.db.down.Store(true)
		time.Sleep(time.Minute)
		for range 3000 {
			p.async(context.WithValue(t.Context(), requestKey{}, true), 1).want(1)
			time.Sleep(10 * time.Millisecond)
		}
		between(t, "refreshes in 30 s", w.db.loads()-1, 6, 9)
		equal(t, "reports", int(reports.Load()), w.db.loads()-1)
		equal(t, "refreshes with their request's values", int(inherited.Load()), w.db.loads()-1)
	})
}

func TestFallbackIsFlaggedAndNeverCached(t *testing.T) {
	inFakeTime(t, func(t *testing.T, w *world) {
		p := w.start(func(c *config) {
			c.Local = &seawall.LocalConfig{}
			c.Fallback = func(_ context.Context, id int, cause error) (item, error) {
				if id == 2 || !errors.Is(cause, errDatabase) {
					return item{}, seawall.ErrNotFound
				}
				return item{id, -1}, nil
			}
		})
		p.wantErr(2000, seawall.ErrNotFound)
		w.db.down.Store(true)
		equal(t, "source", p.want(1, -1).Source, seawall.FromFallback)
		p.wantErr(1, errDatabase, seawall.NoFallback())
		p.wantErr(2, errDatabase)
		w.db.down.Store(false)
		p.want(1, 1)
	})
}

func TestWarmIsPacedAndSkipsWhatIsCached(t *testing.T) {
	inFakeTime(t, func(t *testing.T, w *world) {
		p := w.start(w.batched)
		_, err := p.GetMany(t.Context(), span(1, 100))
		check(t, err)
		began, reports := time.Now(), 0
		progress, err := p.Warm(t.Context(), keysOf(span(1, 1000)...), seawall.WarmConfig{
			Rate: 200, Progress: func(seawall.WarmProgress) { reports++ },
		})
		check(t, err)
		equal(t, "progress", progress, seawall.WarmProgress{Loaded: 900, Skipped: 100})
		equal(t, "reports", reports, 10)
		equal(t, "time", time.Since(began), 4*time.Second)
		equal(t, "loads", w.db.loads(), 10)
		equal(t, "source", p.want(1000, 1).Source, seawall.FromStore)
	})
}

func TestWarmTakesAtMostHalfOfTheBudget(t *testing.T) {
	inFakeTime(t, func(t *testing.T, w *world) {
		w.db.delay.Store(int64(time.Second))
		p := w.start(with(newOrigin(t, seawall.OriginConfig{MaxConcurrent: 8})))
		progress, err := p.Warm(t.Context(), keysOf(span(1, 100)...), seawall.WarmConfig{})
		check(t, err)
		_, peak := w.db.read()
		equal(t, "loaded", progress.Loaded, 100)
		equal(t, "peak", peak, 4)
	})
}

func TestWarmStopsWhenItCanDoNoGood(t *testing.T) {
	inFakeTime(t, func(t *testing.T, w *world) {
		p, all := w.start(w.batched), keysOf(span(1, 1000)...)
		p.link.cut.Store(true)
		_, err := p.Warm(t.Context(), all, seawall.WarmConfig{})
		wantErr(t, err, seawall.ErrStoreUnavailable)
		equal(t, "loads without a store", w.db.loads(), 0)

		p.link.cut.Store(false)
		w.db.down.Store(true)
		progress, err := p.Warm(t.Context(), all, seawall.WarmConfig{})
		wantErr(t, err, errDatabase)
		equal(t, "progress", progress, seawall.WarmProgress{Failed: 300})

		_, err = p.Warm(t.Context(), func(yield func(int, error) bool) { yield(0, errDatabase) }, seawall.WarmConfig{})
		wantErr(t, err, errDatabase)
	})
}

func TestHungDatabaseLeavesTimeForAStaleValue(t *testing.T) {
	inFakeTime(t, func(t *testing.T, w *world) {
		p := w.start(exact, ifError)
		p.want(1, 1)
		time.Sleep(time.Minute)
		hung := w.db.afterRead.set()
		defer close(hung.resume)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		reader := p.async(ctx, 1)
		reader.want(1)
		equal(t, "stale", reader.got.Stale, true)
	})
}
