package linkbench

import (
	"cmp"
	"context"
	"encoding/xml"
	"io"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/seawall-go/seawall/bench/internal/render"
	"github.com/seawall-go/seawall/internal/base/lists"
	"github.com/seawall-go/seawall/internal/testing/testserver"
)

// tiny has a long timeout, so that a busy machine changes only the figures.
func tiny() options {
	return options{
		contenders: contenders, rounds: 1, operations: 150, callers: 2, dbPool: 2, redisPools: []int{2},
		seed: 1, timeout: 30 * time.Second, startRedis: testserver.Redis,
	}
}

func named(t *testing.T, names ...string) []contender {
	return lists.Map(names, func(name string) contender {
		c, err := contenderNamed(name)
		if err != nil {
			t.Fatal(err)
		}
		return c
	})
}

// withoutInvalidation is a contender whose writers forget the cache.
func withoutInvalidation(c contender) contender {
	open := c.open
	c.name, c.open = c.name+"-forgetful", func(s setup) (*cache, error) {
		opened, err := open(s)
		if err == nil {
			opened.invalidate = func(context.Context, change) error { return nil }
		}
		return opened, err
	}
	return c
}

func TestEveryContenderCachesAndOnlyTheForgetfulAreStale(t *testing.T) {
	t.Parallel()
	o := tiny()
	o.contenders = slices.Concat(contenders, lists.Map(named(t, namePlain, nameSeawall), withoutInvalidation))
	r := newRun(t, o, io.Discard)
	c := r.compare(setting{nodes: 30, mix: publishedMix}, r.createTemplate(30))

	uncached := c.result(nameNone)
	if uncached.total(dbReads) != float64(uncached.reads) || uncached.total(dbStatements) != float64(uncached.performed) {
		t.Errorf("with no cache, %d reads in %d operations used %v", uncached.reads, uncached.performed, uncached.used)
	}
	for _, res := range c.results {
		if res.failed > 0 || res.judged != uncached.judged || res.judged == 0 {
			t.Errorf("%s: %d reads were judged, and %d failed: %v", res.name, res.judged, res.failed, res.firstError)
		}
		if res != uncached && res.hitRatios[0] < 0.4 {
			t.Errorf("%s has a hit ratio of %v", res.name, res.hitRatios[0])
		}
		switch {
		case strings.HasSuffix(res.name, "-forgetful"):
			if res.stale < res.judged/10 {
				t.Errorf("%s: only %d of %d reads count as stale", res.name, res.stale, res.judged)
			}
		case res == uncached, strings.HasPrefix(res.name, nameSeawall):
			if res.stale > 0 {
				t.Errorf("%s made %d stale reads", res.name, res.stale)
			}
		}
	}
}

// With one operation at a time there are no races, so contenders that start alike and invalidate alike load alike.
func TestContendersStartAlikeAndInvalidateAlike(t *testing.T) {
	t.Parallel()
	r := newRun(t, tiny(), io.Discard)
	at := setting{nodes: 30, mix: publishedMix}
	template, p := r.createTemplate(at.nodes), newWorkload(graph{at.nodes}, at.mix, 1).plan(0, 200)
	reads := map[string]int64{}
	for _, c := range contenders {
		if c.name == nameNone || c.name == "seawall-strict" { // a strict cache stores nothing in its first moments
			continue
		}
		d := r.deploy(c, at, template)
		d.fill(p)
		s := r.openService(c, d.link.redis, 1, d.openDatabases(d.link.db), nil)
		outcomes, _, err := s.play(t.Context(), 1, p.rounds[0])
		r.must(c.name, err)
		s.close()
		d.close()
		v, err := judge(p.rounds[0], outcomes, c.local)
		r.must(c.name, err)
		if c.local && !c.tags {
			continue // its own write reaches its local tier by a message from Redis, which a read can overtake
		}
		if reads[c.name] = s.dbs[0].reads.Load(); v.stale > 0 || reads[c.name] != reads[namePlain] {
			t.Errorf("%s made %d stale reads and %d database reads; plain made %d", c.name, v.stale, reads[c.name], reads[namePlain])
		}
	}
}

