package seawall_test

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/seawall-go/seawall"
)

func with(origin *seawall.Origin) func(*config) { return func(c *config) { c.Origin = origin } }

// flood reads distinct keys at once, and counts those that are served and those refused with refusal.
func flood(t *testing.T, p *process, first, count int, refusal error) (served, refused int) {
	var ok, shed atomic.Int64
	together(count, func(i int) {
		switch _, err := p.Get(t.Context(), first+i); {
		case err == nil:
			ok.Add(1)
		case errors.Is(err, refusal):
			shed.Add(1)
		default:
			t.Error(err)
		}
	})
	return int(ok.Load()), int(shed.Load())
}

func TestOriginBoundsItsLoadsQueueAndWait(t *testing.T) {
	for name, test := range map[string]struct {
		cfg    seawall.OriginConfig
		served int
	}{
		"queue": {seawall.OriginConfig{MaxConcurrent: 4, MaxQueue: 6, MaxWait: time.Minute}, 10},
		"wait":  {seawall.OriginConfig{MaxConcurrent: 4, MaxWait: 250 * time.Millisecond}, 12},
	} {
		t.Run(name, func(t *testing.T) {
			inFakeTime(t, func(t *testing.T, w *world) {
				origin := newOrigin(t, test.cfg)
				w.db.delay.Store(int64(100 * time.Millisecond))
				served, refused := flood(t, w.start(with(origin)), 1, 100, seawall.ErrOverloaded)
				_, peak := w.db.read()
				equal(t, "served", served, test.served)
				equal(t, "peak", peak, 4)
				equal(t, "shed", origin.Stats().Shed, uint64(refused))
				equal(t, "entries, with no lease left", w.entries(), served)
			})
		})
	}
}

func TestCachesShareAnOriginsBudget(t *testing.T) {
	inFakeTime(t, func(t *testing.T, w *world) {
		origin := newOrigin(t, seawall.OriginConfig{MaxConcurrent: 3})
		w.db.delay.Store(int64(time.Millisecond))
		a, b := w.start(with(origin)), w.start(with(origin), func(c *config) { c.Name = "other" })
		together(60, func(i int) {
			_, err := []func(context.Context, int) (item, error){a.Get, b.Get, a.GetFresh}[i%3](t.Context(), i+1)
			if err != nil {
				t.Error(err)
			}
		})
		_, peak := w.db.read()
		equal(t, "peak", peak, 3)
	})
}

func TestOriginLimitsItsRate(t *testing.T) {
	inFakeTime(t, func(t *testing.T, w *world) {
		p := w.start(with(newOrigin(t, seawall.OriginConfig{MaxConcurrent: 1000, MaxRate: 100})))
		began := time.Now()
		served, _ := flood(t, p, 1, 500, seawall.ErrRateLimited)
		equal(t, "served: the burst, and a second's wait", served, 10+100)
		equal(t, "time", time.Since(began), time.Second)
		wantErr(t, seawall.ErrRateLimited, seawall.ErrOverloaded)
	})
}

func TestBreakerOpensProbesAndCloses(t *testing.T) {
	inFakeTime(t, func(t *testing.T, w *world) {
		var log logBook
		origin := newOrigin(t, seawall.OriginConfig{Breaker: &seawall.BreakerConfig{MinFailures: 3, Probes: 1}, Logger: log.logger()})
		p := w.start(with(origin))
		p.want(1, 1)
		w.db.down.Store(true)
		for range 3 {
			p.wantErr(2, errDatabase)
		}
		p.wantErr(2, seawall.ErrCircuitOpen)
		p.want(1, 1)
		equal(t, "loads", w.db.loads(), 4)

		time.Sleep(2001 * time.Millisecond)
		p.wantErr(2, errDatabase)
		equal(t, "circuit after a failed probe", origin.Stats().Circuit, seawall.CircuitOpen)

		time.Sleep(2001 * time.Millisecond)
		w.db.down.Store(false)
		probe := w.db.afterRead.set()
		prober := p.async(t.Context(), 2)
		<-probe.reached
		equal(t, "circuit", origin.Stats().Circuit, seawall.CircuitHalfOpen)
		p.wantErr(3, seawall.ErrCircuitOpen)
		close(probe.resume)
		prober.want(1)
		p.want(3, 1)
		equal(t, "logged openings", log.count("circuit is open"), 1)
		equal(t, "logged closings", log.count("closed again"), 1)
	})
}

