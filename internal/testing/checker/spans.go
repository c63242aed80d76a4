package checker

import (
	"cmp"
	"slices"
	"sort"
	"time"
)

func (s Span) length() time.Duration { return s.Ended - s.Began }

// plus returns the span with a later end.
func (s Span) plus(d time.Duration) Span { return Span{s.Began, s.Ended + d} }

// spans is a set of instants: its spans are in order, and don't overlap.
type spans []Span

func union(lists ...[]Span) (set spans) {
	all := slices.Concat(lists...)
	slices.SortFunc(all, func(a, b Span) int { return cmp.Compare(a.Began, b.Began) })
	for _, s := range all {
		if last := len(set) - 1; last >= 0 && s.Began <= set[last].Ended {
			set[last].Ended = max(set[last].Ended, s.Ended)
		} else {
			set = append(set, s)
		}
	}
	return set
}

// within returns the part of the set that lies in any of the windows, which are in order too.
func (set spans) within(windows ...Span) (part spans) {
	for _, window := range windows {
		first := sort.Search(len(set), func(i int) bool { return set[i].Ended >= window.Began })
		for _, s := range set[first:] {
			if s.Began > window.Ended {
				break
			}
			part = append(part, Span{max(s.Began, window.Began), min(s.Ended, window.Ended)})
		}
	}
	return part
}

func (set spans) meets(window Span) bool { return len(set.within(window)) > 0 }

func (set spans) length() (total time.Duration) {
	for _, s := range set {
		total += s.length()
	}
	return total
}

// atLeast returns the instants that lie in n or more of the spans.
func atLeast(n int, list []Span) (set spans) {
	begins, ends := make([]Time, len(list)), make([]Time, len(list))
	for i, s := range list {
		begins[i], ends[i] = s.Began, s.Ended
	}
	slices.Sort(begins)
	slices.Sort(ends)
	// From the beginning of span i, n are open until all but n-1 of the first i+1 have ended.
	for i := n - 1; i < len(list); i++ {
		if until := ends[i-n+1]; begins[i] < until {
			set = append(set, Span{begins[i], until})
		}
	}
	return union(set)
}

// An index holds a set of instants for each of its keys. It takes spans in any order, until it is sealed.
type index[K comparable] map[K]spans

func (x index[K]) add(key K, s Span) { x[key] = append(x[key], s) }

func (x index[K]) seal() {
	for key, list := range x {
		x[key] = union(list)
	}
}
