package sim

import (
	"os"
	"strings"
	"testing"

	"github.com/seawall-go/seawall/internal/testing/checker"
)

// statedLimits has the only excuses that a run may need, each with its words in docs/guarantees.md. The checker
// knows others, for faults that the simulation does not have.
var statedLimits = map[checker.Limit]string{
	checker.LocalLag:        "within 1 s if their link fails",
	checker.UnconfirmedCopy: "a local copy that is not known to be invalidated may answer",
	checker.MarkerLost:      "both fail if the lag outlasts the marker",
	checker.MarkerLostLate:  "Redis must not evict its marker before the load has ended",
	checker.NoFloor:         "`Version` alone judges neither an absence, nor `GetFresh`, nor a read that bypasses the store",
}

func TestEveryExcuseIsAStatedLimit(t *testing.T) {
	page, err := os.ReadFile("../../../docs/guarantees.md")
	if err != nil {
		t.Fatal(err)
	}
	text := strings.Join(strings.Fields(string(page)), " ")
	for limit, words := range statedLimits {
		if !strings.Contains(text, words) {
			t.Errorf("docs/guarantees.md no longer says %q, which is what excuses %s", words, limit)
		}
	}
}
