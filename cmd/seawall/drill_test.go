package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/seawall-go/seawall/cmd/seawall/internal/drill"
	"github.com/seawall-go/seawall/internal/testing/faultproxy"
	"github.com/seawall-go/seawall/internal/testing/testserver"
)

type jsonReport struct {
	Store, Database string
	Drills          []struct {
		Name           string
		OK             bool
		Plain, Seawall map[string]float64
	}
}

func decodeReport(t *testing.T, stdout string) (report jsonReport) {
	t.Helper()
	decoder := json.NewDecoder(strings.NewReader(stdout))
	decoder.DisallowUnknownFields()
	must(t, decoder.Decode(&report))
	return report
}

// wantAllDrillsPass runs every drill, and checks the figures as well as the verdicts.
func wantAllDrillsPass(t *testing.T, store, database string, flags ...string) {
	t.Helper()
	stdout, _ := seawall(t, exitOK, append([]string{"drill", "--json"}, flags...)...)
	wantText(t, stdout, `"store": "`+store+`"`, `"database": "`+database+`"`, `"drills":`, `"name":`, `"ok":`, `"plain":`, `"seawall":`)
	// In outage and hiccup, plain does as well.
	lower := map[string]string{
		"penetration": "origin_calls", "stampede": "origin_calls", "mass-expiry": "origin_calls",
		"origin-failure": "failed_reads", "cold-start": "peak_origin", "stale-fill": "stale_reads", "double-delete": "stale_reads",
		"stale-join": "stale_reads", "replica-lag": "stale_reads", "lost-invalidation": "stale_reads", "lost-reply": "doubled_writes",
		"read-after-commit": "stale_reads",
	}
	fields := []string{
		"doubled_writes", "early_stale_reads", "failed_reads", "origin_calls", "other_queries", "p99_ms", "peak_database",
		"peak_origin", "pool_wait_p99_ms", "reads", "stale_reads", "stalest_ms",
	}
	var names []string
	for _, d := range decodeReport(t, stdout).Drills {
		names = append(names, d.Name)
		for _, figures := range []map[string]float64{d.Plain, d.Seawall} {
			if got := slices.Sorted(maps.Keys(figures)); !slices.Equal(got, fields) {
				t.Errorf("%s has the figures %v, want %v", d.Name, got, fields)
			}
			if figures["peak_database"] > 32 || figures["other_queries"] == 0 {
				t.Errorf("want at most 32 queries at the database, and other queries beside them: %+v", d)
			}
			// How many reads are early and stale depends on the relay's speed.
			if d.Name == "lost-invalidation" {
				figures["stale_reads"] -= figures["early_stale_reads"]
			}
		}
		sameWorkload := d.Plain["reads"] > 0 && d.Plain["reads"] == d.Seawall["reads"]
		if !d.OK || !sameWorkload {
			t.Errorf("want ok and equal reads: %+v", d)
		}
		if figure, ok := lower[d.Name]; ok && d.Seawall[figure] >= d.Plain[figure] {
			t.Errorf("want a lower %s: %+v", figure, d)
		}
		if d.Name != "origin-failure" && d.Plain["failed_reads"] > 0 {
			t.Errorf("plain failed reads that the database could answer: %+v", d)
		}
	}
	if !slices.Equal(names, drill.Names()) {
		t.Errorf("ran %v, want %v", names, drill.Names())
	}
}

func TestDrillPassesEmbeddedAndRemovesItsFiles(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	wantAllDrillsPass(t, "memory", "sqlite")
	if left, err := os.ReadDir(dir); err != nil || len(left) > 0 {
		t.Errorf("left behind: %v, %v", left, err)
	}
}

func TestTableShowsTheChosenDrillsAndTheParts(t *testing.T) {
	t.Parallel()
	stdout, stderr := seawall(t, exitOK, "drill", "--only", "stale-fill,cold-start,stale-fill")
	wantText(t, stderr, "[ 1/2] cold-start", "[ 2/2] stale-fill")
	wantText(t, strings.Join(strings.Fields(stdout), " "),
		"Store: in-process", "Database: SQLite", "stale reads 160 0 ok", "2 of 2 drills", "20 ms added", "failed reads read p99, ms pool wait, ms",
		"stale-fill 20* 40 0* 0", "* Plain is as good or better")
	for line := range strings.Lines(stdout) {
		if len(line) > 101 {
			t.Errorf("wider than 100 columns: %s", line)
		}
	}
}

