package linkbench

import (
	"math"
	"reflect"
	"testing"
)

func near(t *testing.T, what string, got, want, tolerance float64) {
	t.Helper()
	if !(math.Abs(got-want) <= tolerance) {
		t.Errorf("%s is %.4f, want %.4f ± %v", what, got, want, tolerance)
	}
}

func TestMixesHaveThePublishedShares(t *testing.T) {
	const draws = 100_000
	for m, want := range map[mix][kinds]float64{
		publishedMix: {50.7, 12.9, 4.9, 0.5, 9, 8, 3, 2.6, 7.4, 1},
		readMostly:   {69.8, 17.8, 6.7, 0.7, 1.45, 1.29, 0.48, 0.42, 1.19, 0.16},
	} {
		var got [kinds]float64
		w := newWorkload(graph{10}, m, 1)
		for range draws {
			got[w.drawKind()] += 100.0 / draws
		}
		for k := range kinds {
			near(t, "a kind's percentage", got[k], want[k], 0.12*math.Sqrt(want[k]))
		}
	}
}

func TestReadsAndWritesAreZipfOverTheSameNodes(t *testing.T) {
	const draws = 20_000
	g := graph{1000}
	for k, exponent := range map[kind]float64{getList: 0.8, deleteLink: 0.741, getNode: 0.625, updateNode: 0.606, deleteNode: 0} {
		hottest, hot, all := map[int64]bool{}, 0.0, 0.0
		for rank := range g.nodes {
			weight := math.Pow(float64(rank+1), -exponent)
			if all += weight; rank < 20 {
				hottest[g.scatter(rank)], hot = true, hot+weight
			}
		}
		w, got := newWorkload(g, publishedMix, 1), 0.0
		for range draws {
			if hottest[w.draw(k).ID] {
				got += 1.0 / draws
			}
		}
		near(t, "the share of the 20 hottest nodes", got, hot/all, 0.01)
	}
}

func TestNodesHaveThePublishedNumbersOfLinks(t *testing.T) {
	g, atMost, most := graph{30_000}, map[int]float64{}, 0
	want := map[int]float64{0: 0.453, 1: 0.775, 2: 0.870, 5: 0.958, 10: 0.983}
	for id := range int64(g.nodes) {
		links := g.links(id + 1)
		n := len(links[0]) + len(links[1])
		most = max(most, n)
		for bound := range want {
			if n <= bound {
				atMost[bound] += 1 / float64(g.nodes)
			}
		}
	}
	for bound, share := range want {
		near(t, "the share of nodes within a bound", atMost[bound], share, 0.01)
	}
	if most < 100 {
		t.Errorf("no node has more than %d links", most)
	}
}

func TestPlanFollowsItsSeed(t *testing.T) {
	draw := func(seed uint64) *plan { return newWorkload(graph{500}, publishedMix, seed).plan(1, 200) }
	if !reflect.DeepEqual(draw(1), draw(1)) || reflect.DeepEqual(draw(1), draw(2)) {
		t.Error("the seed does not decide the plan")
	}
}

// A cache that started too empty would gain hits as the rounds go by, and one that started too full would lose them.
func TestPlanStartsInTheSteadyState(t *testing.T) {
	for _, m := range []mix{publishedMix, readMostly} {
		g := graph{5000}
		p, cached, links := newWorkload(g, m, 1).plan(4, 15_000), map[item]bool{}, newWorkload(g, m, 0)
		for _, it := range p.cached {
			cached[it] = true
		}
		var ratios []float64
		for _, round := range p.rounds {
			var hits, reads float64
			for _, op := range round {
				if it, ok := op.cachedRead(); ok {
					if reads++; cached[it] {
						hits++
					}
					cached[it] = true
				}
				for _, f := range changedBy(op, links) {
					delete(cached, item{f, op.key})
				}
			}
			ratios = append(ratios, hits/reads)
		}
		near(t, "the first round's hit ratio", ratios[0], ratios[len(ratios)-1], 0.015)
	}
}

// changedBy applies an operation to a model of the links, and returns what it changes.
func changedBy(op operation, links *workload) []family {
	switch op.kind {
	case addNode, updateNode, deleteNode:
		return []family{nodeFamily}
	case addLink, updateLink, deleteLink:
		before := len(links.farEnds(op.key))
		if op.kind == deleteLink {
			links.remove(op.key, op.ids[0])
		} else {
			links.put(op.key, op.ids[0])
		}
		if len(links.farEnds(op.key)) != before {
			return []family{listFamily, countFamily}
		}
		if op.kind != deleteLink {
			return []family{listFamily}
		}
	}
	return nil
}
