package cdc

import (
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/seawall-go/seawall/internal/keytext"
	"github.com/seawall-go/seawall/internal/relay/changelog"
	"github.com/seawall-go/seawall/internal/store"
	"github.com/seawall-go/seawall/internal/testing/fuzztest"
)

// The input is a mapping's fields, and then a row's columns before and after a change.
func FuzzMappingInvalidatesTheOldKeyAndTheNew(f *testing.F) {
	seeds := []string{
		"products|product||id|version||1,7|1,8", `stock|stock||shop,sku|||a:b,c\|a,b:c`, "t|c||a,b,a|b|/|X,9223372036854775807|x,1", "products||all|||||",
	}
	fuzztest.Run(f, 20_000, seeds, func(t *testing.T, input string) {
		fields := fuzztest.Fields(input, 8)
		m := Mapping{Table: fields[0], Cache: fields[1], Tag: fields[2], VersionColumn: fields[4], Separator: fields[5]}
		if fields[3] != "" {
			m.KeyColumns = strings.Split(fields[3], ",")
		}
		p, err := newPlan([]Mapping{m})
		if err != nil {
			_, fault, _ := strings.Cut(err.Error(), "Config.Mappings[0]: ")
			field, _, _ := strings.Cut(fault, " ")
			if _, ok := reflect.TypeFor[Mapping]().FieldByName(field); !ok {
				t.Fatalf("the error names no field: %v", err)
			}
			return
		}
		var rows [2][]changelog.Value
		var want []string
		for i := range rows {
			texts, byName := strings.Split(fields[6+i], ","), map[string]string{}
			for n, column := range p.tables[0].Columns {
				byName[column.Name] = texts[n%len(texts)]
				rows[i] = append(rows[i], changelog.Value{Kind: changelog.Text, Data: byName[column.Name]})
			}
			var parts []string
			for _, name := range m.KeyColumns {
				parts = append(parts, byName[name])
			}
			if len(rows[i]) == 0 {
				rows[i] = []changelog.Value{} // nil is no row
			}
			if m.Separator == "" {
				want = append(want, keytext.Join(parts), strings.Join(parts, ":"))
			} else {
				want = append(want, strings.Join(parts, m.Separator))
			}
		}
		got, err := p.rules[0][0].invalidations(rows[0], rows[1])
		for _, key := range want {
			found := slices.ContainsFunc(got, func(i store.Invalidation) bool { return i.Cache == m.Cache+m.Tag && i.Key == key })
			if err != nil || found != (keytext.CheckKey(key) == nil) {
				t.Fatalf("for the key %q, got %+v, %v", key, got, err)
			}
		}
	})
}

func FuzzSavedPosition(f *testing.F) {
	saved := state{ID: "cdc-01", Epoch: "server/binlog.000007", Offset: 7<<32 | 1234, History: 1<<62 + 1, Pairing: 5, Mappings: []string{"a", "b"}}
	fuzztest.Run(f, 10_000, []string{saved.encode(), `{"format":2,"offset":[]}`}, func(t *testing.T, text string) {
		s, err := decodeState(text)
		if err != nil && !errors.Is(err, errFormat) {
			t.Fatal(err)
		}
		if s.Format != format {
			if !reflect.DeepEqual(s, state{}) {
				t.Fatalf("text of no known format gives the position %+v", s)
			}
			return
		}
		if again, err := decodeState(s.encode()); err != nil || !reflect.DeepEqual(again, s) {
			t.Fatalf("%+v was saved as %+v, %v", s, again, err)
		}
	})
}
