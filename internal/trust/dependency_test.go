package trust

import (
	"reflect"
	"testing"
	"time"

	"github.com/seawall-go/seawall/internal/entry"
)

func TestAnEntryWhoseDependenciesCannotBeReadDoesNotAnswer(t *testing.T) {
	j := &Judge{Config: Config{Schema: entry.SchemaOf("json", reflect.TypeFor[int]())}}
	for name, want := range map[string]Form{"film": Dependent, "": Lacking} {
		d := entry.Dependency{Ref: entry.Ref{Cache: name, Key: "1"}}
		e := entry.Entry{Content: entry.NewContent(entry.Value, j.Schema, time.Hour, entry.Version{}, []byte("1"), d)}
		if form, _ := j.FormOf(&e, 0, nil, nil); form != want {
			t.Errorf("with a dependency on the cache %q, the form is %d; want %d", name, form, want)
		}
	}
}
