package main

import (
	"encoding/csv"
	"os"
	"path/filepath"
	"reflect"
	"strconv"
	"strings"
	"testing"

	"github.com/pelletier/go-toml/v2"

	"github.com/seawall-go/seawall/internal/testing/fuzztest"
)

// A mapping means the same on the command line and in the config file.
func FuzzMapFlag(f *testing.F) {
	seeds := []string{
		"table=products,cache=product,key=id", "table=products,tag=all",
		`schema=s,table=t,cache=c,key=a,"key=b,""c""",version=v,"separator=,",fold-case,binary-uuid`,
	}
	fuzztest.Run(f, 5000, seeds, func(t *testing.T, text string) {
		var given, fromLine, fromFile mappingList
		if given.Set(text) != nil {
			return
		}
		m := given[0]
		var fields []string
		values := section{"key": m.KeyColumns, "fold-case": m.FoldCase, "binary-uuid": m.BinaryUUID}
		for name, text := range mappingTexts(&m) {
			if *text != "" {
				fields, values[name] = append(fields, name+"="+*text), *text
			}
		}
		for _, column := range m.KeyColumns {
			fields = append(fields, "key="+column)
		}
		for _, option := range []string{"fold-case", "binary-uuid"} {
			if values[option] == true {
				fields = append(fields, option)
			}
		}
		var line strings.Builder
		_ = csv.NewWriter(&line).WriteAll([][]string{fields})
		if strings.Contains(text, "\r") {
			return // CSV changes line ends
		}
		if err := fromLine.Set(line.String()); err != nil || !reflect.DeepEqual(fromLine, given) {
			t.Fatalf("%+v, written as %q, is %+v, %v", given, line.String(), fromLine, err)
		}
		if strings.ToValidUTF8(text, "") != text {
			return // TOML is UTF-8
		}
		var read section
		file, err := toml.Marshal(values)
		if err == nil {
			err = toml.Unmarshal(file, &read)
		}
		if err == nil {
			err = fromFile.setSection(read)
		}
		if err != nil || !reflect.DeepEqual(fromFile, given) {
			t.Fatalf("%+v, written as\n%s\nis %+v, %v", given, file, fromFile, err)
		}
	})
}

// The file is only checked: no command runs.
func FuzzConfigFile(f *testing.F) {
	seeds := []string{
		"name = 'shop'\n[[map]]\ntable = 'stock'\ncache = 'stock'\nkey = ['shop', 'sku']\nfold-case = true\n[[map]]\ntable = 't'\ntag = 'all'\n",
		"map = ['table=t,cache=c,key=id', {table = 't', cache = 'c', key = 'a,b'}]\n",
		"prefix = 'shop'\n[[trigger]]\ntable = 't'\ncache = 'c'\nkey = 'id'\nsecond-delete = '1s'\n[outbox.triggers]\ndrop = true\n",
	}
	path := filepath.Join(f.TempDir(), "seawall.toml")
	fuzztest.Run(f, 600, seeds, func(t *testing.T, text string) {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		file, err := readConfig(path)
		if err != nil {
			return
		}
		var mappings mappingList
		if err = checkSection(newRootCommand(), file); err != nil {
			for key := range file {
				if quoted := strconv.Quote(key); strings.Contains(err.Error(), quoted[1:len(quoted)-1]) {
					return
				}
			}
			t.Fatalf("the error names no key: %v", err)
		}
		sections, _ := file["map"].([]any)
		for _, item := range sections {
			if values, ok := item.(section); ok {
				if err := mappings.setSection(values); err != nil {
					t.Fatalf("the file passes its check with a mapping that is refused: %v", err)
				}
			}
		}
	})
}
