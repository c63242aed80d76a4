package outbox_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/seawall-go/seawall/internal/testing/faultproxy"
	"github.com/seawall-go/seawall/internal/testing/testserver"
	"github.com/seawall-go/seawall/outbox"
)

// versionedTrigger replaces itemsTrigger, whose name it shares.
var versionedTrigger = outbox.Trigger{Table: "items", Cache: "item", KeyColumns: []string{"id"}, VersionColumn: "n"}

// renameUpdateTrigger gives it a name such as an online schema change does on MySQL.
func (f *fixture) renameUpdateTrigger() {
	var body string
	name := f.triggerName() + "_update"
	must(f.t, f.db.QueryRow("SELECT action_statement FROM information_schema.triggers WHERE trigger_schema = DATABASE() AND trigger_name = ?", name).Scan(&body))
	f.exec("DROP TRIGGER " + name)
	f.exec("CREATE TRIGGER " + name + "_gho AFTER UPDATE ON items FOR EACH ROW " + body)
}

func (f *fixture) applyPrintedDDL(trigger outbox.Trigger) {
	ddl, err := outbox.TriggerDDL(outbox.Config{Dialect: f.dialect}, trigger)
	must(f.t, err)
	f.script(ddl.String())
}

// installUntil has an install lose its connection in place of the first statement that holds the text.
func (f *fixture) installUntil(text string, trigger outbox.Trigger) {
	f.t.Helper()
	installer, proxy := f.behindDatabaseProxy()
	trap := proxy.DropRequest(faultproxy.Text(text))
	if installer.box.InstallTrigger(f.ctx, trigger) == nil {
		f.t.Fatal("the install was not interrupted")
	}
	<-trap.Sprung()
}

// installWithoutRecording has an install fail after its DDL.
func (f *fixture) installWithoutRecording(trigger outbox.Trigger) {
	f.t.Helper()
	if f.dialect != outbox.SQLite {
		f.installUntil("INTO seawall_triggers", trigger)
		return
	}
	f.exec("CREATE TRIGGER refusal BEFORE INSERT ON seawall_triggers BEGIN SELECT RAISE(ABORT, 'refused'); END")
	contains(f.t, fmt.Sprint(f.box.InstallTrigger(f.ctx, trigger)), "refused")
	f.exec("DROP TRIGGER refusal")
}

// cacheAndStop leaves item 1 cached under a relay that has since stopped.
func (f *fixture) cacheAndStop() {
	stop := f.run()
	f.awaitWatermark()
	f.cached(1, 1)
	stop()
}

// wantCleared wants a relay to reveal a write to item 1 that no trigger saw.
func (f *fixture) wantCleared() {
	f.t.Helper()
	f.run()
	f.awaitWatermark()
	f.want(1, 2)
}

func TestTriggerFromPrintedDDLClearsItsCache(t *testing.T) {
	on(t, engines, func(t *testing.T, f *fixture) {
		f.cacheAndStop()
		f.exec(raiseSQL(1))
		f.applyPrintedDDL(itemsTrigger)
		f.wantCleared()
	})
}

func TestFirstInstallThatIsCutShortOfItsRecordStillClears(t *testing.T) {
	on(t, engines, func(t *testing.T, f *fixture) {
		f.cacheAndStop()
		f.exec(raiseSQL(1))
		f.installWithoutRecording(itemsTrigger)
		must(t, f.box.Migrate(f.ctx)) // as a program does when it starts again
		must(t, f.box.InstallTrigger(f.ctx, itemsTrigger))
		f.wantCleared()
	})
}

func TestPrintedDDLBeforeTheMigrationClearsItsCache(t *testing.T) {
	on(t, servers, func(t *testing.T, f *fixture) {
		f.exec("DROP TABLE seawall_triggers")
		f.cacheAndStop()
		f.exec(raiseSQL(1))
		f.applyPrintedDDL(itemsTrigger)
		must(t, f.box.Migrate(f.ctx))
		f.wantCleared()
	})
}

// No relay has seen the trigger's version, so only the record can ask for the clear.
func TestRepairThatIsCutShortAfterItsDDLStillClears(t *testing.T) {
	on(t, engines, func(t *testing.T, f *fixture) {
		must(t, f.box.InstallTrigger(f.ctx, itemsTrigger))
		f.cached(1, 1)
		f.dropByHand()
		f.exec(raiseSQL(1))
		if f.dialect == outbox.MySQL {
			f.installUntil("UNLOCK TABLES", itemsTrigger)
		} else {
			f.installWithoutRecording(itemsTrigger)
		}
		must(t, f.box.InstallTrigger(f.ctx, itemsTrigger))
		f.wantCleared()
	})
}

