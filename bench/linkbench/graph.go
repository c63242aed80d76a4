package linkbench

import (
	"context"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync/atomic"
)

const (
	linkTypes    = 2
	nodeDataSize = 128
	linkDataSize = 8
	listLimit    = 50 // the newest links, which are what a list shows
	mostLinks    = 10_000
	tailExponent = 1.5
	firstTime    = 1_700_000_000 // the graph's rows are older, and the workload's newer
)

// A family is a kind of cached value.
type family uint8

const (
	nodeFamily family = iota
	listFamily
	countFamily
	families
)

var familyNames = [families]string{"node", "list", "count"}

// A key is a node's id and, for a list or a count, a type of link.
type key struct {
	ID   int64
	Type int
}

// An item is one value that can be cached.
type item struct {
	family family
	key
}

// text spells an item as Seawall does, so that all contenders' keys are equally long.
func (i item) text() string {
	text := make([]byte, 0, 32)
	text = append(append(append(text, prefix+":"...), familyNames[i.family]...), ':')
	text = strconv.AppendInt(text, i.ID, 10)
	if i.family != nodeFamily {
		text = strconv.AppendInt(append(text, ':'), int64(i.Type), 10)
	}
	return string(text)
}

// A label says whose value it is on, and which version. Versions start at zero.
type label struct {
	ID      int64 `json:"id"`
	Type    int   `json:"type"`
	Version int64 `json:"version"`
}

type node struct {
	label
	Time int64  `json:"time"`
	Data string `json:"data"`
}

type link struct {
	ID2     int64  `json:"id2"`
	Time    int64  `json:"time"`
	Version int64  `json:"version"`
	Data    string `json:"data"`
}

type linkList struct {
	label
	Links []link `json:"links"`
}

type linkCount struct {
	label
	Count int64 `json:"count"`
}

// A source is what a cache loads from. An absent node is sql.ErrNoRows; lists and counts are never absent.
type source interface {
	node(context.Context, key) (node, error)
	list(context.Context, key) (linkList, error)
	count(context.Context, key) (linkCount, error)
}

// A graph is the data that a run starts from. Each row is a function of its id, so it takes no memory.
type graph struct{ nodes int }

// degrees is the published share of nodes that have at most so many links.
var degrees = []struct {
	links int
	share float64
}{{0, 0.453}, {1, 0.775}, {2, 0.870}, {5, 0.958}, {10, 0.983}}

// degree spreads nodes evenly between the published points, and gives the rest a Pareto tail.
func degree(random *rand.Rand) int {
	u, below := random.Float64(), -1
	for _, d := range degrees {
		if u < d.share {
			return below + 1 + random.IntN(d.links-below)
		}
		below = d.links
	}
	return 1 + int(min(float64(below)*math.Pow(1-random.Float64(), -1/tailExponent), mostLinks-1))
}

func letters(random *rand.Rand, n int) string {
	text := make([]byte, n)
	for i := range text {
		text[i] = 'a' + byte(random.Uint32()%26)
	}
	return string(text)
}

// seeded returns one of an id's streams of numbers. The multiplication keeps neighbouring ids' streams apart.
func seeded(id int64, stream uint64) *rand.Rand {
	return rand.New(rand.NewPCG(uint64(id)*0x9e3779b97f4a7c15, stream))
}

func (g graph) node(id int64) node {
	return node{label{ID: id}, firstTime - id, letters(seeded(id, 1), nodeDataSize)}
}

// links returns a node's links of each type, newest first.
func (g graph) links(id int64) (byType [linkTypes][]link) {
	random := seeded(id, 2)
	n, first := min(degree(random), g.nodes), random.IntN(g.nodes)
	for i := range n {
		t := random.IntN(linkTypes)
		byType[t] = append(byType[t], link{ID2: g.scatter(first + i), Time: firstTime - int64(i), Data: letters(random, linkDataSize)})
	}
	return byType
}

// scatter maps any run of as many numbers as there are nodes to all their ids, with neighbours far apart.
func (g graph) scatter(n int) int64 {
	const prime = 2_654_435_761
	return 1 + int64(n%g.nodes)*prime%int64(g.nodes)
}

// A graphSource answers as the database does before any write, at no cost to the database.
type graphSource struct {
	graph graph
	loads atomic.Int64
}

func (s *graphSource) node(_ context.Context, k key) (node, error) {
	s.loads.Add(1)
	return s.graph.node(k.ID), nil
}

func (s *graphSource) list(_ context.Context, k key) (linkList, error) {
	s.loads.Add(1)
	links := s.graph.links(k.ID)[k.Type]
	return linkList{label{ID: k.ID, Type: k.Type}, slices.Clip(links[:min(len(links), listLimit)])}, nil
}

func (s *graphSource) count(_ context.Context, k key) (linkCount, error) {
	s.loads.Add(1)
	return linkCount{label{ID: k.ID, Type: k.Type}, int64(len(s.graph.links(k.ID)[k.Type]))}, nil
}
