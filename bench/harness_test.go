package bench

import (
	"context"
	"encoding/xml"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/seawall-go/seawall/internal/testing/testserver"
)

// small has long timeouts, so that a busy machine changes only the figures.
func small() settings {
	return settings{
		rows: rows, contenders: contenders, duration: 5 * time.Millisecond, rounds: 1,
		keys: 200, goroutines: 4, invalidations: 5, outageReaders: 40, absentIDs: 100, shrink: 50,
		timeout: 30 * time.Second, patience: time.Minute,
	}
}

func TestEveryRowRunsAndEveryTargetIsJudged(t *testing.T) {
	s := small()
	// Only "make bench" builds the last release, so the checkout stands in for it.
	release := contender{nameRelease, "a stand-in", onRedis | inLocal | batches, openSeawall(false)}
	s.contenders = append(slices.Clone(s.contenders), release)
	results := runRows(t, s, io.Discard, testserver.Redis)

	for _, target := range results.tables[len(results.tables)-1].rows {
		if !slices.Contains(target, met) && !slices.Contains(target, missed) {
			t.Errorf("no verdict: %q", target)
		}
	}
	for _, want := range []struct {
		row, who  string
		low, high float64
	}{
		{"paused-loader", nameSeawall, 0, 0},
		{"paused-loader", namePlain, 2, 2},
		{"outage", nameSeawall, 1, 32},
		{"absent", namePlain, 100, 100},
		{"absent", "seawall-filter", 0, 20},
	} {
		if got := results.figure(want.row, want.who, measureCount); !(got >= want.low && got <= want.high) {
			t.Errorf("%s, %s: counted %v, want %v to %v", want.row, want.who, got, want.low, want.high)
		}
	}
	var chart struct {
		Texts []string `xml:"text"`
	}
	if err := xml.Unmarshal([]byte(results.chart()), &chart); err != nil {
		t.Fatal(err)
	}
	rate := count(results.figure(rowHit, nameSeawall, measureRate))
	if !slices.Contains(chart.Texts, rate) || !strings.Contains(results.markdown(), rate) {
		t.Errorf("the chart and the tables do not both show %s", rate)
	}
}

func TestCheatsAreCaught(t *testing.T) {
	r := &run{settings: small(), t: t, server: testserver.Redis(t)}
	r.admin, r.patience = r.server.Client(t), 0
	s := r.newSetup(false)
	answering := func(answer func(id int64) (product, error)) *instance {
		return &instance{get: func(_ context.Context, id int64) (product, error) { return answer(id) }}
	}
	loading := answering(s.origin.load)
	inventing := answering(func(id int64) (product, error) { return productAt(id, 0), nil })
	confusing := answering(func(id int64) (product, error) { return productAt(id+1, 0), nil })
	hits := func(in *instance) error {
		taken, err := r.timed(in, s, readOne(in, s.keys))
		if err != nil {
			return err
		}
		return checkHits(taken, false, 1)
	}
	misses := func(in *instance) error {
		_, err := r.missLane("cheat", in, s).take()
		return err
	}
	for want, err := range map[string]error{
		"hits were loads": hits(loading),
		"made only 0":     hits(inventing),
		"wrong value":     hits(confusing),
		"local hits made": checkHits(sample{ops: 1000, redisHits: 1000}, true, 1),
		"keeps loading":   r.warm(loading, s),
		"was not filled":  misses(loading),
		"made 0 loads":    misses(inventing),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestVerdictsFollowTheFigures(t *testing.T) {
	r := report{figures: map[figure]float64{
		{rowHit, nameSeawall, measureRate}:             350,
		{rowHit, namePlain, measureRate}:               80,
		{rowHit, familyPool + "8", measureRate}:        100,
		{rowHit, namePlain + withOurJSON, measureRate}: 300,
		{rowHit, "plain-pipelined", measureRate}:       250,
	}}
	for i, want := range [][]string{{"3.50×", met}, {"1.40×", missed}, {"-", notRun}} {
		if got := r.targets().rows[i]; !slices.Equal(got[2:], want) {
			t.Errorf("got %q, want it to end in %q", got, want)
		}
	}
}
