package outbox_test

import (
	"context"
	"fmt"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/internal/base/lists"
	"github.com/seawall-go/seawall/internal/store/hub"
	"github.com/seawall-go/seawall/internal/testing/testserver"
	"github.com/seawall-go/seawall/outbox"
)

// swap puts a copy of the items in their table's place, as an online migration does.
func (f *fixture) swap() {
	f.script("CREATE TABLE items_new (id BIGINT PRIMARY KEY, n BIGINT NOT NULL); INSERT INTO items_new SELECT * FROM items;" +
		"ALTER TABLE items RENAME TO items_old; ALTER TABLE items_new RENAME TO items;")
}

func (f *fixture) triggerName() (name string) {
	must(f.t, f.db.QueryRow("SELECT name FROM seawall_triggers").Scan(&name))
	return name
}

// dropByHand removes the trigger for updates, and leaves its record.
func (f *fixture) dropByHand() {
	name := f.triggerName()
	if f.dialect == outbox.Postgres {
		f.exec("DROP TRIGGER " + name + "_row ON items")
	} else {
		f.exec("DROP TRIGGER " + name + "_update")
	}
}

// useReleasedTables replaces the outbox with the first release's, and its trigger on the items.
func (f *fixture) useReleasedTables() {
	for _, table := range []string{"outbox", "operations", "caches", "relay", "triggers"} {
		f.exec("DROP TABLE seawall_" + table)
	}
	released, err := os.ReadFile(filepath.Join("testdata", "e00581a", f.dialect.String()+".sql"))
	must(f.t, err)
	f.script(string(released))
}

// asUser returns another process, whose new MySQL user has the grants. In those, @ is the user and DB the database.
func (f *fixture) asUser(grants string) *fixture {
	user, limited := testserver.Prefix(), *f.database
	f.script(strings.NewReplacer("DB", limited.Name, "@", user).Replace("CREATE USER @; " + grants))
	limited.DSN = strings.Replace(limited.DSN, "root@", user+"@", 1)
	return f.process(&limited, f.redis.Client(f.t))
}

// awaitCacheWatermark waits until the items are not held back.
func (f *fixture) awaitCacheWatermark() {
	began := time.Now()
	testserver.Eventually(f.t, "the cache's watermark", func() bool {
		elapsed := time.Since(began)
		mark, err := hub.Of(f.store).Watermark(f.ctx, f.box.Source(), "item")
		return err == nil && mark.Valid && mark.Age < elapsed
	})
}

func (f *fixture) findings() []outbox.Finding {
	f.t.Helper()
	found, err := f.box.Check(f.ctx)
	must(f.t, err)
	return slices.DeleteFunc(found, func(found outbox.Finding) bool { return found.Problem == "" })
}

func (f *fixture) triggerProblems() []string {
	found, err := f.box.CheckTriggers(f.ctx)
	must(f.t, err)
	return lists.Filter(lists.Map(found, func(found outbox.Finding) string { return found.Problem }), func(problem string) bool { return problem != "" })
}

// wantFinding wants one finding and no other, whose problem and fix hold the texts.
func (f *fixture) wantFinding(warning bool, texts ...string) outbox.Finding {
	f.t.Helper()
	found := f.findings()
	if len(found) != 1 || found[0].Warning != warning {
		f.t.Fatalf("got %+v, want one finding with %q", found, texts)
	}
	contains(f.t, found[0].Problem+" "+found[0].Fix, texts...)
	return found[0]
}

func contains(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("no %q in %q", part, text)
		}
	}
}

func TestBrokenTriggerStopsItsCachesWatermarkUntilItIsInstalledAgain(t *testing.T) {
	all := append(engines, postgres18)
	for name, fault := range map[string]struct {
		engines []engine
		cause   func(*fixture)
	}{
		"swapped":  {all, (*fixture).swap},
		"missing":  {all, (*fixture).dropByHand},
		"disabled": {[]engine{postgres, postgres18}, func(f *fixture) { f.exec("ALTER TABLE items DISABLE TRIGGER ALL") }},
	} {
		t.Run(name, func(t *testing.T) {
			on(t, fault.engines, func(t *testing.T, f *fixture) {
				f.items = f.cache(seawall.Config[int64, int64]{MaxStaleness: bound})
				must(t, f.box.InstallTrigger(f.ctx, itemsTrigger))
				f.run()
				f.cached(1, 1)
				equal(t, "findings", len(f.findings()), 0)

				fault.cause(f)
				f.exec(raiseSQL(1))
				f.holdsFrom(time.Now(), map[int64]int64{1: 2})
				const command = "`seawall outbox triggers item --table items --key id"
				contains(t, f.awaitAlert(outbox.AlertTrigger, true).Error(), `"items"`, name, command)
				equal(t, "the table", f.wantFinding(false, name, command).Trigger.Table, "items")
				f.awaitWatermark() // the source's own, which other caches follow

				must(t, f.box.InstallTrigger(f.ctx, itemsTrigger))
				_ = f.awaitAlert(outbox.AlertTrigger, false)
				f.cached(1, 2)
				equal(t, "findings", len(f.findings()), 0)
				f.exec(raiseSQL(1))
				f.await(1, 3)
			})
		})
	}
}

