package value

import (
	"errors"
	"strings"
	"testing"

	"github.com/seawall-go/seawall/internal/testing/fuzztest"
)

func TestDamagedBinaryFormIsAnErrorAtLittleCost(t *testing.T) {
	codec := NewBinary[any]()
	for name, body := range map[string]string{
		"a slice as a map's key":  "\xfe\x00\x00\x01\x01" + "\xfd\x03\x00" + "\xff",
		"long slices, nested":     strings.Repeat("\xfd\x00\x01\xff\xff\x03", 200),
		"a value nested too deep": strings.Repeat("\x00", 1<<20) + "\xff",
		"a type nested too deep":  strings.Repeat("\xfd", 5000) + "\x00\x00",
	} {
		t.Run(name, func(t *testing.T) {
			var err error
			fuzztest.AllocatesAtMost(t, 4<<20, func() { _, err = codec.Unmarshal(append(codec.header[:5:5], body...)) })
			if !errors.Is(err, errBinary) {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestBinaryFormReadsTheDeepestValueThatItWrites(t *testing.T) {
	codec := NewBinary[any]()
	var deepest []byte
	for v := any(1); ; v = []any{v} {
		data, err := codec.Marshal(v)
		if err != nil {
			break
		}
		deepest = data
	}
	if _, err := codec.Unmarshal(deepest); err != nil {
		t.Error(err)
	}
}
