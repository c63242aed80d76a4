package linkbench

import (
	"fmt"
	"io"
	"math"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/seawall-go/seawall/bench/internal/render"
	"github.com/seawall-go/seawall/internal/base/lists"
)

// A report is a run's results.
type report struct {
	out         io.Writer
	markdown    strings.Builder
	comparisons []*comparison
	growths     []*growth
}

func (r *report) print(title, note string, header []string, rows [][]string) {
	if len(rows) > 0 {
		fmt.Fprint(io.MultiWriter(r.out, &r.markdown), render.Table(title, note, header, rows))
	}
}

func (r *run) describe() {
	server := r.startRedis(r.t)
	defer server.Kill()
	info := server.Client(r.t).InfoMap(r.t.Context(), "server")
	r.must("INFO", info.Err())
	r.print("Contenders", fmt.Sprintf(
		"%s %s/%s, GOMAXPROCS %d, Redis %s, PostgreSQL %s. %d instances, each with %d callers and %d database connections. "+
			"Medians of %d rounds of %s operations, from seed %d.",
		runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.GOMAXPROCS(0), info.Item("Server", "redis_version"),
		strings.Fields(r.postgresSetting("server_version"))[0], instances, r.callers, r.dbPool, r.rounds, commas(r.operations), r.seed,
	), []string{"contender", "settings"}, lists.Map(r.contenders, func(c contender) []string { return []string{c.name, c.about} }))
}

func (s setting) String() string {
	link := "loopback"
	if s.roundTrip > 0 {
		link = fmt.Sprintf("a %g ms link", s.roundTrip.Seconds()*1000)
	}
	return fmt.Sprintf("%s nodes, %s, %d%% writes", commas(s.nodes), link, s.mix)
}

// result returns nil for a contender that did not run.
func (c *comparison) result(name string) *result {
	if i := slices.IndexFunc(c.results, func(r *result) bool { return r.name == name }); i >= 0 {
		return c.results[i]
	}
	return nil
}

// overPlain is the median of the rounds' ratios, which the machine's changes of speed move less than a ratio of medians.
func (c *comparison) overPlain(r *result) float64 {
	plain := c.result(namePlain)
	if plain == nil {
		return math.NaN()
	}
	return medianRatio(r.rates, plain.rates)
}

func medianRatio(over, under []float64) float64 {
	ratios := make([]float64, min(len(over), len(under)))
	for i := range ratios {
		ratios[i] = over[i] / under[i]
	}
	return median(ratios)
}

func (r *result) total(m meter) (sum float64) {
	for _, used := range r.used {
		sum += used[m]
	}
	return sum
}

func (r *result) perOperation(m meter) float64 { return r.total(m) / float64(r.performed) }

func (r *report) addComparison(c *comparison, pools []int) {
	r.comparisons = append(r.comparisons, c)
	note := fmt.Sprintf("A round trip took %s ms to Redis and %s ms to PostgreSQL when idle, and %s and %s ms during the rounds. The rounds read %s different items.",
		millis(c.idle.redis), millis(c.idle.db), millis(c.busy.redis), millis(c.busy.db), commas(c.items))
	if c.poolRates != nil {
		tried := make([]string, len(pools))
		for i, size := range pools {
			tried[i] = fmt.Sprintf("%d: %s", size, render.Count(c.poolRates[i]))
		}
		note += fmt.Sprintf(" Plain has a pool of %d (operations a second by size, %s).", c.redisPool, strings.Join(tried, ", "))
	}
	for _, res := range c.results {
		if res.failed > 0 {
			note += fmt.Sprintf(" %s FAILED %d reads, the first with %q.", res.name, res.failed, res.firstError)
		}
	}
	r.print(c.String(), note, []string{
		"contender", "operations a second", "× plain", "p99, ms", "queries an operation", "database reads an operation",
		"hit ratio", "Redis, MB", "stale reads", "excused", "of reads",
	}, lists.Map(c.results, func(res *result) []string {
		return []string{
			res.name, render.Count(median(res.rates)), figure("%.2f", c.overPlain(res)), millis(median(res.p99s)),
			figure("%.3f", res.perOperation(dbStatements)), figure("%.4f", res.perOperation(dbReads)),
			percent(1 - res.total(dbReads)/float64(res.reads)), megabytes(res.redisMemory),
			commas(res.stale), commas(res.excused), commas(res.judged),
		}
	}))
	r.print(c.String()+": what an operation costs", "", []string{
		"contender", "client CPU, µs", "Redis CPU, µs", "PostgreSQL CPU, µs", "requests to Redis", "slowest and fastest round", "hit ratio, first and last round",
	}, lists.Map(c.results, func(res *result) []string {
		micros := func(m meter) string { return figure("%.1f", 1e6*res.perOperation(m)) }
		return []string{
			res.name, micros(clientCPU), micros(redisCPU), micros(postgresCPU), figure("%.2f", res.perOperation(redisRequests)),
			render.Count(slices.Min(res.rates)) + ", " + render.Count(slices.Max(res.rates)),
			percent(res.hitRatios[0]) + ", " + percent(res.hitRatios[len(res.hitRatios)-1]),
		}
	}))
}

func (r *report) addGrowth(all []*growth) {
	r.growths = all
	r.print("Hits as the graph grows", "Redis holds every node's row and one of its lists. A hit's cost is a round's time over its hits.",
		[]string{"contender", "nodes", "rounds with no load", "a hit, µs", "an instance's live heap, MB", "Redis, MB"},
		lists.Map(all, func(g *growth) []string {
			return []string{g.name, commas(g.nodes), commas(len(g.costs)), figure("%.2f", 1e6*median(g.costs)), figure("%.2f", g.heap/1e6), megabytes(g.redisMemory)}
		}))
}

// chart has a panel for each setting.
func (r *report) chart() string {
	return render.Chart("Operations a second in a LinkBench-shaped workload; longer is faster", lists.Map(r.comparisons, func(c *comparison) render.Panel {
		return render.Panel{Title: c.String() + ": operations a second", Bars: lists.Map(c.results, func(res *result) render.Bar {
			note := commas(res.stale) + " stale"
			if res.excused > 0 {
				note += ", " + commas(res.excused) + " excused"
			}
			if res.failed > 0 {
				note += ", " + commas(res.failed) + " failed"
			}
			return render.Bar{Name: res.name, Rate: median(res.rates), Note: "(" + note + ")", Ours: strings.HasPrefix(res.name, nameSeawall)}
		})}
	}))
}

// figure shows NaN, which stands for what was not measured, as a dash.
func figure(format string, value float64) string {
	if math.IsNaN(value) {
		return "-"
	}
	return fmt.Sprintf(format, value)
}

func millis(seconds float64) string  { return figure("%.2f", 1000*seconds) }
func percent(share float64) string   { return figure("%.1f%%", 100*share) }
func megabytes(bytes float64) string { return figure("%.1f", max(bytes, 0)/1e6) }

func commas(n int) string {
	if n < 1000 {
		return strconv.Itoa(n)
	}
	return fmt.Sprintf("%s,%03d", commas(n/1000), n%1000)
}
