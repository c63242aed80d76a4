package redisstore

import (
	"strings"
	"testing"

	"github.com/seawall-go/seawall/internal/testing/fuzztest"
)

func FuzzGoAndLuaReadEntriesAlike(f *testing.F) {
	var seeds []string
	for line := range strings.Lines(readGolden(f, "../internal/entry/testdata/format1.txt")) {
		_, digits, _ := strings.Cut(line, " ")
		data := string(unhex(f, digits))
		seeds = append(seeds, data, data[:len(data)-1])
	}
	check := parsersAgree(f)
	fuzztest.Run(f, 2000, seeds, func(t *testing.T, data string) {
		if err := check([]byte(data)); err != nil {
			t.Fatal(err)
		}
	})
}
