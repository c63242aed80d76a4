package chaos

import (
	"context"
	"database/sql"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/seawall-go/seawall/internal/testing/checker"
)

// A table is named for how its writes reach its caches. No two tables share a key.
type table int

const (
	named     table = iota // by the writer, through the outbox
	strict                 // likewise, and one of its caches is strict
	triggered              // by triggers
	captured               // by CDC
	tables
)

const (
	// Each table has rowCount rows from its first key on, and never has the rest of its keys.
	rowCount, keyCount = 500, 1_000_000
	steadyRows         = 4
	// coldKey is one more row of the first table, which only the stampede reads.
	coldKey = rowCount

	// Most writes go to one pair of partners, where they race with its readers. After hotTime they move on to the next
	// pair. A pair is still read for warmTime, so that a wrong value is seen before another write can heal it.
	hotTime, warmTime = 300 * time.Millisecond, 6 * time.Second

	cdcSource = "cdc"
)

func (t table) String() string { return [...]string{"named", "strict", "triggered", "captured"}[t] }

func (t table) source() string {
	if t == captured {
		return cdcSource
	}
	return ""
}

func (t table) firstKey() int { return int(t) * keyCount }

// hotRowAt is one of the same two rows in every process.
func (t table) hotRowAt(at time.Time) int {
	return t.firstKey() + int(at.UnixNano()/int64(hotTime)%(rowCount/2))*2 + rand.N(2)
}

func (t table) hotRow() int { return t.hotRowAt(time.Now()) }

// warmRow has lately been hot.
func (t table) warmRow() int {
	return t.hotRowAt(time.Now().Add(-hotTime - rand.N(1+rand.N(warmTime))))
}

func (t table) steadyRow() int { return t.firstKey() + rand.N(steadyRows) }

func (t table) rowToWrite() int {
	if rand.N(4) > 0 {
		return t.hotRow()
	}
	return t.firstKey() + rand.N(rowCount)
}

// anyKey is now and then an id that never exists.
func (t table) anyKey() int {
	if rand.N(10) == 0 {
		return t.firstKey() + coldKey + 1 + rand.N(keyCount-coldKey-1)
	}
	return t.firstKey() + rand.N(rowCount)
}

// schema keeps a deleted row as a tombstone, so that its lock orders its versions. The ledger is written
// in each write's transaction, and so says which writes committed, whatever their writers learnt.
func schema() string {
	statements := "CREATE TABLE ledger (id int, version bigint, deleted boolean, process int, operation text, began bigint);"
	for t := range tables {
		statements += fmt.Sprintf(`
			CREATE TABLE %[1]v (id int PRIMARY KEY, version bigint NOT NULL, deleted boolean NOT NULL);
			INSERT INTO %[1]v SELECT id, 1, id %% 3 = 1 FROM generate_series(%[2]d, %[3]d) AS id;
			INSERT INTO ledger SELECT id, version, deleted, 0, '', 0 FROM %[1]v;`, t, t.firstKey(), t.firstKey()+rowCount-1)
	}
	return statements + fmt.Sprintf("INSERT INTO %v VALUES (%d, 1, false); INSERT INTO ledger VALUES (%[2]d, 1, false, 0, '', 0)", named, coldKey)
}

type querier interface {
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
}

// change makes the write, and gives it its version. That is from the clock, since a sequence would repeat itself after a failover.
func (t table) change(ctx context.Context, tx querier, w *checker.Write) error {
	return tx.QueryRowContext(ctx, `
		WITH changed AS (
			UPDATE `+t.String()+` SET version = greatest(version + 1, (extract(epoch FROM clock_timestamp()) * 1e6)::bigint), deleted = $2
			WHERE id = $1 RETURNING *)
		INSERT INTO ledger SELECT id, version, deleted, $3, $4, $5 FROM changed RETURNING version`,
		w.Key, w.Deleted, w.Process, w.Operation, int64(w.Began)).Scan(&w.Version)
}

// versionsOf avoids an array where it can, since PostgreSQL plans such a query anew each time.
func (t table) versionsOf(ctx context.Context, db querier, keys []int) (map[int]int64, error) {
	if len(keys) <= 2 {
		return t.versions(ctx, db, " AND id IN ($1, $2)", keys[0], keys[len(keys)-1])
	}
	return t.versions(ctx, db, " AND id = ANY($1)", keys)
}

// versions returns those of the rows that exist.
func (t table) versions(ctx context.Context, db querier, condition string, args ...any) (map[int]int64, error) {
	rows, err := db.QueryContext(ctx, "SELECT id, version FROM "+t.String()+" WHERE NOT deleted"+condition, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	versions := map[int]int64{}
	for rows.Next() {
		var key int
		var version int64
		if err := rows.Scan(&key, &version); err != nil {
			return nil, err
		}
		versions[key] = version
	}
	return versions, rows.Err()
}

// drainLedger returns the writes that have committed since it was last called.
func drainLedger(ctx context.Context, db *sql.DB) (writes []checker.Write, err error) {
	rows, err := db.QueryContext(ctx, "DELETE FROM ledger RETURNING *")
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for rows.Next() {
		w := checker.Write{Outbox: true}
		if err := rows.Scan(&w.Key, &w.Version, &w.Deleted, &w.Process, &w.Operation, &w.Began); err != nil {
			return nil, err
		}
		writes = append(writes, w)
	}
	return writes, rows.Err()
}

// A commit identifies a write. Its version does not: two processes can read the clock in one microsecond, and if the
// first to have the row rolls back, the second commits the same version.
type commit struct {
	process, key int
	version      int64
	began        checker.Time
}

func commitOf(w checker.Write) commit { return commit{w.Process, w.Key, w.Version, w.Began} }
