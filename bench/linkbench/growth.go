package linkbench

import (
	"errors"
	"runtime"

	"github.com/redis/go-redis/v9"

	"github.com/seawall-go/seawall/internal/testing/testserver"
)

// A growth is a contender's hits at one size of graph, with a row and a list in Redis for every node.
type growth struct {
	name        string
	nodes       int
	costs       []float64 // seconds for each hit, in each round
	heap        float64   // what an instance keeps alive
	redisMemory float64
}

// compareSizes times Seawall's hits at all the sizes, in interleaved rounds. Nothing is written, so there is no database.
func (r *run) compareSizes() []*growth {
	var chosen []contender
	for _, c := range r.contenders {
		if c.name == nameSeawall || c.name == nameLocal {
			chosen = append(chosen, c)
		}
	}
	if len(r.sizes) < 2 || r.hits == 0 || len(chosen) == 0 {
		return nil
	}
	type lane struct {
		*growth
		service *service
		from    *graphSource
		rounds  [][]operation
	}
	var lanes []lane
	for _, nodes := range r.sizes {
		server, from := r.startRedis(r.t), &graphSource{graph: graph{nodes}}
		defer server.Kill()
		rounds, memory := hitRounds(from.graph, r.seed, 1+r.rounds, r.hits), 0.0
		for i, c := range chosen {
			s := r.openService(c, server.Addr, 0, [instances]*database{}, from)
			if i == 0 {
				memory = r.fillEveryNode(s, server, nodes)
			}
			lanes = append(lanes, lane{&growth{name: c.name, nodes: nodes, redisMemory: memory}, s, from, rounds})
		}
	}

	interleave(1+r.rounds, len(lanes), func(round, who int) {
		l := lanes[who]
		loads := l.from.loads.Load()
		outcomes, elapsed, err := l.service.play(r.t.Context(), instances*r.callers, l.rounds[round])
		r.must(l.name, err)
		for _, out := range outcomes {
			r.must(l.name, out.err)
		}
		// A round in which the machine stalled, and Seawall went round Redis, did not time hits.
		if round > 0 && l.from.loads.Load() == loads {
			l.costs = append(l.costs, elapsed.Seconds()/float64(len(outcomes)))
		}
	})

	var all []*growth
	for _, l := range lanes {
		if len(l.costs) == 0 {
			r.must(l.name, errors.New("every round of hits made loads"))
		}
		open := liveHeap()
		l.service.closeCaches()
		l.heap = (open - liveHeap()) / instances
		all = append(all, l.growth)
	}
	runtime.KeepAlive(lanes) // or the last lane's heap would include the rounds
	return all
}

// fillEveryNode caches each node's row and its first list, and returns the memory that they take.
func (r *run) fillEveryNode(s *service, server *testserver.RedisServer, nodes int) float64 {
	admin := redis.NewClient(server.Options())
	defer admin.Close()
	empty := r.redisMemory(admin)
	r.must("caching every node", s.readAll(r.t.Context(), 2*nodes, func(i int) item {
		return item{[]family{nodeFamily, listFamily}[i%2], key{ID: int64(1 + i/2)}}
	}))
	return r.redisMemory(admin) - empty
}

// hitRounds draws the workload's reads of rows and of first lists.
func hitRounds(g graph, seed uint64, rounds, hits int) [][]operation {
	w, all := newWorkload(g, 0, seed), make([][]operation, rounds)
	for round := range all {
		for len(all[round]) < hits {
			if k := w.drawKind(); k == getNode || k == getList {
				op := w.draw(k)
				op.Type = 0
				all[round] = append(all[round], op)
			}
		}
	}
	return all
}
