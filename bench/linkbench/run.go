package linkbench

import (
	"cmp"
	"database/sql"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"runtime/pprof"
	"slices"
	"testing"
	"time"

	"github.com/seawall-go/seawall/internal/base/lists"
	"github.com/seawall-go/seawall/internal/testing/testserver"
)

// options size a run.
type options struct {
	sizes      []int
	roundTrips []time.Duration // zero is loopback
	mixes      []mix
	contenders []contender

	rounds, operations int // timed rounds, and the operations in each
	callers, dbPool    int // of each instance
	redisPools         []int
	hits               int // in each round of the comparison of sizes; zero leaves it out
	seed               uint64
	profileDir         string
	timeout            time.Duration // as in setup
	startRedis         func(testing.TB, ...string) *testserver.RedisServer
}

// A setting is what the contenders are compared in.
type setting struct {
	nodes     int
	roundTrip time.Duration
	mix       mix
}

// A comparison is the results in one setting.
type comparison struct {
	setting
	items      int // that the rounds read
	idle, busy roundTrips
	redisPool  int
	poolRates  []float64 // plain's, for each of the pools tried
	results    []*result
}

// A result is one contender's figures. The slices have one for each timed round.
type result struct {
	name             string
	rates, p99s      []float64
	hitRatios        []float64
	used             []readings
	reads, performed int // operations in the timed rounds
	redisMemory      float64
	verdict
	failed     int
	firstError error
}

type run struct {
	options
	report
	t         testing.TB
	postgres  *testserver.SQLServer
	catalogDB *testserver.Database // for statements about the other databases
	catalog   *sql.DB
}

func newRun(t testing.TB, o options, out io.Writer) *run {
	r := &run{options: o, t: t, report: report{out: out}}
	r.postgres = testserver.Postgres(t, "wal_level=replica", "shared_buffers=512MB", "max_wal_size=8GB", "checkpoint_timeout=1h",
		fmt.Sprint("max_connections=", (len(o.contenders)+1)*instances*o.dbPool+20))
	r.catalogDB = r.postgres.NewDatabase(t)
	r.catalog = r.catalogDB.Open(t)
	return r
}

// runAll prints each table as soon as it has it.
func runAll(t testing.TB, o options, out io.Writer) *report {
	r := newRun(t, o, out)
	r.describe()
	for _, nodes := range o.sizes {
		template := r.createTemplate(nodes)
		for _, roundTrip := range o.roundTrips {
			for _, m := range o.mixes {
				r.addComparison(r.compare(setting{nodes, roundTrip, m}, template), o.redisPools)
			}
		}
	}
	r.addGrowth(r.compareSizes())
	r.addTargets()
	return &r.report
}

func (r *run) must(what string, err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatalf("%s: %v", what, err)
	}
}

func (r *run) createTemplate(nodes int) *testserver.Database {
	template := r.postgres.NewDatabase(r.t)
	r.must("creating the graph", createGraph(r.t.Context(), template.DSN, graph{nodes}))
	return template
}

// interleave gives each of n contenders one turn in each round, and starts each round with another.
func interleave(rounds, n int, take func(round, who int)) {
	for round := range rounds {
		for turn := range n {
			runtime.GC() // so that nobody pays for the garbage of the turn before
			take(round, (round+turn)%n)
		}
	}
}

// An entrant is a contender in the middle of a comparison.
type entrant struct {
	*deployment
	service  *service
	result   *result
	outcomes []outcome
}

func (r *run) compare(at setting, template *testserver.Database) *comparison {
	p := newWorkload(graph{at.nodes}, at.mix, r.seed).plan(r.rounds, r.operations)
	c := &comparison{setting: at, items: len(p.cached) + len(p.ended)}
	c.redisPool, c.poolRates = r.fastestPool(at, template)

	// All the copies are made first, so that the kernel writes them out during the fills and not during the rounds.
	entrants := lists.Map(r.contenders, func(who contender) *entrant {
		return &entrant{deployment: r.deploy(who, at, template), result: &result{name: who.name}}
	})
	for _, e := range entrants {
		e.fill(p)
	}
	for _, e := range entrants {
		e.service = r.openService(e.contender, e.link.redis, c.redisPool, e.openDatabases(e.link.db), nil)
		if e.local {
			r.must(e.name, e.service.fillLocalTiers(r.t.Context(), r.callers, p))
		}
	}

	c.idle = entrants[0].probe(time.Millisecond)()
	stopProbe := entrants[0].probe(50 * time.Millisecond)
	interleave(len(p.rounds), len(entrants), func(round, who int) { entrants[who].playRound(at, round, p.rounds[round]) })
	c.busy = stopProbe()

	ops := slices.Concat(p.rounds...)
	for _, e := range entrants {
		e.result.redisMemory = r.redisMemory(e.admin) - e.empty
		e.service.close()
		e.close()
		var err error
		e.result.verdict, err = judge(ops, e.outcomes, e.local)
		r.must(e.name, err)
		c.results = append(c.results, e.result)
	}
	return c
}