func TestRetryRecordsAChangeThatWasCutShort(t *testing.T) {
	on(t, servers, func(t *testing.T, f *fixture) {
		f.exec("ALTER TABLE items ADD v BIGINT")
		old := itemsTrigger
		old.VersionColumn = "v"
		must(t, f.box.InstallTrigger(f.ctx, old))
		f.exec("ALTER TABLE items DROP v")
		f.installWithoutRecording(itemsTrigger)
		must(t, f.box.InstallTrigger(f.ctx, itemsTrigger))
		equal(t, "findings", len(f.findings()), 0)
	})
}

// A relay writes into the record what it reads back from the body, which may be spelt otherwise than it was given.
func TestRepeatedInstallClearsNothingWhateverItsOptions(t *testing.T) {
	on(t, engines, func(t *testing.T, f *fixture) {
		triggers := []outbox.Trigger{
			{Table: "items", Tag: "all"},
			{Table: "items", Cache: "one", KeyColumns: []string{"id"}, Separator: "/", SecondDelete: 1500 * time.Microsecond},
			{Table: "items", Tag: "pair", KeyColumns: []string{"n", "id"}, Separator: "/", FoldCase: true},
			versionedTrigger,
		}
		for round := range 2 {
			for _, trigger := range triggers {
				must(t, f.box.InstallTrigger(f.ctx, trigger))
			}
			stop := f.run()
			f.awaitWatermark()
			stop()
			equal(t, fmt.Sprint("clears after round ", round), f.box.Stats().Clears, 0)
		}
	})
}

func TestInstallByAUserWhoCannotSeeTheTriggerClearsNothing(t *testing.T) {
	on(t, []engine{mysql}, func(t *testing.T, f *fixture) {
		must(t, f.box.InstallTrigger(f.ctx, itemsTrigger))
		trigger := itemsTrigger
		trigger.Definer = "root@localhost"
		contains(t, fmt.Sprint(f.asUser("GRANT SELECT, INSERT, UPDATE, DELETE ON DB.* TO @").box.InstallTrigger(f.ctx, trigger)), "denied")
		f.run()
		f.awaitWatermark()
		equal(t, "clears", f.box.Stats().Clears, 0)
	})
}

func TestInstallThatStopsHalfwayIsReported(t *testing.T) {
	for _, event := range []string{"insert", "update", "delete"} {
		t.Run(event, func(t *testing.T) {
			on(t, []engine{mysql, mariadb}, func(t *testing.T, f *fixture) {
				must(t, f.box.InstallTrigger(f.ctx, itemsTrigger))
				f.renameUpdateTrigger() // so that there are three even when one event has none
				f.installUntil("_"+event+" AFTER", versionedTrigger)
				f.wantFinding(false, "is missing")

				withoutTriggerRight := f.asUser("GRANT SELECT, INSERT, UPDATE, DELETE ON DB.* TO @")
				withoutTriggerRight.run()
				contains(t, withoutTriggerRight.awaitAlert(outbox.AlertTrigger, true).Error(), "is missing")
			})
		})
	}
}

// An install that only brings a trigger up to date clears nothing.
func TestInstallDoesNotHideTheGapThatAnotherLeft(t *testing.T) {
	on(t, []engine{mysql, mariadb}, func(t *testing.T, f *fixture) {
		f.useReleasedTables()
		must(t, f.box.Migrate(f.ctx))
		trigger := f.wantFinding(true, "an earlier release's").Trigger
		f.cacheAndStop()

		later, proxy := f.behindDatabaseProxy()
		trap, done := proxy.HoldRequest(faultproxy.Text("LOCK TABLES")), make(chan error, 1)
		go func() { done <- later.box.InstallTrigger(f.ctx, trigger) }()
		<-trap.Sprung()
		f.installUntil("_insert AFTER", trigger)
		f.exec(raiseSQL(1))
		trap.Release()
		contains(t, fmt.Sprint(<-done), "1360", "install it again")

		must(t, later.box.InstallTrigger(f.ctx, trigger))
		f.wantCleared()
	})
}

func TestUpgradeOfATriggerClearsNothing(t *testing.T) {
	on(t, engines, func(t *testing.T, f *fixture) {
		f.useReleasedTables()
		f.cacheAndStop()
		must(t, f.box.Migrate(f.ctx))
		trigger := versionedTrigger
		trigger.SecondDelete = 2 * time.Second
		must(t, f.box.InstallTrigger(f.ctx, trigger))
		f.run()
		f.awaitWatermark()
		equal(t, "clears", f.box.Stats().Clears, 0)
	})
}

