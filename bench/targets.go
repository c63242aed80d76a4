package bench

import (
	"fmt"
	"math"
	"strings"
)

// The verdicts on a target.
const (
	met    = "met"
	missed = "MISSED"
	notRun = "not run"
)

// targets holds the figures to Seawall's targets. A figure that was not measured is NaN, and so is
// whatever is worked out from it.
func (r *report) targets() table {
	t := table{title: "Targets", header: []string{"path", "target", "measured", "verdict"}}
	judge := func(path, target string, value float64, text string, ok bool) {
		switch {
		case math.IsNaN(value):
			t.add(path, target, "-", notRun)
		case ok:
			t.add(path, target, text, met)
		default:
			t.add(path, target, text, missed)
		}
	}
	atLeast := func(path string, bound float64, of string, ratio float64) {
		judge(path, fmt.Sprintf("at least %g× %s", bound, of), ratio, times(ratio), ratio >= bound)
	}
	atMost := func(path string, bound float64, of string, ratio float64) {
		judge(path, fmt.Sprintf("at most %g× %s", bound, of), ratio, times(ratio), ratio <= bound)
	}
	speed := func(row, peer string) float64 {
		return r.figure(row, nameSeawall, measureRate) / r.figure(row, peer, measureRate)
	}
	overFastest := func(path string, bound float64, row string, among func(name string) bool, of string) {
		peer := r.fastest(row, among)
		if peer != "" {
			of += " (" + peer + ")"
		}
		atLeast(path, bound, of, speed(row, peer))
	}
	growth := func(tier, size string, m measure) float64 {
		return r.figure(rowScale, tier+size, m) / r.figure(rowScale, tier+sizeBase, m)
	}

	overFastest("Redis hit", 3.5, rowHit, isPlain, "plain at its fastest pool size")
	overFastest("Redis hit", 1.8, rowHit, isPeer, "the fastest peer")
	atMost("Redis hit, one goroutine", 1.15, "plain's latency", 1/speed(rowLone, namePlain))

	// The count is the whole process's, so the harness and the heartbeats add a trace.
	allocs := r.figure(rowLocal, nameSeawall, measureAllocs)
	judge("local hit", "0 allocations", allocs, fmt.Sprintf("%.2f", allocs), allocs < 0.005)
	atLeast("local hit", 0.9, "otter with expiry", speed(rowLocal, nameOtter))
	atLeast("local hit", 1.5, "sturdyc", speed(rowLocal, nameSturdyc))

	atMost("GetMany of 100 hits", 1.1, "the time of MGET and decoding", 1/speed(rowMany, namePlain))
	overFastest("miss and fill", 1.5, rowMiss, isRueidis, "the faster rueidisaside")
	overFastest("miss and fill", 1, rowMiss, isPlain, "plain at its fastest pool size")
	allocs = r.figure(rowMiss, nameSeawall, measureAllocs)
	judge("miss and fill", "at most 25 allocations", allocs, fmt.Sprintf("%.1f", allocs), allocs <= 25)

	atMost("decoding a value", 0.5, "encoding/json's time",
		r.figure(rowCodecs, nameDefaultCodec, measureP50)/r.figure(rowCodecs, nameStandardJSON, measureP50))

	for _, d := range dependents {
		atLeast(d.String(), map[int]float64{1: 0.7, 20: 0.25}[d.count], "a hit with none", 1/speed(rowDependent, d.String()))
	}
	allocs = r.figure(rowDependentLocal, dependents[len(dependents)-1].String(), measureAllocs)
	judge("local hit with 20 dependencies", "0 allocations", allocs, fmt.Sprintf("%.2f", allocs), allocs < 0.005)

	strictHits := r.figure(rowStrict, nameStrict, measureRate)
	atLeast("strict hit", 0.95, "an ordinary one", strictHits/r.figure(rowStrict, nameSeawall, measureRate))
	atLeast("strict hit", 5, "GetFresh", strictHits/r.figure(rowStrict, nameFresh, measureRate))
	overOrdinary := func(row string) float64 {
		return r.figure(row, nameStrict, measureCount) - r.figure(row, nameSeawall, measureCount)
	}
	for _, row := range []string{strictMiss, strictWrite} {
		more := overOrdinary(row)
		judge(row, "at most one more round trip to the database", more, fmt.Sprintf("%+.0f", more), more <= 1)
	}
	points := overOrdinary(strictMix)
	judge("strict hit ratio", "within 3 points of an ordinary cache's", points, fmt.Sprintf("%+.1f", points), points >= -3)

	for _, row := range []string{rowHit, rowLone, rowLocal, rowMany, rowMiss} {
		atLeast(row, 0.95, "the last release", speed(row, nameRelease))
	}

	overPlain := func(m measure) float64 {
		return r.figure(rowMemory, nameSeawall, m) - r.figure(rowMemory, namePlain, m)
	}
	extra := overPlain(measureBytes)
	judge("Redis memory", "at most 32 bytes an entry over a plain SET", extra,
		fmt.Sprintf("%.1f allocated, %.0f stored", extra, overPlain(measureStored)), extra <= 32)
	p99 := r.figure(rowInvalidation, nameSeawall, measureP99)
	judge("invalidation reaches a local tier", "p99 under 10 ms", p99, fmt.Sprintf("%.2f ms", p99), p99 < 10)

	atMost("10× keys", 10, "the Redis memory", growth(tierRedis, sizeKeys, measureBytes))
	for _, size := range []string{sizeKeys, sizeGoroutines} {
		path := strings.TrimPrefix(size, ", ")
		atMost(path, 10, "the heap, with a local tier", growth(tierLocal, size, measureHeap))
		for _, tier := range []string{tierRedis, tierLocal} {
			atMost(path, 2, "the cost of a "+tier, 1/growth(tier, size, measureRate))
		}
	}

	overPlainIn := func(row string, m measure) float64 {
		return r.figure(row, nameSeawall, m) / r.figure(row, namePlain, m)
	}
	upTo := func(path string, bound float64, unit, row string, m measure) {
		value := r.figure(row, nameSeawall, m)
		judge(path, fmt.Sprintf("at most %g %s", bound, unit), value, fmt.Sprintf("%.4g", value), value <= bound)
	}
	for _, link := range slowLinks() {
		atMost(link.String(), 1.1, "plain's hit p50", overPlainIn(link.row(false), measureP50))
		atMost(link.String(), 1.25, "plain's hit p99", overPlainIn(link.row(false), measureP99))
		atMost(link.String(), 1.2, "plain's miss p50", overPlainIn(link.row(true), measureP50))
	}
	for _, c := range largeCases {
		upTo(c.name, 0, "loads", c.name, measureLoads)
	}
	atMost(largeBesideSmall, 1.5, "plain's p90 of small hits", overPlainIn(largeBesideSmall, measureP90))
	for _, s := range stalls {
		upTo(s.name, 0, "failed reads", s.name, measureFailed)
		upTo(s.name, budget, "loads at once", s.name, measurePeak)
	}
	for _, c := range coldStarts {
		upTo(c.String(), 0, "failed reads", c.String(), measureFailed)
	}
	upTo("overload", 100, "ms for a shed read, at the median", rowOverload, measureP50)
	upTo("overload", 1.25, "times the memory at its end of that a third in", rowOverload, measureHeap)
	upTo("overload", 2, "s to recover", rowOverload, measureRecovery)
	return t
}

// isPeer is true of the other libraries with their own decoders.
func isPeer(name string) bool {
	return !strings.HasPrefix(name, nameSeawall) && !strings.HasSuffix(name, withOurJSON)
}

func isPlain(name string) bool { return name == namePlain || strings.HasPrefix(name, familyPool) }

func isRueidis(name string) bool { return isPeer(name) && strings.HasPrefix(name, nameRueidis) }

// fastest returns the fastest in a row of the contenders that among picks.
func (r *report) fastest(row string, among func(name string) bool) (name string) {
	var best float64
	for f, rate := range r.figures {
		if f.row == row && f.measure == measureRate && among(f.who) && rate > best {
			name, best = f.who, rate
		}
	}
	return name
}