// A server can't be held in the middle of a statement, so each one has triggers checked for as long as it runs.
func TestTriggerIsNotMissedWhileItsTableIsBeingAltered(t *testing.T) {
	on(t, []engine{mysql, mariadb}, func(t *testing.T, f *fixture) {
		must(t, f.box.InstallTrigger(f.ctx, itemsTrigger))
		during := func(statement string) (problems []string) {
			done := make(chan error, 1)
			go func() {
				_, err := f.db.ExecContext(f.ctx, statement)
				done <- err
			}()
			for len(done) == 0 {
				problems = append(problems, f.triggerProblems()...)
			}
			must(t, <-done)
			return problems
		}
		stop := f.run()
		f.awaitWatermark()
		for range 10 {
			for _, change := range []string{"ADD c INT, ALGORITHM = COPY", "DROP c"} {
				equal(t, "problems", fmt.Sprint(during("ALTER TABLE items "+change)), "[]")
			}
		}
		f.awaitWatermark()
		equal(t, "clears", f.box.Stats().Clears, 0)
		f.noAlerts()
		stop()

		for range 10 {
			for _, problem := range during("ALTER TABLE items RENAME TO items_old") {
				if strings.Contains(problem, "is missing") {
					t.Fatalf("during a rename: %s", problem)
				}
			}
			f.exec("ALTER TABLE items_old RENAME TO items")
		}
	})
}

func TestFilterIsNotBelievedWhileItsTriggerIsBroken(t *testing.T) {
	on(t, []engine{postgres}, func(t *testing.T, f *fixture) {
		f.items = f.cache(seawall.Config[int64, int64]{Filter: &seawall.FilterConfig[int64]{
			Capacity: 100, Manual: true, Keys: func(context.Context) iter.Seq2[int64, error] {
				return func(yield func(int64, error) bool) { _ = yield(1, nil) && yield(2, nil) && yield(3, nil) }
			},
		}})
		must(t, f.box.InstallTrigger(f.ctx, itemsTrigger))
		f.run()
		f.awaitWatermark()
		must(t, f.items.RebuildFilter(f.ctx))
		testserver.Eventually(t, "the filter to answer", func() bool {
			r, _ := f.items.Lookup(f.ctx, 9)
			return r.Source == seawall.FromFilter
		})
		f.swap()
		f.exec("INSERT INTO items VALUES (8, 1)")
		f.await(8, 1)
	})
}

func TestTriggerThatWasGoneWhileNoRelayRanClearsItsCache(t *testing.T) {
	// SQLite's catalogue does not show that a trigger was made anew.
	on(t, servers, func(t *testing.T, f *fixture) {
		must(t, f.box.InstallTrigger(f.ctx, itemsTrigger))
		f.cacheAndStop()
		f.dropByHand()
		f.exec(raiseSQL(1))
		f.applyPrintedDDL(itemsTrigger)
		f.wantCleared()
	})
}

func TestRepeatedInstallClearsNothingAndDropEndsTheWatch(t *testing.T) {
	on(t, engines, func(t *testing.T, f *fixture) {
		must(t, f.box.InstallTrigger(f.ctx, itemsTrigger))
		f.run()
		f.awaitWatermark()
		must(t, f.box.InstallTrigger(f.ctx, itemsTrigger))
		f.awaitWatermark()
		equal(t, "clears", f.box.Stats().Clears, 0)
		f.noAlerts()

		f.swap()
		_ = f.awaitAlert(outbox.AlertTrigger, true)
		must(t, f.box.DropTrigger(f.ctx, itemsTrigger))
		_ = f.awaitAlert(outbox.AlertTrigger, false)
		f.awaitWatermark()
		mark, err := hub.Of(f.store).Watermark(f.ctx, f.box.Source(), "item")
		if err != nil || !mark.Valid || len(f.findings()) > 0 {
			t.Errorf("got %+v, %v and %+v", mark, err, f.findings())
		}
	})
}