func TestDefinerIsChosenAndChecked(t *testing.T) {
	on(t, []engine{mysql, mariadb}, func(t *testing.T, f *fixture) {
		user, trigger := testserver.Prefix(), itemsTrigger
		trigger.Definer = user + "@%"
		contains(t, f.box.InstallTrigger(f.ctx, trigger).Error(), "does not exist", "would fail")
		f.exec("CREATE USER " + user)
		contains(t, f.box.InstallTrigger(f.ctx, trigger).Error(), "GRANT TRIGGER ON `items`")
		f.exec(raiseSQL(1))

		f.script(strings.ReplaceAll("GRANT TRIGGER, SELECT ON items TO @; GRANT INSERT ON seawall_outbox TO @", "@", user))
		must(t, f.box.InstallTrigger(f.ctx, trigger))
		f.exec(raiseSQL(1))
		equal(t, "rows", f.status().Backlog, 1)
		f.exec("DROP USER " + user)
		f.wantFinding(false, user, "every write to the table fails", "--definer")
		must(t, f.box.InstallTrigger(f.ctx, itemsTrigger))
		f.exec(raiseSQL(1))
	})
}

func TestInstallUnderTheBinlogNamesItsFix(t *testing.T) {
	on(t, []engine{mysql}, func(t *testing.T, f *fixture) {
		must(t, f.box.InstallTrigger(f.ctx, itemsTrigger))
		contains(t, f.asUser("GRANT ALL ON DB.* TO @").box.InstallTrigger(f.ctx, itemsTrigger).Error(), "1419", "log_bin_trust_function_creators")
		f.exec(raiseSQL(1))
		equal(t, "rows from the trigger that was there", f.status().Backlog, 1)
	})
}

func TestRefusedDefinerLeavesTheTriggerAtWork(t *testing.T) {
	on(t, []engine{mysql, mariadb}, func(t *testing.T, f *fixture) {
		must(t, f.box.InstallTrigger(f.ctx, itemsTrigger))
		other, trigger := testserver.Prefix(), itemsTrigger
		f.script("CREATE USER " + other + "; GRANT ALL ON * TO " + other)
		trigger.Definer = other + "@%"
		if f.asUser("GRANT ALL ON DB.* TO @").box.InstallTrigger(f.ctx, trigger) == nil {
			t.Fatal("the definer was accepted")
		}
		f.exec(raiseSQL(1))
		equal(t, "rows", f.status().Backlog, 1)
	})
}

// Locking a table locks those that its triggers write to, and MySQL queues every writer behind a lock that is waited for.
func TestInstallGivesUpOnALockAndLeavesTheTriggersAtWork(t *testing.T) {
	on(t, []engine{mysql}, func(t *testing.T, f *fixture) {
		f.exec("CREATE TABLE stock (id BIGINT PRIMARY KEY, n BIGINT NOT NULL)")
		must(t, f.box.InstallTrigger(f.ctx, itemsTrigger))
		f.renameUpdateTrigger()
		must(t, f.box.InstallTrigger(f.ctx, outbox.Trigger{Table: "stock", Cache: "stock", KeyColumns: []string{"id"}}))

		open := f.begin("INSERT INTO stock VALUES (1, 1)")
		ctx, cancel := context.WithTimeout(f.ctx, time.Minute)
		defer cancel()
		contains(t, fmt.Sprint(f.box.InstallTrigger(ctx, versionedTrigger)), "1205", "an open transaction")
		f.exec(raiseSQL(1))
		equal(t, "rows", f.status().Backlog, 1)

		must(t, open.Rollback())
		must(t, f.box.InstallTrigger(f.ctx, versionedTrigger))
		equal(t, "triggers", f.number("SELECT COUNT(*) FROM information_schema.triggers WHERE trigger_schema = DATABASE() AND event_object_table = 'items'"), 3)
	})
}

func TestInstallLeavesItsConnectionsLockTimeoutAsItWas(t *testing.T) {
	on(t, []engine{mysql, mariadb}, func(t *testing.T, f *fixture) {
		f.db.SetMaxOpenConns(1)
		f.exec("SET SESSION lock_wait_timeout = 77")
		must(t, f.box.InstallTrigger(f.ctx, itemsTrigger))
		equal(t, "the timeout", f.number("SELECT @@SESSION.lock_wait_timeout"), 77)
	})
}

func TestReplacedFunctionDoesNotKeepAnOwnerWhoMayNotEnqueue(t *testing.T) {
	on(t, []engine{postgres}, func(t *testing.T, f *fixture) {
		f.useReleasedTables()
		must(t, f.box.Migrate(f.ctx))
		name := f.triggerName()
		f.script(strings.ReplaceAll("CREATE ROLE @; ALTER FUNCTION "+name+"() OWNER TO @", "@", testserver.Prefix()))
		must(t, f.box.InstallTrigger(f.ctx, f.wantFinding(true, "an earlier release's").Trigger))
		f.exec(raiseSQL(1))
		equal(t, "findings", len(f.findings()), 0)
	})
}
