package drill

import (
	"strings"
	"testing"
)

func TestTablesMarkWherePlainIsAsGoodOrBetter(t *testing.T) {
	report := Report{Drills: []Result{{
		Name: "outage", OK: true, drill: outage,
		Plain:   Figures{PeakOrigin: 500, PeakDatabase: 32, OriginCalls: 1000, FailedReads: 3, P99Millis: 40, PoolWaitP99Millis: 20.4},
		Seawall: Figures{PeakOrigin: 32, PeakDatabase: 32, OriginCalls: 500, P99Millis: 1500, PoolWaitP99Millis: 19.6},
	}, {
		Name: "lost-invalidation", OK: true, drill: lostInvalidation,
		Plain:   Figures{StaleReads: 700, EarlyStaleReads: 540},
		Seawall: Figures{StaleReads: 40, EarlyStaleReads: 40, StalestMillis: 48},
	}}}
	var text strings.Builder
	report.WriteTable(&text)
	words := strings.Join(strings.Fields(text.String()), " ")
	for _, want := range []string{
		"queries at once 32* 32 ok", "outage 1,000 500 3 0 40* 1,500 20* 20",
		"stale reads 700 40 ok", "old values for up to 48 ms", "0 of its reads were stale, and 160 of plain's",
	} {
		if !strings.Contains(words, want) {
			t.Errorf("want %q in%s", want, &text)
		}
	}
}
