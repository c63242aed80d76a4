package entry_test

import (
	"bytes"
	"errors"
	"hash/crc32"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/seawall-go/seawall/internal/entry"
	"github.com/seawall-go/seawall/internal/testing/fuzztest"
)

func FuzzParse(f *testing.F) {
	var seeds []string
	stored := goldenFile(f)
	for _, name := range slices.Sorted(maps.Keys(stored)) {
		data := string(stored[name])
		seeds = append(seeds, data, data[:len(data)-1])
	}
	fuzztest.Run(f, 30_000, seeds, func(t *testing.T, data string) {
		e, err := entry.Parse([]byte(data))
		if err != nil && (!errors.Is(err, entry.ErrUnreadable) || e.Kind() != entry.Missing) {
			t.Fatalf("got %+v, %v", e, err)
		}
		if e.Kind() == entry.Missing {
			return
		}
		again, err := entry.Parse(e.Encode())
		if err != nil || again.Kind() != e.Kind() || again.FillID() != e.FillID() || again.Witness != e.Witness ||
			again.Lease.Until != e.Lease.Until || again.Marker.Until != e.Marker.Until {
			t.Fatalf("%+v was encoded as %+v, %v", e, again, err)
		}
		if c, d := e.Content, again.Content; c.Kind() != entry.Missing && (c.Version() != d.Version() || !bytes.Equal(c.Payload(), d.Payload()) ||
			!slices.Equal(c.Dependencies(), d.Dependencies()) || !errors.Is(c.Check(schema), d.Check(schema)) || e.FreshUntil() < e.FilledAt) {
			t.Fatalf("%+v was encoded as %+v", c, d)
		}
	})
}

func contentWith(payload string, list []entry.Dependency) entry.Content {
	return entry.NewContent(entry.Value, schema, time.Minute, entry.Version{N: 7, Valid: len(payload)%2 == 0}, []byte(payload), list...)
}

// The input is a payload, and then a line of cache, source, witness and key for each dependency.
func FuzzContentSurvivesTheStoreOrFailsItsCheck(f *testing.F) {
	seeds := []string{"", `{"id":42}`, "7\nfilm|default|w1|1\nfilm|default|w2|2\nfilm|other|w3|\nactor||w4|" + strings.Repeat("k", 127)}
	fuzztest.Run(f, 10_000, seeds, func(t *testing.T, input string) {
		lines := strings.Split(input, "\n")
		var list []entry.Dependency
		for _, line := range lines[1:min(len(lines), 1+entry.MaxDependencies)] {
			fields := fuzztest.Fields(line, 4)
			d := entry.Dependency{Ref: entry.Ref{Cache: "c" + fields[0], Key: fields[3]}, Source: fields[1]} // no name is empty
			copy(d.Witness[:], fields[2])
			list = append(list, d)
		}
		list = entry.Sorted(list)
		data := entry.Entry{FilledAt: at, Content: contentWith(lines[0], list)}.Encode()
		e, err := entry.Parse(data)
		if c := e.Content; err != nil || c.Check(schema) != nil || string(c.Payload()) != lines[0] || !slices.Equal(c.Dependencies(), list) ||
			c.IsDependent() != (len(list) > 0) || c.Lists(list) != (len(list) > 0) {
			t.Fatalf("%q with %v came back as %+v, %v", lines[0], list, e, err)
		}
		bit := int(crc32.ChecksumIEEE(data)>>1) % (8 * len(e.Content.Bytes))
		if e.Content.Bytes[bit/8] ^= 1 << (bit % 8); e.Content.Check(schema) == nil {
			t.Fatalf("it passes its check with bit %d changed", bit)
		}
	})
}

func FuzzDependencyList(f *testing.F) {
	seeds := []string{"", string(golden["dependent"].Content.Packed()), "\x64\x01c\x00\x00witness1" + strings.Repeat("\x00\x00witness2", 99)}
	seeds = append(seeds, "\x01\x00\x00witness1", "\x7f"+strings.Repeat("x", 127)) // no name, and a count that the bytes can't hold
	fuzztest.Run(f, 5000, seeds, func(t *testing.T, data string) {
		var list []entry.Dependency
		fuzztest.AllocatesAtMost(t, 1024+8*len(data), func() { list = entry.Packed(data).Unpack() })
		if len(list) == 0 {
			return
		}
		if slices.ContainsFunc(list, func(d entry.Dependency) bool { return d.Cache == "" }) {
			t.Fatalf("a dependency has no name: %v", list)
		}
		if again := contentWith("", list).Dependencies(); !slices.Equal(again, list) {
			t.Fatalf("%v was packed as %v", list, again)
		}
		if part := entry.Packed(data[:len(data)/2]).Unpack(); part != nil && !slices.Equal(part, list) {
			t.Fatalf("half of %v passes for %v", list, part)
		}
	})
}
