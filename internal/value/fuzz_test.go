package value

import (
	"bytes"
	"encoding/json"
	"testing"
	"time"

	"github.com/seawall-go/seawall/internal/testing/fuzztest"
)

type fuzzed struct {
	Any    any
	Name   string
	Bytes  []byte
	Pair   [2]int16
	At     time.Time
	Raw    json.RawMessage
	Counts map[string]uint32
	Next   *fuzzed
}

// The input is what follows the header, which has only to match.
func FuzzBinaryForm(f *testing.F) {
	codec := NewBinary[fuzzed]()
	header := string(codec.header)
	var seeds []string
	for _, v := range []fuzzed{
		{},
		{Any: 1.5, Name: "n", Bytes: []byte{0xff}, Pair: [2]int16{-1, 2}, At: time.Unix(1e9, 5).UTC(), Raw: []byte("[1]"), Next: &fuzzed{Any: true}},
		{Any: []any{[]any{[]any{"a"}}, map[any]any{"k": []int{1}}}, Counts: map[string]uint32{"a": 1, "b": 2}},
		{Any: map[any]any{uint8(1): [][]string{{"a"}}}},
	} {
		data, err := codec.Marshal(v)
		if err != nil {
			f.Fatal(err)
		}
		seeds = append(seeds, string(data[len(header):]))
	}
	fuzztest.Run(f, 3000, seeds, func(t *testing.T, body string) {
		var v fuzzed
		var err error
		// The constant is for spareElements.
		fuzztest.AllocatesAtMost(t, 16<<20+1024*len(body), func() { v, err = codec.Unmarshal([]byte(header + body)) })
		if err != nil {
			return
		}
		first, err := codec.Marshal(v)
		if err != nil {
			return // raw JSON that is no JSON
		}
		if v, err = codec.Unmarshal(first); err != nil {
			t.Fatalf("it can't read what it wrote, %q: %v", first, err)
		}
		if again, err := codec.Marshal(v); err != nil || !bytes.Equal(first, again) {
			t.Fatalf("%q comes back as %q, %v", first, again, err)
		}
	})
}