func TestAbsenceAndCancellationAreNoFailures(t *testing.T) {
	inFakeTime(t, func(t *testing.T, w *world) {
		p := w.start(with(newOrigin(t, seawall.OriginConfig{Breaker: &seawall.BreakerConfig{MinFailures: 1, FailureRatio: 0.01}})))
		p.wantErr(2000, seawall.ErrNotFound)
		w.db.delay.Store(int64(time.Second))
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		_, err := p.GetFresh(ctx, 1)
		wantErr(t, err, context.DeadlineExceeded)
		p.want(1, 1)

		w.db.delay.Store(int64(6 * time.Second))
		p.wantErr(2, seawall.ErrLoadTimeout)
		p.wantErr(2, seawall.ErrCircuitOpen)
		time.Sleep(time.Second)
	})
}

func TestReadersGoBeforeWarmUp(t *testing.T) {
	inFakeTime(t, func(t *testing.T, w *world) {
		var order []int
		p := w.start(with(newOrigin(t, seawall.OriginConfig{MaxConcurrent: 1})), func(c *config) {
			c.Load = func(ctx context.Context, id int) (item, error) {
				order = append(order, id)
				return w.db.load(ctx, id)
			}
		})
		load, warmed := w.db.afterRead.set(), make(chan error)
		first := p.async(t.Context(), 1)
		<-load.reached
		go func() {
			_, err := p.Warm(t.Context(), keysOf(2), seawall.WarmConfig{})
			warmed <- err
		}()
		synctest.Wait()
		later := p.async(t.Context(), 3)
		synctest.Wait()
		close(load.resume)
		first.want(1)
		later.want(1)
		check(t, <-warmed)
		equal(t, "order", [3]int(order), [3]int{1, 3, 2})
	})
}

func TestMoreInstancesThanStatedAreReported(t *testing.T) {
	inFakeTime(t, func(t *testing.T, w *world) {
		var log logBook
		fleet := &seawall.FleetConfig{MaxInstances: 2, MaxConcurrent: 9}
		watching := newOrigin(t, seawall.OriginConfig{Fleet: fleet, Logger: log.logger()})
		w.start(with(watching))
		w.start(with(watching)) // a second cache is no second instance
		w.start(with(newOrigin(t, seawall.OriginConfig{Fleet: fleet})))
		time.Sleep(5 * time.Second)
		equal(t, "share", watching.Stats().MaxConcurrent, 4)
		equal(t, "warnings", log.count("more instances"), 0)
		extra := w.start(with(newOrigin(t, seawall.OriginConfig{Fleet: fleet})))
		time.Sleep(5 * time.Second)
		equal(t, "instances", watching.Stats().Instances, 3)
		equal(t, "warnings", log.count("more instances"), 1)
		check(t, extra.Close())
		time.Sleep(5 * time.Second)
		equal(t, "instances", watching.Stats().Instances, 2)
	})
}

func TestBadOriginConfigNamesItsField(t *testing.T) {
	for field, cfg := range map[string]seawall.OriginConfig{
		"Name": {Name: "a b"}, "MaxConcurrent": {MaxConcurrent: -1}, "MaxQueue": {MaxQueue: -1}, "MaxWait": {MaxWait: -1},
		"MaxRate": {MaxRate: -1}, "Burst": {Burst: -1},
		"Breaker.FailureRatio": {Breaker: &seawall.BreakerConfig{FailureRatio: 2}},
		"Fleet.MaxInstances":   {Fleet: &seawall.FleetConfig{MaxConcurrent: 4}},
		"Fleet.MaxConcurrent":  {Fleet: &seawall.FleetConfig{MaxInstances: 5, MaxConcurrent: 4}},
	} {
		if _, err := seawall.NewOrigin(cfg); err == nil || !strings.Contains(err.Error(), "OriginConfig."+field+" ") {
			t.Errorf("%s: got %v", field, err)
		}
	}
}

func TestCachesOfOneOriginJoinItsFleetOnce(t *testing.T) {
	inFakeTime(t, func(t *testing.T, w *world) {
		origin := newOrigin(t, seawall.OriginConfig{Fleet: &seawall.FleetConfig{MaxInstances: 1, MaxConcurrent: 1}})
		first := w.start(with(origin))
		for range 50 {
			time.Sleep(7 * time.Millisecond)
			w.start(with(origin), func(c *config) { c.Store = first.store })
		}
		time.Sleep(time.Minute)
		between(t, "joins in a minute", first.link.joins.Load(), 60, 62)
	})
}
