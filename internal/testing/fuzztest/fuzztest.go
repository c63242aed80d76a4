// Package fuzztest gives every fuzz target a short run under a plain go test, which would try only its seeds.
// "make fuzz" runs the same targets under Go's fuzzer.
package fuzztest

import (
	"flag"
	"hash/crc64"
	"math/rand/v2"
	"runtime"
	"strings"
	"testing"
)

// Run is f.Fuzz for one text. Unless Go's fuzzer is running, it also checks about this many mutations of the seeds,
// which are the same each time.
func Run(f *testing.F, mutations int, seeds []string, check func(t *testing.T, input string)) {
	for _, seed := range seeds {
		f.Add(seed)
	}
	if flag.Lookup("test.fuzz").Value.String() != "" {
		f.Fuzz(check)
		return
	}
	f.Fuzz(func(t *testing.T, seed string) {
		input, passed := seed, false
		defer func() {
			if !passed {
				t.Logf("to keep this input, add it to the seeds: %q", input)
			}
		}()
		rng := rand.New(rand.NewPCG(crc64.Checksum([]byte(seed), crc64.MakeTable(crc64.ISO)), 0))
		for range 1 + mutations/len(seeds) {
			if check(t, input); t.Failed() {
				return
			}
			input = seed
			for range 1 + rng.IntN(4) {
				input = mutate(rng, input, seeds[rng.IntN(len(seeds))])
			}
		}
		passed = true
	})
}

// telling are texts that quote, separate, or make a length or a number extreme.
var telling = []string{
	"\x00", "\x01", "\x7f", "\x80", "\xff", "\xff\xff\x03", "\xff\xff\xff\xff\xff\xff\xff\xff\x7f",
	"\n", "\r", " ", `\`, `"`, "'", "`", ":", ",", "=", "-", "0", "9223372036854775807", "é", "İ",
}

// mutate makes one change, for which it may borrow from another seed.
func mutate(rng *rand.Rand, text, other string) string {
	span := func(s string) (from, to int) {
		from = rng.IntN(len(s) + 1)
		return from, min(from+rng.IntN(1<<rng.IntN(6)+1), len(s))
	}
	from, to := span(text)
	before, part, after := text[:from], text[from:to], text[to:]
	switch choice := rng.IntN(8); {
	case choice == 0:
		return before
	case choice == 1:
		return before + after
	case choice == 2:
		return before + strings.Repeat(part, 2+rng.IntN(30)) + after
	case choice == 3:
		from, to = span(other)
		return before + other[from:to] + after
	case choice == 4:
		return before + telling[rng.IntN(len(telling))] + after
	case choice == 5 || from == len(text):
		return before + telling[rng.IntN(len(telling))] + part + after
	case choice == 6:
		return before + string([]byte{text[from] ^ 1<<rng.IntN(8)}) + text[from+1:]
	}
	return before + string([]byte{byte(rng.Uint32())}) + text[from+1:]
}

// Fields makes n texts of one input, by cutting it at "|". The last has the rest, and those that are lacking are empty.
func Fields(input string, n int) []string {
	fields := strings.SplitN(input, "|", n)
	return append(fields, make([]string, n-len(fields))...)
}

// AllocatesAtMost fails the test if parse allocates more bytes than that. The count is the whole process's, so it
// tries up to three times.
func AllocatesAtMost(t *testing.T, limit int, parse func()) {
	t.Helper()
	var before, after runtime.MemStats
	for range 3 {
		runtime.ReadMemStats(&before)
		parse()
		runtime.ReadMemStats(&after)
		if after.TotalAlloc-before.TotalAlloc <= uint64(limit) {
			return
		}
	}
	t.Fatalf("it allocates %d bytes, and may allocate %d", after.TotalAlloc-before.TotalAlloc, limit)
}