func TestReleasedTablesAndTriggersMigrateWithRowsPending(t *testing.T) {
	on(t, append(engines, postgres18), func(t *testing.T, f *fixture) {
		f.useReleasedTables()
		for id := range int64(3) {
			f.cached(id+1, 1)
		}
		f.exec(raiseSQL(1))
		f.raiseUndelivered(2)

		// A writer's open transaction must not hold the migration up. SQLite has only one writer.
		if f.dialect == outbox.SQLite {
			must(t, f.box.Migrate(f.ctx))
		} else {
			open := f.begin(raiseSQL(3))
			must(t, f.box.Migrate(f.ctx))
			must(t, open.Rollback())
		}
		equal(t, "pending rows", f.status().Backlog, 3)
		f.run()
		f.awaitWatermark()
		f.want(1, 2)
		f.want(2, 2)
		equal(t, "clears", f.box.Stats().Clears, 0)
		f.noAlerts()

		f.swap()
		contains(t, f.awaitAlert(outbox.AlertTrigger, true).Error(), "item --table items --key id --version-column n --second-delete 2s")
	})
}

func TestTriggerFromPrintedDDLIsWatched(t *testing.T) {
	on(t, engines, func(t *testing.T, f *fixture) {
		f.run()
		f.applyPrintedDDL(outbox.Trigger{Table: "items", Tag: "pair", KeyColumns: []string{"n", "id"}, Separator: "/", FoldCase: true})
		testserver.Eventually(t, "its record", func() bool { return f.number("SELECT COUNT(*) FROM seawall_triggers") == 1 })
		f.swap()
		contains(t, f.awaitAlert(outbox.AlertTrigger, true).Error(), "pair --table items --key n --key id --separator '/'", "--fold-case")
	})
}

func TestChangedColumnDoesNotFailWrites(t *testing.T) {
	on(t, append(servers, postgres18), func(t *testing.T, f *fixture) {
		f.db.SetMaxOpenConns(1) // one session keeps its plans
		must(t, f.box.InstallTrigger(f.ctx, itemsTrigger))
		f.exec(raiseSQL(1))
		if f.dialect == outbox.Postgres {
			f.exec("ALTER TABLE items ALTER id TYPE integer")
			f.exec(raiseSQL(1))
			equal(t, "clears", f.number("SELECT COUNT(*) FROM seawall_outbox WHERE whole_cache <> 0"), 0)
		}
		f.exec("ALTER TABLE items RENAME COLUMN id TO item_id")
		f.exec("UPDATE items SET n = 9 WHERE item_id = 1")
		equal(t, "clears", f.number("SELECT COUNT(*) FROM seawall_outbox WHERE whole_cache <> 0"), 1)
		f.wantFinding(false, `no column "id"`, "first install it with --key naming the present columns", "--key id", "--drop")
	})
}

func TestFixForALostVersionColumnKeepsTheTrigger(t *testing.T) {
	on(t, servers, func(t *testing.T, f *fixture) {
		f.exec("ALTER TABLE items ADD v BIGINT")
		versioned := itemsTrigger
		versioned.VersionColumn = "v"
		must(t, f.box.InstallTrigger(f.ctx, versioned))
		f.exec("ALTER TABLE items DROP v")
		fix := f.wantFinding(false, `no column "v"`, "`seawall outbox triggers item --table items --key id").Fix
		if strings.Contains(fix, "--drop") || strings.Contains(fix, "--version-column v") {
			t.Errorf("the fix is %q", fix)
		}
		must(t, f.box.InstallTrigger(f.ctx, itemsTrigger))
		equal(t, "findings", len(f.findings()), 0)
	})
}

func TestWriterNeedsNoRightOnTheOutbox(t *testing.T) {
	on(t, []engine{postgres}, func(t *testing.T, f *fixture) {
		must(t, f.box.InstallTrigger(f.ctx, itemsTrigger))
		f.script(strings.ReplaceAll("CREATE ROLE @; GRANT ALL ON items TO @; SET ROLE @; UPDATE items SET n = 2", "@", testserver.Prefix()))
		equal(t, "rows", f.status().Backlog, 3)
	})
}

func TestInstallThatMendsATriggerClearsItsCacheWithNoRelayWatching(t *testing.T) {
	on(t, engines, func(t *testing.T, f *fixture) {
		must(t, f.box.InstallTrigger(f.ctx, itemsTrigger))
		f.cacheAndStop()
		f.dropByHand()
		f.exec(raiseSQL(1))
		must(t, f.box.InstallTrigger(f.ctx, itemsTrigger))
		f.wantCleared()
	})
}

