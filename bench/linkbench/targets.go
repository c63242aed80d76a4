package linkbench

import (
	"fmt"
	"math"
	"slices"
)

// The verdicts on a target.
const (
	met    = "met"
	missed = "MISSED"
	notRun = "not run"
)

// The bounds at ten times the nodes. A heap that grows by no more than this counts as flat.
const (
	hitCostBound = 1.5
	heapBound    = 1.25
)

// targets are rows of a setting, a target, what was measured and a verdict.
type targets [][]string

// add takes NaN for a figure that was not measured.
func (t *targets) add(where, target, format string, value float64, ok bool) {
	verdict := missed
	switch {
	case math.IsNaN(value):
		verdict = notRun
	case ok:
		verdict = met
	}
	*t = append(*t, []string{where, target, figure(format, value), verdict})
}

func (r *report) addTargets() {
	r.print("Targets", "They are for the contender seawall, which invalidates directly.", []string{"setting", "target", "measured", "verdict"}, r.targets())
}

func (r *report) targets() (t targets) {
	for _, m := range []mix{readMostly, publishedMix} {
		before := len(t)
		for _, c := range r.comparisons {
			if ours := c.result(nameSeawall); c.mix == m && ours != nil {
				t.addComparison(c, ours)
			}
		}
		if len(t) == before {
			t.add(fmt.Sprintf("%d%% writes", m), "all", "", math.NaN(), false)
		}
	}
	t.addGrowth(r.growths)
	return t
}

func (t *targets) addComparison(c *comparison, ours *result) {
	speed, bound := c.overPlain(ours), 1.0
	if c.mix == readMostly {
		bound = 1.5
	}
	// A read that fails is quick, and is neither stale nor a query.
	answered := ours.failed == 0
	t.add(c.String(), fmt.Sprintf("at least %g× plain's operations a second", bound), "%.2f×", speed, answered && speed >= bound)
	if c.mix == readMostly {
		reads := math.NaN()
		if plain := c.result(namePlain); plain != nil {
			reads = ours.total(dbReads) / plain.total(dbReads)
		}
		t.add(c.String(), "no more database reads than plain", "%.4f×", reads, answered && reads <= 1)
	}
	stale := ours.stale + ours.excused
	t.add(c.String(), "0 stale reads", "%.0f", float64(stale), answered && stale == 0)
}

func (t *targets) addGrowth(all []*growth) {
	where, cost, heap := "ten times the nodes", math.NaN(), math.NaN()
	for _, small := range all {
		i := slices.IndexFunc(all, func(g *growth) bool { return g.name == small.name && g.nodes == 10*small.nodes })
		if small.name == nameSeawall && i >= 0 {
			where = commas(all[i].nodes) + " nodes over " + commas(small.nodes)
			cost, heap = median(all[i].costs)/median(small.costs), all[i].heap/small.heap
		}
	}
	t.add(where, fmt.Sprintf("the cost of a hit within %g×", hitCostBound), "%.2f×", cost, cost <= hitCostBound)
	t.add(where, fmt.Sprintf("a flat live heap: within %g×", heapBound), "%.2f×", heap, heap > 0 && heap <= heapBound)
}
