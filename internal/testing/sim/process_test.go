package sim

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/internal/testing/checker"
)

const (
	cacheName  = "row"
	sourceName = "source"
	burst      = 3
)

var silent = slog.New(slog.DiscardHandler)

// A process is one life of an application instance.
type process struct {
	*world
	node
	id      int
	profile int // its cache in the history
	origin  *seawall.Origin
	cache   *seawall.Cache[int, checker.Row]
	source  *seawall.Cache[int, checker.Row] // nil unless loaders read it
	clients sync.WaitGroup
}

// startProcess starts the clients too, if the storm is still on.
func (w *world) startProcess(id int) *process {
	p, d := &process{world: w, id: id}, newDice(w.seed, uint64(id))
	p.node = w.connect(id, d)
	budget := seawall.OriginConfig{MaxConcurrent: w.plan.Slots, MaxQueue: 4, MaxRate: w.plan.Rate, Burst: burst, Logger: silent}
	if w.plan.Breaker {
		budget.Breaker = &seawall.BreakerConfig{MinFailures: 3, OpenFor: 300 * ms, Probes: 1}
	}
	var err error
	if p.origin, err = seawall.NewOrigin(budget); err != nil {
		panic(err)
	}
	cfg := p.config(d)
	if w.plan.Dependence != independent {
		p.makeDependent(&cfg)
	}
	var lateLook time.Duration
	if w.plan.Dependence == namedLate || w.plan.Dependence == nested {
		lateLook = cfg.LoadTimeout + storeTimeout
	}
	w.log.record(func(h *checker.History, _ checker.Time) {
		p.profile = len(h.Caches)
		h.Caches = append(h.Caches, checker.Cache{
			Strict: cfg.Strict != nil, Local: cfg.Local != nil, StaleIfError: cfg.StaleIfError > 0, MaxStaleness: cfg.MaxStaleness, LoadTimeout: cfg.LoadTimeout,
			Replicas: w.plan.Replication != noReplica, FloorOnly: w.plan.Replication == floorOnly, LateLook: lateLook,
		})
	})
	if p.cache, err = seawall.New(cfg); err != nil {
		panic(err)
	}
	for range w.plan.Clients {
		d := d.fork()
		p.clients.Go(func() {
			for time.Sleep(d.between(ms, w.plan.Think)); w.storm.holds() && !p.link.dead.Load(); time.Sleep(d.between(ms, w.plan.Think)) {
				p.act(d)
			}
		})
	}
	p.clients.Go(p.followPrompts)
	return p
}

func (p *process) followPrompts() {
	for over := time.After(p.storm.left()); !p.link.dead.Load(); {
		select {
		case key := <-p.prompts:
			p.clients.Go(func() { p.read(key, time.Second, false) })
		case <-over:
			return
		}
	}
}

func (p *process) config(d *dice) seawall.Config[int, checker.Row] {
	plan := p.plan
	primary := session{database: p.db, process: p.id, dice: d.fork()}
	usual := primary
	usual.replica = plan.Replication != noReplica
	cfg := seawall.Config[int, checker.Row]{
		Name: cacheName, Store: p.hub.Handle(), Origin: p.origin, Logger: silent, Load: usual.load,
		TTL: plan.TTL, LeaseTTL: plan.LeaseTTL, LoadTimeout: plan.LoadTimeout, MaxWait: plan.MaxWait, FailAfterWait: plan.FailAfterWait,
		StaleWhileRevalidate: plan.StaleWhileRevalidate, StaleIfError: plan.StaleIfError,
		MaxStaleness: plan.MaxStaleness, SecondDelete: plan.SecondDelete,
	}
	if plan.Strict {
		cfg.Strict, cfg.Hooks.OnLoad = p.box, p.db.noteStart
	}
	if plan.LoadMany {
		cfg.LoadMany = usual.loadMany
	}
	switch plan.Replication {
	case withPrimary:
		cfg.LoadPrimary = primary.load
	case floorOnly:
		cfg.Version = func(row checker.Row) int64 { return row.Version }
	}
	if plan.Local && d.chance(0.8) {
		cfg.Local = &seawall.LocalConfig{Size: 16}
	}
	if plan.Filter {
		cfg.Filter = &seawall.FilterConfig[int]{Capacity: 100, Keys: primary.keys}
	}
	if plan.Fallback {
		// No write has version 0, so the checker would notice if this were cached.
		cfg.Fallback = func(_ context.Context, key int, _ error) (checker.Row, error) { return checker.Row{Key: key}, nil }
	}
	return cfg
}

