package linkbench

import (
	"fmt"
	"math"
	"slices"

	"github.com/seawall-go/seawall/internal/testing/checker"
)

// A verdict counts the reads that began after a later write had returned to its caller.
type verdict struct {
	judged  int
	stale   int
	excused int // a local tier answered, within 1 s of another instance's write; these are not among the stale
}

// judge puts a contender's whole history to the checker. It fails if a read saw a version that no write had made.
func judge(ops []operation, outcomes []outcome, localTier bool) (verdict, error) {
	history := &checker.History{Caches: []checker.Cache{{Local: localTier}}}
	numbers := map[item]int{}
	number := func(it item) int {
		n, known := numbers[it]
		if !known {
			n = len(numbers)
			numbers[it] = n
			history.Writes = append(history.Writes, checker.Write{Key: n}) // version zero, which is older than the run
		}
		return n
	}
	var reads []checker.Read
	for i := range ops {
		op, out := &ops[i], &outcomes[i]
		for _, it := range (change{op.key, out.versions}).items() {
			n := number(it)
			history.Writes = append(history.Writes, checker.Write{
				Process: out.instance, Key: n, Version: out.versions[it.family], Deleted: op.kind == deleteNode,
				Began: out.Began, Committed: out.Ended, Returned: out.Ended, Acked: out.Ended,
			})
		}
		if it, ok := op.cachedRead(); ok {
			read := checker.Read{
				Process: out.instance, Key: number(it), Span: out.Span, Deadline: math.MaxInt64,
				Answer: out.answer, Version: out.version, Source: checker.Store,
			}
			if out.local {
				read.Source = checker.Local
			}
			reads = append(reads, read)
		}
	}

	report := checker.Check(history, slices.Values(reads))
	if report.Violations[checker.OnlyCommitted] > 0 {
		return verdict{}, fmt.Errorf("a version was read that had not been written:\n%v", report)
	}
	v := verdict{judged: report.Reads - report.Failed, excused: report.Excused[checker.LocalLag]}
	for _, n := range report.Violations {
		v.stale += n
	}
	return v, nil
}
