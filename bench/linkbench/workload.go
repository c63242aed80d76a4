package linkbench

import (
	"math"
	"math/rand/v2"
	"slices"

	"github.com/seawall-go/seawall/internal/base/lists"
)

type kind uint8

const (
	getList kind = iota
	getNode
	getCount
	getLinks
	addLink
	updateLink
	deleteLink
	addNode
	updateNode
	deleteNode
	kinds
)

func (k kind) writes() bool { return k >= addLink }

// publishedShares are in percent, of which publishedWrites are writes.
var publishedShares = [kinds]float64{
	getList: 50.7, getNode: 12.9, getCount: 4.9, getLinks: 0.5,
	addLink: 9.0, updateLink: 8.0, deleteLink: 3.0, addNode: 2.6, updateNode: 7.4, deleteNode: 1.0,
}

const publishedWrites = 31

// The published exponents of the Zipf distributions.
const (
	linkReadExponent   = 0.8
	linkWriteExponent  = 0.741
	nodeReadExponent   = 0.625
	nodeUpdateExponent = 0.606
)

// A mix is the percentage of writes. Reads keep their published proportions, and so do writes.
type mix int

const (
	publishedMix mix = publishedWrites
	readMostly   mix = 5
)

func (m mix) share(k kind) float64 {
	if k.writes() {
		return publishedShares[k] / publishedWrites * float64(m) / 100
	}
	return publishedShares[k] / (100 - publishedWrites) * float64(100-m) / 100
}

// A zipf has, for each rank from zero, the chance of that rank or a hotter one. math/rand's needs an exponent above 1.
type zipf []float64

func newZipf(ranks int, exponent float64) zipf {
	z, sum := make(zipf, ranks), 0.0
	for rank := range z {
		sum += math.Pow(float64(rank+1), -exponent)
		z[rank] = sum
	}
	for rank := range z {
		z[rank] /= sum
	}
	return z
}

func (z zipf) draw(random *rand.Rand) int {
	rank, _ := slices.BinarySearch(z, random.Float64())
	return rank
}

func (z zipf) chance(rank int) float64 {
	if rank == 0 {
		return z[0]
	}
	return z[rank] - z[rank-1]
}

type operation struct {
	kind kind
	key
	rank int     // of its node
	ids  []int64 // the far ends of the links that it names
	time int64
	data string
}

// cachedRead returns the item that the operation reads through the cache, if it does.
func (op *operation) cachedRead() (_ item, ok bool) {
	switch op.kind {
	case getNode:
		return item{nodeFamily, op.key}, true
	case getList:
		return item{listFamily, op.key}, true
	case getCount:
		return item{countFamily, op.key}, true
	}
	return item{}, false
}

// A workload draws operations. A rank is the same node for every kind, so what is read most is also written most.
type workload struct {
	graph                                         graph
	mix                                           mix
	random                                        *rand.Rand
	linkReads, linkWrites, nodeReads, nodeUpdates zipf

	drawn, added int64
	written      map[key][]int64 // the far ends of the lists that earlier operations have changed
}

func newWorkload(g graph, m mix, seed uint64) *workload {
	return &workload{
		graph: g, mix: m, random: rand.New(rand.NewPCG(seed, 0)), written: map[key][]int64{},
		linkReads: newZipf(g.nodes, linkReadExponent), linkWrites: newZipf(g.nodes, linkWriteExponent),
		nodeReads: newZipf(g.nodes, nodeReadExponent), nodeUpdates: newZipf(g.nodes, nodeUpdateExponent),
	}
}

func (w *workload) drawKind() kind {
	u := w.random.Float64()
	for k := range kinds - 1 {
		if u -= w.mix.share(k); u < 0 {
			return k
		}
	}
	return kinds - 1
}

func (w *workload) next() operation { return w.draw(w.drawKind()) }

func (w *workload) draw(k kind) operation {
	w.drawn++
	op := operation{kind: k, time: firstTime + w.drawn}
	switch k {
	case getList, getCount, getLinks:
		op.rank, op.Type = w.linkReads.draw(w.random), w.random.IntN(linkTypes)
	case addLink, updateLink, deleteLink:
		op.rank, op.Type = w.linkWrites.draw(w.random), w.random.IntN(linkTypes)
	case getNode:
		op.rank = w.nodeReads.draw(w.random)
	case updateNode:
		op.rank = w.nodeUpdates.draw(w.random)
	case deleteNode:
		op.rank = w.random.IntN(w.graph.nodes)
	}
	op.ID = w.graph.scatter(op.rank)

	switch k {
	case getLinks:
		op.ids = []int64{w.linkedNode(op.key), w.anyNode()}
	case addLink:
		op.ids, op.data = w.put(op.key, w.anyNode()), letters(w.random, linkDataSize)
	case updateLink:
		op.ids, op.data = w.put(op.key, w.linkedNode(op.key)), letters(w.random, linkDataSize)
	case deleteLink:
		op.ids = w.remove(op.key, w.linkedNode(op.key))
	case addNode:
		w.added++
		op.ID, op.data = int64(w.graph.nodes)+w.added, letters(w.random, nodeDataSize)
	case updateNode:
		op.data = letters(w.random, nodeDataSize)
	}
	return op
}

func (w *workload) farEnds(k key) []int64 {
	if ids, ok := w.written[k]; ok {
		return ids
	}
	return lists.Map(w.graph.links(k.ID)[k.Type], func(l link) int64 { return l.ID2 })
}

func (w *workload) anyNode() int64 { return 1 + w.random.Int64N(int64(w.graph.nodes)) }

// linkedNode returns the far end of one of a list's links, or any node if the list is empty.
func (w *workload) linkedNode(k key) int64 {
	if ids := w.farEnds(k); len(ids) > 0 {
		return ids[w.random.IntN(len(ids))]
	}
	return w.anyNode()
}

func (w *workload) put(k key, id int64) []int64 {
	if ids := w.farEnds(k); !slices.Contains(ids, id) {
		w.written[k] = append(ids, id)
	}
	return []int64{id}
}

func (w *workload) remove(k key, id int64) []int64 {
	w.written[k] = slices.DeleteFunc(w.farEnds(k), func(other int64) bool { return other == id })
	return []int64{id}
}

// rates returns the chances that an operation reads an item of the first graph, and that it changes it.
func (w *workload) rates(i item, rank int) (read, write float64) {
	share := w.mix.share
	if i.family == nodeFamily {
		return share(getNode) * w.nodeReads.chance(rank), share(updateNode)*w.nodeUpdates.chance(rank) + share(deleteNode)/float64(w.graph.nodes)
	}
	read, write = share(getList), share(addLink)+share(updateLink)+share(deleteLink)
	if i.family == countFamily {
		read, write = share(getCount), share(addLink)+share(deleteLink)
	}
	if len(w.graph.links(i.ID)[i.Type]) == 0 {
		write = share(addLink) + share(updateLink) // an update adds a link, and a delete finds none
	}
	return read * w.linkReads.chance(rank) / linkTypes, write * w.linkWrites.chance(rank) / linkTypes
}
