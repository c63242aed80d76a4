package linkbench

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/seawall-go/seawall/internal/base/lists"
	"github.com/seawall-go/seawall/internal/testing/testserver"
)

var (
	sizesFlag      = flag.String("sizes", "100000,1000000", "numbers of nodes, separated by commas")
	linksFlag      = flag.String("links", "loopback,1ms", "round trips to Redis and the database")
	mixesFlag      = flag.String("mixes", "31,5", "percentages of writes; 31 is the published mix")
	contendersFlag = flag.String("contenders", "", "contenders to run (default all)")
	roundsFlag     = flag.Int("rounds", 9, "timed rounds in each setting")
	operationsFlag = flag.Int("operations", 6000, "operations in a round")
	callersFlag    = flag.Int("callers", 32, "callers in each instance")
	dbPoolFlag     = flag.Int("db-pool", 16, "database connections of each instance")
	redisPoolsFlag = flag.String("redis-pools", "2,4,8,16,32", "sizes of pool to try for plain")
	hitsFlag       = flag.Int("hits", 30_000, "hits in a round of the comparison of sizes; 0 leaves it out")
	seedFlag       = flag.Uint64("seed", 1, "seed of the operations")
	profileFlag    = flag.String("profile", "", "`directory` for the client's CPU profile of each round")
	markdownFlag   = flag.String("markdown", "", "`file` to write the tables to")
	chartFlag      = flag.String("chart", "", "`file` to write an SVG bar chart to")
)

// BenchmarkLinkBench is "make linkbench". It does its own timing, so it needs -benchtime 1x.
func BenchmarkLinkBench(b *testing.B) {
	o, err := optionsFromFlags()
	if err != nil {
		b.Fatal(err)
	}
	write := func(path, text string) {
		if path != "" {
			if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
				b.Error(err)
			}
		}
	}
	results := runAll(b, o, os.Stdout)
	write(*markdownFlag, results.markdown.String())
	write(*chartFlag, results.chart())
}

func optionsFromFlags() (options, error) {
	o := options{
		rounds: *roundsFlag, operations: *operationsFlag, callers: *callersFlag, dbPool: *dbPoolFlag, hits: *hitsFlag,
		seed: *seedFlag, profileDir: *profileFlag, startRedis: testserver.Redis8, contenders: contenders,
	}
	var errs []error
	if min(o.rounds, o.operations, o.callers, o.dbPool) < 1 || o.hits < 0 {
		errs = append(errs, errors.New("-rounds, -operations, -callers and -db-pool must be positive, and -hits not negative"))
	}
	o.sizes = parseList(&errs, "sizes", *sizesFlag, within[int](1, 1_000_000_000))
	o.mixes = parseList(&errs, "mixes", *mixesFlag, within[mix](0, 99))
	o.redisPools = parseList(&errs, "redis-pools", *redisPoolsFlag, within[int](1, 10_000))
	o.roundTrips = parseList(&errs, "links", *linksFlag, parseLink)
	if *contendersFlag != "" {
		o.contenders = parseList(&errs, "contenders", *contendersFlag, contenderNamed)
	}
	// A wrong path should not come to light at the end of a long run.
	for _, dir := range []string{filepath.Dir(*markdownFlag), filepath.Dir(*chartFlag), filepath.Clean(o.profileDir)} {
		_, err := os.Stat(dir)
		errs = append(errs, err)
	}
	return o, errors.Join(errs...)
}

func parseList[T any](errs *[]error, name, list string, parse func(string) (T, error)) []T {
	return lists.Map(strings.Split(list, ","), func(text string) T {
		value, err := parse(text)
		if err != nil {
			*errs = append(*errs, fmt.Errorf("-%s: %w", name, err))
		}
		return value
	})
}

func within[T ~int](low, high int) func(string) (T, error) {
	return func(text string) (T, error) {
		n, err := strconv.Atoi(text)
		if err != nil || n < low || n > high {
			return 0, fmt.Errorf("%q is not a number from %d to %d", text, low, high)
		}
		return T(n), nil
	}
}

func parseLink(text string) (time.Duration, error) {
	if text == "loopback" {
		return 0, nil
	}
	roundTrip, err := time.ParseDuration(text)
	if err != nil || roundTrip <= 0 {
		return 0, fmt.Errorf("%q is neither loopback nor a time such as 1ms", text)
	}
	return roundTrip, nil
}

func contenderNamed(name string) (contender, error) {
	names := lists.Map(contenders, func(c contender) string { return c.name })
	if i := slices.Index(names, name); i >= 0 {
		return contenders[i], nil
	}
	return contender{}, fmt.Errorf("%q is not one of %s", name, strings.Join(names, ", "))
}
