package outbox

import (
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/seawall-go/seawall/internal/testing/fuzztest"
)

// The input is a Trigger's cache, two key columns, version column and separator, and letters for its options.
func FuzzTriggerIsReadBackFromItsBody(f *testing.F) {
	seeds := []string{"product|id||version||", "stock|shop|sku||/|fs", "X|a\"b|c`d|NEW.<0>|'|u", "c|lower(|$keys$|, 21, 12)|%|fus"}
	fuzztest.Run(f, 60, seeds, func(t *testing.T, input string) {
		fields := fuzztest.Fields(input, 6)
		want := Trigger{
			Table: "t", Cache: fields[0], KeyColumns: fields[1:2], VersionColumn: fields[3],
			FoldCase: strings.Contains(fields[5], "f"), BinaryUUID: strings.Contains(fields[5], "u"),
			SecondDelete: time.Duration(strings.Count(fields[5], "s")) * time.Second,
		}
		if fields[2] != "" && fields[2] != fields[1] {
			want.KeyColumns, want.Separator = fields[1:3], fields[4]
		}
		for _, dialect := range []Dialect{Postgres, MySQL, SQLite} {
			s, err := newTriggerSQL(Config{Dialect: dialect}, want)
			if err != nil {
				return
			}
			got, ok := parseTrigger(strings.ReplaceAll(s.body("delete"), schemaMark, ""))
			if got.Table = want.Table; !ok || !reflect.DeepEqual(got, s.Trigger) {
				t.Fatalf("on %v, %+v is read as %+v", dialect, s.Trigger, got)
			}
		}
	})
}

// An operator can edit a trigger, and every relay then reads what they wrote.
func FuzzEditedTriggerBody(f *testing.F) {
	s, err := newTriggerSQL(Config{Dialect: SQLite}, Trigger{Table: "t", Cache: "c", KeyColumns: []string{"a", "b"}, Separator: "/", VersionColumn: "v"})
	if err != nil {
		f.Fatal(err)
	}
	body := s.body("delete")
	fuzztest.Run(f, 1000, []string{body, strings.ReplaceAll(body, `"b"`, "<0>"), body + " -- OLD.<999>"}, func(t *testing.T, body string) {
		if got, ok := parseTrigger(body); ok && (got.Cache == "" || slices.Contains(got.KeyColumns, "")) {
			t.Fatalf("it is read as %+v", got)
		}
	})
}
