package bench

import (
	"flag"
	"os"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"

	"github.com/seawall-go/seawall/internal/testing/testserver"
)

var (
	rowsFlag       = flag.String("rows", "", "rows to run, separated by commas (default all)")
	contendersFlag = flag.String("contenders", "", "contenders to run, separated by commas (default all)")
	durationFlag   = flag.Duration("duration", 250*time.Millisecond, "length of one sample")
	roundsFlag     = flag.Int("rounds", 21, "samples of each contender in each timed row")
	profileFlag    = flag.String("profile", "", "`directory` for ROW.prof, a CPU profile of each timed row's rounds")
	markdownFlag   = flag.String("markdown", "", "`file` to write the tables to")
	chartFlag      = flag.String("chart", "", "`file` to write an SVG bar chart to")
)

// TestMain makes no check for leaked goroutines, because some peers can't stop theirs.
func TestMain(m *testing.M) {
	logging.Disable() // go-redis logs each failed dial of the outage row
	testserver.RunChild(map[string]func([]string) error{writerRole: runWriter})
	m.Run()
}

// BenchmarkPeers is "make bench". It does its own timing, so it needs -benchtime 1x.
func BenchmarkPeers(b *testing.B) {
	if *roundsFlag < 1 || *durationFlag <= 0 {
		b.Fatal("-rounds and -duration must be positive")
	}
	s := settings{
		duration: *durationFlag, rounds: *roundsFlag, profileDir: *profileFlag, patience: 5 * time.Second,
		keys: 10_000, goroutines: 64, invalidations: 1000, outageReaders: 500, absentIDs: 20_000, shrink: 1,
	}
	var err error
	if s.rows, err = pick(rows, func(r row) string { return r.name }, *rowsFlag); err != nil {
		b.Fatalf("-rows: %v", err)
	}
	if s.contenders, err = pick(contenders, func(c contender) string { return c.name }, *contendersFlag); err != nil {
		b.Fatalf("-contenders: %v", err)
	}
	results := runRows(b, s, os.Stdout, testserver.Redis8)
	for _, output := range [][2]string{{*markdownFlag, results.markdown()}, {*chartFlag, results.chart()}} {
		if path, text := output[0], output[1]; path != "" {
			if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
				b.Error(err)
			}
		}
	}
}
