package catalog

import (
	"reflect"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/seawall-go/seawall/internal/testing/fuzztest"
)

// The input is the names of a constraint, its parent's schema and table, and two columns.
func FuzzCascadeIsFoundWhateverItsNames(f *testing.F) {
	quote := func(name string) string { return "`" + strings.ReplaceAll(name, "`", "``") + "`" }
	seeds := []string{"fk|shop|orders|id|line", "a`b|a.b|x) ON UPDATE CASCADE|`, `|a\nb"}
	fuzztest.Run(f, 2000, seeds, func(t *testing.T, input string) {
		Cascades(input) // any text can be read
		names := fuzztest.Fields(input, 5)
		if slices.Contains(names, "") || !utf8.ValidString(input) {
			return
		}
		columns := "(" + quote(names[3]) + ", " + quote(names[4]) + ")"
		definition := "CREATE TABLE `child` (\n  `id` int,\n  CONSTRAINT " + quote(names[0]) + " FOREIGN KEY " + columns +
			" REFERENCES " + quote(names[1]) + "." + quote(names[2]) + " " + columns + " ON DELETE CASCADE\n) ENGINE=InnoDB"
		want := []Cascade{{Name: names[0], Schema: names[1], Parent: names[2], Columns: names[3:], OnDelete: true}}
		if got := Cascades(definition); !reflect.DeepEqual(got, want) {
			t.Fatalf("%s\ngives %+v", definition, got)
		}
	})
}
