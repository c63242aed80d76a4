package keylist

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/seawall-go/seawall/internal/keytext"
	"github.com/seawall-go/seawall/internal/testing/fuzztest"
)

func FuzzKeyList(f *testing.F) {
	seeds := []string{"1\n2\r\n\n3\r4", "\xef\xbb\xbfa\r\nb\r", "\xff\xfe1\x00\r\x00\n\x002\x00", "id\n1\n2.0\n", strings.Repeat("k", keytext.MaxKey)}
	fuzztest.Run(f, 2000, seeds, func(t *testing.T, list string) {
		keys, err := Read(strings.NewReader(list), true)
		if slowly, slowErr := Read(iotest.OneByteReader(strings.NewReader(list)), true); !slices.Equal(keys, slowly) || fmt.Sprint(err) != fmt.Sprint(slowErr) {
			t.Fatalf("it has %q, %v, and through a slow pipe %q, %v", keys, err, slowly, slowErr)
		}
		for _, key := range keys {
			if key == "" || strings.ContainsAny(key, "\r\n") || keytext.CheckKey(key) != nil {
				t.Fatalf("it has the key %q", key)
			}
		}
		checked, err := Read(strings.NewReader(list), false)
		if err != nil {
			if !strings.HasPrefix(err.Error(), "line ") && err.Error() != "the list has no keys" {
				t.Fatalf("the error names no line: %v", err)
			}
			return
		}
		if again, err := Read(strings.NewReader(strings.Join(checked, "\n")), false); err != nil || !slices.Equal(again, checked) {
			t.Fatalf("%q, saved again, is %q, %v", checked, again, err)
		}
	})
}
