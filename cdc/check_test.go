package cdc_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/cdc"
	"github.com/seawall-go/seawall/internal/testing/testserver"
)

func wantFinding(t *testing.T, findings []cdc.Finding, check, fix string) {
	t.Helper()
	if !slices.ContainsFunc(findings, func(f cdc.Finding) bool {
		return strings.HasPrefix(f.Check, check) && f.Problem != "" && strings.Contains(f.Fix, fix)
	}) {
		t.Errorf("no finding on %s with the fix %q in %+v", check, fix, findings)
	}
}

func TestBadSettingsAreNamedWithTheirFixes(t *testing.T) {
	t.Parallel()
	each(t, all, func(t *testing.T, e engine) {
		settings := []string{"--binlog-format=MIXED", "--binlog-row-image=MINIMAL", "--binlog-row-metadata=MINIMAL", "--binlog-do-db=other", "--read-only"}
		want := map[string]string{
			"binlog_format": "= ROW", "binlog_row_image": "= FULL", "binlog_row_metadata": "= FULL", "binlog filters": "binlog-do-db", "primary": "primary",
		}
		if e.name == pg.name {
			settings = []string{"wal_level=replica", "synchronous_standby_names=ANY 1 (a, *)", "synchronous_commit=local", "max_replication_slots=0"}
			want = map[string]string{"wal_level": "= logical", "synchronous_standby_names": "by name", "max_replication_slots": "raise", "max_slot_wal": "ALTER SYSTEM"}
		}
		f := newFixture(t, e, e.private(t, settings...).NewDatabase(t))
		findings := must(cdc.Check(t.Context(), f.log(), configOf(items)))
		for check, fix := range want {
			wantFinding(t, findings, check, fix)
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		if err := f.consumer(f.log(), cdc.Config{}).Run(ctx); !errors.Is(err, cdc.ErrSetup) || !strings.Contains(err.Error(), f.pick("= logical", "= ROW")) {
			t.Errorf("Run returned %v", err)
		}
	})
}

func TestUnfitTablesAreNamed(t *testing.T) {
	on(t, all, func(t *testing.T, f *fixture) {
		f.sql("CREATE VIEW v AS SELECT id FROM items; CREATE TABLE t (id INT PRIMARY KEY, r REAL, s TEXT)")
		for fix, m := range map[string]cdc.Mapping{
			"create it":           {Table: "absent", KeyColumns: []string{"id"}},
			"hold its rows":       {Table: "v", KeyColumns: []string{"id"}},
			"correct the mapping": {Table: "t", KeyColumns: []string{"absent"}},
			"the mapping":         {Table: "t", KeyColumns: []string{"id"}, VersionColumn: "s"},
			f.pick("REPLICA IDENTITY FULL", "correct"): {Table: "t", KeyColumns: []string{"r"}},
		} {
			m.Cache = "c"
			wantFinding(t, must(cdc.Check(t.Context(), f.log(), configOf(m))), "table", fix)
		}
	})
}

// TestFixesGiveAUserEnoughRights runs the fixes as they are printed.
func TestFixesGiveAUserEnoughRights(t *testing.T) {
	on(t, all, func(t *testing.T, f *fixture) {
		user := testserver.Prefix()
		dsn := strings.Replace(f.db.DSN, f.pick("postgres@", "root@"), user+":secret@", 1)
		if f.engine == pg.name {
			f.sql("CREATE ROLE %s LOGIN; REVOKE CREATE ON SCHEMA public FROM PUBLIC", user)
		} else {
			f.sql("CREATE USER %[1]s IDENTIFIED BY 'secret'; CREATE TABLE other (id INT); GRANT SELECT ON other TO %[1]s; DROP USER IF EXISTS ''@localhost", user)
		}
		log, fixes := openLog(f.db.Driver, dsn), 0
		for _, finding := range must(cdc.Check(t.Context(), log, configOf(items))) {
			if finding.Problem != "" && !finding.Warning {
				fixes++
				f.sql("%s", strings.TrimPrefix(finding.Fix, "as the tables' owner, run "))
			}
		}
		if fixes != 3 {
			t.Errorf("there were %d fixes, want those for the log, the position and the table", fixes)
		}
		owner := f.consumer(f.log(), cdc.Config{})
		f.db.DSN = dsn
		consumer := f.start()
		f.expect("DELETE FROM items WHERE id = 1", "item:1")
		if f.engine != pg.name {
			return
		}

		// Those rights are not enough to retire, and the error says how to finish.
		consumer.stop()
		testserver.Eventually(t, "the advice to retire as the owner", func() bool {
			err := consumer.Retire(t.Context())
			return err != nil && strings.Contains(err.Error(), "the slot is dropped; to finish, retire again as the owner")
		})
		testserver.Eventually(t, "the owner's Retire", func() bool { return owner.Retire(t.Context()) == nil })
		if f.watermark(f.store).Exists {
			t.Error("Retire left the watermark")
		}
	})
}

func TestBadConfigNamesTheField(t *testing.T) {
	store := must(seawall.NewMemoryStore(seawall.MemoryStoreConfig{}))
	defer store.Close()
	log := openLog("mysql", "user@tcp(db.invalid)/shop")
	for want, change := range map[string]func(*cdc.Config){
		"Config.Store":                   func(c *cdc.Config) { c.Store = (*seawall.MemoryStore)(nil) },
		"Config.Source":                  func(c *cdc.Config) { c.Source = "a b" },
		"Config.Name":                    func(c *cdc.Config) { c.Name = "x; DROP" },
		"Config.Mappings[0]: Cache":      func(c *cdc.Config) { c.Mappings[0].Cache = "" },
		"Config.Mappings[0]: Table":      func(c *cdc.Config) { c.Mappings[0].Table = "" },
		"Config.Mappings[0]: KeyColumns": func(c *cdc.Config) { c.Mappings[0].KeyColumns = nil },
		"NUL":                            func(c *cdc.Config) { c.Mappings[0].Table = "a\x00" },
	} {
		cfg := cdc.Config{Store: store, Mappings: []cdc.Mapping{items}}
		change(&cfg)
		if _, err := cdc.New(log, cfg); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error on %s", err, want)
		}
	}
}
