package keytext_test

import (
	"path"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/seawall-go/seawall/internal/keytext"
	"github.com/seawall-go/seawall/internal/testing/fuzztest"
)

func FuzzKeyText(f *testing.F) {
	seeds := []string{"", "a.b-C_9", "a:b", "!wake", "{a}", "a\n", "é", "\xff", `*?[a]\`}
	for _, size := range []int{keytext.MaxName, keytext.MaxName + 1, keytext.MaxKey, keytext.MaxKey + 1} {
		seeds = append(seeds, strings.Repeat("a", size))
	}
	fuzztest.Run(f, 5000, seeds, func(t *testing.T, s string) {
		if text(s) != s || (keytext.CheckKey(s) == nil) != (len(s) <= 1024) {
			t.Errorf("as a key, it is %q: %v", text(s), keytext.CheckKey(s))
		}
		plain := strings.Trim(s, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-") == ""
		if err := keytext.CheckName(s); (err == nil) != (plain && s != "" && len(s) <= 64) {
			t.Errorf("as a name: %v", err)
		}
		// path.Match has Redis's special characters.
		itself, _ := path.Match(keytext.EscapeGlob(s), s)
		longer, _ := path.Match(keytext.EscapeGlob(s), s+"x")
		if utf8.ValidString(s) && !itself || longer {
			t.Errorf("as a pattern, it is %q", keytext.EscapeGlob(s))
		}
	})
}

// A key that can be read back from its text shares that text with no other.
func FuzzCompositeKeyHasATextOfItsOwn(f *testing.F) {
	type key struct{ A, B, C string }
	encode, parse := keytext.Encoder[key](), keytext.Parser[key]()
	fuzztest.Run(f, 20_000, []string{"a|b|c", "||", `a:b|\|:`, `\:|\\|\`, "\xff:|é|\x00"}, func(t *testing.T, input string) {
		columns := fuzztest.Fields(input, 3)
		want := key{columns[0], columns[1], columns[2]}
		text, _ := encode(want)
		if got, err := parse(text); got != want || err != nil {
			t.Fatalf("%q has the text %q, which reads as %q, %v", want, text, got, err)
		}
		if spellings := keytext.Spellings(columns, keytext.Separator); !slices.Contains(spellings, text) {
			t.Fatalf("a write of the row invalidates %q, and not %q", spellings, text)
		}
	})
}

func FuzzCompositeKeyParser(f *testing.F) {
	type key struct {
		Tenant string
		Line   struct {
			Order int64
			Place uint8
		}
		Open bool
	}
	encode, parse := keytext.Encoder[key](), keytext.Parser[key]()
	seeds := []string{"acme:42:7:true", `a\:b\\:-9223372036854775808:255:false`, ":0:0:false", "a:1:256:true"}
	fuzztest.Run(f, 20_000, seeds, func(t *testing.T, input string) {
		k, err := parse(input)
		if err != nil {
			return
		}
		text, _ := encode(k)
		if again, err := parse(text); again != k || err != nil {
			t.Fatalf("it reads as %v, whose text %q reads as %v, %v", k, text, again, err)
		}
	})
}