// occupied returns servers that hold someone else's data, under names close to the drill's. When
// the test ends they must hold exactly that, and Redis must have seen no sweeping command.
func occupied(t *testing.T, database *testserver.Database) *testserver.RedisServer {
	t.Helper()
	server, db := testserver.Redis(t), database.Open(t)
	rdb, ctx := server.Client(t), context.Background()
	keys := []string{"product:1", "seawall:!source:default", "seawall:product:1", "seawall_drill_other:product:1"}
	for _, key := range keys {
		must(t, rdb.Set(ctx, key, "theirs", 0).Err())
	}
	tables := []string{"products", "seawall_drill_other_products", "seawall_outbox"}
	for _, table := range tables {
		_, err := db.Exec("CREATE TABLE " + table + " AS SELECT 7 AS id")
		must(t, err)
	}
	listTables := map[string]string{
		"pgx": "SELECT string_agg(relname, ',' ORDER BY relname) FROM pg_class WHERE relnamespace = 'public'::regnamespace",
		"mysql": "SELECT GROUP_CONCAT(table_name ORDER BY table_name) FROM information_schema.tables " +
			"WHERE table_schema = DATABASE()",
		"sqlite": "SELECT group_concat(name, ',' ORDER BY name) FROM sqlite_schema WHERE name NOT LIKE 'sqlite%'",
	}[database.Driver]

	t.Cleanup(func() {
		commands := rdb.Info(ctx, "commandstats").Val()
		for _, command := range []string{"keys", "scan", "flushdb", "flushall", "config|set", "script|flush", "client|kill"} {
			if strings.Contains(commands, "cmdstat_"+command+":") {
				t.Errorf("Redis was sent %s", command)
			}
		}
		if got := slices.Sorted(slices.Values(rdb.Keys(ctx, "*").Val())); !slices.Equal(got, keys) {
			t.Errorf("Redis holds %q, want %q", got, keys)
		}
		for _, key := range keys {
			if got := rdb.Get(ctx, key).Val(); got != "theirs" {
				t.Errorf("%s holds %q", key, got)
			}
		}
		var got string
		if err := db.QueryRow(listTables).Scan(&got); err != nil || got != strings.Join(tables, ",") {
			t.Errorf("the database holds %s (%v), want %v", got, err, tables)
		}
		for _, table := range tables {
			if err := db.QueryRow("SELECT SUM(id) FROM " + table).Scan(&got); err != nil || got != "7" {
				t.Errorf("%s holds %s (%v)", table, got, err)
			}
		}
	})
	return server
}

// The two take turns. Together, under the race detector, they ask for more reads a second than two cores can make.
func TestDrillPassesOnRedisAndEachServer(t *testing.T) {
	t.Parallel()
	for name, shared := range map[string]func(testing.TB) *testserver.Database{"postgres": testserver.SharedPostgres, "mysql": testserver.SharedMySQL} {
		t.Run(name, func(t *testing.T) {
			db := shared(t)
			wantAllDrillsPass(t, "redis", name, "--redis", occupied(t, db).URL(), "--db", db.URL())
		})
	}
}

func TestDrillSharesAnSQLiteFile(t *testing.T) {
	t.Parallel()
	db := testserver.SQLite(t)
	stdout, _ := seawall(t, exitOK, "drill", "--only", "lost-invalidation,lost-reply", "--redis", occupied(t, db).URL(), "--db", db.URL())
	wantText(t, strings.Join(strings.Fields(stdout), " "), "Store: redis://", "Database: sqlite:"+db.Name, "doubled writes 20 0 ok")
}

func TestOutageGoesThroughTheProxyOverTLS(t *testing.T) {
	server := testserver.RedisTLS(t)
	t.Setenv("SSL_CERT_FILE", server.CAFile)
	must(t, testserver.StartChild(t, "seawall", "drill", "--only", "outage", "--redis", server.URL()).Wait())
}

func TestInterruptLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	// Each pattern is a request that a drill sends with its keys and tables in use.
	for name, request := range map[string]string{
		"penetration": ":product:", "mass-expiry": ":plain:400", "outage": ":product:400", "hiccup": ":product:400",
		"replica-lag": ":product:", "lost-invalidation": ":!source:",
	} {
		t.Run(name, func(t *testing.T) {
			db := testserver.SharedPostgres(t)
			proxy := testserver.Proxy(t, occupied(t, db).Addr)
			trap := proxy.HoldReply(faultproxy.Text(request))
			child := testserver.StartChild(t, "seawall", "drill", "--only", name+",lost-reply", "--redis", "redis://"+proxy.Addr(), "--db", db.URL())
			testserver.Eventually(t, "the request", func() bool {
				select {
				case <-trap.Sprung():
					return true
				default:
					return false
				}
			})
			child.Signal(syscall.SIGINT)
			trap.Release()
			if exit, ok := errors.AsType[*exec.ExitError](child.Wait()); !ok || exit.ExitCode() != exitInterrupted {
				t.Errorf("the command ended with %v, want code %d", exit, exitInterrupted)
			}
		})
	}
}

func TestFailureLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	db := testserver.SharedPostgres(t)
	server, proxy := occupied(t, db), testserver.Proxy(t, db.Addr)
	proxy.DropRequest(faultproxy.Text("stock - 1"))
	stdout, stderr := seawall(t, exitFailure, "drill", "--only", "replica-lag", "--redis", server.URL(), "--db", db.Via(proxy.Addr()).URL())
	wantText(t, stderr, "seawall: replica-lag: with plain cache-aside:")
	if stdout != "" {
		t.Errorf("a drill that was not played printed %s", stdout)
	}
}

func TestBrokenPromiseFailsTheCommand(t *testing.T) {
	t.Parallel()
	proxy := testserver.Proxy(t, testserver.Redis(t).Addr)
	// Each connection gets keys of its own, so no instance can see another's lease.
	proxy.Intercept(func(_ context.Context, chunk faultproxy.Chunk) faultproxy.Verdict {
		if !chunk.Reply {
			copy(chunk.Data, bytes.ReplaceAll(chunk.Data, []byte(":product:"), fmt.Appendf(nil, ":%07d:", chunk.Conn)))
		}
		return faultproxy.Forward
	})
	stdout, stderr := seawall(t, exitFailure, "drill", "--only", "stampede", "--redis", "redis://"+proxy.Addr())
	wantText(t, stdout, "BROKEN", "0 of 1 drills")
	wantText(t, stderr, "a promise was broken:\n  stampede: rows were loaded")
	stdout, _ = seawall(t, exitFailure, "drill", "--only", "stampede", "--redis", "redis://"+proxy.Addr(), "--json")
	if decodeReport(t, stdout).Drills[0].OK {
		t.Errorf("the JSON says ok: %s", stdout)
	}
}

func TestUnusableServersAreRefusedBeforeAnyDrill(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	dead := testserver.Proxy(t, server.Addr)
	dead.Cut()
	must(t, server.Client(t).Do(t.Context(), "acl", "setuser", "noscripts", "on", ">hunter2", "~*", "&*", "+@all", "-@scripting").Err())
	for _, test := range []struct{ flag, url, want string }{
		{"--redis", "redis://:hunter2@" + dead.Addr(), "cannot connect to redis://" + dead.Addr()},
		{"--db", "postgres://app:hunter2@" + dead.Addr() + "/shop", "cannot connect to postgres://" + dead.Addr()},
		{"--redis", "redis://noscripts:hunter2@" + server.Addr, "NOPERM"},
		{"--redis", testserver.Redis(t, "--maxmemory", "1").URL(), "OOM"},
		{"--redis", testserver.Cluster(t, 0).Nodes[0].URL(), "standalone"},
	} {
		stdout, stderr := seawall(t, exitFailure, "drill", test.flag, test.url)
		wantText(t, stderr, test.want)
		if stdout != "" || strings.Contains(stderr, "hunter2") || strings.Contains(stderr, "plain...") {
			t.Errorf("%s printed %q and %q", test.url, stdout, stderr)
		}
	}
}
