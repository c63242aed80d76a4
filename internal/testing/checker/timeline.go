package checker

import (
	"cmp"
	"fmt"
	"slices"
	"sort"
)

// A version is one state of a row.
type version struct {
	Write
	// restored says that no one wrote it: a failover took the row back to the version in shows.
	restored bool
	shows    int64
	// earliest is the first beginning of this version or a later one. Writers queue for a row's lock, and so
	// need not commit in the order in which they began.
	earliest Time
}

func (v version) String() string {
	if v.restored {
		return fmt.Sprintf("a failover takes key %d back to version %d, from %v to %v", v.Key, v.shows, v.Began, v.Committed)
	}
	return v.Write.String()
}

// A timeline is one row's versions, in order.
type timeline struct {
	versions []version
	// returns has the places at which failovers brought each version back.
	returns map[int64][]int
}

func timelines(h *History) map[int]timeline {
	rows := map[int][]version{}
	add := func(writes []Write) {
		for _, w := range writes {
			rows[w.Key] = append(rows[w.Key], version{Write: w, shows: w.Version})
		}
	}
	add(h.Writes)
	for _, failover := range h.Failovers {
		add(failover.Lost)
	}
	for _, versions := range rows {
		slices.SortFunc(versions, func(a, b version) int { return cmp.Compare(a.Version, b.Version) })
	}
	for _, failover := range h.Failovers {
		lost := map[int][]int64{}
		for _, w := range failover.Lost {
			lost[w.Key] = append(lost[w.Key], w.Version)
		}
		for key, numbers := range lost {
			rows[key] = restore(rows[key], slices.Min(numbers), slices.Max(numbers), failover.Span)
		}
	}
	lines := make(map[int]timeline, len(rows))
	for key, versions := range rows {
		lines[key] = newTimeline(versions)
	}
	return lines
}

// restore follows a run of lost versions with the one from before them, as if the promotion had committed it with the outbox.
func restore(versions []version, firstLost, lastLost int64, failover Span) []version {
	first, _ := place(versions, firstLost)
	last, _ := place(versions, lastLost)
	back := version{restored: true, Write: Write{
		Key: versions[last].Key, Version: lastLost, Deleted: true, Outbox: true, Began: failover.Began, Committed: failover.Ended,
	}}
	if first > 0 {
		back.shows, back.Deleted = versions[first-1].shows, versions[first-1].Deleted
	}
	return slices.Insert(versions, last+1, back)
}

// place finds the write of a version, which comes before a restoration with the same number.
func place(versions []version, number int64) (int, bool) {
	i := sort.Search(len(versions), func(i int) bool { return versions[i].Version >= number })
	return i, i < len(versions) && versions[i].Version == number
}

func newTimeline(versions []version) timeline {
	line := timeline{versions: versions, returns: map[int64][]int{}}
	for i := len(versions) - 1; i >= 0; i-- {
		v := &versions[i]
		v.earliest = v.Began
		if i+1 < len(versions) {
			v.earliest = min(v.Began, versions[i+1].earliest)
		}
		if v.restored {
			line.returns[v.shows] = append(line.returns[v.shows], i)
		}
	}
	return line
}

// after returns the versions that followed the one that was read, which is taken to be the latest that it can have been.
// A row is absent before its first version, unless that is initial.
func (t timeline) after(r *Read) (later []version, ok bool) {
	versions := t.versions
	if r.Answer == Found {
		i, ok := place(versions, r.Version)
		if !ok || versions[i].Deleted || versions[i].Began > r.Ended {
			return nil, false
		}
		for _, back := range t.returns[r.Version] {
			if versions[back].Began <= r.Ended {
				i = max(i, back)
			}
		}
		return versions[i+1:], true
	}
	begun := sort.Search(len(versions), func(i int) bool { return versions[i].earliest > r.Ended })
	for i := begun - 1; i >= 0; i-- {
		if versions[i].Deleted && versions[i].Began <= r.Ended {
			return versions[i+1:], true
		}
	}
	return versions, len(versions) == 0 || versions[0].Began > 0
}
