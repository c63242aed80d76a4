package linkbench

import (
	"testing"
	"time"

	"github.com/seawall-go/seawall/internal/testing/checker"
)

func TestJudgeHoldsAReadToTheWritesThatHadReturned(t *testing.T) {
	const ms = time.Millisecond
	read := func(began time.Duration, instance int, version int64, local bool) outcome {
		return outcome{Span: checker.Span{Began: began, Ended: began + ms}, instance: instance, answer: checker.Found, version: version, local: local}
	}
	absent := outcome{Span: checker.Span{Began: 21 * ms, Ended: 22 * ms}, answer: checker.Absent}
	for name, c := range map[string]struct {
		write          kind // by instance 0, from 10 ms to 20 ms
		read           outcome
		stale, excused int
	}{
		"the new version":                {updateNode, read(21*ms, 1, 1, false), 0, 0},
		"the old one, during the write":  {updateNode, read(19*ms, 1, 0, false), 0, 0},
		"the old one, after it":          {updateNode, read(21*ms, 1, 0, false), 1, 0},
		"another instance's local copy":  {updateNode, read(21*ms, 1, 0, true), 0, 1},
		"that copy, over a second later": {updateNode, read(1021*ms, 1, 0, true), 1, 0},
		"the writer's own local copy":    {updateNode, read(21*ms, 0, 0, true), 1, 0},
		"a deleted row":                  {deleteNode, read(21*ms, 1, 0, false), 1, 0},
		"a true absence":                 {deleteNode, absent, 0, 0},
		"a false absence":                {updateNode, absent, 1, 0},
	} {
		write := outcome{Span: checker.Span{Began: 10 * ms, Ended: 20 * ms}, versions: [families]int64{nodeFamily: 1}}
		got, err := judge([]operation{{kind: c.write}, {kind: getNode}}, []outcome{write, c.read}, true)
		if want := (verdict{judged: 1, stale: c.stale, excused: c.excused}); got != want || err != nil {
			t.Errorf("%s: got %+v and %v, want %+v", name, got, err, want)
		}
	}
	if _, err := judge([]operation{{kind: getList}}, []outcome{read(ms, 0, 7, false)}, false); err == nil {
		t.Error("a version that nobody wrote was accepted")
	}
}