func TestPartitionsTriggerIsWatched(t *testing.T) {
	on(t, []engine{postgres, postgres18}, func(t *testing.T, f *fixture) {
		f.script(`DROP TABLE items; CREATE TABLE items (id BIGINT PRIMARY KEY, n BIGINT NOT NULL) PARTITION BY RANGE (id);
			CREATE TABLE low PARTITION OF items FOR VALUES FROM (0) TO (9); INSERT INTO items VALUES (1, 1)`)
		must(t, f.box.InstallTrigger(f.ctx, itemsTrigger))
		f.run()
		f.awaitWatermark()
		f.cached(1, 1)
		f.exec("CREATE TABLE high PARTITION OF items FOR VALUES FROM (9) TO (99)")
		f.awaitWatermark()
		equal(t, "clears for a new partition", f.box.Stats().Clears, 0)

		f.script("BEGIN; ALTER TABLE low DISABLE TRIGGER USER; UPDATE items SET n = 2; ALTER TABLE low ENABLE TRIGGER USER; COMMIT")
		f.awaitWatermark()
		f.want(1, 2)
	})
}

func TestRelayThatStartedBeforeTheMigrationWatchesAfterIt(t *testing.T) {
	on(t, []engine{postgres}, func(t *testing.T, f *fixture) {
		f.useReleasedTables()
		f.run()
		f.awaitWatermark()
		must(t, f.box.Migrate(f.ctx))
		name := f.triggerName()
		f.exec("DROP FUNCTION " + name + "() CASCADE")
		contains(t, f.awaitAlert(outbox.AlertTrigger, true).Error(), "is missing")

		// As during a restore.
		f.exec("DROP TABLE seawall_triggers")
		f.awaitWatermark()
		equal(t, "beginnings and ends of the alert", f.alerts.count(outbox.AlertTrigger), 1)
	})
}

func TestRelayWithTheFirstReleasesRightsGoesOnPublishing(t *testing.T) {
	on(t, []engine{mysql, mariadb}, func(t *testing.T, f *fixture) {
		f.useReleasedTables()
		grants := "GRANT SELECT ON DB.* TO @;"
		for _, table := range []string{"outbox", "operations", "caches", "relay"} {
			grants += "GRANT INSERT, UPDATE, DELETE ON seawall_" + table + " TO @;"
		}
		limited := f.asUser(grants)
		must(t, f.box.Migrate(f.ctx))
		limited.run()
		limited.awaitCacheWatermark()
		limited.noAlerts()
		contains(t, fmt.Sprint(limited.findings()), "hidden from this user", "GRANT TRIGGER ON `items`")

		// It can't record that the trigger is broken, nor that it has cleared the cache.
		f.cached(1, 1)
		name := f.triggerName()
		f.script(strings.ReplaceAll("DROP TRIGGER @_insert; DROP TRIGGER @_update; DROP TRIGGER @_delete;"+raiseSQL(1), "@", name))
		contains(t, limited.awaitAlert(outbox.AlertTrigger, true).Error(), "is missing")
		must(t, f.box.InstallTrigger(f.ctx, itemsTrigger))
		limited.awaitCacheWatermark()
		f.want(1, 2)
		limited.awaitCacheWatermark()
		clears := limited.box.Stats().Clears
		limited.awaitCacheWatermark()
		limited.awaitCacheWatermark()
		equal(t, "clears", limited.box.Stats().Clears, clears)
	})
}

func TestSwapIsSeenWithARightOnThatTableAlone(t *testing.T) {
	on(t, []engine{mysql, mariadb}, func(t *testing.T, f *fixture) {
		must(t, f.box.InstallTrigger(f.ctx, itemsTrigger))
		limited := f.asUser("GRANT SELECT, INSERT, UPDATE, DELETE ON DB.* TO @; GRANT TRIGGER ON items TO @")
		limited.run()
		limited.awaitCacheWatermark()
		f.swap()
		contains(t, limited.awaitAlert(outbox.AlertTrigger, true).Error(), "seawall outbox triggers item")
		limited.wantFinding(false, "renamed or swapped")
	})
}

func TestCascadeUnderATriggerIsNamed(t *testing.T) {
	on(t, []engine{mysql, mariadb}, func(t *testing.T, f *fixture) {
		f.exec("CREATE TABLE parts (id BIGINT PRIMARY KEY, item BIGINT, CONSTRAINT part_of FOREIGN KEY (item) REFERENCES items (id) ON DELETE CASCADE)")
		must(t, f.box.InstallTrigger(f.ctx, outbox.Trigger{Table: "parts", Cache: "part", KeyColumns: []string{"id"}}))
		f.wantFinding(true, `"part_of"`, "fires no trigger")
	})
}
