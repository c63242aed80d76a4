package mysql

import (
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/seawall-go/seawall/internal/testing/fuzztest"
)

// The input is a table's name, and the text of a comment. No comment may hide a statement that changes the table.
func FuzzStatementIsNotTakenForHarmless(f *testing.F) {
	seeds := []string{"products|", "order `items`|COMMIT", "Größe| gh-ost ", "İt|* GRANT /* *", "a.b|CREATE TABLE other ("}
	fuzztest.Run(f, 1500, seeds, func(t *testing.T, input string) {
		fields := fuzztest.Fields(input, 2)
		name, comment := fields[0], "/* "+strings.ReplaceAll(fields[1], "*/", "* /")+" */"
		if name == "" || !utf8.ValidString(name) {
			return
		}
		writesSystemTable("mysql", input) // any text can be read
		mentions(input, name)
		for _, verb := range []string{"TRUNCATE", "ALTER TABLE", "DELETE FROM"} {
			text := comment + verb + comment + quote(name)
			if harmlessPattern.MatchString(text) || writesSystemTable("shop", text) || !mentions(text, name) || ddlPattern.MatchString(text) == (verb == "DELETE FROM") {
				t.Fatalf("%q is misjudged", text)
			}
			if start := oneTablePattern.FindString(text); start != "" && !mentions(start, name) {
				t.Fatalf("%q is cut short, to %q", text, start)
			}
		}
	})
}