func TestRunReportsEverySettingAndJudgesEveryTarget(t *testing.T) {
	t.Parallel()
	o := tiny()
	o.sizes, o.roundTrips, o.mixes = []int{20, 200}, []time.Duration{time.Millisecond}, []mix{publishedMix, readMostly}
	o.contenders, o.operations, o.hits, o.redisPools = named(t, namePlain, nameSeawall), 40, 40, []int{1, 2}
	results := runAll(t, o, io.Discard)

	targets := results.targets()
	if len(targets) != 12 || slices.ContainsFunc(targets, func(row []string) bool { return row[3] == notRun }) {
		t.Errorf("the targets are %q", targets)
	}
	var chart struct {
		Texts []string `xml:"text"`
	}
	if err := xml.Unmarshal([]byte(results.chart()), &chart); err != nil {
		t.Fatal(err)
	}
	for _, c := range results.comparisons {
		if !(min(c.idle.redis, c.idle.db, c.busy.redis, c.busy.db) >= 0.001) {
			t.Errorf("%v: the round trips were %+v and %+v", c, c.idle, c.busy)
		}
		rate := render.Count(median(c.result(nameSeawall).rates))
		if !slices.Contains(chart.Texts, rate+" (0 stale)") || !strings.Contains(results.markdown.String(), "| "+rate+" ") {
			t.Errorf("%v: the chart and the tables do not both show %s", c, rate)
		}
	}
}

func TestDatabaseHoldsTheGraphAndKeepsItsCounts(t *testing.T) {
	t.Parallel()
	r, ctx, g := newRun(t, tiny(), io.Discard), t.Context(), graph{100}
	d := r.deploy(contenders[0], setting{nodes: g.nodes}, r.createTemplate(g.nodes))
	db := d.openDatabase(d.link.db, 1)
	defer db.Close()
	values := func(from source, k key) [3]any {
		n, nodeErr := from.node(ctx, k)
		list, listErr := from.list(ctx, k)
		count, countErr := from.count(ctx, k)
		r.must("reading", cmp.Or(nodeErr, listErr, countErr))
		return [3]any{n, list, count}
	}
	for id := range int64(g.nodes) {
		k := key{id + 1, int(id % linkTypes)}
		if got, want := values(db, k), values(&graphSource{graph: g}, k); !reflect.DeepEqual(got, want) {
			t.Fatalf("the database has %+v, and caches are filled with %+v", got, want)
		}
	}

	w := newWorkload(g, publishedMix, 1)
	for i := range 150 {
		op := w.draw([]kind{addLink, deleteLink, updateLink, deleteLink}[i%4])
		before := values(db, op.key)
		changed, err := op.apply(ctx, db)
		r.must("writing", err)
		after := values(db, op.key)
		list, count := after[listFamily].(linkList), after[countFamily].(linkCount)
		if want := len(w.farEnds(op.key)); int(count.Count) != want || len(list.Links) != min(want, listLimit) {
			t.Fatalf("after %+v: %+v and %+v, want %d links", op, list, count, want)
		}
		for f, version := range map[family]int64{listFamily: list.Version, countFamily: count.Version} {
			if reflect.DeepEqual(before[f], after[f]) {
				version = 0
			}
			if changed.versions[f] != version {
				t.Fatalf("%+v reports %+v, and made %+v of %+v", op, changed, after[f], before[f])
			}
		}
	}
}

func TestVerdictsFollowTheFigures(t *testing.T) {
	compared := func(m mix, ours result) *comparison {
		ours.name = nameSeawall
		plain := &result{name: namePlain, rates: []float64{100}, used: []readings{{dbReads: 10}}}
		return &comparison{setting: setting{mix: m}, results: []*result{plain, &ours}}
	}
	r := &report{
		comparisons: []*comparison{
			compared(readMostly, result{rates: []float64{150}, used: []readings{{dbReads: 10}}}),
			compared(readMostly, result{rates: []float64{149}, used: []readings{{dbReads: 11}}, verdict: verdict{stale: 1}}),
			compared(publishedMix, result{rates: []float64{100}}),
			compared(publishedMix, result{rates: []float64{200}, failed: 1}),
		},
		growths: []*growth{
			{name: nameSeawall, nodes: 10, costs: []float64{2}, heap: 1},
			{name: nameSeawall, nodes: 100, costs: []float64{3}, heap: 2},
		},
	}
	verdicts := func(r *report) []string { return lists.Map(r.targets(), func(row []string) string { return row[3] }) }
	if got, want := verdicts(r), []string{met, met, met, missed, missed, missed, met, met, missed, missed, met, missed}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	if got := verdicts(new(report)); !slices.Equal(got, []string{notRun, notRun, notRun, notRun}) {
		t.Errorf("with no figures, got %q", got)
	}
}
