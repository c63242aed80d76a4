package compat

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/seawall-go/seawall/internal/testing/testserver"
)

// buildApps builds package app against the release, and against the checkout.
func buildApps(t *testing.T) (released, present string) {
	source, err := os.ReadFile("app/app_test.go")
	dir := filepath.Join(releaseDir(t), "internal", "compatapp") // or a second run would take it for part of the API
	if err == nil {
		err = os.MkdirAll(dir, 0o755)
	}
	if err == nil {
		err = os.WriteFile(filepath.Join(dir, "app_test.go"), source, 0o644)
	}
	if err != nil {
		t.Fatal(err)
	}
	released, present = filepath.Join(t.TempDir(), "released"), filepath.Join(t.TempDir(), "present")
	run(t, dir, "go", "test", "-c", "-o", released)
	run(t, "app", "go", "test", "-c", "-o", present)
	return released, present
}

// servers are one Redis and one database, which has the rows 1 and 2.
type servers struct {
	t          *testing.T
	redis, dsn string
}

func newServers(t *testing.T) servers {
	db := testserver.SharedPostgres(t)
	db.CLI(t, "CREATE TABLE items (id int PRIMARY KEY, name text); INSERT INTO items VALUES (1, 'lamp'), (2, 'desk')")
	return servers{t, testserver.Redis(t).Addr, db.DSN}
}

// An app is a running copy of package app.
type app struct {
	*testserver.Child
	t *testing.T
}

func (s servers) start(binary string) app {
	return app{testserver.StartChildOf(s.t, binary, "app", s.redis, s.dsn), s.t}
}

func (a app) ask(command string) string {
	a.t.Helper()
	a.WriteLine(command)
	return a.ReadLine()
}

func (a app) do(command, want string) {
	a.t.Helper()
	if got := a.ask(command); got != want {
		a.t.Fatalf("%s: got %q, want %q", command, got, want)
	}
}

func (a app) until(command, want string) {
	a.t.Helper()
	testserver.Eventually(a.t, command+" to give "+want, func() bool { return strings.HasPrefix(a.ask(command), want) })
}

// Each case is played twice, with the release as a and then as b.
var deployCases = map[string]func(a, b app){
	"entries": func(a, b app) {
		a.do("get plain 1", "lamp origin")
		b.do("get plain 1", "lamp store")
		a.do("get plain 9", "absent origin")
		b.do("get plain 9", "absent store")
	},
	"values of many types": func(a, b app) {
		a.do("profile", "true origin")
		b.do("profile", "true store")
	},
	"invalidation": func(a, b app) {
		b.do("get plain 1", "lamp origin")
		a.do("set plain 1 sofa", "ok")
		b.do("get plain 1", "sofa origin")
		a.do("get plain 1", "sofa store")
	},
	"clear": func(a, b app) {
		b.do("get plain 1", "lamp origin")
		a.do("clear plain", "ok")
		b.do("get plain 1", "lamp origin")
	},
	"local tier": func(a, b app) {
		b.until("get local 1", "lamp local")
		a.do("set local 1 sofa", "ok")
		b.until("get local 1", "sofa local")
	},
	"a lease is waited for": func(a, b app) {
		a.do("pause plain 1", "ok")
		b.WriteLine("get plain 1")
		b.Expect("waiting")
		a.do("resume", "lamp origin")
		b.Expect("lamp store")
	},
	"a lease is destroyed": func(a, b app) {
		a.do("pause plain 1", "ok")
		b.do("set plain 1 sofa", "ok")
		a.do("resume", "lamp origin")
		b.do("get plain 1", "sofa origin")
	},
	"filter": func(a, b app) {
		a.do("rebuild filtered", "ok")
		b.do("get filtered 1", "lamp origin")
		b.do("get filtered 9", "absent filter")
		b.do("set filtered 9 sofa", "ok")
		a.do("evict filtered 9", "ok") // or the marker would get it past the filter
		a.do("get filtered 9", "sofa origin")
	},
	"outbox and watermark": func(a, b app) {
		a.do("get plain 1", "lamp origin")
		a.do("enqueue plain 1 sofa", "ok")
		a.do("get plain 1", "lamp store")
		a.do("get bounded 2", "desk origin")
		a.do("get bounded 2", "desk origin")
		b.do("relay", "ok")
		a.until("get bounded 2", "desk store")
		a.do("get plain 1", "sofa origin")
	},
	"once-only write": func(a, b app) {
		a.do("once plain 1 sofa", "applied true")
		b.do("once plain 1 bed", "applied false")
		b.do("get plain 1", "sofa origin")
	},
}

func TestTwoReleasesShareOneRedisAndOneDatabase(t *testing.T) {
	released, present := buildApps(t)
	for name, play := range deployCases {
		for order, binaries := range map[string][2]string{"release first": {released, present}, "checkout first": {present, released}} {
			t.Run(name+"/"+order, func(t *testing.T) {
				s := newServers(t)
				a, b := s.start(binaries[0]), s.start(binaries[1])
				a.do("migrate", "ok")
				b.do("migrate", "ok")
				play(a, b)
			})
		}
	}
}
