package main

import (
	"net/http"
	"reflect"
	"syscall"
	"testing"

	"github.com/seawall-go/seawall/cdc"
	"github.com/seawall-go/seawall/internal/testing/testserver"
)

const productMapping = "table=products,cache=product,key=id,version=version"

func TestCDCDeliversAndRetires(t *testing.T) {
	for _, name := range []string{"postgres", "mysql", "mariadb"} {
		t.Run(name, func(t *testing.T) {
			a, _ := standaloneApp(t)
			database := databases[name](t)
			withDB := []string{"--db", database.URL()}
			mapped := append([]string{"--map", productMapping}, withDB...)
			database.CLI(t, "CREATE TABLE products (id BIGINT, version BIGINT); INSERT INTO products VALUES (1, 1), (2, 1)")
			setting, fix := "binlog_row_metadata", "SET GLOBAL binlog_row_metadata = FULL"
			if name == "postgres" {
				setting, fix = "table", "ALTER TABLE products REPLICA IDENTITY FULL"
			} else {
				database.CLI(t, "SET GLOBAL binlog_row_metadata = MINIMAL")
			}
			wantText(t, a.run(exitFailure, "cdc --listen off", mapped...), fix)
			a.diagnose(exitFailure, mapped, "fail cdc "+setting+": ")
			database.CLI(t, fix)

			consumer, address := a.startDaemon("cdc --marker-ttl 1h", mapped...)
			await(t, address+"/healthz", http.StatusOK, `"healthy":true`)
			a.read(2, "1", "2")
			database.CLI(t, "UPDATE products SET version = 7 WHERE id = 1")
			await(t, address+"/metrics", http.StatusOK, `seawall_relay_deliveries_total{seawall_source_name="default"} 1`)
			await(t, address+"/metrics", http.StatusOK, `seawall_cdc_active{seawall_source_name="default"} 1`)
			if found := runJSON[inspected](a, exitOK, "inspect", "product", "1"); found.Marker.Floor != 7 {
				t.Errorf("got %+v, want floor 7", found)
			}
			a.read(1, "1", "2")
			a.diagnose(exitOK, withDB, "ok cdc rights: ", "skip cdc tables: ")
			wantText(t, a.run(exitFailure, "cdc retire --yes", withDB...), "still active")
			consumer.Signal(syscall.SIGTERM)
			must(t, consumer.Wait())
			if name == "postgres" { // where the outbox's command would leave the slot behind
				testserver.Eventually(t, "the watermark to be too old", func() bool { return a.try("doctor") == exitFailure })
				wantText(t, a.run(exitFailure, "doctor"), "run `seawall cdc retire --source default`")
			}

			wantText(t, a.run(exitOK, "cdc rebind --yes", mapped...), "freed")
			a.read(2, "1", "2")
			testserver.Eventually(t, "the server to release the lock", func() bool { return a.try("cdc retire --yes", withDB...) == exitOK })
			if _, err := database.Open(t).Exec("SELECT * FROM seawall_cdc"); err == nil {
				t.Error("the position's table is still there")
			}
		})
	}
}

func TestCDCRefusesBadFlagsBeforeConnecting(t *testing.T) {
	a, _ := standaloneApp(t)
	db := testserver.SQLite(t).URL()
	for mapping, want := range map[string]string{
		"table=t,cache=c":               "needs table=, cache= and key=",
		"table=t,cache=c,key=id,key=":   "unknown, empty or repeated",
		"table=t,table=u,cache=c,key=k": "unknown, empty or repeated",
		"table=t,cache=c*,key=id":       "the cache's name",
		`table=t",cache=c,key=id`:       "double quotes",
		productMapping:                  "SQLite has no log",
	} {
		wantText(t, a.run(exitUsage, "cdc", "--db", db, "--map", mapping), want)
	}
	wantText(t, a.run(exitUsage, "cdc", "--db", db), "at least one --map")
}

func TestMappingFlagHasEveryOption(t *testing.T) {
	var got mappingList
	err := got.Set(`schema=s,"table=a,b=c",cache=c,key=x,key=y,version=v,separator=/,fold-case,binary-uuid`)
	want := cdc.Mapping{
		Schema: "s", Table: "a,b=c", Cache: "c", KeyColumns: []string{"x", "y"}, VersionColumn: "v", Separator: "/", FoldCase: true, BinaryUUID: true,
	}
	must(t, got.setSection(section{
		"schema": "s", "table": "a,b=c", "cache": "c", "key": []any{"x", "y"}, "version": "v", "separator": "/", "fold-case": true, "binary-uuid": true,
	}))
	if err != nil || !reflect.DeepEqual(got, mappingList{want, want}) {
		t.Errorf("got %+v, %v", got, err)
	}
}