// playRound keeps the first round's outcomes for the judge, but not its figures: that round opens the connections.
func (e *entrant) playRound(at setting, round int, ops []operation) {
	stopProfile := e.profile(round, fmt.Sprintf("%s-%d-%v-%d", e.name, at.nodes, at.roundTrip, at.mix))
	before := e.readMeters(e.service)
	outcomes, elapsed, err := e.service.play(e.t.Context(), instances*e.callers, ops)
	if drain := e.service.caches[0].drain; drain != nil && err == nil {
		err = drain(e.t.Context())
	}
	used := e.readMeters(e.service)
	stopProfile()
	e.must(e.name, err)

	e.outcomes = append(e.outcomes, outcomes...)
	res, reads := e.result, 0
	for i, out := range outcomes {
		if !ops[i].kind.writes() {
			reads++
		}
		if out.err != nil {
			res.failed++
			res.firstError = cmp.Or(res.firstError, out.err)
		}
	}
	if round == 0 {
		return
	}
	for m := range used {
		used[m] -= before[m]
	}
	res.used, res.reads, res.performed = append(res.used, used), res.reads+reads, res.performed+len(ops)
	res.rates = append(res.rates, float64(len(ops))/elapsed.Seconds())
	res.hitRatios = append(res.hitRatios, 1-used[dbReads]/float64(reads))
	res.p99s = append(res.p99s, quantile(lists.Map(outcomes, func(o outcome) float64 { return (o.Ended - o.Began).Seconds() }), 0.99))
}

// profile writes a file for each timed round, which pprof can merge.
func (r *run) profile(round int, name string) (stop func()) {
	if r.profileDir == "" || round == 0 {
		return func() {}
	}
	file, err := os.Create(filepath.Join(r.profileDir, fmt.Sprintf("%s.%d.prof", name, round)))
	r.must("profile", err)
	r.must("profile", pprof.StartCPUProfile(file))
	return func() {
		pprof.StopCPUProfile()
		r.must("profile", file.Close())
	}
}

// poolTrials is how many timed rounds each size of plain's pool gets.
const poolTrials = 3

// fastestPool tries plain with each size of pool. The sizes take turns on one deployment, which is then thrown away.
func (r *run) fastestPool(at setting, template *testserver.Database) (size int, rates []float64) {
	plain := slices.IndexFunc(r.contenders, func(c contender) bool { return c.name == namePlain })
	if plain < 0 || len(r.redisPools) == 1 {
		return r.redisPools[0], nil
	}
	// Half-length rounds keep the trial to about the time of one contender.
	n := len(r.redisPools)
	p := newWorkload(graph{at.nodes}, at.mix, r.seed+1).plan(poolTrials*n, (r.operations+1)/2)
	d := r.deploy(r.contenders[plain], at, template)
	defer d.close()
	d.fill(p)
	dbs := d.openDatabases(d.link.db)
	services := lists.Map(r.redisPools, func(size int) *service { return r.openService(d.contender, d.link.redis, size, dbs, nil) })
	play := func(s *service, ops []operation) float64 {
		_, elapsed, err := s.play(r.t.Context(), instances*r.callers, ops)
		r.must("trying plain's pools", err)
		return float64(len(ops)) / elapsed.Seconds()
	}
	for i, s := range services {
		defer s.close()
		first := p.rounds[0]
		play(s, first[i*len(first)/n:(i+1)*len(first)/n])
	}
	trials := make([][]float64, n)
	interleave(poolTrials, n, func(round, who int) {
		trials[who] = append(trials[who], play(services[who], p.rounds[1+round*n+who]))
	})
	rates = lists.Map(trials, median)
	return r.redisPools[slices.Index(rates, slices.Max(rates))], rates
}