func (p *process) stop() {
	p.clients.Wait()
	_ = p.cache.Close()
	if p.source != nil {
		_ = p.source.Close()
	}
	p.disconnect()
}

func (p *process) act(d *dice) {
	key, timeout := d.below(p.plan.Keys), oneOf(d, 30*ms, time.Second, 3*time.Second, 3*time.Second)
	switch choice := d.float(); {
	case d.chance(p.plan.WriteShare):
		p.write(d, key, timeout)
	case choice < 0.15:
		p.readBatch([]int{key, d.below(p.plan.Keys), d.below(p.plan.Keys)}, timeout)
	case choice < 0.18:
		p.readFresh(key, timeout)
	case choice < 0.2:
		_ = p.call("Warm", timeout, func(ctx context.Context) error {
			_, err := p.cache.Warm(ctx, func(yield func(int, error) bool) { _ = yield(key, nil) && yield(0, nil) }, seawall.WarmConfig{})
			return err
		})
	case choice < 0.23 && p.plan.Filter:
		_ = p.call("RebuildFilter", timeout, p.cache.RebuildFilter)
	case choice < 0.3 && p.plan.Filter:
		p.read(p.plan.Keys+coldKeys+d.below(100), timeout, false) // a row that never exists
	default:
		p.read(key, timeout, false)
	}
}

// begin starts a call, and the record of a read.
func (p *process) begin(key int, timeout time.Duration) (context.Context, context.CancelFunc, checker.Read) {
	r := checker.Read{Process: p.id, Cache: p.profile, Key: key, Span: checker.Span{Began: p.log.now()}}
	r.Deadline = r.Began + timeout
	p.log.count(calls, 1)
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	return ctx, cancel, r
}

func (p *process) finish(r checker.Read) {
	if p.link.dead.Load() {
		return
	}
	for _, part := range r.Parts() {
		p.log.read(part)
	}
	if hit := r.Answer != checker.Failed && (r.Source == checker.Store || r.Source == checker.Local); !hit || !p.storm.holds() {
		return
	}
	if p.plan.MaxStaleness > 0 {
		p.log.count(boundedHits, 1)
	}
	if p.plan.Dependence != independent {
		p.log.count(dependentHits, 1)
	} else if p.plan.Strict {
		p.log.count(strictHits, 1)
	}
}

func (p *process) read(key int, timeout time.Duration, mustAnswer bool) {
	ctx, cancel, r := p.begin(key, timeout)
	defer cancel()
	r.MustAnswer = mustAnswer
	p.finish(r.Answered(p.cache.Lookup(ctx, key)))
}

func (p *process) readFresh(key int, timeout time.Duration) {
	ctx, cancel, r := p.begin(key, timeout)
	defer cancel()
	p.finish(r.AnsweredFresh(p.cache.GetFresh(ctx, key)))
}

func (p *process) readBatch(keys []int, timeout time.Duration) {
	ctx, cancel, r := p.begin(0, timeout)
	defer cancel()
	results, err := p.cache.LookupMany(ctx, keys)
	for _, r.Key = range keys {
		p.finish(r.AnsweredInBatch(results, err))
	}
}

func (p *process) call(name string, timeout time.Duration, do func(context.Context) error) error {
	ctx, cancel, r := p.begin(0, timeout)
	defer cancel()
	defer p.log.call(checker.Call{Process: p.id, Name: name, Span: r.Span, Deadline: r.Deadline})
	return do(ctx)
}
