package seawall_test

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"math/rand/v2"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/internal/testing/testserver"
	"github.com/seawall-go/seawall/redisstore"
)

// It reads for SEAWALL_TENANT_TIME, which "make soak" sets to a minute, and until there have been refreshes.
func TestTenantsUnderRowLevelSecurityGetTheirOwnRows(t *testing.T) {
	t.Parallel()
	length, err := time.ParseDuration(cmp.Or(os.Getenv("SEAWALL_TENANT_TIME"), "5s"))
	check(t, err)
	db := testserver.Postgres(t).NewDatabase(t).Open(t)
	db.SetMaxOpenConns(8)
	_, err = db.ExecContext(t.Context(), `
		CREATE TABLE customers AS SELECT store, id, store || '/' || id AS name FROM generate_series(1, 2) store, generate_series(1, 20) id;
		ALTER TABLE customers ENABLE ROW LEVEL SECURITY;
		CREATE POLICY own ON customers USING (store::text = current_setting('app.store', true));
		CREATE ROLE clerk; GRANT SELECT ON customers TO clerk`)
	check(t, err)

	type key struct{ Store, ID int }
	load := func(ctx context.Context, keys []key) (map[key]string, error) {
		tx, err := db.BeginTx(ctx, &sql.TxOptions{ReadOnly: true})
		if err != nil {
			return nil, err
		}
		defer tx.Rollback()
		if _, err := tx.ExecContext(ctx, "SELECT set_config('role', 'clerk', true), set_config('app.store', $1, true)", fmt.Sprint(ctx.Value(tenantKey{}))); err != nil {
			return nil, err
		}
		found := map[key]string{}
		for _, k := range keys {
			var name string
			// Only the policy chooses the store.
			if err := tx.QueryRowContext(ctx, "SELECT name FROM customers WHERE id = $1", k.ID).Scan(&name); err == nil {
				found[k] = name
			}
		}
		return found, nil
	}
	for name, window := range map[string]time.Duration{"refresh": 0, "stale-while-revalidate": time.Minute} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var reads, wrong, refreshes atomic.Int64
			c := open(t, seawall.Config[key, string]{
				Name: "customer", TTL: 2 * time.Second, LoadMany: load, LoadTimeout: patient, StaleWhileRevalidate: window, NoEarlyRefresh: window > 0,
				Store: openStore(t, testserver.Redis(t).Client(t), redisstore.Config{Timeout: patient}),
				Hooks: seawall.Hooks{OnLoad: func(ctx context.Context, load seawall.LoadInfo) (context.Context, func(error)) {
					if load.Reason == seawall.LoadRefresh {
						refreshes.Add(1)
					}
					return ctx, func(error) {}
				}},
			})
			began := time.Now()
			together(4, func(reader int) {
				for time.Since(began) < length || refreshes.Load() < 40 && time.Since(began) < time.Minute {
					k := key{1 + reader%2, 1 + rand.N(20)}
					ctx, cancel := context.WithCancel(context.WithValue(t.Context(), tenantKey{}, k.Store))
					if got, err := c.Get(ctx, k); err != nil || got != fmt.Sprint(k.Store, "/", k.ID) {
						wrong.Add(1)
					}
					cancel()
					reads.Add(1)
					time.Sleep(2 * time.Millisecond)
				}
			})
			t.Logf("%d reads, %d refreshes, %d wrong", reads.Load(), refreshes.Load(), wrong.Load())
			equal(t, "wrong answers", wrong.Load(), 0)
			equal(t, "there were refreshes", refreshes.Load() >= 40, true)
		})
	}
}
